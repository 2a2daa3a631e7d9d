"""The mel VAE of `edge`. Each step of the latents stands for one patch: a few frames of every band."""

import torch
from torch import Tensor, nn

from ..layers import TimeConv, refolded, zeroed

MEL_BANDS = 128
_SCALE = 10.0
"""Brings a mel's detail near 1, for the layers that refine it."""


class MelEncoder(nn.Module):
    """Linear, so that it can start from the optimum, which is the patches' principal components."""

    def __init__(self, channels: int, patch_frames: int) -> None:
        super().__init__()
        self.mean = nn.Linear(patch_frames * MEL_BANDS, channels)
        self.log_deviation = nn.Parameter(torch.zeros(channels))
        """The posterior's. Only the VAE's own training samples it."""

    def forward(self, mel: Tensor) -> Tensor:
        return self.mean(refolded(mel, self.mean.in_features))


class MelDecoder(nn.Module):
    def __init__(self, channels: int, patch_frames: int) -> None:
        super().__init__()
        self.linear = nn.Linear(channels, patch_frames * MEL_BANDS)
        self.refinement = nn.Sequential(
            TimeConv(channels, 192), nn.SiLU(), zeroed(nn.Linear(192, patch_frames * MEL_BANDS))
        )

    def forward(self, latents: Tensor) -> Tensor:
        return refolded(self.linear(latents) + self.refinement(latents) / _SCALE, MEL_BANDS)

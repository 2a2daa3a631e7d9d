"""The mel VAE of `edge`, and its vocoder network, which finds the detail that a mel spectrogram averages away."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...layers import zeroed
from ..layers import MEL_BANDS, TimeConv, refolded

_SCALE = 10.0
"""Brings a mel's detail near 1, for the layers that refine it."""
GROUP_BANDS = 8
GROUP_BINS = (12, 12, 12, 12, 12, 13, 16, 19, 23, 27, 34, 41, 50, 60, 74, 94)
"""How many of the spectrum's bins lie nearest to each group of mel bands."""
_WIDTH, _BLOCKS = 64, 4
_UNIT_DB = 5.0
_LIMIT = 6.0
"""Values are clipped to it, so that their INT8 ranges hold for sounds that calibration never heard."""


class MelEncoder(nn.Module):
    """A step stands for a few frames. It is linear, so it can start from the optimum, their principal components."""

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


class MelInverter(nn.Module):
    """It gives the decibels to add to each bin of the mel's plain interpolation, and none before it is trained.

    A bin depends only on the bands near it, in much the same way at any pitch. So the layers are convolutions over
    time and groups of bands, and only the last differs by group. A dense network of five times the size did worse.
    """

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv2d(3 * GROUP_BANDS, _WIDTH, 3, padding=1)
        self.pitches = nn.Parameter(torch.zeros(len(GROUP_BINS), GROUP_BANDS))
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(_WIDTH, _WIDTH, (3, 1), padding=(1, 0)),
                nn.ReLU6(),
                zeroed(nn.Conv2d(_WIDTH, _WIDTH, (1, 3), padding=(0, 1))),
            )
            for _ in range(_BLOCKS)
        )
        self.heads = nn.ModuleList(zeroed(nn.Linear(_WIDTH, bins)) for bins in GROUP_BINS)

    def forward(self, mel: Tensor) -> Tensor:
        # Differences, since eight bits are too few for the small ones beside a range of 100 dB.
        levels = mel * (100 / _UNIT_DB)
        upwards = functional.pad(levels[..., 1:] - levels[..., :-1], (1, 0))
        onwards = functional.pad(levels[:, 1:] - levels[:, :-1], (0, 0, 1, 0))
        grouped = [each.unflatten(2, (-1, GROUP_BANDS)) for each in (upwards, onwards, levels / 5 - 1.5)]
        inputs = torch.cat([*grouped[:2], grouped[2] + self.pitches], 3).clamp(-_LIMIT, _LIMIT)
        maps = self.stem(inputs.permute(0, 3, 1, 2)).clamp(-_LIMIT, _LIMIT)
        for block in self.blocks:
            maps = (maps + block(maps)).clamp(-_LIMIT, _LIMIT)
        groups = maps.permute(0, 2, 3, 1).flatten(2).split(_WIDTH, 2)
        return _UNIT_DB * torch.cat([head(group) for head, group in zip(self.heads, groups, strict=True)], 2)

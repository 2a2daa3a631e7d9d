"""The quantiser as training sees it, and a differentiable estimate of the bits that it costs."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...models.link.encoders import BANDS
from ...models.link.transform import DC_LATENTS, LATENTS

_ROUNDING = 0.44
_SOFTNESS = 0.05


def _levels(latents: Tensor, steps: Tensor, thresholds: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return each latent's size in steps, its level if it is sent, and how far it clears its threshold."""
    size = latents.abs() / steps
    return size, (size + _ROUNDING).floor().clamp(min=1), size - thresholds.repeat_interleave(LATENTS // BANDS, 3)


def quantise(latents: Tensor, steps: Tensor, thresholds: Tensor) -> Tensor:
    """Return the integers that the runtime's entropy coder sends."""
    _, level, margin = _levels(latents, steps, thresholds)
    symbols = latents.sign() * level * (margin >= 0)
    symbols[..., :DC_LATENTS] = (latents[..., :DC_LATENTS] / steps).round()
    return symbols


class RateModel(nn.Module):
    """A geometric distribution whose mean follows earlier latents and neighbouring blocks, as the real tables do."""

    def __init__(self) -> None:
        super().__init__()
        count = LATENTS - DC_LATENTS
        self.log_earlier = nn.Parameter(torch.full((count, count), -5.0))
        self.log_neighbours = nn.Parameter(torch.full((2, count), -3.0))
        self.log_floor = nn.Parameter(torch.linspace(-3.0, -8.0, count))

    def forward(self, latents: Tensor, steps: Tensor, thresholds: Tensor) -> tuple[Tensor, Tensor]:
        """Return each block's expected squared error in steps, and its bits, when thresholds act softly."""
        size, level, margin = (part[..., DC_LATENTS:] for part in _levels(latents, steps, thresholds))
        sent = torch.sigmoid(margin / _SOFTNESS) * (size > 0.4)
        error = torch.lerp(size.square(), (size - level).square(), sent)
        magnitude = sent * level
        around = (
            functional.pad(magnitude, (0, 0, 1, 0))[:, :, :-1] + functional.pad(magnitude, (0, 0, 0, 0, 1, 0))[:, :-1]
        )
        same, overall = self.log_neighbours.exp()
        mean = magnitude @ self.log_earlier.exp().triu(1) + self.log_floor.exp()
        mean = mean + same * around + overall * around.mean(3, keepdim=True)
        bits = (1 + magnitude) * torch.log2(1 + mean) - magnitude * torch.log2(mean) + sent
        return error.sum(3, keepdim=True), bits.sum(3, keepdim=True)

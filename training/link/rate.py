"""Rate in training: the quantiser, an estimate of its bits, and a rotation of the block DCT that needs fewer."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ...models.layers import tiles
from ...models.link.codec import BANDS
from ...models.link.transform import BLOCK_PX, DC_LATENTS, LATENTS, Transform
from ..loop import Phase
from .crops import Crops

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


class Rotation(nn.Module):
    """It keeps the linear path invertible, and the means as they are, so that a flat area shows no pattern."""

    start: Tensor

    def __init__(self, start: Tensor) -> None:
        super().__init__()
        self.register_buffer("start", start.clone(), persistent=False)
        self.angles = nn.Parameter(torch.zeros(LATENTS - DC_LATENTS, LATENTS - DC_LATENTS))

    def forward(self) -> Tensor:
        """Return the rotated basis, through Cayley's map."""
        skew = nn.functional.pad(self.angles - self.angles.T, (DC_LATENTS, 0, DC_LATENTS, 0))
        identity = torch.eye(LATENTS, device=skew.device)
        return torch.linalg.solve(identity + skew, identity - skew) @ self.start


def transform_phase(transform: Transform, rotation: Rotation, crops: Crops, steps: int) -> Phase:
    def costs(generator: np.random.Generator) -> Tensor:
        """Rate plus distortion of each latent, smoothed: squared error while it is small, its logarithm after."""
        batch = crops.draw(generator, 16, 96, 96)
        latents = tiles(batch.views.float(), BLOCK_PX, 3) @ rotation()[DC_LATENTS:].T
        return torch.log1p((latents / (0.3 * batch.step)).square()).mean((0, 1, 2))

    @torch.no_grad()
    def finish() -> None:
        # The entropy coder stops at a block's last non-zero latent, so the busiest go first.
        cost = torch.stack([costs(np.random.default_rng(seed)) for seed in range(32)]).sum(0)
        order = torch.argsort(cost, descending=True, stable=True) + DC_LATENTS
        basis = rotation()
        transform.basis = torch.cat([basis[:DC_LATENTS], basis[order]])

    return Phase("transform", steps, [(rotation, 1e-3)], lambda generator: costs(generator).sum(), finish=finish)

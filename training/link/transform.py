"""Learning the linear path, as a rotation of the block DCT, so that it stays exactly invertible."""

import numpy as np
import torch
from torch import Tensor, nn

from ...models.layers import tiles
from ...models.link.transform import BLOCK_PX, DC_LATENTS, LATENTS, Transform
from ..loop import Phase
from .crops import Crops


class Rotation(nn.Module):
    """It leaves the means alone, so a flat area needs no other latent and shows no pattern."""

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

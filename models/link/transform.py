"""The linear path: an orthonormal transform between the pixels of an 8x8 block and its 192 latents."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from ..layers import tiles, untiled

BLOCK_PX = 8
LATENTS = 3 * BLOCK_PX**2
DC_LATENTS = 3
CELL_PX = 4
CELL_VALUES = 3 * CELL_PX**2


def block_dct() -> Tensor:
    """Return the 8x8 DCT of brightness and two colour differences, a basis function a row, the three means first."""
    frequency, position = torch.arange(BLOCK_PX)[:, None], torch.arange(BLOCK_PX) + 0.5
    cosines = nn.functional.normalize(torch.cos(math.pi / BLOCK_PX * frequency * position), dim=1)
    colours = nn.functional.normalize(torch.tensor([[1.0, 1, 1], [1, 0, -1], [1, -2, 1]]), dim=1)
    basis = torch.kron(torch.kron(cosines, cosines), colours)
    down, across, colour = torch.cartesian_prod(torch.arange(BLOCK_PX), torch.arange(BLOCK_PX), torch.arange(3)).T
    radius = (down**2 + across**2).sqrt()
    return basis[torch.argsort(torch.where((colour > 0) & (radius > 0), radius * 1.5 + 4, radius), stable=True)]


def grey_levels(values: Tensor) -> Tensor:
    return values.round().clamp(0, 255).to(torch.uint8)


class Transform(nn.Module):
    """Untrained, it is the plain block DCT."""

    basis: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("basis", block_dct())


class Analysis(nn.Module):
    def __init__(self, transform: Transform) -> None:
        super().__init__()
        self.transform = transform

    def forward(self, views: Tensor) -> Tensor:
        """Views [N, H, W, 3], sides multiples of 8, to latents [N, H/8, W/8, 192]."""
        return tiles(views.float(), BLOCK_PX, 3) @ self.transform.basis.T


class Synthesis(nn.Module):
    def __init__(self, transform: Transform) -> None:
        super().__init__()
        self.transform = transform

    def finished(self, latents: Tensor, finish: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
        by_cell = self.transform.basis.reshape(LATENTS, 2, CELL_PX, 2, 3 * CELL_PX).transpose(2, 3).reshape(LATENTS, -1)
        means = by_cell.reshape(LATENTS, 4, CELL_PX**2, 3).mean(2).reshape(LATENTS, -1)
        return finish(untiled(latents @ by_cell, 2, CELL_VALUES, latents)), untiled(latents @ means, 2, 3, latents)

    def forward(self, latents: Tensor) -> tuple[Tensor, Tensor]:
        """Return the picture as uint8 4x4 cells [N, H/4, W/4, 48], and the cells' means [N, H/4, W/4, 3]."""
        return self.finished(latents, grey_levels)

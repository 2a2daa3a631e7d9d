"""The grid of 8x8 blocks that a view is coded in, and the order in which blocks fill packets."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from .frames import MIN_SIDE_PX, Box, box_mask

BLOCK_PX = 8
LATENTS = 192
BANDS = 24
MAX_SHRINK = 63
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


def grid_shape(width: int, height: int) -> tuple[int, int]:
    """Return rows and columns."""
    return -(-height // BLOCK_PX), -(-width // BLOCK_PX)


def shrunk_size(width: int, height: int, shrink: int) -> tuple[int, int]:
    """The size at which views are coded. A `shrink` of 0 leaves them as they are, and 8 halves them."""
    return max(MIN_SIDE_PX, 64 * width // (64 + shrink**2)), max(MIN_SIDE_PX, 64 * height // (64 + shrink**2))


def key_blocks(boxes: Sequence[Box], width: int, height: int) -> NDArray[np.bool_]:
    """Mark the blocks that any box touches."""
    return box_mask(boxes, *grid_shape(width, height), BLOCK_PX)


@dataclass(frozen=True, eq=False)
class Scan:
    """For each place in the coding order, its block and the places of its neighbours in the same patch, or -1."""

    block: NDArray[np.int32]
    """An index into the flattened [2, rows, columns] grid."""
    left: NDArray[np.int32]
    above: NDArray[np.int32]
    square: NDArray[np.int32]
    """The rank of its square in the order."""
    square_starts: NDArray[np.int32]
    """For each square, its first place, and at the end the count of places."""


@lru_cache(maxsize=8)
def scan(rows: int, columns: int, patch_blocks: int) -> Scan:
    """Go through square patches row by row, and jump far between patches, so that a lost packet leaves small holes."""
    view, row, column = np.indices((2, rows, columns))
    patch_rows, patch_columns = -(-rows // patch_blocks), -(-columns // patch_blocks)
    patches = 2 * patch_rows * patch_columns
    stride = int(patches * _GOLDEN_RATIO)
    while math.gcd(stride, patches) != 1:
        stride += 1
    patch = (view * patch_rows + row // patch_blocks) * patch_columns + column // patch_blocks
    rank = (patch * stride % patches).ravel()
    block = np.argsort(rank, kind="stable")
    place = np.argsort(block).reshape(2, rows, columns)
    left = np.where(column % patch_blocks, np.roll(place, 1, 2), -1)
    above = np.where(row % patch_blocks, np.roll(place, 1, 1), -1)
    square_starts = rank[block].searchsorted(np.arange(patches + 1))
    parts = block, left.ravel()[block], above.ravel()[block], rank[block], square_starts
    return Scan(*(part.astype(np.int32) for part in parts))

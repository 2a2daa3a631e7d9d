"""The size at which views are coded, and the planes that go into H.264 and come out of it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ....engines.parts.predicted import MACROBLOCK_PX, RATIOS
from ...values.frames import MAX_CODED_PIXELS, MAX_CODED_SIDE_PX, Box

FACTORS = (1.0, 1.5, 2.0, 3.0, 4.0, 6.0, 8.0, 12.0)
"""By how much views can be shrunk, across and down."""


@dataclass(frozen=True)
class Scale:
    """Views of `width` by `height` pixels, shrunk by one of `FACTORS`."""

    width: int
    height: int
    factor: float
    views_apart: bool = False
    """Whether each view is predicted from itself alone. Only an encoder needs to know."""

    @property
    def ratio(self) -> float:
        """The networks' part of the factor."""
        return max(ratio for ratio in RATIOS if self.factor % ratio == 0)

    @property
    def decimation(self) -> int:
        """The rest of the factor: squares of this many pixels are averaged first."""
        return round(self.factor / self.ratio)

    @property
    def macroblocks(self) -> tuple[int, int]:
        """Rows and columns. A view starts at their top left corner, and its edges are repeated to fill them."""
        span_px = self.factor * MACROBLOCK_PX
        return math.ceil(self.height / span_px), math.ceil(self.width / span_px)

    @property
    def coded_width(self) -> int:
        return MACROBLOCK_PX * self.macroblocks[1]

    @property
    def coded_height(self) -> int:
        return MACROBLOCK_PX * self.macroblocks[0]

    @property
    def is_codable(self) -> bool:
        """A receiver must check this before it makes a decoder."""
        if self.factor not in FACTORS or min(self.width, self.height) < self.factor:
            return False
        width, height = self.width / self.factor, self.height / self.factor
        return max(width, height) <= MAX_CODED_SIDE_PX and width * height <= MAX_CODED_PIXELS

    def fits(self, largest: tuple[int, int] | None) -> bool:
        """Whether coded views are within this width and height, padding aside."""
        return largest is None or (self.width <= largest[0] * self.factor and self.height <= largest[1] * self.factor)

    def spanned(self, box: Box, unit_px: int, overlap: float = 0.0) -> tuple[slice, slice]:
        """The rows and columns that a box reaches into, on a grid of squares of `unit_px` coded pixels.

        With `overlap`, it must reach in by that share of a square's side, unless it would then be left with none.
        """
        x0, y0, x1, y1 = (max(0.0, edge / (self.factor * unit_px)) for edge in box.corners)

        def span(start: float, end: float, side_px: int) -> slice:
            inset = min(overlap, (end - start) / 3)
            return slice(int(start + inset), min(side_px // unit_px, math.ceil(end - inset)))

        return span(y0, y1, self.coded_height), span(x0, x1, self.coded_width)

    def key_mask(self, boxes: Sequence[Box], unit_px: int) -> NDArray[np.bool_]:
        mask = np.zeros((self.coded_height // unit_px, self.coded_width // unit_px), bool)
        for box in boxes:
            mask[self.spanned(box, unit_px)] = True
        return mask


@dataclass(frozen=True, eq=False)
class Planes:
    """One view in BT.601 YCbCr 4:2:0 of full range. Each chroma sample lies in the middle of its four luma samples."""

    luma: NDArray[np.uint8]
    """[coded height, coded width]"""
    chroma: NDArray[np.uint8]
    """[coded height / 2, coded width / 2, 2]: Cb, then Cr."""

"""Whether a picture with no stereo tag is two views side by side, or one camera's."""

from typing import Literal

import cv2
import numpy as np
from numpy.typing import NDArray

from ..values.frames import Image

Look = Literal["pair", "one", "unrelated", "blank"]
"""`unrelated` halves meet at a seam, and share nothing. `blank` ones have too little detail to tell."""
Grey = NDArray[np.float32]

_HALF_PIXELS, _TILE_PX = 160 * 96, 20
_LEAST_DETAIL, _ABOVE_NOISE = 0.5, 0.5
"""In grey levels, and as a share of the finest grain. White noise has 0.3 of it."""
_REACH = (0.4, 0.1)
"""How far a tile is looked for, in shares of a half's width and height."""
_MATCH, _LEAD = 0.75, 0.1
_FEWEST_TILES, _PAIR_SHARE = 3, 0.3
_SEAM_RATIO = 2.0


def look_of(picture: Image) -> Look:
    """In a pair, the details of one half are found in the other, and the halves meet at a seam."""
    grey = np.asarray(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY), np.float32)
    height, half = grey.shape[0], grey.shape[1] // 2
    if min(height, half) < _TILE_PX:
        return "one"
    scale = min(1, (_HALF_PIXELS / (height * half)) ** 0.5)
    size = max(_TILE_PX, round(half * scale)), max(_TILE_PX, round(height * scale))
    left, right = (_Half(cv2.resize(each, size, interpolation=cv2.INTER_AREA)) for each in np.hsplit(grey, [half]))
    found = [match for one, other in ((left, right), (right, left)) for match in one.matches(other)]
    has_seam = _seam_ratio(grey, half) > _SEAM_RATIO
    if sum(found) >= (_FEWEST_TILES if has_seam else max(2 * _FEWEST_TILES, _PAIR_SHARE * len(found))):
        return "pair"
    if len(found) < 2 * _FEWEST_TILES:
        return "blank"
    if not has_seam:
        return "one"
    is_lens_covered = min(len(left.corners), len(right.corners)) < _FEWEST_TILES
    return "blank" if is_lens_covered else "unrelated"


class _Half:
    def __init__(self, grey: cv2.typing.MatLike) -> None:
        smooth = cv2.GaussianBlur(grey, (0, 0), 1)
        # Along rows only, since a horizon lies in both halves of one view too.
        self.detail: Grey = np.asarray(smooth - cv2.blur(smooth, (9, 1)), np.float32)
        grain, (height, width) = grey - smooth, grey.shape
        self.corners = [
            (x, y)
            for y in range(height % _TILE_PX // 2, height - _TILE_PX + 1, _TILE_PX)
            for x in range(width % _TILE_PX // 2, width - _TILE_PX + 1, _TILE_PX)
            if _tile(self.detail, x, y).std() > max(_LEAST_DETAIL, _ABOVE_NOISE * _tile(grain, x, y).std())
        ]

    def matches(self, other: "_Half") -> list[bool]:
        """For each tile with detail, whether the other half shows it. One that its own half repeats says nothing."""
        reach_x, reach_y = np.multiply(_REACH, self.detail.shape[::-1]).astype(int)
        found = []
        for x, y in self.corners:
            tile, rows = _tile(self.detail, x, y), slice(max(0, y - reach_y), y + _TILE_PX + reach_y)
            own, others = (cv2.matchTemplate(each.detail[rows], tile, cv2.TM_CCOEFF_NORMED) for each in (self, other))
            own[:, max(0, x - 4) : x + 5] = 0
            best = others[:, max(0, x - reach_x) : x + reach_x + 1].max()
            if own.max() < 1 - _LEAD:
                found.append(bool(best > max(_MATCH, own.max() + _LEAD)))
        return found


def _tile(grey: cv2.typing.MatLike, x: int, y: int) -> cv2.typing.MatLike:
    return grey[y : y + _TILE_PX, x : x + _TILE_PX]


def _seam_ratio(grey: Grey, half: int) -> float:
    """The step across the middle, against those beside it and at the edges of a codec's blocks."""
    columns = half + np.array([0, -2, 2, -8, 8, -16, 16])
    steps = np.abs(grey[:, columns] - grey[:, columns - 1]).mean(0)
    return float(steps[0] / (np.median(steps[1:]) + 0.5))

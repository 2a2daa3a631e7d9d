"""Interpolation and optical flow on pictures with holes. A mask `known` is 1 where there are pixels, and 0 in a hole.

A flow [rows, columns, 2] has one vector for each block, in blocks, x before y.
"""

from functools import lru_cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

Plane = NDArray[Any]
"""Rows, columns, and perhaps channels; float32 but for finished pixels."""

_WINDOW_BLOCKS = 0.9
_DAMPING = 8.0
_DIS_SMALLEST_PX = 32


def resized(values: Plane, like: Plane) -> Plane:
    return cv2.resize(values, (like.shape[1], like.shape[0]))


def shrunk(values: Plane, factor: int) -> Plane:
    return cv2.resize(values, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)


def grey_of(picture: Plane) -> Plane:
    return cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)


def eroded(known: Plane) -> Plane:
    return cv2.erode(known, np.ones((3, 3), np.uint8))


def sampled(values: Plane, flow: Plane, border: int = cv2.BORDER_REPLICATE) -> Plane:
    # OpenCV's own WARP_RELATIVE_MAP gives wrong pixels in version 5.1.
    places = resized(flow * (len(values) // len(flow)), values) + _positions(*values.shape[:2])
    return cv2.remap(values, places, None, cv2.INTER_LINEAR, borderMode=border)  # type: ignore[call-overload,no-any-return]


@lru_cache(maxsize=8)
def _positions(rows: int, columns: int) -> Plane:
    return np.dstack(np.meshgrid(np.arange(columns, dtype=np.float32), np.arange(rows, dtype=np.float32)))


def weighted(values: Plane, weight: Plane) -> Plane:
    return values * (weight if values.ndim == 2 else cv2.merge([weight] * values.shape[2]))


def spread(values: Plane, known: Plane) -> Plane:
    """Keep the values that are known, and interpolate the rest from ever smaller copies. With none known, zeros."""
    if known.size == 1:
        return values
    kept, coarse_known = weighted(values, known), cv2.pyrDown(known)
    coarse = spread(weighted(cv2.pyrDown(kept), 1 / (coarse_known + 1e-9)), np.minimum(2 * coarse_known, 1))
    return kept + weighted(cv2.pyrUp(coarse, dstsize=known.shape[::-1]), 1 - known)  # type: ignore[no-any-return]


def rough_motion(now: Plane, then: Plane, block_px: int) -> Plane:
    """The flow between two small grey pictures with no holes, by dense inverse search (Kroeger et al., 2016)."""
    finder = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    finder.setFinestScale(1)
    rows, columns = now.shape
    padding = (0, max(0, _DIS_SMALLEST_PX - rows)), (0, max(0, _DIS_SMALLEST_PX - columns))
    first, second = (np.pad(cv2.convertScaleAbs(each), padding, "edge") for each in (now, then))
    return shrunk(finder.calc(first, second, None)[:rows, :columns], block_px) / block_px  # type: ignore[call-overload]


def refined(flow: Plane, grey: Plane, known: Plane, other: Plane, other_known: Plane) -> Plane:
    """A Lucas-Kanade step that looks only at pixels which both pictures have, and so carries the flow across holes."""
    factor = len(grey) // len(flow)
    trust = resized(eroded(known) * sampled(other_known, flow, cv2.BORDER_CONSTANT), grey)
    error = grey - sampled(other, flow)
    # Two cameras, or two moments, differ in exposure.
    shift, count = (cv2.blur(shrunk(each, factor), (5, 5)) for each in (error * trust, trust))
    error -= resized(shift / (count + 0.01), grey)
    across, down = (cv2.Sobel(grey, -1, x, y, ksize=1, scale=0.5) for x, y in ((1, 0), (0, 1)))
    x, y = trust * across, trust * down
    xx, xy, yy, xe, ye = (shrunk(each, factor) for each in (x * across, x * down, y * down, x * error, y * error))
    # Each block votes for a whole flow and not for a change, so that a hole takes that of its surroundings.
    u, v = flow.transpose(2, 0, 1)
    votes = xx, xy, yy, xe / factor + xx * u + xy * v, ye / factor + xy * u + yy * v
    xx, xy, yy, xe, ye = (cv2.GaussianBlur(each, (0, 0), _WINDOW_BLOCKS) for each in votes)
    u, v = cv2.blur(flow, (3, 3)).transpose(2, 0, 1)
    xx, yy, xe, ye = xx + _DAMPING, yy + _DAMPING, xe + _DAMPING * u, ye + _DAMPING * v
    return weighted(np.dstack([yy * xe - xy * ye, xx * ye - xy * xe]), 1 / (xx * yy - xy * xy))

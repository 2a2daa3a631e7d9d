"""Shrinking views that are too large for the coder, or for their budget."""

import math
from dataclasses import replace

import cv2
import numpy as np

from ...values.frames import Image, StereoBoxes, size_is_codable
from ...values.grid import MAX_SHRINK, shrunk_size
from ..plans import Size

MOST_RATIO = 200
"""The weights are trained up to here. Past it, a smaller view is the better one."""
_SHRUNK_RATIO, _LEAST_SHRUNK_RATIO = 140, 90
"""A new size aims at the first, and holds until its views are coded as richly as the second."""
_LEAST_AREA_SHARE = 1 / 16
"""Of the largest size. Below it, fewer frames are worth more than smaller ones."""


def least_shrink(width: int, height: int, largest: Size | None) -> int:
    def fits(shrink: int) -> bool:
        size = shrunk_size(width, height, shrink)
        return size_is_codable(*size) and (largest is None or (size[0] <= largest[0] and size[1] <= largest[1]))

    return next(filter(fits, range(MAX_SHRINK)), MAX_SHRINK)


def useful_bytes(width: int, height: int, views: int, largest: Size | None) -> int:
    pixels = math.prod(shrunk_size(width, height, least_shrink(width, height, largest)))
    return round(3 * views * pixels * _LEAST_AREA_SHARE / _SHRUNK_RATIO)


def shrink_for(width: int, height: int, view_bytes: float, largest: Size | None, before: int) -> int:
    """`before` is the last frame's."""

    def ratio(shrink: int) -> float:
        return 3 * math.prod(shrunk_size(width, height, shrink)) / view_bytes

    least = least_shrink(width, height, largest)
    if ratio(least) <= 1.01 * MOST_RATIO:
        return least
    if before > least and _LEAST_SHRUNK_RATIO <= ratio(before) <= MOST_RATIO:
        return before
    return next((shrink for shrink in range(least, MAX_SHRINK) if ratio(shrink) <= _SHRUNK_RATIO), MAX_SHRINK)


def resized(view: Image, size: Size) -> Image:
    if view.shape[1::-1] == size:
        return view
    method = cv2.INTER_AREA if size[0] < view.shape[1] else cv2.INTER_CUBIC
    return np.asarray(cv2.resize(view, size, interpolation=method), np.uint8)


def scaled(boxes: StereoBoxes, across: float, down: float) -> StereoBoxes:
    left, right = (
        [replace(box, x0=box.x0 * across, y0=box.y0 * down, x1=box.x1 * across, y1=box.y1 * down) for box in own]
        for own in boxes
    )
    return left, right

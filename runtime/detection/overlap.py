"""How much boxes overlap."""

from collections.abc import Iterable
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Boxes = NDArray[np.float64]
"""[..., 4]: x0, y0, x1, y1 in pixels."""


class _Cornered(Protocol):
    @property
    def corners(self) -> tuple[float, float, float, float]: ...


def corners_of(boxes: Iterable[_Cornered]) -> Boxes:
    """[N, 4], also where there are none."""
    return np.array([box.corners for box in boxes], np.float64).reshape(-1, 4)


def areas(boxes: Boxes) -> NDArray[np.float64]:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def shared_areas(boxes: Boxes, others: Boxes) -> NDArray[np.float64]:
    """[N, 4] and [M, 4] to [N, M]."""
    sides = np.minimum(boxes[:, None, 2:], others[:, 2:]) - np.maximum(boxes[:, None, :2], others[:, :2])
    return np.asarray(np.maximum(sides, 0).prod(-1))


def overlaps(boxes: Boxes, others: Boxes) -> NDArray[np.float64]:
    """Intersection over union: [N, 4] and [M, 4] to [N, M]."""
    shared = shared_areas(boxes, others)
    return np.asarray(shared / np.maximum(areas(boxes)[:, None] + areas(others) - shared, 1e-9))


def widened(boxes: Boxes, share: float) -> Boxes:
    """By this share of its width and height on each side."""
    margins = share * (boxes[..., 2:] - boxes[..., :2])
    return boxes + np.concatenate([-margins, margins], -1)

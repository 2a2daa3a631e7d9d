"""The describer's view of a box: a window around it, scaled to a small square."""

import cv2
import numpy as np
from numpy.typing import NDArray

from ...engines.parts.objects import CROP_PX
from ..detection.overlap import Boxes
from ..values.frames import Image

KINDS = ("Car", "Van", "Truck", "Pedestrian", "Cyclist")
_CONTEXT = 1.5
_KEPT_ASPECT = 0.15
"""How much of a box's shape stays in its crop. The shape tells of the heading, but a square crop wastes no pixels."""


def windows_around(boxes: Boxes) -> NDArray[np.float64]:
    """[..., 4]: each window's middle, width and height."""
    sides = np.maximum(boxes[..., 2:] - boxes[..., :2], 2.0)
    spans = _CONTEXT * sides ** (1 - _KEPT_ASPECT) * sides[..., ::-1] ** _KEPT_ASPECT
    return np.concatenate([(boxes[..., :2] + boxes[..., 2:]) / 2, spans], -1)


def crop_of(view: Image, window: NDArray[np.float64]) -> Image:
    """Black where the window leaves the view, which shows the describer that an object is cut off."""
    # Sampling twice as finely and then averaging keeps a near car from aliasing.
    side = 2 * CROP_PX
    steps = window[2:] / side
    matrix = np.column_stack([np.diag(steps), window[:2] - steps * (side - 1) / 2])
    fine = cv2.warpAffine(view, matrix, (side, side), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
    return np.asarray(cv2.resize(fine, (CROP_PX, CROP_PX), interpolation=cv2.INTER_AREA), np.uint8)


def crops_of(view: Image, windows: NDArray[np.float64]) -> Image:
    return np.stack([crop_of(view, window) for window in windows])

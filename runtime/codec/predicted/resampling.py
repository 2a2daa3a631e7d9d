"""Between RGB views and planes on the CPU, with no network. The work is in `resampling.c`."""

import cv2
import numpy as np
from numpy.typing import NDArray

from ....engines.parts.predicted import CELL_PX
from ...support.c_calls import INT, POINTER, addresses, c_function
from ...values.frames import Image
from .pictures import Planes, Scale

FULL_STRENGTH = 128
"""Of a correction."""
_ENLARGE = (POINTER, INT, INT, POINTER, POINTER, INT, INT, INT, POINTER, POINTER, POINTER)
_SHRINK = (POINTER, POINTER, INT, INT, INT, POINTER, INT, INT, INT, POINTER)
_SCRATCH_ROWS, _SCRATCH_MARGIN = 96, 32


def plainly_enlarged(planes: Planes, ratio: float) -> Image:
    """The picture that the restorer corrects."""
    height, width = (round(ratio * side_px) for side_px in planes.luma.shape)
    return _enlarged(planes, ratio, height, width)


def enlarged(
    planes: Planes, scale: Scale, correction: Image | None = None, strengths: NDArray[np.uint8] | None = None
) -> Image:
    """At the source's size, with any output of the restorer added: in full, or at a strength for each cell."""
    if scale.decimation == 1:
        return _enlarged(planes, scale.ratio, scale.height, scale.width, correction, strengths)
    height, width = (round(scale.ratio * side_px) for side_px in planes.luma.shape)
    image, factor = _enlarged(planes, scale.ratio, height, width, correction, strengths), scale.decimation
    whole = cv2.resize(image, None, fx=factor, fy=factor, interpolation=cv2.INTER_CUBIC)
    return np.ascontiguousarray(whole[: scale.height, : scale.width], np.uint8)


def shrunk_planes(view: Image, scale: Scale) -> Planes:
    """What the shrinker gives for a view that is already decimated, to within a level."""
    view = view if view.strides[1:] == (3, 1) else np.ascontiguousarray(view)
    rows, columns = scale.coded_height // CELL_PX, scale.coded_width // CELL_PX
    luma, chroma = np.empty((CELL_PX * rows, CELL_PX * columns), np.uint8), np.empty((rows, columns, 2), np.uint8)
    side_px, scratch = round(CELL_PX * scale.ratio), _scratch(columns)
    assert view.shape[1] <= side_px * columns
    source = view.ctypes.data, *view.shape[:2], view.strides[0]
    c_function("shrink_view", _SHRINK)(*addresses(luma, chroma), rows, columns, side_px, *source, scratch.ctypes.data)
    return Planes(luma, chroma)


def _enlarged(
    planes: Planes,
    ratio: float,
    height: int,
    width: int,
    correction: Image | None = None,
    strengths: NDArray[np.uint8] | None = None,
) -> Image:
    (rows, columns), side_px = planes.chroma.shape[:2], round(CELL_PX * ratio)
    assert correction is None or correction.shape == (side_px * rows, side_px * columns, 3)
    assert strengths is None or strengths.shape == (rows, columns)
    view, scratch = np.empty((height, width, 3), np.uint8), _scratch(columns)
    given = planes.luma, planes.chroma, correction, strengths
    held = [each if each is None else np.ascontiguousarray(each, np.uint8) for each in given]
    luma, chroma, *added = (each if each is None else each.ctypes.data for each in held)
    enlarge = c_function("enlarge_view", _ENLARGE)
    enlarge(view.ctypes.data, height, width, luma, chroma, rows, columns, side_px, *added, scratch.ctypes.data)
    return view


def _scratch(columns: int) -> NDArray[np.int16]:
    return np.empty((_SCRATCH_ROWS, columns + _SCRATCH_MARGIN), np.int16)

"""Between RGB views and planes on the CPU, with no network. The work is in `resampling.c`."""

import cv2
import numpy as np
from numpy.typing import NDArray

from ....engines.parts.predicted import CELL_PX
from ...support.c_calls import c_call
from ...values.frames import Image
from .pictures import Planes, Scale

FULL_STRENGTH = 128
"""Of a correction."""
_SCRATCH_ROWS, _SCRATCH_MARGIN = 96, 32


def enlarged(
    planes: Planes, scale: Scale, correction: Image | None = None, strengths: NDArray[np.uint8] | None = None
) -> Image:
    """At the source's size, with any output of the restorer added: in full, or at a strength for each cell."""
    if scale.decimation == 1:
        return plainly_enlarged(planes, scale.ratio, (scale.height, scale.width), correction, strengths)
    image, factor = plainly_enlarged(planes, scale.ratio, None, correction, strengths), scale.decimation
    whole = cv2.resize(image, None, fx=factor, fy=factor, interpolation=cv2.INTER_CUBIC)
    return np.ascontiguousarray(whole[: scale.height, : scale.width], np.uint8)


def shrunk_planes(view: Image, scale: Scale) -> Planes:
    """What the shrinker gives for a view that is already decimated, to within a level."""
    view = view if view.strides[1:] == (3, 1) else np.ascontiguousarray(view)
    rows, columns = scale.coded_height // CELL_PX, scale.coded_width // CELL_PX
    luma, chroma = np.empty((CELL_PX * rows, CELL_PX * columns), np.uint8), np.empty((rows, columns, 2), np.uint8)
    side_px = round(CELL_PX * scale.ratio)
    assert view.shape[1] <= side_px * columns
    source = view, *view.shape[:2], view.strides[0]
    c_call("shrink_view", luma, chroma, rows, columns, side_px, *source, _scratch(columns))
    return Planes(luma, chroma)


def plainly_enlarged(
    planes: Planes,
    ratio: float,
    cut_to: tuple[int, int] | None = None,
    correction: Image | None = None,
    strengths: NDArray[np.uint8] | None = None,
) -> Image:
    """With no correction, the picture that the restorer corrects."""
    (rows, columns), side_px = planes.chroma.shape[:2], round(CELL_PX * ratio)
    assert correction is None or correction.shape == (side_px * rows, side_px * columns, 3)
    assert strengths is None or strengths.shape == (rows, columns)
    view = np.empty((*(cut_to or (side_px * rows, side_px * columns)), 3), np.uint8)
    given = planes.luma, planes.chroma, correction, strengths
    luma, chroma, *added = (each if each is None else np.ascontiguousarray(each, np.uint8) for each in given)
    c_call("enlarge_view", view, *view.shape[:2], luma, chroma, rows, columns, side_px, *added, _scratch(columns))
    return view


def _scratch(columns: int) -> NDArray[np.int16]:
    return np.empty((_SCRATCH_ROWS, columns + _SCRATCH_MARGIN), np.int16)

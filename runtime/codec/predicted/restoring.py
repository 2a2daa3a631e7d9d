"""From decoded planes to RGB views of the source's size, with the restorer or without it."""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from ....engines.parts.predicted import CELL_CHANNELS, CELL_PX, MACROBLOCK_PX, RESTORERS, ZERO_LEVEL
from ....engines.runner import Runner
from ...values.frames import Box, Image
from .decoder import DecodedView
from .pictures import Planes, Scale

_MEAN_WINDOW = (5, 5)
_CHROMA_GAIN, _MIDDLE_QP, _LEVELS_A_QP, _KEY_LEVELS, _BRIGHTNESS_SHIFT = 4, 34, 1, 8, 3
"""These bring all of a cell's channels to about the size of its luma."""


def enlarge(views: Sequence[DecodedView], scale: Scale) -> list[Image]:
    """With no network, for a receiver that is behind."""
    return [_at_source_size(plainly_enlarged(view.planes, scale.ratio), scale) for view in views]


def restore(
    runners: Mapping[str, Runner], views: Sequence[DecodedView], boxes: Sequence[Sequence[Box]], scale: Scale
) -> list[Image]:
    """`boxes` holds each view's key areas, in the source's pixels."""
    stage = RESTORERS[scale.ratio]
    cells = np.stack([cells_of(view, own, scale) for view, own in zip(views, boxes, strict=False)])
    (corrections,) = runners[stage.name]({stage.input_names[0]: cells}).values()
    restored = []
    for view, correction in zip(views, corrections, strict=True):
        image = plainly_enlarged(view.planes, scale.ratio)
        cv2.addWeighted(image, 1, correction, 1, -ZERO_LEVEL, image)
        restored.append(_at_source_size(image, scale))
    return restored


def plainly_enlarged(planes: Planes, ratio: float) -> Image:
    """The picture that the restorer corrects."""
    chroma = _cubic(planes.chroma, 2)
    mixed = np.empty((*planes.luma.shape, 3), np.uint8)
    cv2.mixChannels([planes.luma, chroma], [mixed], [0, 0, 2, 1, 1, 2])
    return _cubic(np.asarray(cv2.cvtColor(mixed, cv2.COLOR_YCrCb2RGB)), ratio)


def cells_of(view: DecodedView, boxes: Sequence[Box], scale: Scale) -> NDArray[np.uint8]:
    """The restorer's input. Samples lose their local mean, which would leak through weights that INT8 has rounded."""
    luma, chroma = view.planes.luma, view.planes.chroma
    brightness = cv2.blur(luma, _MEAN_WINDOW)
    cells = np.empty((luma.shape[0] // CELL_PX, luma.shape[1] // CELL_PX, CELL_CHANNELS), np.uint8)
    # Four samples move at a time, as one 32-bit value.
    words = []
    for plane, mean, gain in ((luma, brightness, 1), (chroma, cv2.blur(chroma, _MEAN_WINDOW), _CHROMA_GAIN)):
        detail = cv2.addWeighted(plane, gain, mean, -gain, ZERO_LEVEL).reshape(len(cells), -1, luma.shape[1])
        words += list(detail.view(np.uint32).swapaxes(0, 1))
    for index, word in enumerate(words):
        cells.view(np.uint32)[..., index] = word
    levels = ZERO_LEVEL + _LEVELS_A_QP * (view.quantisers.astype(np.int32) - _MIDDLE_QP)
    cells[..., -4] = levels.repeat(MACROBLOCK_PX // CELL_PX, 0).repeat(MACROBLOCK_PX // CELL_PX, 1)
    cells[..., -3] = ZERO_LEVEL + _KEY_LEVELS * scale.key_mask(boxes, CELL_PX)
    middles = brightness[CELL_PX // 2 :: CELL_PX, CELL_PX // 2 :: CELL_PX]
    cells[..., -2] = (middles >> _BRIGHTNESS_SHIFT) + (ZERO_LEVEL - (ZERO_LEVEL >> _BRIGHTNESS_SHIFT))
    cells[..., -1] = round(levels.mean())
    return cells


def _at_source_size(image: Image, scale: Scale) -> Image:
    return np.ascontiguousarray(_cubic(image, scale.decimation)[: scale.height, : scale.width])


def _cubic(image: Image, factor: float) -> Image:
    if factor == 1:
        return image
    return np.asarray(cv2.resize(image, None, fx=factor, fy=factor, interpolation=cv2.INTER_CUBIC))

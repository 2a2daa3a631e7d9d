"""From decoded planes to RGB views of the source's size, with the restorer or without it."""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from ....engines.parts.predicted import CELL_PX, MACROBLOCK_PX, RESTORERS, ZERO_LEVEL
from ....engines.runner import Runner
from ...values.frames import Box, Image
from .h264.decoder import DecodedView
from .pictures import Planes, Scale

_MEAN_WINDOW = (5, 5)
_CHROMA_GAIN, _MIDDLE_QP, _KEY_LEVELS, _BRIGHTNESS_SHIFT = 4, 34, 8, 3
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
    brightness = np.asarray(cv2.blur(luma, _MEAN_WINDOW), np.uint8)
    details = cv2.addWeighted(luma, 1, brightness, -1, ZERO_LEVEL)
    tints = cv2.addWeighted(chroma, _CHROMA_GAIN, cv2.blur(chroma, _MEAN_WINDOW), -_CHROMA_GAIN, ZERO_LEVEL)
    levels, repeats = view.quantisers + np.uint8(ZERO_LEVEL - _MIDDLE_QP), MACROBLOCK_PX // CELL_PX
    quantisers = levels.repeat(repeats, 1).repeat(repeats, 0)
    keys = scale.key_mask(boxes, CELL_PX) * np.uint8(_KEY_LEVELS) + np.uint8(ZERO_LEVEL)
    shades = (brightness[::CELL_PX, ::CELL_PX] >> _BRIGHTNESS_SHIFT) + (ZERO_LEVEL - (ZERO_LEVEL >> _BRIGHTNESS_SHIFT))
    facts = cv2.merge([quantisers, keys]), cv2.merge([shades, np.full_like(shades, round(levels.mean()))])
    # Two channels move at a time, as one 16-bit value.
    pairs = [part.reshape(len(chroma), -1).view(np.uint16) for part in (details[::2], details[1::2], tints, *facts)]
    return np.asarray(cv2.merge(pairs).view(np.uint8))


def _at_source_size(image: Image, scale: Scale) -> Image:
    return np.ascontiguousarray(_cubic(image, scale.decimation)[: scale.height, : scale.width])


def _cubic(image: Image, factor: float) -> Image:
    if factor == 1:
        return image
    return np.asarray(cv2.resize(image, None, fx=factor, fy=factor, interpolation=cv2.INTER_CUBIC))

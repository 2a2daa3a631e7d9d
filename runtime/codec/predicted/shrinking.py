"""From RGB views to the planes that H.264 codes."""

from collections.abc import Mapping, Sequence
from functools import partial
from weakref import WeakKeyDictionary

import cv2
import numpy as np

from ....engines.parts.predicted import SHRINKERS, margin_px
from ....engines.runner import Runner
from ...support.threads import side_by_side
from ...values.frames import Image
from .pictures import Planes, Scale
from .resampling import shrunk_planes

_are_fixed: "WeakKeyDictionary[Runner, bool]" = WeakKeyDictionary()


def shrink(runners: Mapping[str, Runner], views: Sequence[Image], scale: Scale) -> list[Planes]:
    """On a CPU, the shipped shrinkers' filters run several times as fast in C as they do as convolutions."""
    runner = runners[SHRINKERS[scale.ratio].name]
    if not (runner.on_cpu and _is_fixed_filter(runner, scale.ratio)):
        return shrunk_by(runner, views, scale)
    return side_by_side(partial(_filtered, scale=scale), views)


def shrunk_by(runner: Runner, views: Sequence[Image], scale: Scale) -> list[Planes]:
    (samples,) = runner({runner.stage.input_names[0]: framed(views, scale)}).values()
    return [planes_of(view) for view in samples]


def _filtered(view: Image, scale: Scale) -> Planes:
    return shrunk_planes(decimated(view, scale.decimation), scale)


def _is_fixed_filter(runner: Runner, ratio: float) -> bool:
    """A bundle may have its owner's network in the shrinker's place."""
    if runner not in _are_fixed:
        noise, scale = np.random.default_rng(0).integers(256, size=(48, 48, 3), dtype=np.uint8), Scale(48, 48, ratio)
        (found,), fixed = shrunk_by(runner, [noise], scale), shrunk_planes(noise, scale)
        differences = cv2.absdiff(found.luma, fixed.luma), cv2.absdiff(found.chroma, fixed.chroma)
        _are_fixed[runner] = all(each.max() <= 1 for each in differences)
    return _are_fixed[runner]


def decimated(view: Image, decimation: int) -> Image:
    """Average whole squares. Fewer than `decimation` rows and columns may be left over, and are dropped."""
    if decimation == 1:
        return view
    rows, columns = view.shape[0] // decimation, view.shape[1] // decimation
    whole = view[: rows * decimation, : columns * decimation]
    return np.asarray(cv2.resize(whole, (columns, rows), interpolation=cv2.INTER_AREA))


def framed(views: Sequence[Image], scale: Scale) -> Image:
    """The shrinker's input: the views, with their edges repeated to fill the macroblocks and a margin around them."""
    margin = margin_px(scale.ratio)
    height, width = (round(side * scale.ratio) + 2 * margin for side in (scale.coded_height, scale.coded_width))
    frames = np.empty((len(views), height, width, 3), np.uint8)
    for frame, view in zip(frames, views, strict=True):
        view = decimated(view, scale.decimation)
        below, beside = height - margin - view.shape[0], width - margin - view.shape[1]
        cv2.copyMakeBorder(view, margin, below, margin, beside, cv2.BORDER_REPLICATE, frame)
    return frames


def planes_of(samples: Image) -> Planes:
    """Two samples move at a time, as one 16-bit value."""
    rows, columns = samples.shape[:2]
    upper, lower, chroma = cv2.split(np.ascontiguousarray(samples).view(np.uint16))
    luma = np.stack([upper, lower], 1).view(np.uint8).reshape(2 * rows, 2 * columns)
    return Planes(luma, chroma.view(np.uint8).reshape(rows, columns, 2))

"""From a frame's pictures, as they were read, to a rectified pair."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ...common.errors import SemlinkError
from ..values.frames import Image, StereoPair, check_views, size_is_supported, size_text
from .calibration.matching import matched_points
from .calibration.rectifier import Rectifier
from .calibration.rigs import Rig, Size
from .filters import Packing

RigFinder = Callable[[str | Path, Size], Rig]
"""Gives the calibration for the left picture of this name, whose view has this size."""
_MONO_ADVICE = "To transmit one camera alone, add --mono."
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Taken:
    """A frame's one picture or two, where they came from, and their own time."""

    pictures: Sequence[Image]
    names: Sequence[str | Path]
    time_s: float | None
    packing: Packing | None = None


class Finisher:
    """For one source. `found` says that the calibration came with it, and was not asked for."""

    def __init__(self, mono: bool, find_rig: RigFinder | None, *, found: bool = False) -> None:
        self.mono, self._find_rig = mono, find_rig
        self._rectifier = Rectifier(found=found)
        self._split_any = False

    def pair(self, taken: Taken, time_s: float) -> StereoPair:
        views = self._views(taken)
        try:
            check_views(views[0], views[-1])
        except SemlinkError as error:
            raise SemlinkError(f"{' and '.join(map(str, taken.names))}: {error}") from None
        calibration = None
        if self._find_rig:
            size = views[0].shape[1], views[0].shape[0]
            views, calibration = self._rectifier.apply(views, partial(self._find_rig, taken.names[0], size))
        return StereoPair(views[0], views[-1], time_s, calibration)

    def _views(self, taken: Taken) -> Sequence[Image]:
        image, name, packing = taken.pictures[0], taken.names[0], taken.packing
        if len(taken.pictures) == 2 or (self.mono and (packing is None or packing.layout == "other")):
            return taken.pictures
        if packing is None:
            return self._untagged_halves(image, name)
        if packing.layout == "other":
            raise SemlinkError(
                f"{name} is tagged as stereo, but its views are neither side by side nor one above the other. "
                f"Convert it to side by side. {_MONO_ADVICE}"
            )
        views = _halves(image, name, stacked=packing.layout == "stacked")[:: -1 if packing.right_first else 1]
        return views[:1] if self.mono else views

    def _untagged_halves(self, image: Image, name: str | Path) -> list[Image]:
        views, is_first, self._split_any = _halves(image, name), not self._split_any, True
        height, width = views[0].shape[:2]
        if is_first and size_is_supported(width, height) and width < height and not matched_points(views):
            _log.warning(
                "%s is cut in two views, but at %s it looks like one. %s", name, size_text(image), _MONO_ADVICE
            )
        return views


def _halves(image: Image, name: str | Path, *, stacked: bool = False) -> list[Image]:
    half, odd = divmod(image.shape[0 if stacked else 1], 2)
    if odd:
        side, layout = ("high", "one above the other") if stacked else ("wide", "side by side")
        raise SemlinkError(
            f"{name} is {2 * half + 1} pixels {side}, so it is not two equal views {layout}. {_MONO_ADVICE}"
        )
    return [image[:half], image[half:]] if stacked else [image[:, :half], image[:, half:]]

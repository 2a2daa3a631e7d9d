"""From a frame's pictures, as they were read, to a rectified pair."""

import itertools
import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ...common.errors import SemlinkError
from ..values.frames import Image, StereoPair, check_views, size_text
from .calibration.rectifier import Rectifier
from .calibration.rigs import Rig, Size
from .filters import Packing
from .layout import Look, look_of

RigFinder = Callable[[str | Path, Size], Rig]
"""Gives the calibration for the left picture of this name, whose view has this size."""
_MONO_ADVICE = "To transmit one camera alone, add --mono."
_PAIR_ADVICE = "If it is two views, put ?layout=side-by-side after its name."
_LOOK_FRAMES, _LOOKS_TO_REFUSE = 10, 3
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Taken:
    """A frame's one picture or two, where they came from, and their own time."""

    pictures: Sequence[Image]
    names: Sequence[str | Path]
    time_s: float | None
    packing: Packing | None = None
    number: int = 0
    time_ns: int | None = None
    """Where the source has a clock that means something elsewhere."""
    frame_ids: Sequence[str] = ()


def untagged_look(frames: Iterable[Taken]) -> Look | None:
    """Judge a source whose frames are one picture with no stereo tag, and refuse it if they do not tell.

    `blank` is one that starts without detail, and is as wide as two views. Other sources give None.
    """
    look, picture, name = None, None, None
    for taken in frames:
        if len(taken.pictures) == 2 or taken.packing:
            return None
        picture, name = taken.pictures[0], taken.names[0]
        latest = look_of(picture)
        look = look if look and latest == "blank" else latest
        if look in ("pair", "one"):
            break
    if look == "one":
        _log.warning("%s looks like one camera, and is taken as one. Add --mono to say so. %s", name, _PAIR_ADVICE)
    elif picture is not None and (look == "unrelated" or (look == "blank" and picture.shape[1] < 2 * len(picture))):
        why = "has too little detail" if look == "blank" else "has halves that share too little"
        raise SemlinkError(
            f"{name} is {size_text(picture)}, and {why} to tell one camera from two. {_MONO_ADVICE} {_PAIR_ADVICE}"
        )
    return look


class Finisher:
    """For one source. `layout` replaces its tags. With `in_doubt`, it is cut in two until it shows otherwise."""

    def __init__(
        self, mono: bool, find_rig: RigFinder | None, rectifier: Rectifier, layout: Packing | None, *, in_doubt: bool
    ) -> None:
        self.mono, self._find_rig, self._rectifier, self._layout = mono, find_rig, rectifier, layout
        self._doubts = itertools.count() if in_doubt else None
        self._looks_of_one = 0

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
        ids = (taken.frame_ids[0], taken.frame_ids[-1]) if any(taken.frame_ids) else None
        return StereoPair(views[0], views[-1], time_s, calibration, taken.number, taken.time_ns, ids)

    def _views(self, taken: Taken) -> Sequence[Image]:
        image, name, packing = taken.pictures[0], taken.names[0], self._layout or taken.packing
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
        if self._doubts and next(self._doubts) % _LOOK_FRAMES == 0:
            look = look_of(image)
            self._looks_of_one = self._looks_of_one + 1 if look == "one" else 0
            if self._looks_of_one == _LOOKS_TO_REFUSE:
                raise SemlinkError(f"{name} began blank, and now looks like one camera. {_MONO_ADVICE} {_PAIR_ADVICE}")
            self._doubts = None if look == "pair" else self._doubts
        return _halves(image, name)


def _halves(image: Image, name: str | Path, *, stacked: bool = False) -> list[Image]:
    half, odd = divmod(image.shape[0 if stacked else 1], 2)
    if odd:
        side, layout = ("high", "one above the other") if stacked else ("wide", "side by side")
        raise SemlinkError(
            f"{name} is {2 * half + 1} pixels {side}, so it is not two equal views {layout}. {_MONO_ADVICE}"
        )
    return [image[:half], image[half:]] if stacked else [image[:, :half], image[:, half:]]

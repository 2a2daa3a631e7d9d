"""From a frame's pictures to a rectified pair. Where no tag says whether a picture is two views, its look does."""

import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import cv2
import numpy as np
from numpy.typing import NDArray

from ...common.errors import SemlinkError
from ..values.frames import Image, StereoPair, check_views, size_text
from .calibration.files import KITTI_COLOUR, RigFiles
from .calibration.rectifier import Rectifier
from .calibration.rigs import Rig, Size
from .filters import Packing

RigFinder = Callable[[str | Path, Size], Rig]
"""Gives the calibration for the left picture of this name, whose view has this size."""
_MONO_ADVICE = "To transmit one camera alone, add --mono."
_PAIR_ADVICE = "If it is two views, put ?layout=side-by-side after its name."
_LOOK_FRAMES, _LOOKS_TO_REFUSE = 10, 3
Look = Literal["pair", "one", "unrelated", "blank"]
"""`unrelated` halves meet at a seam, and share nothing. `blank` ones have too little detail to tell."""
Grey = NDArray[np.float32]
_HALF_PIXELS, _TILE_PX = 160 * 96, 20
_LEAST_DETAIL, _ABOVE_NOISE = 0.5, 0.5
"""In grey levels, and as a share of the finest grain. White noise has 0.3 of it."""
_REACH = (0.4, 0.1)
"""How far a tile is looked for, in shares of a half's width and height."""
_MATCH, _LEAD = 0.75, 0.1
_FEWEST_TILES, _PAIR_SHARE = 3, 0.3
_SEAM_RATIO = 2.0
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


class Finisher:
    """For one source. `layout` replaces its tags, and `calibs` its calibration. First `judge` it, and `calibrate`."""

    def __init__(self, mono: bool, layout: Packing | None, calibs: Sequence[Path]) -> None:
        self.mono, self._layout, self._calibs = mono, layout, calibs
        self._doubts: Iterator[int] | None = None
        """Counts the frames of a source that began blank. It is cut in two until it shows otherwise."""
        self._looks_of_one = 0

    def judge(self, frames: Iterable[Taken]) -> None:
        """Where neither the user nor a tag says whether one picture is a pair, the first frames must."""
        look, picture, name = None, None, None
        for taken in () if self.mono or self._layout else frames:
            if taken.packing:
                return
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
        self.mono, self._doubts = self.mono or look == "one", itertools.count() if look == "blank" else None

    def calibrate(self, own: RigFinder | None, numbers: Sequence[int] | None = None, why_not_scaled: str = "") -> None:
        """Take the source's `own` calibration, and its cameras' `numbers` as KITTI counts them. A wrong file raises."""
        self._rectifier = Rectifier(found=not self._calibs, why_not_scaled=why_not_scaled)
        self._find_rig = None if self._calibs else own
        if list(map(str, self._calibs)) not in ([], ["none"]):
            self._find_rig = RigFiles(self._calibs, numbers or KITTI_COLOUR[: 1 if self.mono else 2]).checked()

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


def look_of(picture: Image) -> Look:
    """In a pair, the details of one half are found in the other, and the halves meet at a seam."""
    grey = np.asarray(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY), np.float32)
    height, half = grey.shape[0], grey.shape[1] // 2
    if min(height, half) < _TILE_PX:
        return "one"
    scale = min(1, (_HALF_PIXELS / (height * half)) ** 0.5)
    size = max(_TILE_PX, round(half * scale)), max(_TILE_PX, round(height * scale))
    left, right = (_Half(cv2.resize(each, size, interpolation=cv2.INTER_AREA)) for each in np.hsplit(grey, [half]))
    found = [match for one, other in ((left, right), (right, left)) for match in one.matches(other)]
    has_seam = _seam_ratio(grey, half) > _SEAM_RATIO
    if sum(found) >= (_FEWEST_TILES if has_seam else max(2 * _FEWEST_TILES, _PAIR_SHARE * len(found))):
        return "pair"
    if len(found) < 2 * _FEWEST_TILES:
        return "blank"
    if not has_seam:
        return "one"
    is_lens_covered = min(len(left.corners), len(right.corners)) < _FEWEST_TILES
    return "blank" if is_lens_covered else "unrelated"


class _Half:
    def __init__(self, grey: cv2.typing.MatLike) -> None:
        smooth = cv2.GaussianBlur(grey, (0, 0), 1)
        # Along rows only, since a horizon lies in both halves of one view too.
        self.detail: Grey = np.asarray(smooth - cv2.blur(smooth, (9, 1)), np.float32)
        grain, (height, width) = grey - smooth, grey.shape
        self.corners = [
            (x, y)
            for y in range(height % _TILE_PX // 2, height - _TILE_PX + 1, _TILE_PX)
            for x in range(width % _TILE_PX // 2, width - _TILE_PX + 1, _TILE_PX)
            if _tile(self.detail, x, y).std() > max(_LEAST_DETAIL, _ABOVE_NOISE * _tile(grain, x, y).std())
        ]

    def matches(self, other: "_Half") -> list[bool]:
        """For each tile with detail, whether the other half shows it. One that its own half repeats says nothing."""
        reach_x, reach_y = np.multiply(_REACH, self.detail.shape[::-1]).astype(int)
        found = []
        for x, y in self.corners:
            tile, rows = _tile(self.detail, x, y), slice(max(0, y - reach_y), y + _TILE_PX + reach_y)
            own, others = (cv2.matchTemplate(each.detail[rows], tile, cv2.TM_CCOEFF_NORMED) for each in (self, other))
            own[:, max(0, x - 4) : x + 5] = 0
            best = others[:, max(0, x - reach_x) : x + reach_x + 1].max()
            if own.max() < 1 - _LEAD:
                found.append(bool(best > max(_MATCH, own.max() + _LEAD)))
        return found


def _tile(grey: cv2.typing.MatLike, x: int, y: int) -> cv2.typing.MatLike:
    return grey[y : y + _TILE_PX, x : x + _TILE_PX]


def _seam_ratio(grey: Grey, half: int) -> float:
    """The step across the middle, against those beside it and at the edges of a codec's blocks."""
    columns = half + np.array([0, -2, 2, -8, 8, -16, 16])
    steps = np.abs(grey[:, columns] - grey[:, columns - 1]).mean(0)
    return float(steps[0] / (np.median(steps[1:]) + 0.5))

"""Decoding through losses: each hole is filled before anything is predicted from it, so later frames gain as well.

This comes before a frame is finished, and so uses no network. A stream that has lost nothing is never touched.
"""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.typing import NDArray

from ....engines.parts.predicted import MACROBLOCK_PX
from ...values.frames import Image
from ...values.grid import BLOCK_PX
from ..concealment.conceal import Guide, carried_on, conceal_guided, flow_between
from ..concealment.trust import MOST_MADE_UP, MOST_STALE, OUTAGE_S, is_same_scene
from ..concealment.warping import Plane, grey_of, sampled, shrunk
from .h264.decoder import DecodedView, Decoder
from .h264.units import REFRESH_SLICE, Unit
from .pictures import Planes, Scale
from .resampling import plainly_enlarged

MOST_ERROR = 64
"""That of a block which was concealed with nothing to go by."""
_DYE_LEVELS = 48
_LEAST_SHARE = 0.1
_CHROMA_BLOCK_PX = BLOCK_PX // 2
_MOST_INTERVALS = 4.0
"""Motion is carried on for at most this many times as long as it was watched."""
_ERROR_SHARE = 0.4
"""Concealment errs by about this share of what it changed since the frame before. So a still scene loses nothing."""


@dataclass(frozen=True, eq=False)
class Damage:
    """Of one view, for each block of 8x8 coded pixels."""

    concealed: Plane
    """The share of it that goes back to concealment."""
    error: Plane
    """How many grey levels it is likely to be out by, up to `MOST_ERROR`."""

    @property
    def blocks(self) -> NDArray[np.bool_]:
        return self.concealed > _LEAST_SHARE


class DamageTracker:
    """It follows damage as prediction spreads it. It decodes the first refresh, and then only frames with damage.

    FFmpeg tells neither which picture a block was predicted from nor which of its neighbours it used. So a second
    decoder is given the same stream, with dye added to whatever was concealed, and damage is wherever the two then
    differ. The dye goes into the chroma planes, which are predicted along with luma and are seldom near their limits.
    """

    def __init__(self, scale: Scale, views: int) -> None:
        self._decoder = Decoder(scale, views)
        self._none = Damage(*np.zeros((2, scale.coded_height // BLOCK_PX, scale.coded_width // BLOCK_PX), np.float32))
        self.damage = [self._none] * views
        """Of the latest frame's views."""

    @property
    def is_clean(self) -> bool:
        return all(own is self._none for own in self.damage)

    def note(self, units: Sequence[Unit]) -> None:
        """Take the units of a frame that gave no picture."""
        self._decoder.decode(units)

    def follow(self, units: Sequence[Unit], views: Sequence[DecodedView], errors: Sequence[Plane | None]) -> None:
        """`views` are the frame of these units, as mended. `errors` are for their lost blocks, where they have any."""
        is_unharmed = self.is_clean and not any(view.lost.any() for view in views)
        dyed_views = iter(views) if is_unharmed and self._decoder.has_picture else self._decoder.in_turn(units)
        for side, (view, dyed) in enumerate(zip(views, dyed_views, strict=True)):
            planes = view.planes if is_unharmed else self._measure(side, view, dyed, errors[side])
            self._decoder.replace_reference(side, planes)

    def _measure(self, side: int, view: DecodedView, dyed: DecodedView, error: Plane | None) -> Planes:
        dye = cv2.subtract(dyed.planes.chroma, view.planes.chroma)
        if error is not None:
            fresh = np.dstack([np.full_like(error, _DYE_LEVELS), np.minimum(error, MOST_ERROR)]).round()
            lost = view.lost.repeat(BLOCK_PX, 0).repeat(BLOCK_PX, 1)
            dye[lost] = fresh.repeat(_CHROMA_BLOCK_PX, 0).repeat(_CHROMA_BLOCK_PX, 1)[lost]
        concealed, spread_error = cv2.split(shrunk(dye, _CHROMA_BLOCK_PX).astype(np.float32))
        damage = Damage(np.minimum(concealed / _DYE_LEVELS, 1), spread_error)
        self.damage[side] = damage if damage.blocks.any() else self._none
        return Planes(view.planes.luma, np.asarray(cv2.add(view.planes.chroma, dye)))


@dataclass(frozen=True, eq=False)
class _Moment:
    time_s: float
    scale: Scale
    views: Sequence[DecodedView]
    damage: Sequence[Damage]
    is_stale: bool
    """Whether too much of it goes back to a scene from before an outage."""


class Mender:
    """For one scale."""

    def __init__(self, scale: Scale, views: int, past: Iterable[_Moment] = ()) -> None:
        self.scale, self.decoder = scale, Decoder(scale, views)
        self._tracker = DamageTracker(scale, views)
        self._past: deque[_Moment] = deque(past, maxlen=2)

    def at_scale(self, scale: Scale) -> "Mender":
        """The one for the stream's next frame. At a new scale it keeps the pictures, in case that frame is damaged."""
        return self if scale == self.scale else Mender(scale, len(self.damage), self._past)

    @property
    def damage(self) -> list[Damage]:
        return list(self._tracker.damage)

    @property
    def is_clean(self) -> bool:
        return self.decoder.has_picture and self._tracker.is_clean

    def decode(
        self, units: Sequence[Unit], time_s: float, lost_frames: int = 0, *, is_cut: bool = False
    ) -> list[DecodedView] | None:
        """None means that too little is known to show a true picture.

        `lost_frames` came just before this one. `is_cut` says that the scene changed in this one, or in those.
        """
        is_long = bool(lost_frames and self._past) and time_s - self._past[-1].time_s > OUTAGE_S
        follows_outage = is_long or (is_cut and bool(self._past)) or self._intervals(time_s) > _MOST_INTERVALS
        if lost_frames and self.decoder.has_picture and not any(unit.kind == REFRESH_SLICE for unit in units):
            self._mended([], time_s - (time_s - self._past[-1].time_s) / (lost_frames + 1), follows_outage)
            follows_outage = False
        views = self._mended(units, time_s, follows_outage)
        made_up = np.mean(self.damage[0].error > 0.75 * MOST_ERROR)
        return views if views and made_up <= MOST_MADE_UP and not self._past[-1].is_stale else None

    def _intervals(self, time_s: float) -> float:
        """How long ago the last picture was, in units of the time between the last two. Unknown counts as 0."""
        watched_s = self._past[-1].time_s - self._past[0].time_s if self._past else 0.0
        return max(0.0, time_s - self._past[-1].time_s) / watched_s if watched_s > 0 else 0.0

    def _mended(self, units: Sequence[Unit], time_s: float, follows_outage: bool) -> list[DecodedView]:
        views, errors = list[DecodedView](), list[Plane | None]()
        may_be_stale = bool(self._past) and self._past[-1].is_stale
        for side, view in enumerate(self.decoder.in_turn(units)):
            if not self.decoder.has_picture:
                # The parameter sets of a refresh may be all that came of it.
                self._tracker.note(units)
                return []
            error = None
            if view.lost.any():
                left = views[0] if side and not (views[0].lost.all() and self._past) else None
                view, error = self._concealed(side, view, left, time_s)
                if follows_outage and not self._is_as_before(side, view):
                    error = np.full_like(error, MOST_ERROR)
                    # Damage from before, however wide, is of the present scene. Only these holes are not.
                    may_be_stale |= bool(view.lost.mean() > MOST_STALE)
                self.decoder.replace_reference(side, view.planes)
            views.append(view)
            errors.append(error)
        self._tracker.follow(units, views, errors)
        is_stale = may_be_stale and max(np.mean(own.error > MOST_ERROR / 4) for own in self.damage) > MOST_STALE
        self._past.append(_Moment(time_s, self.scale, views, self.damage, bool(is_stale)))
        return views

    def _is_as_before(self, side: int, view: DecodedView) -> bool:
        return is_same_scene(plainly_enlarged(view.planes, 1), self._pixels(self._past[-1], side), ~view.lost)

    def _concealed(
        self, side: int, view: DecodedView, left: DecodedView | None, time_s: float
    ) -> tuple[DecodedView, Plane]:
        """Also return the likely error of each block that was lost."""
        arrived = ~view.lost.repeat(MACROBLOCK_PX // BLOCK_PX, 0).repeat(MACROBLOCK_PX // BLOCK_PX, 1)
        motion = disparity = np.zeros((*arrived.shape, 2), np.float32)
        before, error = None, np.full(arrived.shape, MOST_ERROR, np.float32)
        if self._past:
            first, last = self._past[0], self._past[-1]
            pixels = self._pixels(last, side)
            if intervals := min(self._intervals(time_s), _MOST_INTERVALS):
                motion = carried_on(intervals * flow_between(pixels, self._pixels(first, side)))
            if left:
                disparity = sampled(flow_between(pixels, self._pixels(last, 0)), motion)
            before, error = Guide(pixels, motion), self._rescaled(last.damage[side].error, last.scale, BLOCK_PX)
        other = Guide(plainly_enlarged(left.planes, 1), disparity) if left else None
        pixels = conceal_guided(plainly_enlarged(view.planes, 1), arrived, before, other)
        if before:
            change = grey_of(cv2.absdiff(pixels, before.pixels)).astype(np.float32)
            error = np.sqrt(error**2 + _ERROR_SHARE**2 * np.abs(cv2.blur(shrunk(change**2, BLOCK_PX), (3, 3))))
            if not other:
                # What has moved into view is in no earlier picture.
                error = np.maximum(error, MOST_ERROR * (1 - sampled(np.ones_like(error), motion, cv2.BORDER_CONSTANT)))
        return patched(view, pixels, ~arrived), error

    def _pixels(self, moment: _Moment, side: int) -> Image:
        return self._rescaled(plainly_enlarged(moment.views[side].planes, 1), moment.scale, 1)

    def _rescaled(self, values: Plane, scale: Scale, unit_px: int) -> Plane:
        if scale == self.scale:
            return values
        zoom = scale.factor / self.scale.factor
        zoomed = cv2.resize(values, None, fx=zoom, fy=zoom)
        rows, columns = self.scale.coded_height // unit_px, self.scale.coded_width // unit_px
        below, beside = max(0, rows - zoomed.shape[0]), max(0, columns - zoomed.shape[1])
        return cv2.copyMakeBorder(zoomed[:rows, :columns], 0, below, 0, beside, cv2.BORDER_REPLICATE)


def patched(view: DecodedView, pixels: Image, blocks: Plane) -> DecodedView:
    """The view, with these of its blocks taken from RGB `pixels`."""
    luma, red, blue = cv2.split(cv2.cvtColor(pixels, cv2.COLOR_RGB2YCrCb))
    planes = []
    for new, old in ((luma, view.planes.luma), (shrunk(cv2.merge([blue, red]), 2), view.planes.chroma)):
        mask = cv2.resize(blocks.astype(np.uint8), old.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        planes.append(np.asarray(cv2.copyTo(new, mask, old.copy()), np.uint8))
    return replace(view, planes=Planes(*planes))

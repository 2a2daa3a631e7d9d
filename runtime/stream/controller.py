"""Choosing each frame's coding from its budget, and when a predicted stream starts afresh."""

import logging
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from ..codec.choice import INDEPENDENT, PREDICTED
from ..codec.protocol import Encoder, FrameBudget, Picture, Shot, Size
from ..values.frames import MAX_CODED_PIXELS

_RICH_RATIO = 52.0
"""Up to this many raw bytes for each one sent, frames are coded on their own."""
_SLACK, _SETTLING_S = 1.15, 2.0
"""A budget that hovers there must pass it by this much to end independent coding, and for this long to start it."""
_REFRESH_INTERVAL_S = 1.8
"""Where no receiver can ask for one. It leaves time for the refresh to arrive within two seconds."""
_REFRESH_FRAMES, _REFRESH_S = 1.5, 0.2
"""A refresh takes the budget of so many frames, or of so long if that is more. One-way, the scene decides."""
_log = logging.getLogger(__name__)


class Controller:
    """`encoders` are those of the codings that it may choose from."""

    def __init__(self, encoders: Mapping[str, Encoder], views: int, largest: Size | None) -> None:
        self.coding: str | None = None
        """Of the latest frame."""
        self._encoders, self._views = encoders, views
        self._most_pixels = min(MAX_CODED_PIXELS, math.prod(largest) if largest else math.inf)
        self._rich_s, self._unrefreshed_s = 0.0, math.inf
        self._refresh_frames = _REFRESH_FRAMES
        self._frames: Counter[str] = Counter()
        self._size: Size | None = None

    def least_bytes(self, width: int, height: int) -> int:
        return min(encoder.least_bytes(width, height) for encoder in self._encoders.values())

    def break_chain(self) -> None:
        """The next frame must need no earlier one."""
        self._unrefreshed_s = math.inf

    def encode(self, shot: Shot, budget: FrameBudget) -> Picture:
        coding = self._coding_for(shot, budget)
        if coding != self.coding:
            self.break_chain()
        picture = self._encoders[coding].encode(shot, self._with_refreshes(budget) if coding == PREDICTED else budget)
        self._unrefreshed_s = 0.0 if picture.is_refresh else self._unrefreshed_s
        self._refresh_frames = picture.refresh_frames
        if (coding, picture.size) != (self.coding, self._size):
            _log.info("Coding is %s, at %dx%d a view.", coding, *picture.size)
        self.coding, self._size = coding, picture.size
        self._frames[coding] += 1
        return picture

    def report(self) -> dict[str, object]:
        return {"coding": self.coding, "coded_size": self._size and list(self._size), "codings": dict(self._frames)}

    def _coding_for(self, shot: Shot, budget: FrameBudget) -> str:
        if len(self._encoders) == 1:
            return next(iter(self._encoders))
        ratio = 3 * self._views * min(math.prod(shot.left.shape[:2]), self._most_pixels) / budget.usual_bytes
        self._rich_s = self._rich_s + budget.interval_s if ratio <= _RICH_RATIO else 0.0
        if self.coding == PREDICTED:
            return INDEPENDENT if self._rich_s >= _SETTLING_S else PREDICTED
        return INDEPENDENT if ratio <= _RICH_RATIO * (_SLACK if self.coding else 1) else PREDICTED

    def _with_refreshes(self, budget: FrameBudget) -> FrameBudget:
        """A refresh is larger than other frames, so those of the second before it save up."""
        self._unrefreshed_s += budget.interval_s
        frames = _REFRESH_S / budget.interval_s if budget.has_feedback else self._refresh_frames
        refresh_bytes = min(budget.usual_bytes, budget.share_bytes) * max(_REFRESH_FRAMES, frames)
        budget = replace(budget, refresh_bytes=int(min(refresh_bytes, budget.most_bytes)))
        wait_s = math.inf if budget.has_feedback else _REFRESH_INTERVAL_S - self._unrefreshed_s
        if budget.refresh or self._unrefreshed_s == math.inf or wait_s < budget.interval_s / 2:
            return replace(budget, refresh=True)
        if wait_s > 1:
            return budget
        saving_bytes = max(0, refresh_bytes - budget.usual_bytes) * min(budget.interval_s, 0.5)
        return replace(budget, share_bytes=int(min(budget.share_bytes, budget.usual_bytes - saving_bytes)))

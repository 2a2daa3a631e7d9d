"""Following the planner from frame to frame: it keeps the past, and has the chosen encoder carry out each plan."""

import logging
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from ..codec.choice import INDEPENDENT, PREDICTED
from ..codec.plans import Plan, Size
from ..codec.protocol import Encoder, Picture, Shot
from ..values.frames import MAX_CODED_PIXELS, Image
from ..wire.packets import sent_bytes
from .planner import History, Path, plan

_log = logging.getLogger(__name__)


class Controller:
    """`encoders` are those of the codings that it may choose from. For each frame, call `plan` and then `encode`."""

    def __init__(self, encoders: Mapping[str, Encoder], views: int, largest: Size | None) -> None:
        self.coding: str | None = None
        """Of the latest frame."""
        self.largest = largest
        """Of a coded view. It may be set between frames."""
        self.error: float | None = None
        """The mean squared error that a predicted stream is heading for, in grey levels."""
        self.gain_db = Plan.gain_db
        """What twice the bytes would add."""
        self.least_bps = 0.0
        """With less, frames are skipped."""
        self._encoders, self._views, self._history = encoders, views, History()
        self._frames: Counter[str] = Counter()
        self._size: Size | None = None

    def break_chain(self) -> None:
        """The next frame must need no earlier one."""
        self._history = replace(self._history, is_broken=True)

    def plan(self, view: Image, path: Path) -> Plan | None:
        """None means that the frame is skipped."""
        pixels = min(math.prod(view.shape[:2]), MAX_CODED_PIXELS, math.prod(self.largest or view.shape[:2]))
        self._path = path
        self._history = self._history.before(path, 3 * self._views * pixels / max(1.0, path.frame_bytes))
        if self._chosen != self.coding:
            self.break_chain()
        return self._plan(view)

    def encode(self, shot: Shot, planned: Plan) -> Picture | None:
        """None means that the frame is skipped after all."""
        picture = self._fitting(shot, planned)
        if picture is None and planned.option and (again := self._plan(shot.left)):
            # The scene took the encoder by surprise, and it knows better now.
            picture, planned = self._fitting(shot, again), again
        if picture is None:
            return None
        if (self._chosen, picture.size) != (self.coding, self._size):
            _log.info("Coding is %s, at %dx%d a view.", self._chosen, *picture.size)
        self.coding, self._size, self._history = self._chosen, picture.size, self._history.after(planned)
        self.error, self.gain_db, self.least_bps = planned.error, planned.gain_db, planned.least_bps
        self._frames[self.coding] += 1
        return picture

    def report(self) -> dict[str, object]:
        return {"coding": self.coding, "coded_size": self._size and list(self._size), "codings": dict(self._frames)}

    @property
    def _chosen(self) -> str:
        if len(self._encoders) == 1:
            return next(iter(self._encoders))
        return INDEPENDENT if self._history.is_rich else PREDICTED

    def _plan(self, view: Image) -> Plan | None:
        scene = self._encoders[self._chosen].scene(view, self.largest, self._path.fps)
        planned = plan(self._path, scene, self._history)
        if planned is None:
            self._history = self._history.after(None)
        return planned and replace(planned, largest=self.largest)

    def _fitting(self, shot: Shot, planned: Plan) -> Picture | None:
        picture = self._encoders[self._chosen].encode(shot, planned)
        bodies = [*picture.key, *picture.background]
        if picture.has_begun or sent_bytes(bodies) + len(bodies) * planned.packet_extra_bytes <= planned.most_bytes:
            return picture
        self.break_chain()
        return None

"""The newest frame of one camera, or the newest pair of two, across reconnections."""

import atexit
import logging
import math
import statistics
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing

from ....common.errors import SemlinkError
from ...support.events import Warnings
from ...support.threads import join_all, started
from ...values.frames import DEFAULT_FPS, MAX_FPS, MIN_FPS
from ..finishing import Taken
from ..pairing import MOST_SKEW_FRAMES, Tally
from .addresses import Feed
from .feeds import Shot

MOST_LAG_S = 2.0
_START_S = 30.0
_RETRY_S = (0.1, 2.0)
_JOIN_S = 2.5
"""Longer than GStreamer is given to stop."""
_GLIMPSES, _GLIMPSE_S = 15, 0.2
_CLOCK_DRIFT = 1e-3
_WAITING_FRAMES = 8
_STEPS_TO_START, _RECENT_STEPS = 5, 30
_log = logging.getLogger(__name__)


class CameraError(SemlinkError):
    """A camera gives no frames, though it may later."""


class CaptureClock:
    """Puts one connection's stamps on this machine's monotonic clock."""

    def __init__(self) -> None:
        self.step_s = 0.0
        """From the frame before the latest, by the camera's clock if it has one."""
        self._last: tuple[float | None, float] | None = None

    def time_s(self, stamp_s: float | None, arrival_s: float) -> float:
        """The frame that came soonest after its stamp fixes the offset, so a queue on the way shifts no time."""
        time_s = arrival_s
        if self._last:
            last_stamp_s, last_s = self._last
            self.step_s = arrival_s - last_s
            if stamp_s is not None and last_stamp_s is not None and stamp_s > last_stamp_s:
                self.step_s = stamp_s - last_stamp_s
                time_s = min(arrival_s, last_s + self.step_s * (1 + _CLOCK_DRIFT))
        if stamp_s is not None and 0 <= arrival_s - stamp_s < MOST_LAG_S:
            time_s = stamp_s  # V4L2 stamps frames with this very clock.
        self._last = stamp_s, time_s
        return time_s


class Cameras:
    """A thread reads each feed as fast as it comes, so that no queue builds up behind a slow reader.

    It returns once frames flow. Until then any fault is an error, and afterwards a reason to reconnect.
    """

    def __init__(self, feeds: Sequence[Feed], most_fps: float | None = None) -> None:
        self.tally = Tally(runs_free=all(feed.runs_free for feed in feeds))
        self._names = [feed.name for feed in feeds]
        self._most_fps = most_fps or MAX_FPS
        self._changed, self._closed = threading.Condition(), threading.Event()
        self._waiting: list[deque[tuple[Shot, float]]] = [deque() for _ in feeds]
        self._steps_s: list[deque[float]] = [deque(maxlen=_RECENT_STEPS) for _ in feeds]
        self._newest: tuple[list[Shot], float] | None = None
        self._first_s: float | None = None
        self._number = self._epoch_ns = 0
        self._latest_s = self._due_s = -math.inf
        self._started = self._ended = False
        self._warn = Warnings(once=True)
        self._error: BaseException | None = None
        self._threads = [started(self._run, side, feed) for side, feed in enumerate(feeds)]
        # A thread that is inside OpenCV when Python exits aborts the process.
        atexit.register(self.close)
        try:
            self._start()
        except BaseException:
            self.close()
            raise

    def __iter__(self) -> Iterator[Taken]:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._newest or self._ended or self._closed.is_set())
                if self._error:
                    raise self._error
                if self._closed.is_set() or self._newest is None:
                    return
                (shots, time_s), self._newest = self._newest, None
                if self._first_s is None:
                    self._first_s, self._epoch_ns = time_s, time.time_ns() - round(1e9 * (time.monotonic() - time_s))
                    self._number = self.tally.dropped = self.tally.unpaired = 0  # Nobody was reading yet.
                number = self._number
            try:
                yield self._taken(shots, time_s - self._first_s, number)
            except SemlinkError as error:
                self._warn("damaged", f"{error} Such frames are left out.")
                self.tally.dropped += 1

    def glimpses(self) -> Iterator[Taken]:
        """Some frames of the first few seconds, which are not taken from the reader."""
        for _ in range(_GLIMPSES):
            if newest := self._newest:
                yield self._taken(newest[0], 0.0, 0)
            if self._ended or self._closed.wait(_GLIMPSE_S):
                return

    def _taken(self, shots: list[Shot], time_s: float, number: int) -> Taken:
        time_ns, ids = shots[0].stamp_ns or self._epoch_ns + round(1e9 * time_s), [shot.frame_id for shot in shots]
        return Taken([shot.picture() for shot in shots], self._names, time_s, shots[0].packing, number, time_ns, ids)

    def close(self) -> None:
        self._closed.set()
        with self._changed:
            self._changed.notify_all()
        join_all(self._threads, _JOIN_S)  # One that waits for a silent server ends by itself, later.
        atexit.unregister(self.close)

    def _start(self) -> None:
        with self._changed:
            self._changed.wait_for(
                lambda: self._ended or (self._newest and min(map(len, self._steps_s)) >= _STEPS_TO_START), _START_S
            )
            if self._error:
                raise self._error
            if self._newest is None:
                names = " and ".join(self._names)
                raise CameraError(f"{names} gave no whole frame in {_START_S:g} s. Lower the key frame interval.")
            self._started = True
            self.fps = round(max(MIN_FPS, min(self._most_fps, 1 / max(self._intervals_s()))), 2)

    def _intervals_s(self) -> list[float]:
        return [statistics.median(steps) if steps else 1 / DEFAULT_FPS for steps in self._steps_s]

    def _run(self, side: int, feed: Feed) -> None:
        try:
            self._keep_reading(side, feed)
        except BaseException as error:
            self._error = None if self._closed.is_set() else error
        with self._changed:
            self._ended = True
            self._changed.notify_all()

    def _keep_reading(self, side: int, feed: Feed) -> None:
        lost, retry_s = False, _RETRY_S[0]
        while True:
            try:
                clock = CaptureClock()
                with closing(feed.connect(self._closed)) as shots:
                    for shot in shots:
                        if lost:
                            _log.warning("%s is back.", feed.name)
                        arrival_s = time.monotonic()
                        time_s = clock.time_s(shot.stamp_s, arrival_s)
                        if arrival_s - time_s > MOST_LAG_S and self._started and not shot.stamp_ns:
                            raise SemlinkError(f"its frames come over {MOST_LAG_S:g} s late. Lower its size or rate.")
                        with self._changed:
                            self.tally.reconnections += lost
                            self._steps_s[side].extend([clock.step_s] if clock.step_s > 0 else [])
                            self._pair(side, shot, time_s)
                            self._changed.notify_all()
                        lost, retry_s = False, _RETRY_S[0]
                return
            except SemlinkError as error:
                if not self._started:
                    raise CameraError(f"{feed.name} cannot be read: {error}") from None
                if not lost and not self._closed.is_set():
                    _log.warning("%s was lost, and is tried until it is back: %s", feed.name, error)
            if self._closed.wait(retry_s):
                return
            lost, retry_s = True, min(2 * retry_s, _RETRY_S[1])

    def _pair(self, side: int, shot: Shot, time_s: float) -> None:
        if len(self._waiting) == 1:
            self._offer([shot], time_s)
            return
        own, others = self._waiting[side], self._waiting[1 - side]
        gaps_s = [
            abs(other.stamp_ns - shot.stamp_ns) / 1e9 if other.stamp_ns and shot.stamp_ns else abs(other_s - time_s)
            for other, other_s in others
        ]
        # Until the rate is known, a stamp from the next frame could pass for a partner's.
        is_unsure = shot.stamp_ns and min(map(len, self._steps_s)) < _STEPS_TO_START
        interval_s = 1 / MAX_FPS if is_unsure else min(self._intervals_s())
        if not gaps_s or min(gaps_s) > MOST_SKEW_FRAMES * interval_s:
            own.append((shot, time_s))
            if len(own) > _WAITING_FRAMES:
                own.popleft()
                self.tally.unpaired += 1
            return
        *passed, partner = (others.popleft() for _ in range(gaps_s.index(min(gaps_s)) + 1))
        self.tally.unpaired += len(passed) + len(own)
        own.clear()
        self.tally.paired(min(gaps_s))
        left, right = (partner, (shot, time_s)) if side else ((shot, time_s), partner)
        self._offer([left[0], right[0]], left[1])

    def _offer(self, shots: list[Shot], time_s: float) -> None:
        slack_s = max(self._intervals_s()) / 2
        if time_s + slack_s < self._due_s or time_s <= self._latest_s:
            return
        self._latest_s, self._due_s = time_s, max(self._due_s, time_s - slack_s) + 1 / self._most_fps
        self.tally.dropped += self._newest is not None
        self._newest, self._number = (shots, time_s), self._number + 1

"""When a live link's pairs leave, and when their capture times were 0 on this machine's clock."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator

from ..support.clock import steady_time_s
from ..values.frames import StereoPair

Timed = tuple[StereoPair, float]
_ORIGIN_FRAMES = 100
_LONGEST_PAUSE_S, _LONGEST_PAUSE_FRAMES = 2.0, 3
"""A longer step in a source's times is a cut, or a clock that was set, and is not waited out."""
_PATIENCE_S = 0.5
"""How late a pair may be before any is skipped. A first frame is slow, and the next ones make up for it."""
_log = logging.getLogger(__name__)


class RunningTime:
    """A source's times counted from its first, with any cut taken out."""

    def __init__(self, fps: float) -> None:
        self._interval_s, self._origin_s = 1 / fps, 0.0
        self._last_s: float | None = None

    def __call__(self, time_s: float) -> float:
        if self._last_s is None:
            self._origin_s = time_s
        elif not 0 <= time_s - self._last_s <= max(_LONGEST_PAUSE_S, _LONGEST_PAUSE_FRAMES * self._interval_s):
            self._origin_s += time_s - self._last_s - self._interval_s
        self._last_s = time_s
        return time_s - self._origin_s


class Pacer:
    def __init__(self, fps: float, set_origin: Callable[[float], None], *, may_skip: bool = True) -> None:
        self.skipped = 0
        """The pairs that were passed over, since coding could not keep up."""
        self.slowed = 0
        """A file's pairs that left late instead."""
        self._interval_s, self._set_origin, self._may_skip = 1 / fps, set_origin, may_skip

    def as_captured(self, timed: Iterable[Timed]) -> Iterator[Timed]:
        """For a camera. The pair that was read soonest after its time says best when its times began."""
        origins_s: deque[float] = deque(maxlen=_ORIGIN_FRAMES)
        for pair, time_s in timed:
            origins_s.append(steady_time_s() - time_s)
            self._set_origin(min(origins_s))
            yield pair, time_s

    def paced(self, timed: Iterable[Timed], stop: threading.Event) -> Iterator[Timed]:
        """Hold each pair until its time. Deadlines are absolute, so one slow frame delays no later one for good."""
        unread, origin_s, last_s = iter(timed), None, 0.0
        longest_s = max(_LONGEST_PAUSE_S, _LONGEST_PAUSE_FRAMES * self._interval_s)
        asked_s = steady_time_s()
        for pair, time_s in unread:
            now_s = steady_time_s()
            if origin_s is None:
                origin_s = now_s - time_s
            elif not 0 <= time_s - last_s <= longest_s:
                origin_s += last_s + self._interval_s - time_s
            # Skipping cannot make up for a source that is slow itself.
            origin_s += max(0, min(now_s - origin_s - time_s, now_s - asked_s))
            late_s = now_s - origin_s - time_s
            is_behind = late_s > (
                self._interval_s if self.skipped or self.slowed else max(_PATIENCE_S, self._interval_s)
            )
            if is_behind and not self._may_skip:
                self._slow_down()
                origin_s, late_s = origin_s + late_s, 0.0
            elif is_behind:
                while late_s > self._interval_s and (newer := next(unread, None)):
                    self._skip()
                    (pair, time_s), was_s = newer, late_s
                    late_s = steady_time_s() - origin_s - time_s
                    if not -longest_s < late_s < was_s:
                        origin_s, late_s = origin_s + late_s, 0.0
            self._set_origin(origin_s)
            stop.wait(-late_s)
            yield pair, time_s
            last_s, asked_s = time_s, steady_time_s()

    def _slow_down(self) -> None:
        if not self.slowed:
            _log.warning("This machine cannot code the file at its own pace, so it is sent more slowly, and whole.")
        self.slowed += 1

    def _skip(self) -> None:
        if not self.skipped:
            _log.warning("This machine cannot code the source at its own pace, so some pairs are skipped.")
        self.skipped += 1

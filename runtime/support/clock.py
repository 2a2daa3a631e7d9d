"""The link's clock, and capture times to the times of an output."""

import time

from ..values.frames import ReceivedFrame, exact_time_ns

EARLIEST_DATE_NS = 10**18
"""A time from here on is a date since 2001, counted from 1970."""
_SHORTEST_FRAME_S, _FIRST_INTERVAL_S = 0.001, 0.1
_LONGEST_FRAME_S = 6 * 3600.0
"""An MP4 can hold little more."""
_WALL_AHEAD_S = time.time() - time.monotonic()


def steady_time_s() -> float:
    """The wall clock as it stood at the start, run on without ever being set."""
    return time.monotonic() + _WALL_AHEAD_S


class OutputClock:
    """A video's times, which start at zero and only move forwards."""

    def __init__(self) -> None:
        self.has_started = False
        self.last_s, self.interval_s = 0.0, _FIRST_INTERVAL_S
        """The latest frame's time, and how long it is taken to last."""
        self._start_s = 0.0

    def tick(self, time_s: float) -> float:
        """Take the next frame's capture time, and return its time in the output."""
        if not self.has_started:
            self.has_started, self._start_s = True, time_s
            return self.last_s
        if not _SHORTEST_FRAME_S / 2 <= self.output_s(time_s) - self.last_s <= _LONGEST_FRAME_S:
            # The transmitter's clock has started again, or has been set.
            self._start_s = time_s - self.last_s - self.interval_s
        self.interval_s = max(_SHORTEST_FRAME_S, self.output_s(time_s) - self.last_s)
        self.last_s += self.interval_s
        return self.last_s

    def output_s(self, time_s: float) -> float:
        return time_s - self._start_s


class StampClock:
    """Capture times for outputs that keep them exactly, in nanoseconds.

    A date is never changed. A time since some start goes on upwards when a restarted transmitter counts from 0.
    """

    def __init__(self) -> None:
        self._last: tuple[int, int | None] | None = None
        self._offset_ns, self._interval_ns = 0, round(1e9 * _FIRST_INTERVAL_S)

    def tick(self, frame: ReceivedFrame) -> int:
        time_ns, run = exact_time_ns(frame.time_s, frame.time_ns), frame.link.stream_id if frame.link else None
        last_ns, last_run = self._last or (None, None)
        if last_ns is None or max(time_ns, last_ns) >= EARLIEST_DATE_NS:
            self._offset_ns = 0
        elif time_ns + self._offset_ns > last_ns:
            self._interval_ns = time_ns + self._offset_ns - last_ns
        elif run is None or run != last_run:
            self._offset_ns = last_ns + self._interval_ns - time_ns
        self._last = time_ns + self._offset_ns, run
        return self._last[0]

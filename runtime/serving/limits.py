"""What keeps one stream from taking more than its share. It owns no clock: the caller gives the time."""

import math
import threading
from collections.abc import Hashable

LIVE_S = 5.0
"""A stream is live, and holds its place, for this long after its latest packet."""


class RateLimit:
    """Allows `per_s` a second in the long run, and a second's worth at once, or two if that is more."""

    def __init__(self, per_s: float) -> None:
        self._interval_s = 1 / per_s
        self._burst_s = max(1.0, 2 * self._interval_s)
        self._paid_s = -math.inf

    def wait_s(self, now_s: float) -> float:
        return max(0.0, self._paid_s + self._interval_s - self._burst_s - now_s)

    def spend(self, now_s: float, count: int = 1) -> None:
        self._paid_s = max(self._paid_s, now_s) + count * self._interval_s

    def allows(self, now_s: float) -> bool:
        if self.wait_s(now_s):
            return False
        self.spend(now_s)
        return True


class Places:
    """Room for so many live streams. Whoever has a place keeps it until they fall silent."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._heard_s: dict[Hashable, float] = {}
        self._lock = threading.RLock()

    def claim(self, stream: Hashable, now_s: float) -> bool:
        with self._lock:
            if not self.holds(stream, now_s) and self.taken(now_s) >= self.count:
                return False
            self._heard_s[stream] = now_s
            return True

    def holds(self, stream: Hashable, now_s: float) -> bool:
        return now_s - self._heard_s.get(stream, -math.inf) < LIVE_S

    def taken(self, now_s: float) -> int:
        with self._lock:
            return sum(now_s - heard_s < LIVE_S for heard_s in self._heard_s.values())

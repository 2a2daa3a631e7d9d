"""A limit that holds over any one second. It owns no clock: the caller gives the time."""

import math
from collections import deque

TOLERANCE_S = 2e-6
"""Times are often whole microseconds."""


class Ceiling:
    """Amounts are shares of what one second allows."""

    def __init__(self) -> None:
        self._spent: deque[tuple[float, float]] = deque()
        self._total = 0.0

    def spend(self, now_s: float, share: float) -> None:
        self._spent.append((now_s, share))
        self._total += share

    def room(self, now_s: float) -> float:
        while self._spent and self._spent[0][0] <= now_s - 1 + TOLERANCE_S:
            self._total -= self._spent.popleft()[1]
        return 1 - self._total if self._spent else 1.0

    def free_s(self, share: float) -> float:
        """From when there is room for this much."""
        lacking, free_s = self._total + share - 1, -math.inf
        for spent_s, spent in self._spent:
            if lacking <= 0:
                break
            lacking, free_s = lacking - spent, spent_s + 1
        return free_s

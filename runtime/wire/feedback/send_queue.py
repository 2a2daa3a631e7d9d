"""What waits to leave: resendings first, then frames at their pace, and never more than the bitrate in any second."""

import math
from collections import deque
from dataclasses import dataclass

from ..ceiling import Ceiling
from ..repair.history import Kept

_MARGIN_S = 0.002
"""For the time between this clock's reading and the wire."""


@dataclass(frozen=True, slots=True)
class Leaving:
    due_s: float
    kept: Kept
    frame: int | None
    resending: int = 0


class SendQueue:
    """`extra_bytes` is what a seal and the network's headers add to each packet."""

    def __init__(self, bitrate: float | None, extra_bytes: int) -> None:
        self.resendings: deque[Leaving] = deque()
        self.fresh: deque[Leaving] = deque()
        self._second_bytes, self._extra_bytes, self._ceiling = (bitrate or math.inf) / 8, extra_bytes, Ceiling()

    @property
    def deadline_s(self) -> float:
        if not (queue := self.resendings or self.fresh):
            return math.inf
        return max(queue[0].due_s, self._ceiling.free_s(self._share(len(queue[0].kept.packet))))

    def late_s(self, now_s: float) -> float:
        """How long the ceiling has been holding a frame back."""
        return max(0.0, now_s - self.fresh[0].due_s) if self.fresh else 0.0

    def pop(self, now_s: float) -> Leaving | None:
        queue = self.resendings or self.fresh
        is_due = queue and queue[0].due_s <= now_s and self.admits(len(queue[0].kept.packet), now_s)
        return queue.popleft() if is_due else None

    def admits(self, size_bytes: int, now_s: float) -> bool:
        """If so, it counts as sent."""
        self._ceiling.room(now_s)
        if self._ceiling.free_s(share := self._share(size_bytes)) > now_s:
            return False
        self._ceiling.spend(now_s + _MARGIN_S, share)
        return True

    def clear(self) -> None:
        self.resendings.clear()
        self.fresh.clear()

    def _share(self, size_bytes: int) -> float:
        return (size_bytes + self._extra_bytes) / self._second_bytes

"""What waits to leave, in order of urgency, and never more than the bitrate in any second."""

import math
from collections import deque
from dataclasses import dataclass

from ..ceiling import Ceiling
from ..repair.history import Kept

_MARGIN_S = 0.002
"""For the time between this clock's reading and the wire."""


@dataclass(slots=True)
class Leaving:
    due_s: float
    kept: Kept
    train: int | None = None
    """Frames' packets that wait together have the same."""
    resending: int = 0
    is_own: bool = True
    """Whether the link sends it of its own accord, so that the coder has yet to count it."""


class SendQueue:
    """`extra_bytes` is what a seal and the network's headers add to each packet."""

    def __init__(self, bitrate: float, extra_bytes: int) -> None:
        self.bitrate, self.extra_bytes = bitrate, extra_bytes
        self.reserve_bytes = 0.0
        """What video leaves free of each second, so that a message never waits for room."""
        self.parcels: deque[Leaving] = deque()
        self.resendings: deque[Leaving] = deque()
        self.fresh: deque[Leaving] = deque()
        self._ceiling = Ceiling()

    @property
    def deadline_s(self) -> float:
        if not (queue := self.parcels or self.resendings or self.fresh):
            return math.inf
        size_bytes = len(queue[0].kept.packet) + (0 if queue is self.parcels else self.reserve_bytes)
        return max(queue[0].due_s, self._ceiling.free_s(self._share(size_bytes)))

    def late_s(self, now_s: float) -> float:
        """How long the ceiling has been holding a frame back."""
        return max(0.0, now_s - self.fresh[0].due_s) if self.fresh else 0.0

    def pace(self, spread_s: float, now_s: float) -> None:
        """Let all that is fresh leave evenly within this long, and none later than it was to."""
        byte_s, due_s = spread_s / self.fresh_bytes, now_s
        for leaving in self.fresh:
            leaving.due_s = min(leaving.due_s, due_s)
            due_s += byte_s * len(leaving.kept.packet)

    @property
    def fresh_bytes(self) -> int:
        return sum(len(leaving.kept.packet) for leaving in self.fresh)

    def pop(self, now_s: float) -> Leaving | None:
        queue = self.parcels or self.resendings or self.fresh
        is_due = self.deadline_s <= now_s and self.admits(len(queue[0].kept.packet), now_s)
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

    def _share(self, size_bytes: float) -> float:
        return 8 * (size_bytes + self.extra_bytes) / self.bitrate

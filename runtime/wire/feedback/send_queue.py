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
        self.policed_bps = math.inf
        """Video's packets leave no closer together than this allows."""
        self.spaced_s = self._left_s = -math.inf
        self.parcels: deque[Leaving] = deque()
        self.resendings: deque[Leaving] = deque()
        self.fresh: deque[Leaving] = deque()
        self._ceiling = Ceiling()

    @property
    def deadline_s(self) -> float:
        if not (queue := self.parcels or self.resendings or self.fresh):
            return math.inf
        size_bytes, due_s = len(queue[0].kept.packet), queue[0].due_s
        if queue is self.parcels:
            return max(due_s, self._ceiling.free_s(self._share(size_bytes)))
        return max(due_s, self.spaced_s, self._ceiling.free_s(self._share(size_bytes + self.reserve_bytes)))

    def late_s(self, now_s: float, interval_s: float) -> float:
        """How long a frame has been held back, or how long it will still be leaving when the next is due."""
        return max(0.0, now_s - self.fresh[0].due_s, self.fresh[-1].due_s - now_s - interval_s) if self.fresh else 0.0

    def pace(self, spread_s: float, now_s: float) -> None:
        """Let all that is fresh leave evenly within this long, and none later than it was to."""
        byte_s, due_s = spread_s / self.fresh_bytes, self._left_s if self.reserve_bytes else -math.inf
        for leaving in self.fresh:
            # A packet's gap goes before it, as on a path, so that the two can be compared.
            due_s = max(due_s + byte_s * len(leaving.kept.packet), now_s)
            leaving.due_s = min(leaving.due_s, due_s)

    @property
    def fresh_bytes(self) -> int:
        return sum(len(leaving.kept.packet) for leaving in self.fresh)

    def pop(self, now_s: float) -> Leaving | None:
        queue = self.parcels or self.resendings or self.fresh
        is_due = self.deadline_s <= now_s and self.admits(len(queue[0].kept.packet), now_s)
        self._left_s = now_s if is_due and queue is self.fresh else self._left_s
        return queue.popleft() if is_due else None

    def admits(self, size_bytes: int, now_s: float) -> bool:
        """If so, it counts as sent."""
        self._ceiling.room(now_s)
        if self._ceiling.free_s(share := self._share(size_bytes)) > now_s:
            return False
        self._ceiling.spend(now_s + _MARGIN_S, share)
        self.spaced_s = max(self.spaced_s, now_s) + 8 * size_bytes / self.policed_bps
        return True

    def clear(self) -> None:
        self.resendings.clear()
        self.fresh.clear()

    def _share(self, size_bytes: float) -> float:
        return 8 * (size_bytes + self.extra_bytes) / self.bitrate

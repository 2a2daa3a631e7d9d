"""How long a live receiver may take to finish a frame. Behind, it first does less, and only then drops frames."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Protocol

from ..codec.protocol import HURRIED, WHOLE, Allowed
from ..support.read_ahead import Ahead
from ..values.frames import DEFAULT_FPS, ReceivedFrame

MAX_BACKLOG_FRAMES = 8
"""Past this many decoded frames that wait to be finished, a live receiver drops the oldest."""
HURRY_FRAMES = 3
"""From when this many wait until none does, it runs no network."""
_FINISHING_SHARE = 0.5
"""Of the time. The rest is for decoding and for the outputs."""
_WATCHED_FRAMES, _IDLE_S = 16, 2.0
Decoded = Iterable[Callable[[Allowed], ReceivedFrame | None]]
"""For each frame, what finishes it, or gives None if that fails."""


class Tally(Protocol):
    finish_s: float
    dropped_frames: int
    hurried_frames: int


class TimeShares:
    """Gives each live stream an equal share of the time, whatever its rate and size."""

    def __init__(self) -> None:
        self._times_s: dict[object, deque[float]] = {}
        self._lock = threading.Lock()

    def frame_s(self, stream: object, now_s: float) -> float:
        """Note a frame of `stream`, and return its part of that stream's share."""
        with self._lock:
            self._times_s = {name: own for name, own in self._times_s.items() if now_s - own[-1] < _IDLE_S}
            times_s = self._times_s.setdefault(stream, deque(maxlen=_WATCHED_FRAMES))
            times_s.append(now_s)
            interval_s = (now_s - times_s[0]) / (len(times_s) - 1) if len(times_s) > 1 else 1 / DEFAULT_FPS
            return _FINISHING_SHARE * interval_s / len(self._times_s)


_SHARES = TimeShares()
"""All of a process's streams run on the same cores."""


@contextmanager
def finished(decoded: Decoded, live: Tally | None) -> Iterator[Iterator[ReceivedFrame]]:
    """Decode in a thread, and finish each frame as it is drawn. Without `live`, decoding waits and nothing is lost."""
    stream = object()

    def note_drop() -> None:
        assert live
        live.dropped_frames += 1

    def timed() -> Iterator[tuple[Callable[[Allowed], ReceivedFrame | None], float, float]]:
        for finish in decoded:
            now_s = time.perf_counter()
            yield finish, now_s, _SHARES.frame_s(stream, now_s) if live else math.inf

    def frames() -> Iterator[ReceivedFrame]:
        allowed = WHOLE
        for finish, decoded_s, share_s in backlog:
            if live and backlog.waiting >= (1 if allowed.is_hurried else HURRY_FRAMES):
                allowed, live.hurried_frames = HURRIED, live.hurried_frames + 1
            elif live and math.isfinite(live.finish_s):
                waited_s = time.perf_counter() - decoded_s
                allowed = Allowed(share_s - waited_s, min(share_s, live.finish_s) - waited_s)
            else:
                allowed = WHOLE
            if frame := finish(allowed):
                yield frame

    with Ahead(timed(), MAX_BACKLOG_FRAMES, live=bool(live), on_drop=note_drop) as backlog:
        yield frames()

"""The one receive loop, for packets, symbols and a server's streams. Decoding, finishing and output overlap.

A live receiver that falls behind first does less to finish each frame, and only then drops frames.
"""

import itertools
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from ..codec.protocol import HURRIED, WHOLE, Allowed
from ..stream.reception import Reception
from ..support.threads import Ahead
from ..values.frames import DEFAULT_FPS, ReceivedFrame

Wanted = Callable[[], bool]
MAX_BACKLOG_FRAMES = 8
"""Past this many decoded frames that wait to be finished, a live receiver drops the oldest."""
HURRY_FRAMES = 3
"""From when this many wait until none does, it runs no network."""
_FINISHING_SHARE = 0.5
"""Of the time. The rest is for decoding and for the outputs."""
_WATCHED_FRAMES, _IDLE_S = 16, 2.0
Finish = Callable[[Allowed], ReceivedFrame | None]
"""What finishes a decoded frame, or gives None if that fails."""


def run_receive_loop(
    decode: Callable[[Wanted], Iterable[Finish]],
    deliver: Callable[[ReceivedFrame], None],
    *,
    live: Reception | None = None,
    frames: int | None = None,
    stop: threading.Event,
    on_started: Callable[[], None] = lambda: None,
) -> int:
    """Return the count of frames delivered. `decode` must end soon after its frames are no longer wanted.

    After `stop`, a live stream's frames in hand are still delivered, since they cannot be had again.
    """
    leaving, count = threading.Event(), 0
    decoded = itertools.islice(decode(lambda: not (stop.is_set() or leaving.is_set())), frames)
    with finished(decoded, live) as finishing, Ahead(finishing, 2) as ready:
        try:
            on_started()
            for frame in ready:
                deliver(frame)
                count += 1
                if stop.is_set() and not live:
                    break
        finally:
            leaving.set()
    return count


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
def finished(decoded: Iterable[Finish], live: Reception | None) -> Iterator[Iterator[ReceivedFrame]]:
    """Decode in a thread, and finish each frame as it is drawn. Without `live`, decoding waits and nothing is lost."""
    stream, dropped_before = object(), live.dropped_frames if live else 0

    def timed() -> Iterator[tuple[Finish, float, float]]:
        for finish in decoded:
            now_s = time.perf_counter()
            yield finish, now_s, _SHARES.frame_s(stream, now_s) if live else math.inf
            if live:
                live.dropped_frames = dropped_before + backlog.dropped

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

    backlog = Ahead(timed(), MAX_BACKLOG_FRAMES, live=bool(live))
    with backlog:
        yield frames()

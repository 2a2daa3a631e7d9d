"""The one receive loop, for packets, symbols and a server's streams. Decoding, finishing and output overlap."""

import itertools
import threading
from collections.abc import Callable

from ..support.read_ahead import Ahead
from ..values.frames import ReceivedFrame
from .backlog import Decoded, Tally, finished

Wanted = Callable[[], bool]


def run_receive_loop(
    decode: Callable[[Wanted], Decoded],
    deliver: Callable[[ReceivedFrame], None],
    *,
    live: Tally | None = None,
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

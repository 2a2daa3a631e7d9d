"""The transmit loop: reading, coding and sending, overlapped."""

import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager

from ..inputs.sources import Source
from ..support.clock import steady_time_s
from ..support.read_ahead import Ahead
from ..transmitter import Transmitter
from ..transport.keys import KeyFile, read_key
from ..transport.links import Link, Outlet, open_outlet
from ..values.frames import StereoPair

_END_REPEATS = 3
"""On a live link, where any one may be lost."""
_ORIGIN_FRAMES = 100
_POLL_S = 0.05
_Timed = tuple[StereoPair, float]


def transmit(
    transmitter: Transmitter,
    pairs: Iterable[StereoPair],
    link: Link,
    *,
    frames: int | None = None,
    key_file: KeyFile | None = None,
    stop: threading.Event | None = None,
    on_frame: Callable[[int], None] = lambda size_bytes: None,
) -> None:
    """Send `pairs`, or the first `frames` of them, to `udp://HOST:PORT` at their own pace, or to `FILE.sem`.

    With `key_file`, they are encrypted. Setting `stop` ends it cleanly. `on_frame` is given the bytes of each frame's
    packets. A live source is closed at the end.
    """
    stop = stop or threading.Event()
    camera = pairs if isinstance(pairs, Source) and pairs.live else None
    timed: Iterable[_Timed] = (
        (pair, number / transmitter.fps if pair.time_s is None else pair.time_s)
        for number, pair in enumerate(itertools.islice(pairs, frames))
    )
    with ExitStack() as stack:
        if camera:
            stack.enter_context(_closed_at(stop, camera))
        outlet = stack.enter_context(open_outlet(link, 1 / transmitter.fps, read_key(key_file)))
        stack.callback(lambda: transmitter._link_report.update(outlet.report()))
        if camera:
            # A pair that was read early would be stale by the time that it is coded.
            timed = _as_captured(timed, outlet)
        else:
            timed = stack.enter_context(Ahead(timed, 2))
            timed = _paced(timed, outlet, stop) if outlet.live else timed

        def code(pair: StereoPair, time_s: float) -> list[bytes]:
            transmitter._follow(outlet.allowance())
            return transmitter.encode(pair.left, pair.right, time_s=time_s, calibration=pair.calibration)

        coded = itertools.starmap(code, itertools.takewhile(lambda _: not stop.is_set(), timed))
        ready = stack.enter_context(Ahead(coded, 1 if camera else 2))
        if camera:
            # Leaving waits for the coding thread, which may be waiting for a camera that is gone.
            stack.callback(camera.close)
        sent_any = False
        for packets in ready:
            outlet.send(packets)
            sent_any = True
            transmitter._link_report = outlet.report()
            on_frame(sum(map(len, packets)))
        transmitter._follow(outlet.allowance())
        # An interrupted live stream is not over: its receiver waits for the transmitter to come back.
        if sent_any and not (outlet.live and stop.is_set()):
            outlet.send(
                [*transmitter.flush(), *(transmitter.finish() for _ in range(_END_REPEATS if outlet.live else 1))]
            )


def _paced(timed: Iterable[_Timed], outlet: Outlet, stop: threading.Event) -> Iterator[_Timed]:
    """Hold each pair until its time. Deadlines are absolute, so one slow frame delays no later one for good."""
    origin_s = None
    for pair, time_s in timed:
        origin_s = steady_time_s() - time_s if origin_s is None else origin_s
        outlet.set_origin(origin_s)
        stop.wait(origin_s + time_s - steady_time_s())
        yield pair, time_s


def _as_captured(timed: Iterable[_Timed], outlet: Outlet) -> Iterator[_Timed]:
    """The pair that was read soonest after its time says best when the camera's times began."""
    origins_s: deque[float] = deque(maxlen=_ORIGIN_FRAMES)
    for pair, time_s in timed:
        origins_s.append(steady_time_s() - time_s)
        outlet.set_origin(min(origins_s))
        yield pair, time_s


@contextmanager
def _closed_at(stop: threading.Event, camera: Source) -> Iterator[None]:
    """Closing it is what wakes a reader that waits for its next pair."""
    leaving = threading.Event()

    def watch() -> None:
        while not (stop.is_set() or leaving.wait(_POLL_S)):
            pass
        camera.close()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        leaving.set()
        watcher.join()

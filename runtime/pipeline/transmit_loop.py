"""The one transmit loop, for packets and symbols. Reading, coding and sending overlap."""

import copy
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import TypeVar

import numpy as np

from ...common.errors import SemlinkError
from ..inputs.sources import Source
from ..support.read_ahead import Ahead
from ..values.frames import StereoPair, exact_time_ns
from .pacing import Pacer, Timed

_POLL_S = 0.05
Coded = TypeVar("Coded")


def run_transmit_loop(
    pairs: Iterable[StereoPair],
    code: Callable[[StereoPair, float], Coded],
    send: Callable[[Coded], None],
    *,
    fps: float,
    pacer: Pacer | None = None,
    frames: int | None = None,
    stop: threading.Event,
) -> None:
    """`code` is given each pair with its time. With no `pacer`, they go as fast as they can. A camera is closed."""
    camera = pairs if isinstance(pairs, Source) and pairs.live else None
    timed: Iterable[Timed] = timed_pairs(pairs, fps, frames)
    with ExitStack() as stack:
        if camera:
            stack.enter_context(_closed_at(stop, camera))
            # A pair that was read early would be stale by the time that it is coded.
            timed = pacer.as_captured(timed) if pacer else timed
        else:
            timed = stack.enter_context(Ahead(timed, 2))
            timed = pacer.paced(timed, stop) if pacer else timed
        coded = itertools.starmap(code, itertools.takewhile(lambda _: not stop.is_set(), timed))
        ready = stack.enter_context(Ahead(coded, 1 if pacer else 2))
        if camera:
            # Leaving waits for the coding thread, which may be waiting for a camera that is gone.
            stack.callback(camera.close)
        for frame in ready:
            send(frame)


def is_live(pairs: Iterable[StereoPair]) -> bool:
    """Whether they may be impossible to get again. Any generator may be a camera's."""
    return pairs.live if isinstance(pairs, Source) else not isinstance(pairs, Sequence)


def timed_pairs(pairs: Iterable[StereoPair], fps: float, frames: int | None) -> Iterator[Timed]:
    """The first `frames`, each with its number and its time."""
    for number, pair in enumerate(itertools.islice(pairs, frames)):
        if isinstance(pair, tuple | list) and 2 <= len(pair) <= 4:
            pair = StereoPair(*pair)
        if not isinstance(pair, StereoPair):
            raise SemlinkError(f"Each pair must be a StereoPair, or (left, right); got {type(pair).__name__}.")
        time_ns = exact_time_ns(number / fps if pair.time_s is None else pair.time_s, pair.time_ns)
        pair = replace(pair, number=number if pair.number is None else pair.number, time_ns=time_ns)
        yield pair if isinstance(pairs, Source) else copied(pair), time_ns / 10**9


def copied(pair: StereoPair) -> StereoPair:
    """A caller may fill the same arrays again, as cameras' libraries do, while they wait to be coded."""
    left = np.copy(pair.left, "C") if isinstance(pair.left, np.ndarray) else pair.left
    is_own = isinstance(pair.right, np.ndarray) and pair.right is not pair.left
    right = np.copy(pair.right, "C") if is_own else left if pair.right is pair.left else pair.right
    return replace(pair, left=left, right=right, boxes=copy.deepcopy(pair.boxes))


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

"""The one transmit loop, for packets and symbols, and its pace. Reading, coding and sending overlap."""

import copy
import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import TypeVar

import numpy as np

from ...common.errors import SemlinkError
from ..inputs.sources import Source
from ..support.clock import steady_time_s
from ..support.events import Warnings
from ..support.threads import Ahead
from ..values.frames import StereoPair, exact_time_ns

_POLL_S = 0.05
Coded = TypeVar("Coded")
Timed = tuple[StereoPair, float]
_ORIGIN_FRAMES = 100
_LONGEST_PAUSE_S, _LONGEST_PAUSE_FRAMES = 2.0, 3
"""A longer step in a source's times is a cut, or a clock that was set, and is not waited out."""
_PATIENCE_S = 0.5
"""How late a pair may be before any is skipped. A first frame is slow, and the next ones make up for it."""


def run_transmit_loop(
    pairs: Iterable[StereoPair],
    code: Callable[[StereoPair, float], Coded],
    send: Callable[[Coded], None],
    *,
    fps: float,
    pacer: "Pacer | None" = None,
    frames: int | None = None,
    stop: threading.Event,
) -> None:
    """`code` is given each pair with its time. With no `pacer`, they go as fast as they can. A camera is closed."""
    camera = pairs if isinstance(pairs, Source) and pairs.live else None
    timed: Iterable[Timed] = timed_pairs(pairs, fps, frames)
    with ExitStack() as stack:
        if camera:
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
        while camera and not ready.closed.is_set():
            for frame in ready.take(_POLL_S, 1):
                send(frame)
            if stop.is_set():
                camera.close()  # That is what wakes a reader which waits for its next pair.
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


class RunningTime:
    """A source's times counted from its first, with any cut taken out."""

    def __init__(self, fps: float) -> None:
        self._interval_s, self._origin_s = 1 / fps, 0.0
        self._last_s: float | None = None

    def __call__(self, time_s: float) -> float:
        if self._last_s is None:
            self._origin_s = time_s
        elif not 0 <= time_s - self._last_s <= max(_LONGEST_PAUSE_S, _LONGEST_PAUSE_FRAMES * self._interval_s):
            self._origin_s += time_s - self._last_s - self._interval_s
        self._last_s = time_s
        return time_s - self._origin_s


class Pacer:
    def __init__(self, fps: float, set_origin: Callable[[float], None], *, may_skip: bool = True) -> None:
        self.skipped = 0
        """The pairs that were passed over, since coding could not keep up."""
        self.slowed = 0
        """A file's pairs that left late instead."""
        self._interval_s, self._set_origin, self._may_skip = 1 / fps, set_origin, may_skip
        self._warn = Warnings(once=True)

    def as_captured(self, timed: Iterable[Timed]) -> Iterator[Timed]:
        """For a camera. The pair that was read soonest after its time says best when its times began."""
        origins_s: deque[float] = deque(maxlen=_ORIGIN_FRAMES)
        for pair, time_s in timed:
            origins_s.append(steady_time_s() - time_s)
            self._set_origin(min(origins_s))
            yield pair, time_s

    def paced(self, timed: Iterable[Timed], stop: threading.Event) -> Iterator[Timed]:
        """Hold each pair until its time. Deadlines are absolute, so one slow frame delays no later one for good."""
        unread, origin_s, last_s = iter(timed), None, 0.0
        longest_s = max(_LONGEST_PAUSE_S, _LONGEST_PAUSE_FRAMES * self._interval_s)
        asked_s = steady_time_s()
        for pair, time_s in unread:
            now_s = steady_time_s()
            if origin_s is None:
                origin_s = now_s - time_s
            elif not 0 <= time_s - last_s <= longest_s:
                origin_s += last_s + self._interval_s - time_s
            # Skipping cannot make up for a source that is slow itself.
            origin_s += max(0, min(now_s - origin_s - time_s, now_s - asked_s))
            late_s = now_s - origin_s - time_s
            is_behind = late_s > max(self._interval_s, 0 if self.skipped or self.slowed else _PATIENCE_S)
            if is_behind and not self._may_skip:
                self._warn("slowed", "This machine cannot code the file at its own pace, so it is sent more slowly.")
                self.slowed += 1
                origin_s, late_s = origin_s + late_s, 0.0
            elif is_behind:
                while late_s > self._interval_s and (newer := next(unread, None)):
                    self._warn("late", "This machine cannot code the source at its own pace, so pairs are skipped.")
                    self.skipped += 1
                    (pair, time_s), was_s = newer, late_s
                    late_s = steady_time_s() - origin_s - time_s
                    if not -longest_s < late_s < was_s:
                        origin_s, late_s = origin_s + late_s, 0.0
            self._set_origin(origin_s)
            stop.wait(-late_s)
            yield pair, time_s
            last_s, asked_s = time_s, steady_time_s()

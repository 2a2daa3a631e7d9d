"""A clip played as a camera would give it."""

import itertools
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ...runtime.inputs.sources import Source
from ...runtime.values.frames import Image, StereoPair


@dataclass(frozen=True)
class Schedule:
    fps: float | None
    """None for flat out: a pair is captured as soon as there is room for it."""
    in_flight: int
    """How many pairs that is, between capture and output. It also holds during the warm-up."""
    warm_up: int
    seconds: float


@dataclass(frozen=True)
class Capture:
    tick: int
    """Counts the camera's pairs, with those that were never read."""
    due_s: float


class Camera(Source):
    """Like a real one, it gives a busy reader its newest pair, whose time has long begun."""

    live = True


def play(
    pairs: Image, schedule: Schedule, wait_for_room: Callable[[], object], log: list[Capture]
) -> Iterator[StereoPair]:
    """`pairs` is [count, 2, height, width, 3]. Each one that is given out is noted in `log`."""
    first_s = time.perf_counter()
    for capture in _captures(schedule, wait_for_room):
        log.append(capture)
        left, right = pairs[capture.tick % len(pairs)]
        yield StereoPair(left, right, capture.due_s - first_s)


def _captures(schedule: Schedule, wait_for_room: Callable[[], object]) -> Iterator[Capture]:
    def unpaced(tick: int) -> Capture:
        wait_for_room()
        return Capture(tick, time.perf_counter())

    yield from map(unpaced, range(schedule.warm_up))
    if schedule.fps is None:
        end_s = time.perf_counter() + schedule.seconds
        for tick in itertools.count(schedule.warm_up):
            yield unpaced(tick)
            if time.perf_counter() > end_s:
                return
    assert schedule.fps
    for _ in range(schedule.in_flight):
        wait_for_room()
    origin_s, tick, ticks = time.perf_counter(), 0, max(1, round(schedule.seconds * schedule.fps))
    while tick < ticks:
        tick = min(max(tick, math.floor((time.perf_counter() - origin_s) * schedule.fps)), ticks - 1)
        due_s = origin_s + tick / schedule.fps
        time.sleep(max(0.0, due_s - time.perf_counter()))
        yield Capture(schedule.warm_up + tick, due_s)
        tick += 1

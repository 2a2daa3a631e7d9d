"""What a run is asked to measure: its clip, how a camera would play that, and the quality beside each speed."""

import math
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import cv2
import numpy as np

from ...common.progress import progress
from ...runtime.inputs.sources import Source
from ...runtime.support.psnr import psnr_db
from ...runtime.values.frames import Box, Image, StereoPair
from ..clips import Clip, key_psnr_db, known_mean, stacked
from .report import Quality, Times

SECTIONS = ("stages", "link", "udp", "startup", "scaling")
SCALING_SIZES = ((640, 192), (1242, 375), (1280, 720), (1920, 1200))
LONGEST_TURN_S = 10.0
"""A slow coder's turn ends after this long, so that the paper's networks need not play a whole clip."""
_FEWEST_PAIRS = 3


class Contestant(Protocol):
    name: str

    def turn(self, warm_up: int = 0) -> Mapping[str, Sequence[float]]:
        """Return seconds, by what took them. With `warm_up`, it does that many frames or calls in place of a round."""


@dataclass(frozen=True)
class Plan:
    rounds: int = 5
    warm_up: int = 12
    """Frames, or calls of a stage, that are not counted."""
    seconds: float = 10.0
    """The length of each run over UDP."""

    def in_turns(self, contestants: Sequence[Contestant]) -> list[dict[str, Times]]:
        """Each one's times. They take turns, so that all meet the same machine."""
        for each in contestants:
            progress(f"Warming up {each.name}")
            each.turn(self.warm_up)
        rounds: list[list[Mapping[str, Sequence[float]]]] = [[] for _ in contestants]
        for number in range(self.rounds):
            for each, own in zip(contestants, rounds, strict=True):
                progress(f"Round {number + 1} of {self.rounds}: {each.name}")
                own.append(each.turn())
        return [{name: Times.of([turn.get(name, ()) for turn in own]) for name in own[0]} for own in rounds]


def clip_size(clip: Clip) -> tuple[int, int]:
    height, width = clip.pairs[0].left.shape[:2]
    return width, height


def resized(clip: Clip, size: tuple[int, int]) -> Clip:
    """With its labels scaled too."""
    pairs, vehicles = [], []
    for number, pair in enumerate(clip.pairs):
        across, down = np.divide(size, pair.left.shape[1::-1]).tolist()
        method = cv2.INTER_AREA if across * down <= 1 else cv2.INTER_CUBIC
        views = [cv2.resize(view, size, interpolation=method) for view in (pair.left, pair.right)[: clip.views]]
        pairs.append(StereoPair(np.asarray(views[0], np.uint8), np.asarray(views[-1], np.uint8), pair.time_s))
        boxes = clip.vehicles[number] if clip.vehicles else ()
        vehicles.append([Box(b.x0 * across, b.y0 * down, b.x1 * across, b.y1 * down, b.label) for b in boxes])
    return Clip(pairs, clip.fps, vehicles if clip.vehicles else None)


@dataclass(frozen=True)
class Schedule:
    fps: float | None
    """None for flat out: a pair is captured as soon as there is room for it."""
    in_flight: int
    """How many pairs that is, between capture and output. It also holds during the warm-up."""
    warm_up: int
    seconds: float


class Camera(Source):
    """Like a real one, it gives a busy reader its newest pair, whose time has long begun."""

    live = True


def play(
    pairs: Image, schedule: Schedule, wait_for_room: Callable[[int], object], due_s: dict[int, float]
) -> Iterator[StereoPair]:
    """`pairs` is [count, views, height, width, 3]. When each was due is noted in `due_s`, by its number.

    `wait_for_room` is told how many pairs may still be on their way.
    """
    first_s = time.perf_counter()

    def captured(number: int, time_s: float) -> StereoPair:
        due_s[number], views = time_s, list(pairs[number % len(pairs)])
        return StereoPair(views[0], views[-1], time_s - first_s, number=number)

    for number in range(schedule.warm_up):
        wait_for_room(schedule.in_flight - 1)
        yield captured(number, time.perf_counter())
    wait_for_room(0)
    origin_s, tick = time.perf_counter(), 0
    while not schedule.fps and (tick < _FEWEST_PAIRS or time.perf_counter() < origin_s + schedule.seconds):
        wait_for_room(schedule.in_flight - 1)
        yield captured(schedule.warm_up + tick, time.perf_counter())
        tick += 1
    while schedule.fps and tick < (ticks := max(1, round(schedule.seconds * schedule.fps))):
        tick = min(max(tick, math.floor((time.perf_counter() - origin_s) * schedule.fps)), ticks - 1)
        time.sleep(max(0.0, origin_s + tick / schedule.fps - time.perf_counter()))
        yield captured(schedule.warm_up + tick, origin_s + tick / schedule.fps)
        tick += 1


def quality_of(clip: Clip, rebuilt: Mapping[int, Image], pair_bytes: float, *, untrained: bool) -> Quality:
    """`rebuilt` holds stacked pairs by their place in the clip, whose `vehicles` are the key areas."""
    pairs = [(place, stacked(clip.pairs[place]), image) for place, image in rebuilt.items()]
    boxes = clip.vehicles or [()] * len(clip.pairs)
    key_db = known_mean([key_psnr_db(original, image, boxes[place], clip.views) for place, original, image in pairs])
    return Quality(
        ratio=round(clip.views * clip.pairs[0].left.size / pair_bytes, 2),
        psnr_db=round(statistics.fmean(psnr_db(original, image) for _, original, image in pairs), 3),
        key_psnr_db=key_db and round(key_db, 3),
        untrained=untrained,
    )

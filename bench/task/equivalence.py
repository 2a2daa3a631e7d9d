"""How many times semlink's bytes x264 needs, for a judge to find the source's objects as well after it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...common.errors import SemlinkError
from ...common.progress import progress
from ...engines.backend import Backend
from ...runtime.detection.classes import road_user
from ...runtime.values.frames import Box, Image
from ...training.detector.scores import average_precision, matched
from ..clips import Clip
from ..peers import VIDEO_PEERS
from ..rate import Rate
from .cached import SURE_SCORE, OutsideJudge
from .scores import Estimate, estimate, resamplings

PEER = "x264"
MULTIPLES = (0.6, 1, 1.5, 2, 3, 4.5)
"""Of semlink's bytes, at which the peer is tried."""


@dataclass(frozen=True)
class Point:
    size_bytes: int
    ap: Estimate


@dataclass(frozen=True)
class Equivalence:
    judge: str
    rate: str
    true_boxes: int
    semlink: Point
    x264: list[Point]
    times_the_bytes: Estimate
    """It stops at the least and the most that x264 was given."""

    def in_words(self, times: float) -> str:
        least, most = (self.x264[end].size_bytes / self.semlink.size_bytes for end in (0, -1))
        return "under " * math.isclose(times, least) + "over " * math.isclose(times, most) + f"{times:.1f}"


def measure_equivalence(
    clip: Clip, rate: Rate, backend: Backend, judges: Mapping[str, OutsideJudge], judged_frames: int, **settings: Any
) -> list[Equivalence]:
    """Each judge's sure boxes in the source's left views are its truth. `settings` are the transmitter's."""
    originals, height = clip.stacked(), len(clip.pairs[0].left)
    places = np.linspace(0, len(originals) - 1, min(judged_frames, len(originals)), dtype=int)
    draws, done = resamplings(len(places)), 0

    def found_in(pictures: Sequence[Image], name: str, judge: OutsideJudge) -> list[list[Box]]:
        nonlocal done
        found = []
        for place in places:
            progress(f"Judging with {name}", done := done + 1, len(places) * len(judges) * (2 + len(MULTIPLES)))
            boxes = judge.boxes(pictures[place][:height])
            # A van that becomes a car has not been lost.
            found.append([replace(box, label=road_user(box.label) or box.label) for box in boxes])
        return found

    truths = {}
    for name, judge in judges.items():
        truths[name] = [[box for box in own if box.score >= SURE_SCORE] for own in found_in(originals, name, judge)]
        if not any(truths[name]):
            raise SemlinkError(f"{name} is sure of nothing in this footage. {judge.detector.classes}")

    def judged(size_bytes: int, pictures: Sequence[Image]) -> tuple[int, dict[str, NDArray[np.float64]]]:
        findings = {name: found_in(pictures, name, judge) for name, judge in judges.items()}
        return size_bytes, {
            name: average_precision(list(map(matched, found, truths[name])), draws) for name, found in findings.items()
        }

    progress("Coding with semlink")
    frames, sent_bytes = rate.send(clip, backend, **settings)
    # Until the first frame is shown, there is nothing to see.
    views = [np.zeros_like(clip.pairs[0].left)] * (len(originals) - len(frames)) + [frame.left for frame in frames]
    ours, theirs, ratio = judged(sent_bytes, views)[1], [], sum(each.size for each in originals) / sent_bytes
    for multiple in MULTIPLES:
        coded = VIDEO_PEERS[PEER].encode(originals, clip.fps, math.log(ratio / multiple))
        theirs.append(judged(sum(map(len, coded)), VIDEO_PEERS[PEER].decode(coded, originals[0].shape)))
    theirs.sort(key=lambda each: each[0])
    multiples = [size_bytes / sent_bytes for size_bytes, _ in theirs]
    return [
        Equivalence(
            name,
            str(rate),
            sum(map(len, truths[name])),
            Point(sent_bytes, estimate(ours[name])),
            [Point(size_bytes, estimate(own[name])) for size_bytes, own in theirs],
            estimate(multiple_needed(ours[name], multiples, np.column_stack([own[name] for _, own in theirs]))),
        )
        for name in judges
    ]


def multiple_needed(
    ours: NDArray[np.float64], multiples: Sequence[float], theirs: NDArray[np.float64]
) -> NDArray[np.float64]:
    """For each resampling, the least multiple at which the peer's curve reaches our figure. A tie goes to the peer."""
    curves = np.maximum.accumulate(theirs, 1) + 1e-9 * np.arange(1, len(multiples) + 1)
    return np.exp([np.interp(own, curve, np.log(multiples)) for own, curve in zip(ours, curves, strict=True)])

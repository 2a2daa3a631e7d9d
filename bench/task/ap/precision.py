"""KITTI's average precision, by the rules of its development kit (Geiger, Lenz and Urtasun, 2012).

The kit matches every frame again at each score threshold. Here each frame is matched once for each of its own scores,
and only the changes are kept, so that scoring any resampling of the frames is a weighted sum.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ....runtime.detection.overlap import areas, corners_of, overlaps, shared_areas
from ....runtime.inputs.datasets.labels import LabelledObject

Objects = Sequence[LabelledObject]
METRICS = ("2d", "bev", "3d")
RECALL_SAMPLES = 41
"""From 0 to 1. The kit spends at least one object on each, so fewer objects than this cannot score 100."""
_NEIGHBOURS = {"car": "van", "pedestrian": "person_sitting"}
Overlaps = NDArray[np.float64]
_Point = tuple[float, float]
_TINY = 1e-12


@dataclass(frozen=True)
class Difficulty:
    min_height_px: float
    max_occlusion: int
    max_truncation: float

    def admits(self, label: LabelledObject) -> bool:
        return (
            _height_px(label) > self.min_height_px
            and label.occlusion <= self.max_occlusion
            and label.truncation <= self.max_truncation
        )


DIFFICULTIES = {"easy": Difficulty(40, 0, 0.15), "moderate": Difficulty(25, 1, 0.3), "hard": Difficulty(25, 2, 0.5)}


@dataclass(frozen=True, eq=False)
class Curve:
    """Precision against recall for one class, metric and difficulty, kept frame by frame. Rows fall in score."""

    objects: NDArray[np.int64]
    """How many labels count in each frame."""
    hits: NDArray[np.float64]
    """Rows of (score, frame), from which the thresholds are drawn."""
    changes: NDArray[np.float64]
    """Rows of (score, frame, true positives gained, false positives gained) as the threshold falls to that score."""

    def average_precision(self, repeats: NDArray[np.int64] | None = None) -> dict[str, float | None]:
        """In percent, at 40 and at 11 recall points; None with no label to find. Each frame counts `repeats` times."""
        repeats = np.ones_like(self.objects) if repeats is None else repeats
        if not (total := int(self.objects @ repeats)):
            return {"r40": None, "r11": None}
        thresholds = _thresholds(np.repeat(self.hits[:, 0], repeats[self.hits[:, 1].astype(int)]), total)
        counts = np.cumsum(self.changes[:, 2:] * repeats[self.changes[:, 1].astype(int), None], axis=0)
        true, false = counts[np.searchsorted(-self.changes[:, 0], -thresholds, "right") - 1].T
        precision = np.zeros(RECALL_SAMPLES)
        precision[: len(thresholds)] = true / np.maximum(true + false, 1)
        best = 100 * np.maximum.accumulate(precision[::-1])[::-1]
        return {"r40": float(best[1:].mean()), "r11": float(best[::4].mean())}


Curves = dict[str, dict[str, Curve]]
"""By metric, then by difficulty."""


def curves(frames: Iterable[tuple[Objects, Objects]], kind: str = "car", iou: float = 0.7) -> Curves:
    """Match each frame's (labels, predictions) of one class, in lower case."""
    tallies = {metric: {name: _Tally() for name in DIFFICULTIES} for metric in METRICS}
    tallest_px = max(difficulty.min_height_px for difficulty in DIFFICULTIES.values())
    for all_labels, all_predictions in frames:
        labels = [label for label in all_labels if label.kind in (kind, _NEIGHBOURS.get(kind))]
        # In the kit, a prediction that is too small can excuse a label whatever its class.
        found = [each for each in all_predictions if each.kind == kind or _height_px(each) < tallest_px]
        scores = [each.score or 0.0 for each in found]
        unlabelled = [label for label in all_labels if label.kind == "dontcare"]
        in_unlabelled = share_inside(unlabelled, found).max(0, initial=0) > iou
        candidates = [_above(each, iou) for each in (picture_iou(labels, found), *spatial_ious(labels, found))]
        for name, difficulty in DIFFICULTIES.items():
            counted = [label.kind == kind and difficulty.admits(label) for label in labels]
            small = [_height_px(each) < difficulty.min_height_px for each in found]
            valid = [each.kind == kind and not is_small for each, is_small in zip(found, small, strict=True)]
            for metric, near in zip(METRICS, candidates, strict=True):
                usable = [{at: by for at, by in each.items() if valid[at] or small[at]} for each in near]
                # A DontCare region has no place in 3D.
                blamed = [own and not (metric == "2d" and in_unlabelled[at]) for at, own in enumerate(valid)]
                tallies[metric][name].add(_Frame(usable, counted, scores, valid, blamed))
    return {metric: {name: tally.curve() for name, tally in own.items()} for metric, own in tallies.items()}


def summary(matched: Curves) -> dict[str, dict[str, list[float | None]]]:
    """By metric and then by `r40` or `r11`: AP for easy, moderate and hard."""
    figures = {metric: [curve.average_precision() for curve in own.values()] for metric, own in matched.items()}
    return {metric: {points: [each[points] for each in own] for points in own[0]} for metric, own in figures.items()}


@dataclass(frozen=True)
class _Frame:
    candidates: list[dict[int, float]]
    """For each label, the predictions that overlap it enough, and by how much."""
    counted: list[bool]
    """The other labels only absorb a prediction."""
    scores: list[float]
    valid: list[bool]
    """The other predictions are never right or wrong."""
    blamed: list[bool]
    """Whether a prediction is false unless a label takes it."""

    def hit_scores(self) -> list[float]:
        """Each label in turn takes its most confident candidate."""
        taken, hits = set[int](), []
        for near, counted in zip(self.candidates, self.counted, strict=True):
            if free := [at for at in near if at not in taken]:
                taken.add(best := max(free, key=self.scores.__getitem__))
                if counted and self.valid[best]:
                    hits.append(self.scores[best])
        return hits

    def taken_at(self, threshold: float) -> tuple[int, int]:
        """Each label in turn takes its nearest candidate. Return the true positives, and the false ones averted."""
        taken, true = set[int](), 0
        for near, counted in zip(self.candidates, self.counted, strict=True):
            if free := [at for at in near if self.valid[at] and at not in taken and self.scores[at] >= threshold]:
                taken.add(max(free, key=near.__getitem__))
                true += counted
        return true, sum(self.blamed[at] for at in taken)


@dataclass
class _Tally:
    objects: list[int] = field(default_factory=list)
    hits: list[tuple[float, int]] = field(default_factory=list)
    changes: list[tuple[float, int, int, int]] = field(default_factory=list)

    def add(self, frame: _Frame) -> None:
        number, before = len(self.objects), (0, 0)
        self.objects.append(sum(frame.counted))
        self.hits += [(score, number) for score in frame.hit_scores()]
        self.changes += [(score, number, 0, 1) for at, score in enumerate(frame.scores) if frame.blamed[at]]
        for score in sorted({frame.scores[at] for near in frame.candidates for at in near}, reverse=True):
            now = frame.taken_at(score)
            self.changes.append((score, number, now[0] - before[0], before[1] - now[1]))
            before = now

    def curve(self) -> Curve:
        hits, changes = np.array(self.hits, float).reshape(-1, 2), np.array(self.changes, float).reshape(-1, 4)
        return Curve(np.array(self.objects, np.int64), *(rows[np.argsort(-rows[:, 0])] for rows in (hits, changes)))


def _thresholds(scores: NDArray[np.float64], objects: int) -> NDArray[np.float64]:
    """Of the hits' falling scores, those whose recall is nearest to each sample in turn, and the last."""
    chosen, recall = [], 0.0
    for rank in range(1, len(scores) + 1):
        if rank == len(scores) or (rank + 1) / objects - recall >= recall - rank / objects:
            chosen.append(rank - 1)
            recall += 1 / (RECALL_SAMPLES - 1)
    return scores[chosen]


def _above(overlaps: Overlaps, iou: float) -> list[dict[int, float]]:
    return [{at: overlap for at, overlap in enumerate(row) if overlap > iou} for row in overlaps.tolist()]


def _height_px(each: LabelledObject) -> float:
    return each.corners[3] - each.corners[1]


def picture_iou(first: Sequence[LabelledObject], second: Sequence[LabelledObject]) -> Overlaps:
    """Intersection over union of each [first, second] pair of 2D boxes."""
    return overlaps(corners_of(first), corners_of(second))


def share_inside(regions: Sequence[LabelledObject], objects: Sequence[LabelledObject]) -> Overlaps:
    """For each [region, object], the share of the object's 2D box that lies in the region."""
    return shared_areas(corners_of(regions), corners_of(objects)) / np.maximum(areas(corners_of(objects)), _TINY)


def spatial_ious(first: Sequence[LabelledObject], second: Sequence[LabelledObject]) -> tuple[Overlaps, Overlaps]:
    """Intersection over union of each [first, second] pair, seen from above and in 3D. Zero without a 3D box."""
    from_above, in_space = np.zeros((2, len(first), len(second)))
    solids = [(column, other, _radius_m(other)) for column, other in enumerate(second) if other.is_3d]
    for row, one in enumerate(first):
        (x, y, z), (height, width, length), radius_m = one.position_m, one.size_m, _radius_m(one)
        for column, other, other_radius_m in solids if one.is_3d else ():
            (other_x, other_y, other_z), (other_height, other_width, other_length) = other.position_m, other.size_m
            if math.hypot(x - other_x, z - other_z) < radius_m + other_radius_m:
                floor = _shared_area(footprint(one), footprint(other))
                volume = floor * max(0.0, min(y, other_y) - max(y - height, other_y - other_height))
                floors = width * length, other_width * other_length
                from_above[row, column] = floor / max(sum(floors) - floor, _TINY)
                in_space[row, column] = volume / max(floors[0] * height + floors[1] * other_height - volume, _TINY)
    return from_above, in_space


def footprint(solid: LabelledObject) -> list[_Point]:
    """The (x, z) corners of a box's floor, anticlockwise."""
    (x, _, z), (_, width, length) = solid.position_m, solid.size_m
    cos, sin = math.cos(solid.yaw_rad), math.sin(solid.yaw_rad)
    halves = [(along * length / 2, across * width / 2) for along, across in ((1, 1), (-1, 1), (-1, -1), (1, -1))]
    return [(x + cos * along + sin * across, z - sin * along + cos * across) for along, across in halves]


def _radius_m(solid: LabelledObject) -> float:
    return math.hypot(*solid.size_m[1:]) / 2


def _shared_area(polygon: list[_Point], window: list[_Point]) -> float:
    """Cut one convex polygon by each edge of the other. OpenCV's routines for this work in single precision."""
    for (x0, z0), (x1, z1) in _edges(window):
        depths = [(x1 - x0) * (z - z0) - (z1 - z0) * (x - x0) for x, z in polygon]
        kept = []
        for index, ((x, z), (next_x, next_z)) in enumerate(_edges(polygon)):
            depth, next_depth = depths[index], depths[(index + 1) % len(depths)]
            if depth >= 0:
                kept.append((x, z))
            if (depth >= 0) != (next_depth >= 0):
                share = depth / (depth - next_depth)
                kept.append((x + share * (next_x - x), z + share * (next_z - z)))
        polygon = kept
    return abs(sum(x0 * z1 - x1 * z0 for (x0, z0), (x1, z1) in _edges(polygon))) / 2


def _edges(polygon: list[_Point]) -> list[tuple[_Point, _Point]]:
    return list(zip(polygon, polygon[1:] + polygon[:1], strict=True))

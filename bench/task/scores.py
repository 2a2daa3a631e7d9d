"""What a judge's findings are worth: AP, and what became of each car. Intervals come from resampling the frames."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...runtime.inputs.datasets.labels import LabelledObject
from ...runtime.objects import Object3D
from .ap.precision import DIFFICULTIES, Curve, Objects, curves, picture_iou, summary

NEAR_M = 30.0
SAME_CAR_IOU = 0.5
DRAWS = 1000
_UNKNOWN = (-1.0, -1.0, -1.0)
Repeats = NDArray[np.int64]
"""How many times each frame counts."""
Findings = Sequence[Sequence[Object3D]]


@dataclass(frozen=True)
class Estimate:
    """A figure with its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class CarFigures:
    """Of the moderate cars that are labelled, and what a judge is sure of."""

    labelled: int
    found: int
    found_on_source: int
    found_again: int
    found_again_percent: Estimate | None
    depth_moved_percent: Estimate | None
    """The median, against the depth that was found on the source pairs."""
    depth_error_percent: Estimate | None
    """The median within `NEAR_M`, against the label."""
    false: int
    """Findings of moderate height that no label of a car or a van explains, outside DontCare regions."""


@dataclass(frozen=True)
class Verdict:
    ap: dict[str, dict[str, list[float | None]]]
    """As `eval ap` gives it, with `right` for the right view. It has only the metrics that the judge can answer."""
    moderate_ap: dict[str, Estimate | None]
    """At 40 recall points."""
    moderate_ap_kept_percent: dict[str, Estimate | None]
    """As a share of the source pairs', on the same resampled frames."""
    cars: CarFigures


class Scorer:
    """Scores any coder's findings against the labels, and against what the same judge found on the source pairs."""

    def __init__(
        self, labels: Sequence[Objects], right: Sequence[Objects | None], source: Findings, iou: float, sure: float
    ) -> None:
        self._labels, self._right, self._iou, self._sure = labels, right, iou, sure
        self._draws = resamplings(len(labels))
        self._cars = [(frame, label) for frame, own in enumerate(labels) for label in own if is_moderate_car(label)]
        self._frames = np.array([frame for frame, _ in self._cars], int)
        everything = [each for found in source for each in found]
        self._metrics = ["2d"]
        if any(each.right_box for each in everything) and None not in right:
            self._metrics += ["right"]
        if any(each.centre_m for each in everything) and any(label.is_3d for own in labels for label in own):
            self._metrics += ["bev", "3d"]
        self._source_found, self._source_depths_m = self._matched(source)
        self._source_ap = {metric: self._drawn_ap(own["moderate"]) for metric, own in self._curves(source).items()}

    def verdict(self, findings: Findings) -> Verdict:
        matched = self._curves(findings)
        drawn = {metric: self._drawn_ap(own["moderate"]) for metric, own in matched.items()}
        before = {metric: np.where(values > 0, values, np.nan) for metric, values in self._source_ap.items()}
        return Verdict(
            summary(matched),
            {metric: _estimate(values) for metric, values in drawn.items()},
            {metric: _estimate(100 * values / before[metric]) for metric, values in drawn.items()},
            self._car_figures(findings),
        )

    def _curves(self, findings: Findings) -> dict[str, dict[str, Curve]]:
        left = [[as_result(each) for each in found] for found in findings]
        matched = curves(zip(self._labels, left, strict=True), "car", self._iou)
        if "right" in self._metrics:
            right = [[_flat(each, each.right_box) for each in found if each.right_box] for found in findings]
            frames = zip((own or () for own in self._right), right, strict=True)
            matched["right"] = curves(frames, "car", self._iou)["2d"]
        return {metric: matched[metric] for metric in self._metrics}

    def _car_figures(self, findings: Findings) -> CarFigures:
        found, depths_m = self._matched(findings)
        true_m = np.array([label.position_m[2] if label.is_3d else math.nan for _, label in self._cars])
        near_m = np.where(true_m <= NEAR_M, true_m, math.nan)
        sure = [self._sure_cars(own) for own in findings]
        changes = curves(zip(self._labels, sure, strict=True), "car", SAME_CAR_IOU)["2d"]["moderate"].changes
        return CarFigures(
            len(self._cars),
            int(found.sum()),
            int(self._source_found.sum()),
            int((found & self._source_found).sum()),
            self._over_cars(np.where(self._source_found, 100.0 * found, math.nan), np.mean),
            self._over_cars(100 * abs(depths_m / self._source_depths_m - 1), np.median),
            self._over_cars(100 * abs(depths_m / near_m - 1), np.median),
            int(changes[:, 3].sum()),
        )

    def _matched(self, findings: Findings) -> tuple[NDArray[np.bool_], NDArray[np.float64]]:
        """For each car that counts, whether it was found, and at what depth. Pairs that overlap most are made first."""
        partners: list[LabelledObject | None] = []
        for labels, found in zip(self._labels, findings, strict=True):
            vehicles, cars = [label for label in labels if label.kind in ("car", "van")], self._sure_cars(found)
            overlaps, taken = picture_iou(vehicles, cars), {}
            while overlaps.max(initial=0) > SAME_CAR_IOU:
                row, column = divmod(int(overlaps.argmax()), len(cars))
                taken[row] = cars[column]
                overlaps[row], overlaps[:, column] = 0, 0
            partners += [taken.get(row) for row, label in enumerate(vehicles) if is_moderate_car(label)]
        depths_m = [each.position_m[2] if each and each.is_3d and each.position_m[2] else math.nan for each in partners]
        return np.array([each is not None for each in partners], bool), np.array(depths_m)

    def _sure_cars(self, found: Sequence[Object3D]) -> Objects:
        return [as_result(each) for each in found if is_sure_car(each, self._sure)]

    def _over_cars(
        self, values: NDArray[np.float64], statistic: Callable[[NDArray[np.float64]], np.floating]
    ) -> Estimate | None:
        """NaN marks the cars that have no such value."""
        frames, values = self._frames[~np.isnan(values)], values[~np.isnan(values)]

        def figure(repeats: Repeats) -> float | None:
            return float(statistic(drawn)) if len(drawn := np.repeat(values, repeats[frames])) else None

        return _estimate(self._drawn(figure))

    def _drawn_ap(self, curve: Curve) -> NDArray[np.float64]:
        return self._drawn(lambda repeats: curve.average_precision(repeats)["r40"])

    def _drawn(self, figure: Callable[[Repeats], float | None]) -> NDArray[np.float64]:
        """On the frames as they are, and then on each resampling; NaN where there is no figure."""
        return np.array([figure(repeats) for repeats in self._draws], float)


def is_sure_car(found: Object3D, sure: float) -> bool:
    return found.kind.lower() == "car" and found.score >= sure


def as_result(found: Object3D) -> LabelledObject:
    if found.size_m is None or found.bottom_centre_m is None or found.heading_rad is None:
        return _flat(found, found.left_box)
    solid = found.size_m, found.bottom_centre_m, found.heading_rad
    return LabelledObject(found.kind.lower(), -1, -1, 0, found.left_box, *solid, found.score)


def _flat(found: Object3D, corners: tuple[float, float, float, float]) -> LabelledObject:
    return LabelledObject(found.kind.lower(), -1, -1, 0, corners, _UNKNOWN, _UNKNOWN, 0, found.score)


def is_moderate_car(label: LabelledObject) -> bool:
    return label.kind == "car" and DIFFICULTIES["moderate"].admits(label)


def resamplings(frames: int) -> Repeats:
    """A row for the frames as they are, and then one for each draw."""
    return np.vstack([np.ones(frames, int), np.random.default_rng(0).multinomial(frames, [1 / frames] * frames, DRAWS)])


def estimate(drawn: NDArray[np.float64]) -> Estimate:
    """From a figure for each of the `resamplings`."""
    return Estimate(float(drawn[0]), *np.nanpercentile(drawn, (2.5, 97.5)).tolist())


def _estimate(drawn: NDArray[np.float64]) -> Estimate | None:
    return None if math.isnan(drawn[0]) else estimate(drawn)

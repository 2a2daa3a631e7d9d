"""A caption for a video that has no prompt, from the detector's objects and how they move."""

import itertools
from collections import deque
from collections.abc import Callable, Sequence
from statistics import median, median_low

from ...detection.classes import road_user
from ...values.frames import Box, Image, Label

Captioner = Callable[[Image, float, Sequence[Box]], str]
"""Takes each picture in turn, its time in seconds and its key areas, and returns what is heard from then on."""

_MEMORY_S, _INTERVAL_S, _LOOK_INTERVAL_S = 2.0, 1.0, 0.2
_COUNTED_SCORE, _SURE_SCORE = 0.4, 0.55
_GROWTH_PER_S, _WIDTHS_PER_S = 0.1, 0.15
_NOUNS: dict[Label, tuple[str, str]] = {
    "vehicle": ("a car", "cars"),
    "cyclist": ("a cyclist", "cyclists"),
    "person": ("a person", "people"),
}


class ObjectCaptioner:
    """It speaks of a kind of object only if the detector was sure of one in the last two seconds."""

    def __init__(self) -> None:
        self._seen: deque[tuple[float, Sequence[Box]]] = deque()
        self._caption, self._written_s = "", 0.0

    def __call__(self, picture: Image, time_s: float, boxes: Sequence[Box]) -> str:
        if self._seen and time_s < self._seen[-1][0]:
            self._seen.clear()
        if self._seen and time_s - self._seen[-1][0] < _LOOK_INTERVAL_S - 1e-6:
            return self._caption
        self._seen.append((time_s, [box for box in boxes if box.score >= _COUNTED_SCORE]))
        while time_s - self._seen[0][0] > _MEMORY_S:
            self._seen.popleft()
        if not self._caption or not 0 <= time_s - self._written_s < _INTERVAL_S:
            self._caption, self._written_s = " and ".join(filter(None, map(self._phrase, _NOUNS))), time_s
        return self._caption

    def _phrase(self, label: Label) -> str:
        seen = [
            (time_s, found)
            for time_s, boxes in self._seen
            if (found := [box for box in boxes if road_user(box.label) == label])
        ]
        if not any(box.score >= _SURE_SCORE for _, boxes in seen for box in boxes):
            return ""
        count = median_low(len(boxes) for _, boxes in seen)
        subject = _NOUNS[label][0] if count == 1 else f"{'two' if count == 2 else 'several'} {_NOUNS[label][1]}"
        motion = _motion(seen)
        if label == "vehicle":
            engines = "with its engine running" if count == 1 else "with their engines running"
            return " ".join(filter(None, (subject, motion, engines)))
        if motion not in ("", "standing"):
            motion = "walking" if label == "person" else "riding"
        return f"{subject} {motion}".strip()


def _motion(seen: Sequence[tuple[float, Sequence[Box]]]) -> str:
    """As the camera sees it, from the nearest box in the look before. One look tells nothing."""
    growths, drifts = [], []
    for (earlier_s, earlier), (later_s, later) in itertools.pairwise(seen):
        box = max(later, key=_height)
        before = min(
            earlier, key=lambda other: sum(abs(a - b) for a, b in zip(other.corners, box.corners, strict=True))
        )
        growths.append((_height(box) / _height(before) - 1) / (later_s - earlier_s))
        drifts.append(abs(box.x0 + box.x1 - before.x0 - before.x1) / 2 / (box.x1 - box.x0) / (later_s - earlier_s))
    if not growths:
        return ""
    if abs(growth := median(growths)) > _GROWTH_PER_S:
        return "approaching" if growth > 0 else "moving away"
    return "passing by" if median(drifts) > _WIDTHS_PER_S else "standing"


def _height(box: Box) -> float:
    return box.y1 - box.y0

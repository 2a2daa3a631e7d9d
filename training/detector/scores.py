"""How well a detector's boxes agree with true ones: pixel by pixel, and box by box."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ...runtime.detection.detector import Detector
from ...runtime.detection.overlap import areas, corners_of, overlaps, shared_areas
from ...runtime.values.frames import Box, Image, box_mask
from .labels import UNSURE, Labelled

SAME_OBJECT_OVERLAP = 0.5
LEAST_RANKED_SCORE = 0.05


@dataclass(frozen=True)
class Matches:
    """Of one picture: how many true boxes it has, and each found box's score and whether it was one of them."""

    true_count: int
    scores: list[float]
    hits: list[bool]


def matched(found: Sequence[Box], true: Sequence[Box], unsure: Sequence[Box] = ()) -> Matches:
    """The surest box chooses first, among those of its label. A miss mostly in an `unsure` area is left out."""
    ranked = sorted(found, key=lambda box: -box.score)
    corners = corners_of(ranked)
    fits = overlaps(corners, corners_of(true))
    fits *= np.array([[box.label == each.label for each in true] for box in ranked]).reshape(fits.shape)
    is_excused = shared_areas(corners, corners_of(unsure)).max(1, initial=0) > SAME_OBJECT_OVERLAP * areas(corners)
    matches = Matches(len(true), [], [])
    for box, own, excused in zip(ranked, fits, is_excused, strict=True):
        if is_hit := bool(own.max(initial=0) >= SAME_OBJECT_OVERLAP):
            fits[:, own.argmax()] = 0
        if is_hit or not excused:
            matches.scores.append(box.score)
            matches.hits.append(is_hit)
    return matches


def average_precision(pictures: Sequence[Matches], repeats: NDArray[np.int64] | None = None) -> NDArray[np.float64]:
    """In percent, over all recall levels: a figure for each row of `repeats`, which is how often a picture counts."""
    repeats = np.ones((1, len(pictures)), np.int64) if repeats is None else repeats
    order = np.argsort([-score for each in pictures for score in each.scores], kind="stable")
    counts = np.repeat(repeats, [len(each.scores) for each in pictures], 1)[:, order]
    hits = counts * np.array([hit for each in pictures for hit in each.hits], bool)[order]
    precisions = hits.cumsum(1) / np.maximum(1, counts.cumsum(1))
    best_after = np.maximum.accumulate(precisions[:, ::-1], 1)[:, ::-1]
    return np.asarray(
        100 * (best_after * hits).sum(1) / np.maximum(1, repeats @ [each.true_count for each in pictures])
    )


@dataclass
class Agreement:
    """Gathers a detector's figures over labelled pictures. Only labels of the classes that it uses count."""

    detector: Detector
    pictures: int = 0
    _pixels: Counter[str] = field(default_factory=Counter)
    _labelled: Counter[str] = field(default_factory=Counter)
    _covered: Counter[str] = field(default_factory=Counter)
    _matches: dict[str, list[Matches]] = field(default_factory=dict)

    def add(self, image: Image, labels: Sequence[Labelled]) -> None:
        shape, boxes = image.shape[:2], in_pixels(labels, image)
        key_areas, ranked = self.detector.start(image)()[0], self.detector(image, LEAST_RANKED_SCORE)
        marked, labelled = box_mask(key_areas, *shape) > 0, np.zeros(shape, bool)
        unsure = [box for box in boxes if box.label == UNSURE]
        for name in self.detector.classes.used:
            true = [box for box in boxes if box.label == name]
            labelled |= (own := box_mask(true, *shape) > 0)
            self._labelled[name] += int(own.sum())
            self._covered[name] += int((own & marked).sum())
            self._matches.setdefault(name, []).append(matched([b for b in ranked if b.label == name], true, unsure))
        masks = {"marked": marked, "labelled": labelled, "covered": marked & labelled}
        self._pixels.update({name: int(mask.sum()) for name, mask in masks.items()}, all=marked.size)
        self.pictures += 1

    def report(self) -> dict[str, object]:
        """Cover is the share of labelled pixels that lie in any key area."""
        present, pixels = [name for name, count in self._labelled.items() if count], self._pixels
        return {
            "images": self.pictures,
            "covered": {name: self._covered[name] / self._labelled[name] for name in present},
            "ap": {name: float(average_precision(self._matches[name])[0]) for name in present},
            "all_covered": pixels["covered"] / pixels["labelled"] if present else None,
            "marked_area": pixels["marked"] / pixels["labelled"] if present else None,
            "marked_share": pixels["marked"] / max(1, pixels["all"]),
        }


def in_pixels(labels: Sequence[Labelled], image: Image) -> list[Box]:
    height, width = image.shape[:2]
    solid = (each for each in labels if each.x0 < each.x1 and each.y0 < each.y1)
    return [Box(x0 * width, y0 * height, x1 * width, y1 * height, name) for name, x0, y0, x1, y1 in solid]

"""A detector network: preparing its input, and turning its scores into boxes."""

from collections.abc import Callable, Iterable
from contextlib import closing
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from ...engines.backend import DEFAULT_BACKEND, Backend, open_backend
from ...engines.detectors.opening import DetectorName, detector_backend
from ...engines.parts.detector import (
    DETECTOR,
    STAGE,
    DetectorLayout,
    DetectorManifest,
    Imported,
    cell_lengths,
    shrink_factor,
)
from ...engines.runner import Runner
from ..values.frames import Box, Image, StereoBoxes, StereoPair
from .classes import ClassChoice, choose_classes, label_of
from .merging import Rules, cell_boxes, merged
from .overlap import Boxes, widened

_VOTING_SCORE = 0.15
_SAME_OBJECT_OVERLAP = 0.45
_MARGIN, _IMPORTED_MARGIN = 0.05, 0.03
"""Added on each side of a key area, as a share of the box: a missed edge costs more than a few spare blocks."""
_MAX_CANDIDATES = 1500
_MAX_OBJECTS = 64
_GREY = 114
_CLASS_SPACING_PX = 1e6


def shrunk(*views: Image, input_pixels: int | None = None) -> tuple[Image, float]:
    """Views of one size as [views, rows, columns, 3], and how many of a view's pixels one of its own spans."""
    height, width = views[0].shape[:2]
    factor, lengths = shrink_factor(width, height, input_pixels), cell_lengths(width, height, input_pixels)
    rows, columns, step = int(height // factor), int(width // factor), int(factor)
    images = np.zeros((len(views), lengths["image_rows"], lengths["image_columns"], 3), np.uint8)
    for image, view in zip(images, views, strict=True):
        # Averaging whole squares is quick. What is left to shrink is under 2, and hardly aliases.
        coarse_rows, coarse_columns = int(rows * factor / step), int(columns * factor / step)
        whole = view[: coarse_rows * step, : coarse_columns * step]
        coarse = cv2.resize(whole, (coarse_columns, coarse_rows), interpolation=cv2.INTER_AREA) if step > 1 else whole
        cv2.resize(coarse, (columns, rows), image[:rows, :columns], interpolation=cv2.INTER_LINEAR)
    return images, factor


class Detector:
    """Finds objects in pictures of any size. It keeps nothing between them, so streams and threads may share it."""

    def __init__(
        self, runner: Runner, manifest: DetectorManifest, classes: ClassChoice | None = None, name: str = "the bundle's"
    ) -> None:
        self.runner, self.name, self.sure_score, self.manifest = runner, name, manifest.sure_score, manifest
        self._margin = _IMPORTED_MARGIN if manifest.imported else _MARGIN
        names = manifest.classes
        self.classes = choose_classes(filter(None, names), classes, manifest.left_out)
        self._counted = [index for index, name in enumerate(names) if name in self.classes.used]
        self._kinds = [(label_of(name), self.classes.used[name]) for name in names if name in self.classes.used]

    def choosing(self, classes: ClassChoice | None) -> "Detector":
        """The same engine, for other classes and weights."""
        return Detector(self.runner, self.manifest, classes, self.name)

    def close(self) -> None:
        """Give back any GPU memory now."""
        self.runner.close()

    def __call__(self, view: Image, least_score: float | None = None) -> tuple[Box, ...]:
        """The objects in a uint8 RGB picture [height, width, 3], the surest first. A box may pass its edges."""
        return self.start(view, least_score=least_score, margin=0)()[0]

    def start(
        self, *views: Image, least_score: float | None = None, margin: float | None = None
    ) -> Callable[[], list[tuple[Box, ...]]]:
        """Run the network. What is returned gives each view's key areas, the surest first, on any thread."""
        least = least_score or self.sure_score
        rules = Rules(_SAME_OBJECT_OVERLAP, min(least, _VOTING_SCORE), least, _MAX_CANDIDATES, _MAX_OBJECTS)
        if not self._counted:
            return lambda: [() for _ in views]
        if imported := self.manifest.imported:
            later = [self._start_imported(view, imported, rules) for view in views]
        else:
            images, factor = shrunk(*views, input_pixels=self.manifest.input_pixels)
            outputs = self.runner({"images": images})
            cells = zip(outputs["scores"], outputs["edges_px"], strict=True)
            later = [partial(self._objects, scores, edges_px, factor, rules) for scores, edges_px in cells]
        return lambda: [self._boxes(objects(), self._margin if margin is None else margin) for objects in later]

    def _objects(
        self, scores: NDArray[np.float32], edges_px: NDArray[np.float32], factor: float, rules: Rules
    ) -> NDArray[np.float64]:
        return merged(cell_boxes(edges_px, factor), scores[..., self._counted], rules)

    def _start_imported(self, view: Image, imported: Imported, rules: Rules) -> Callable[[], NDArray[np.float64]]:
        size, canvas = np.array(view.shape[1::-1]), np.array([imported.width, imported.height])
        fitted = canvas if imported.fit == "stretch" else np.maximum(1, np.rint(size * (canvas / size).min()))
        (x, y), (width, height) = (canvas - fitted).astype(int) // 2, map(int, fitted)
        images = np.full((1, imported.height, imported.width, 3), _GREY, np.uint8)
        images[0, y : y + height, x : x + width] = cv2.resize(view, (width, height))
        outputs = {name: each[0] for name, each in self.runner({"images": images}).items()}

        def objects() -> NDArray[np.float64]:
            if imported.has_objectness is None:
                corners, scores = outputs["boxes"], outputs["scores"][:, self._counted]
            else:
                middles, sizes, *rest = np.split(outputs["detections"], [2, 4, 4 + imported.has_objectness], 1)
                corners = np.hstack([middles - sizes / 2, middles + sizes / 2])
                scores = rest[1][:, self._counted] * rest[0].prod(1, keepdims=True)
            likely = np.flatnonzero(scores.max(1) >= rules.voting_score)
            likely = likely[np.isfinite(corners[likely]).all(1) & np.isfinite(scores[likely]).all(1)]
            in_view = (corners[likely].astype(np.float64) - (x, y, x, y)) * np.tile(size / fitted, 2)
            in_view[:, 2:] = np.maximum(in_view[:, 2:], in_view[:, :2] + 1)
            return _merged_by_class(np.clip(in_view, -1e5, 1e5), scores[likely], rules)

        return objects

    def _boxes(self, objects: NDArray[np.float64], margin: float) -> tuple[Box, ...]:
        boxes = []
        for (x0, y0, x1, y1), (score, kind) in zip(
            widened(objects[:, :4], margin).tolist(), objects[:, 4:].tolist(), strict=True
        ):
            if x0 < x1 and y0 < y1:
                label, weight = self._kinds[int(kind)]
                boxes.append(Box(x0, y0, x1, y1, label, min(1.0, score), weight))
        return tuple(boxes)


def _merged_by_class(corners: Boxes, scores: NDArray[np.float32], rules: Rules) -> NDArray[np.float64]:
    """Each class is moved to a place of its own meanwhile, so that a pallet does not merge with its forklift."""
    objects = merged(corners + _CLASS_SPACING_PX * scores.argmax(1)[:, None], scores, rules)
    objects[:, :4] -= _CLASS_SPACING_PX * objects[:, 5:]
    objects[:, :4] = objects[:, :4].round(3)  # Moving and voting leave errors that would add a row of pixels.
    return objects


def open_detector(
    name: DetectorName | None = None,
    *,
    classes: ClassChoice | None = None,
    view_size: tuple[int, int] | None = None,
    backend: str | Backend = DEFAULT_BACKEND,
    precision: str = "auto",
) -> Detector:
    """An ONNX file, a folder from `teach` or `export`, or the name or folder of a Hugging Face detection model.

    No name means the shipped one, or that of an open backend's bundle. A network of someone else's design that takes
    pictures of any size gets the shape of `view_size`, a width and a height.
    """
    beside = backend if isinstance(backend, Backend) else open_backend(backend, None, precision, DETECTOR)
    own = detector_backend(beside, name, view_size)
    manifest = own.bundle.layout_as(DetectorLayout).manifest
    choose_classes(filter(None, manifest.classes), classes)  # Before an engine is built, which may take minutes.
    runner = own.runner(own.bundle.stages()[STAGE])
    title = "the bundle's" if name is None else f"{Path(name).absolute().name}, on {own.name} in {runner.precision}"
    return Detector(runner, manifest, classes, title)


def detected(backend: Backend, pairs: Iterable[StereoPair]) -> list[StereoBoxes]:
    """The key areas that a bundle's detector finds in each pair."""
    with closing(open_detector(backend=backend)) as detector:
        return [(left, right) for left, right in (detector.start(pair.left, pair.right)() for pair in pairs)]

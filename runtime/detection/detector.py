"""A detector network: preparing its input, and turning its scores into boxes."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ...engines.backend import Backend
from ...engines.backends.cpu.backend import SessionRunner, session_options
from ...engines.backends.cpu.library import import_onnxruntime
from ...engines.parts.link import Yolo
from ...engines.runner import Runner
from ..values.frames import LABELS, Box, Image, StereoBoxes, StereoPair
from .classes import ClassChoice, choose_classes, label_of
from .detector_input import shrunk
from .merging import Rules, cell_boxes, merged
from .overlap import Boxes, widened

_SURE_SCORE, _YOLO_SURE_SCORE = 0.35, 0.25
_VOTING_SCORE = 0.15
_SAME_OBJECT_OVERLAP = 0.45
_MARGIN, _YOLO_MARGIN = 0.05, 0.03
"""Added on each side of a key area, as a share of the box: a missed edge costs more than a few spare blocks."""
_MAX_CANDIDATES = 1500
_MAX_OBJECTS = 64
_YOLO_PADDING = 114
_CLASS_SPACING_PX = 1e6
_PROVIDERS = ("CUDAExecutionProvider", "CPUExecutionProvider")


class Detector:
    """The shipped network or, with `yolo`, a user's. It keeps nothing from picture to picture."""

    def __init__(self, runner: Runner, yolo: Yolo | None = None, classes: ClassChoice | None = None) -> None:
        self.runner, self._yolo = runner, yolo
        names = yolo.labels if yolo else LABELS[:-1]
        self.classes = choose_classes(filter(None, names), classes)
        self._counted = [index for index, name in enumerate(names) if name in self.classes.used]
        self._kinds = [(label_of(name), self.classes.used[name]) for name in names if name in self.classes.used]
        self.sure_score, self._margin = (_YOLO_SURE_SCORE, _YOLO_MARGIN) if yolo else (_SURE_SCORE, _MARGIN)

    def start(
        self, *views: Image, least_score: float | None = None, margin: float | None = None
    ) -> Callable[[], list[tuple[Box, ...]]]:
        """Run the network. What is returned gives each view's boxes, the surest first, on any thread."""
        rules = Rules(
            _SAME_OBJECT_OVERLAP, _VOTING_SCORE, least_score or self.sure_score, _MAX_CANDIDATES, _MAX_OBJECTS
        )
        if self._yolo:
            later = [self._start_yolo(view, self._yolo, rules) for view in views]
        else:
            images, factor = shrunk(*views)
            # Engines on a GPU and in Triton are built for whole pairs.
            outputs = self.runner({"images": images if isinstance(self.runner, SessionRunner) else images[[0, -1]]})
            cells = zip(views, outputs["scores"], outputs["edges_px"], strict=False)
            later = [partial(self._objects, scores, edges_px, factor, rules) for _, scores, edges_px in cells]
        return lambda: [self._boxes(objects(), self._margin if margin is None else margin) for objects in later]

    def _objects(
        self, scores: NDArray[np.float32], edges_px: NDArray[np.float32], factor: int, rules: Rules
    ) -> NDArray[np.float64]:
        return merged(cell_boxes(edges_px, factor), scores[..., self._counted], rules)

    def _start_yolo(self, view: Image, yolo: Yolo, rules: Rules) -> Callable[[], NDArray[np.float64]]:
        """The view goes in the middle of a grey canvas, as in YOLO's training."""
        size, canvas = np.array(view.shape[1::-1]), np.array([yolo.width, yolo.height])
        fitted = np.maximum(1, np.rint(size * (canvas / size).min())).astype(int)
        (x, y), (width, height) = (canvas - fitted) // 2, fitted.tolist()
        images = np.full((1, yolo.height, yolo.width, 3), _YOLO_PADDING, np.uint8)
        images[0, y : y + height, x : x + width] = cv2.resize(view, (width, height))
        rows = self.runner({"images": images})["detections"][0]

        def objects() -> NDArray[np.float64]:
            scores = rows[:, 4 + yolo.has_objectness :][:, self._counted] * (rows[:, 4:5] if yolo.has_objectness else 1)
            likely = (scores.max(1) >= _VOTING_SCORE) & np.isfinite(rows[:, :4]).all(1) & np.isfinite(scores).all(1)
            centres, halves = rows[likely, :2].astype(np.float64) - (x, y), np.maximum(rows[likely, 2:4], 1) / 2
            corners = np.hstack([centres - halves, centres + halves]) * np.tile(size / fitted, 2)
            return _merged_by_class(np.clip(corners, -1e5, 1e5), scores[likely], rules)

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


def users_session(graph: Path | bytes) -> Any:
    """A user's file runs as it is in ONNX Runtime: on the GPU where that has its CUDA provider, or else on the CPU."""
    onnxruntime = import_onnxruntime()
    providers = [each for each in _PROVIDERS if each in onnxruntime.get_available_providers()]
    return onnxruntime.InferenceSession(graph, session_options(), providers)


class YoloFile(Detector):
    def __init__(self, path: Path, classes: ClassChoice | None = None) -> None:
        from ...engines.yolo import read_yolo, refusing_yolo  # Importing onnx would slow every start.

        layout, model = read_yolo(path)
        with refusing_yolo(path):
            session = users_session(model.SerializeToString())
        self.device = "GPU" if _PROVIDERS[0] in session.get_providers() else "CPU"
        super().__init__(SessionRunner(layout.stage, "fp32", session), layout, classes)


def detected(backend: Backend, pairs: Iterable[StereoPair]) -> list[StereoBoxes]:
    """The boxes that a bundle's detector finds in each pair."""
    detector = backend.runner(backend.bundle.stages("transmitter")["detector"])
    return [detect(detector, pair.left, pair.right, backend.bundle.preset.yolo) for pair in pairs]


def detect(detector: Runner, left: Image, right: Image, yolo: Yolo | None = None) -> StereoBoxes:
    views = Detector(detector, yolo).start(*((left,) if yolo and right is left else (left, right)))()
    return views[0], views[-1]

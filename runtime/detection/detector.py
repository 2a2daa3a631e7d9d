"""Key areas from the detector: preparing its input, and turning its scores into boxes."""

from collections.abc import Callable, Iterable, Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from ...engines.backend import Backend
from ...engines.parts.link import Yolo
from ...engines.runner import Runner
from ..values.frames import LABELS, Box, Image, Label, StereoBoxes, StereoPair
from .detector_input import shrunk
from .merging import Rules, cell_boxes, merged

_SURE_SCORE = 0.35
_VOTING_SCORE = 0.15
_SAME_OBJECT_OVERLAP = 0.45
_MARGIN = 0.03
"""Added on each side, as a share of the box: a missed edge costs more than a few spare blocks."""
_MAX_CANDIDATES = 1500
_MAX_OBJECTS = 64
_YOLO_SURE_SCORE = 0.25
_YOLO_PADDING = 114


def detected(backend: Backend, pairs: Iterable[StereoPair]) -> list[StereoBoxes]:
    """The boxes that a bundle's detector finds in each pair."""
    detector = backend.runner(backend.bundle.stages("transmitter")["detector"])
    return [detect(detector, pair.left, pair.right, backend.bundle.preset.yolo) for pair in pairs]


def detect(detector: Runner, left: Image, right: Image, yolo: Yolo | None = None) -> StereoBoxes:
    return start_detecting(detector, left, right, yolo)()


def start_detecting(detector: Runner, left: Image, right: Image, yolo: Yolo | None) -> Callable[[], StereoBoxes]:
    """Run the network. What is returned does the rest, on any thread."""
    if yolo:
        found = _yolo_objects(detector, left, yolo)
        boxes = found, found if right is left else _yolo_objects(detector, right, yolo)
        return lambda: boxes
    images, factor = shrunk(left, right)
    outputs = detector({"images": images})
    scores, edges_px = outputs["scores"], outputs["edges_px"]
    return lambda: (_objects(scores[0], edges_px[0], factor), _objects(scores[1], edges_px[1], factor))


def _objects(scores: NDArray[np.float32], edges_px: NDArray[np.float32], factor: int) -> tuple[Box, ...]:
    return _merged(cell_boxes(edges_px, factor), scores, LABELS[: scores.shape[2]], _SURE_SCORE)


def _yolo_objects(detector: Runner, view: Image, yolo: Yolo) -> tuple[Box, ...]:
    """The view goes in the middle of a grey canvas, as in YOLO's training."""
    size, canvas = np.array(view.shape[1::-1]), np.array([yolo.width, yolo.height])
    fitted = np.maximum(1, np.rint(size * (canvas / size).min())).astype(int)
    (x, y), (width, height) = (canvas - fitted) // 2, fitted.tolist()
    images = np.full((1, yolo.height, yolo.width, 3), _YOLO_PADDING, np.uint8)
    images[0, y : y + height, x : x + width] = cv2.resize(view, (width, height))
    rows = detector({"images": images})["detections"][0]
    counted = [index for index, label in enumerate(yolo.labels) if label]
    scores = rows[:, 4 + yolo.has_objectness :][:, counted] * (rows[:, 4:5] if yolo.has_objectness else 1)
    likely = (scores.max(1) >= _VOTING_SCORE) & np.isfinite(rows[:, :4]).all(1)
    centres, halves = rows[likely, :2].astype(np.float64) - (x, y), np.maximum(rows[likely, 2:4], 1) / 2
    corners = np.hstack([centres - halves, centres + halves]) * np.tile(size / fitted, 2)
    return _merged(corners, scores[likely], list(filter(None, yolo.labels)), _YOLO_SURE_SCORE)


def _merged(
    corners: NDArray[np.float64], scores: NDArray[np.float32], labels: Sequence[Label], sure_score: float
) -> tuple[Box, ...]:
    rules = Rules(_SAME_OBJECT_OVERLAP, _VOTING_SCORE, sure_score, _MAX_CANDIDATES, _MAX_OBJECTS)
    boxes = []
    for x0, y0, x1, y1, score, label in merged(corners, scores, rules).tolist():
        across, down = _MARGIN * (x1 - x0), _MARGIN * (y1 - y0)
        boxes.append(Box(x0 - across, y0 - down, x1 + across, y1 + down, labels[int(label)], min(1.0, score)))
    return tuple(boxes)

"""Training the detector on KITTI-style labels, and on backgrounds."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from ...common.errors import SemlinkError
from ...engines.parts.link import decimation
from ...models.detector import CELL_PX, CLASS_COUNT, Detector
from ...runtime.inputs.datasets.folders import list_images, one_view_folder, subfolder, view_folders
from ...runtime.inputs.datasets.labels import LabelledObject, labels_for
from ...runtime.values.frames import LABELS, Image
from ..data import cached_image, recoloured
from ..loop import Phase, computing_in, quickest_dtype
from .backgrounds import Backgrounds, background_files, paste

_BATCH = 12
_WIDTH_PX, _HEIGHT_PX = 320, 160
_NEAR_HEIGHT_PX = 80
_IGNORED = LABELS.index("region")
_log = logging.getLogger(__name__)

Objects = NDArray[np.float64]
"""One row an object: x0, y0, x1, y1 and the index of its label."""


def detector_phases(detector: Detector, folders: Sequence[Path], steps: int, device: torch.device) -> list[Phase]:
    # Large objects are rare and hold most of the pixels, so they are shown more often.
    loss = _batch_loss(detector, folders, device, size_power=1, background_share=0.3)
    return [Phase("detector", steps, [(detector, 2.5e-3)], loss, 0.1, by_muon=[detector])]


def proposer_phases(proposer: Detector, folders: Sequence[Path], steps: int, device: torch.device) -> list[Phase]:
    """The same network for the receiver, where a distant car counts as much as a near one."""
    dtype = quickest_dtype(device)
    loss = _batch_loss(proposer, folders, device, size_power=0, background_share=0.04, dtype=dtype)
    return [Phase("proposer", steps, [(proposer, 2.5e-3)], loss, 0.1, by_muon=[proposer], muon_dtype=dtype)]


def _batch_loss(
    detector: Detector,
    folders: Sequence[Path],
    device: torch.device,
    size_power: int,
    background_share: float,
    dtype: torch.dtype = torch.float32,
) -> Callable[[np.random.Generator], Tensor]:
    """Crops are drawn around objects in proportion to this power of their width."""
    frames, backgrounds = _read(folders)
    with_people = [frame for frame in frames if _near_people(frame[1]).any()] or frames
    detector.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def sample(generator: np.random.Generator) -> tuple[NDArray[np.generic], ...]:
        # Indoors, people stand far nearer to the camera than they ever do on a road.
        close_up = generator.random() < background_share / 2
        pool = with_people if close_up and generator.random() < 0.75 else frames
        path, objects = pool[generator.integers(len(pool))]
        image, objects = _random_window(cached_image(path), objects, size_power, generator, close_up=close_up)
        if generator.random() < (0.6 if close_up else background_share):
            objects = objects if close_up or generator.random() < 0.15 else objects[:0]
            image = _off_the_road(image, objects, backgrounds, generator)
        elif generator.random() < background_share:
            _clutter_around(image, objects, backgrounds, generator)
        return recoloured(image, generator), *cell_targets(objects, _HEIGHT_PX // CELL_PX, _WIDTH_PX // CELL_PX)

    def loss(generator: np.random.Generator) -> Tensor:
        samples = [sample(generator) for _ in range(_BATCH)]
        images, *targets = (torch.from_numpy(np.stack(part)).to(device) for part in zip(*samples, strict=True))
        with computing_in(dtype):
            logits, edges_px = detector.logits_and_edges(images)
        return _loss(logits.float(), edges_px.float(), *targets)

    return loss


def _read(paths: Sequence[Path]) -> tuple[list[tuple[Path, Objects]], Backgrounds]:
    """Videos and loose pictures are background. A folder of views must have labels, lest its objects be unlearned."""
    frames, files = [], []
    for path in paths:
        has_views = path.is_dir() and one_view_folder(path) != path
        if not has_views and (loose := background_files(path)):
            if path.is_dir() and subfolder(path, "label_2"):
                raise SemlinkError(f"{path} has labels, so its pictures belong in a folder image_2 beside label_2.")
            _log.warning("%s has no labels, so it is background: the detector learns to mark nothing in it.", path)
            files += loose
        else:
            frames += _labelled_frames(path)
    if not frames:
        raise SemlinkError("The detector learns from labels. Give --data a folder with image_2 and label_2 as well.")
    return frames, Backgrounds(files)


def _labelled_frames(folder: Path) -> list[tuple[Path, Objects]]:
    images = list(list_images(view_folders(folder)[0]).values())
    labels = labels_for(folder, images)
    if labels is None:
        raise SemlinkError(f"The detector learns from labels, and {folder} has no label_2 folder.")
    return [(image, _rows(objects)) for image, objects in zip(images, labels, strict=True)]


def _rows(objects: list[LabelledObject]) -> Objects:
    boxes = [labelled.box for labelled in objects]
    return np.array([(box.x0, box.y0, box.x1, box.y1, LABELS.index(box.label)) for box in boxes]).reshape(-1, 5)


def _near_people(objects: Objects) -> NDArray[np.bool_]:
    return np.asarray((objects[:, 4] == LABELS.index("person")) & (objects[:, 3] - objects[:, 1] >= _NEAR_HEIGHT_PX))


def _off_the_road(road: Image, objects: Objects, backgrounds: Backgrounds, generator: np.random.Generator) -> Image:
    """A background with the objects pasted on it, so that the setting alone tells the detector nothing."""
    image = backgrounds.window(_WIDTH_PX, _HEIGHT_PX, generator)
    backgrounds.add_clutter(image, int(generator.integers(10)) if generator.random() < 0.6 else 0, generator)
    # Empty patches of road go along, or being pasted would give an object away.
    starts = generator.uniform(0, (_WIDTH_PX, _HEIGHT_PX), (3 if len(objects) else 0, 2))
    decoys = np.hstack([starts, starts + np.exp(generator.uniform(2.3, 4.4, starts.shape))])
    for corners in (*decoys, *objects[:, :4]):
        x0, y0, x1, y1 = np.maximum(0, corners + generator.uniform(2, 8, 4) * (-1, -1, 1, 1)).astype(int).tolist()
        paste(image, road[y0:y1, x0:x1], x0, y0)
    return image


def _clutter_around(image: Image, objects: Objects, backgrounds: Backgrounds, generator: np.random.Generator) -> None:
    road = image.copy()
    backgrounds.add_clutter(image, int(generator.integers(1, 5)), generator)
    for x0, y0, x1, y1 in np.rint(objects[:, :4]).astype(int).tolist():
        image[y0:y1, x0:x1] = road[y0:y1, x0:x1]


def _random_window(
    image: Image, objects: Objects, size_power: int, generator: np.random.Generator, *, close_up: bool
) -> tuple[Image, Objects]:
    """Zoom, stretch, mirror and crop around the scale at which the transmitter runs the detector."""
    height, width = image.shape[:2]
    zoom = np.exp(generator.uniform(-0.4, 0.65) + generator.uniform(-0.1, 0.1, 2)) / decimation(width, height)
    window = np.array([_WIDTH_PX, _HEIGHT_PX])
    centre = generator.uniform([0, 0.4], [1, 0.8]) * (width, height)
    if len(objects) and (close_up or generator.random() < 0.6):
        widths = (objects[:, 2] - objects[:, 0]) ** size_power
        if close_up and (people := _near_people(objects)).any():
            widths *= people
        chosen = objects[generator.choice(len(objects), p=widths / widths.sum())]
        if close_up:
            zoom *= np.clip(generator.uniform(90, 240) / (zoom[1] * (chosen[3] - chosen[1])), 1, 2.5 / zoom[1])
        reach = (0.45, 0.2) if close_up else 0.45
        centre = (chosen[:2] + chosen[2:4]) / 2 + generator.uniform(-1, 1, 2) * reach * window / zoom
    slack = zoom * (width, height) - window
    corner = np.clip(centre * zoom - window / 2, np.minimum(slack, 0), np.maximum(slack, 0))
    halved = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA) if zoom.max() < 0.55 else image
    gain = zoom * (width / halved.shape[1], height / halved.shape[0])
    matrix = np.column_stack([np.diag(gain), (gain - 1) / 2 - corner])
    image = np.asarray(cv2.warpAffine(halved, matrix, (_WIDTH_PX, _HEIGHT_PX)), np.uint8)
    moved = objects[:, :4] * np.tile(zoom, 2) - np.tile(corner, 2)
    visible = np.clip(moved, 0, np.tile(window, 2))
    labels = np.where(_area(visible) < 0.15 * _area(moved), _IGNORED, objects[:, 4])
    if generator.random() < 0.5:
        image = np.asarray(cv2.flip(image, 1), np.uint8)
        visible[:, [0, 2]] = _WIDTH_PX - visible[:, [2, 0]]
    return image, np.column_stack([visible, labels])[_area(visible) > 4]


def _area(boxes: Objects) -> NDArray[np.float64]:
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def cell_targets(objects: Objects, rows: int, columns: int) -> tuple[NDArray[np.float32], ...]:
    """Return each cell's class scores, distances to its object's edges, and whether its score counts."""
    y, x = (np.mgrid[:rows, :columns] + 0.5) * CELL_PX
    scores = np.zeros((rows, columns, CLASS_COUNT), np.float32)
    edges_px = np.ones((rows, columns, 4), np.float32)
    counts = np.ones((rows, columns), np.float32)
    for x0, y0, x1, y1, label in objects:
        distances = np.dstack([x - x0, y - y0, x1 - x, y1 - y])
        if label == _IGNORED:
            counts[distances.min(2) > -CELL_PX / 2] = 0
            continue
        across = (x - (x0 + x1) / 2) / max(x1 - x0, 1.5 * CELL_PX)
        down = (y - (y0 + y1) / 2) / max(y1 - y0, 1.5 * CELL_PX)
        closeness = np.exp(-(across**2 + down**2) / (2 * 0.22**2))
        closeness = np.minimum(1, 1.3 * closeness / closeness.max())
        owned = (closeness > 0.1) & (closeness > scores.max(2))
        scores[owned] = 0
        scores[owned, int(label)] = closeness[owned]
        edges_px[owned] = np.maximum(distances[owned], 0.5)
    return scores, edges_px, np.maximum(counts, scores.max(2) > 0)


def _loss(logits: Tensor, edges_px: Tensor, scores: Tensor, true_edges_px: Tensor, counts: Tensor) -> Tensor:
    """Quality focal loss on the scores, and one minus the overlap on the boxes."""
    closeness = scores.amax(-1)
    # A cell of a small object stands for more of that object, so it weighs more.
    weight = torch.where(closeness > 0, (120 / true_edges_px.sum(-1)).sqrt().clamp(0.6, 2.0), 1.0)
    cross_entropy = functional.binary_cross_entropy_with_logits(logits, scores, reduction="none")
    focal = (cross_entropy * (torch.sigmoid(logits) - scores).square()).sum(-1)

    def area(edges: Tensor) -> Tensor:
        return (edges[..., 0] + edges[..., 2]) * (edges[..., 1] + edges[..., 3])

    shared = area(torch.minimum(edges_px, true_edges_px))
    overlap = shared / (area(edges_px) + area(true_edges_px) - shared)
    total = (weight * (1.5 * focal * counts + 2 * closeness * (1 - overlap))).sum()
    return total / (weight * closeness).sum().clamp(min=20.0)

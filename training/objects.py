"""Training the 3D finder. Its describer learns on crops of labelled objects, and of the proposer's mistakes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from ..common.errors import SemlinkError
from ..engines.parts.objects import OBJECTS
from ..models.checkpoint import OBJECTS_PREFIX, RESNET_PREFIX, CheckpointError
from ..models.detector import Detector
from ..models.loading import load_weights
from ..models.objects import Describer
from ..runtime.detection.detector import shrunk
from ..runtime.detection.overlap import Boxes, areas, overlaps, shared_areas
from ..runtime.inputs.calibration.files import KITTI_COLOUR, RigFiles
from ..runtime.inputs.datasets.folders import list_images, view_folders
from ..runtime.inputs.datasets.frames import calibration_beside
from ..runtime.inputs.datasets.labels import LabelledObject, labels_for
from ..runtime.objects.description import KINDS, crop_of, proposals, windows_around
from ..runtime.values.frames import Image
from ..runtime.values.object3d import projected
from .data import cached_image, recoloured
from .detector.phases import proposer_phase
from .detector.sets import general_sets
from .job import Job, Request
from .loop import Phase, computing_in, quickest_dtype

_DAMAGED_SHARE = 0.4
_PROPOSER, _DESCRIBER = f"{OBJECTS_PREFIX}.proposer", f"{OBJECTS_PREFIX}.describer"
_BATCH = 48
_PROPOSED_SHARE = 0.25
_PEOPLE_WEIGHT = 0.5
_HUNTS = ((0.85, False), (1.15, True))
"""Zoom, and mirroring, which swaps red and blue too. On views that it knows, the proposer makes too few mistakes."""
_LEAST_SCORE, _MOST_PROPOSALS = 0.06, 24
_LARGEST_OFFSET = 1.5


@dataclass(frozen=True, eq=False)
class Scene:
    """A left view, with its 3D labels in the terms that the describer answers in."""

    image: Path
    boxes: Boxes
    kinds: NDArray[np.int64]
    """Indices into `KINDS`."""
    centres_px: NDArray[np.float64]
    """[N, 3]: where each 3D centre is seen, and the height that the object would show there."""
    sizes_m: NDArray[np.float64]
    seen_at_rad: NDArray[np.float64]
    """KITTI's alpha: the heading, less the direction in which the object lies."""
    unlabelled: Boxes
    """Areas that count neither as objects nor as background."""


def read_scenes(folder: Path) -> list[Scene]:
    view_folder = view_folders(folder)[0]
    images = list(list_images(view_folder).values())
    labels, calibs = labels_for(folder, images), calibration_beside([view_folder])
    if labels is None or not calibs:
        raise SemlinkError(f"The describer learns from 3D labels. {folder} needs image_2, label_2 and calib folders.")
    scenes = []
    for image, objects in zip(images, labels, strict=True):
        rig = RigFiles(calibs, KITTI_COLOUR[:1])(image, None)
        height, width = cached_image(image).shape[:2]
        scenes.append(_scene(image, objects, rig.for_rectified((width, height)).calibration.left))
    return scenes


def _scene(image: Path, objects: list[LabelledObject], projection: NDArray[np.float64]) -> Scene:
    known = [each for each in objects if each.kind.capitalize() in KINDS and each.is_3d]
    sizes_m = np.reshape([each.size_m for each in known], (-1, 3))
    centres_m = np.reshape([each.position_m for each in known], (-1, 3)) - sizes_m[:, :1] * (0, 0.5, 0)
    heights_px = projection[1, 1] * sizes_m[:, 0] / np.maximum(centres_m[:, 2], 1)
    return Scene(
        image,
        np.reshape([each.corners for each in known], (-1, 4)),
        np.array([KINDS.index(each.kind.capitalize()) for each in known], np.int64),
        np.column_stack([projected(centres_m, projection), heights_px]),
        sizes_m,
        np.array([each.yaw_rad for each in known]) - np.arctan2(centres_m[:, 0], centres_m[:, 2]),
        np.reshape([each.corners for each in objects if each not in known], (-1, 4)),
    )


def maybe_damaged(path: Path, generator: np.random.Generator) -> Image:
    """Never by the link's own codec: a finder that had learnt its look would be no fair judge of the others."""
    return _damaged(path) if generator.random() < _DAMAGED_SHARE else cached_image(path)


@lru_cache(maxsize=1024)
def _damaged(path: Path) -> Image:
    """WebP smears as video codecs do, and JPEG leaves blocks. The picture picks one, so that a run can resume."""
    view = cached_image(path)
    choice, quality = divmod(int(view[0].sum()) % 80, 20)
    if choice:
        _, coded = cv2.imencode(".webp", view, [cv2.IMWRITE_WEBP_QUALITY, 1 + quality**2 // 12])
    else:
        _, coded = cv2.imencode(".jpg", view, [cv2.IMWRITE_JPEG_QUALITY, 6 + quality])
    return np.asarray(cv2.imdecode(coded, cv2.IMREAD_COLOR), np.uint8)


def proposer_job(request: Request) -> Job:
    proposer = _started_proposer(request, may_lack=False)
    phase = proposer_phase(proposer, general_sets(request.folders), request.steps, request.device)
    return Job(_PROPOSER, proposer, [phase])


def _started_proposer(request: Request, *, may_lack: bool) -> Detector:
    """The proposer in `start`, or its detector for roads, or else the shipped proposer."""
    start, proposer = request.start, Detector()
    is_general = "classes" in (start.recipes.get("detector") or {})
    given = start.part(_PROPOSER) or ({} if is_general else start.part("detector"))
    if start.tensors and not (given or may_lack):
        raise CheckpointError(f"--init holds nothing that the {request.network} can start from.")
    load_weights(proposer, given or request.shipped(OBJECTS).part(_PROPOSER))
    return proposer


def describer_job(request: Request) -> Job:
    """A pretrained trunk keeps its first layers as they are, which saves a third of the time."""
    start, device = request.start, request.device
    is_pretrained = bool(start.part(_DESCRIBER) or start.part(RESNET_PREFIX))
    proposer, describer = _started_proposer(request, may_lack=is_pretrained), Describer()
    if start.part(_DESCRIBER):
        load_weights(describer, start.part(_DESCRIBER))
    elif is_pretrained:
        load_weights(describer.trunk, start.tensors, f"{RESNET_PREFIX}.")
        describer.trunk.loosen()
    scenes = [scene for folder in request.folders for scene in read_scenes(folder)]
    labelled = [(scene, box) for scene in scenes for box in scene.boxes]
    if not labelled:
        raise SemlinkError(f"The describer learns from 3D labels of {', '.join(KINDS)}, and these folders have none.")
    kinds = np.concatenate([scene.kinds for scene in scenes])
    chances = np.where(kinds >= KINDS.index("Pedestrian"), _PEOPLE_WEIGHT, 1.0)
    mistakes = _mistakes_of(proposer.to(device).eval(), device)
    dtype = quickest_dtype(device)

    def loss(generator: np.random.Generator) -> Tensor:
        samples = []
        for index in generator.choice(len(labelled), _BATCH, p=chances / chances.sum()):
            scene, box = labelled[index]
            if generator.random() < _PROPOSED_SHARE:
                scene = scenes[int(generator.integers(len(scenes)))]
                boxes = mistakes(scene)
                box = boxes[generator.integers(len(boxes))]
            samples.append(_sample(scene, _jittered(box, generator), generator))
        crops, *targets = (torch.from_numpy(np.stack(part)).to(device) for part in zip(*samples, strict=True))
        with computing_in(dtype):
            outputs = describer(crops)
        return _loss([each.float() for each in outputs], *targets)

    trunk = describer.trunk.layer2 if is_pretrained else describer.trunk
    rates = [(trunk, 2e-3), (describer.head, 3e-3), (describer.answer, 1.5e-3)]
    phase = Phase("describer", request.steps, rates, loss, 0.1, by_muon=[trunk, describer.head], muon_dtype=dtype)
    return Job(_DESCRIBER, request.placed(describer), [phase])


def _mistakes_of(proposer: Detector, device: torch.device) -> Callable[[Scene], Boxes]:
    @cache
    def mistakes(scene: Scene) -> Boxes:
        view = cached_image(scene.image)
        images, factor = shrunk(view)
        found = [np.array([[0.4, 0.4, 0.5, 0.6]]) * np.tile(view.shape[1::-1], 2)]
        for zoom, mirrored in _HUNTS:
            width, height = (max(32, 32 * round(zoom * side / 32)) for side in images.shape[2:0:-1])
            image = cv2.resize(images[0, :, ::-1, ::-1] if mirrored else images[0], (width, height))
            with torch.no_grad():
                cells = [each[0].cpu().numpy() for each in proposer(torch.from_numpy(image[None]).to(device))]
            boxes, _ = proposals(cells[0], cells[1], 1, _LEAST_SCORE, _MOST_PROPOSALS)
            if mirrored:
                boxes[:, [0, 2]] = width - boxes[:, [2, 0]]
            found.append(boxes * factor * np.tile(np.divide(images.shape[2:0:-1], (width, height)), 2))
        boxes = np.concatenate(found)
        wrong = overlaps(boxes, scene.boxes).max(1, initial=0) < 0.55
        wrong &= shared_areas(boxes, scene.unlabelled).max(1, initial=0) < 0.4 * areas(boxes)
        return boxes[wrong] if wrong.any() else boxes

    return mistakes


def _jittered(box: Boxes, generator: np.random.Generator) -> Boxes:
    spread = generator.uniform(0.02, 0.14)
    sides = np.tile(box[2:] - box[:2], 2)
    return np.asarray(box + sides * np.clip(generator.normal(0, spread, 4), -0.35, 0.35))


def _sample(scene: Scene, box: Boxes, generator: np.random.Generator) -> tuple[NDArray[np.generic], ...]:
    """A crop, its box's overlap with an object, whether that counts, and the object's kind and numbers."""
    window = windows_around(box)
    crop = crop_of(maybe_damaged(scene.image, generator), window)
    if generator.random() < 0.3:
        crop = np.asarray(cv2.GaussianBlur(crop, (0, 0), generator.uniform(0.4, 1.3)), np.uint8)
    crop = recoloured(crop, generator)
    shares = overlaps(box[None], scene.boxes)[0]
    overlap, kind, numbers = shares.max(initial=0), 0, np.zeros(14)
    counts = overlap > 0.5 or shared_areas(box[None], scene.unlabelled).max(initial=0) < 0.4 * areas(box)
    mirrored = generator.random() < 0.5
    if overlap > 0:
        index = shares.argmax()
        edges = (scene.boxes[index] - np.tile(window[:2], 2)) / np.tile(window[2:], 2)
        centre = np.clip((scene.centres_px[index, :2] - window[:2]) / window[2:], -_LARGEST_OFFSET, _LARGEST_OFFSET)
        angle = scene.seen_at_rad[index]
        if mirrored:
            edges[[0, 2]], centre[0], angle = -edges[[2, 0]], -centre[0], np.pi - angle
        heading = np.cos(2 * angle), np.sin(2 * angle), np.cos(angle), np.sin(angle)
        log_height = np.log(scene.centres_px[index, 2] / window[3])
        kind, numbers = scene.kinds[index], np.r_[edges, centre, log_height, np.log(scene.sizes_m[index]), heading]
    crop = np.asarray(cv2.flip(crop, 1), np.uint8) if mirrored else crop
    return crop, np.array(overlap, np.float32), np.array(counts), np.array(kind), numbers.astype(np.float32)


def _loss(outputs: Sequence[Tensor], overlap: Tensor, counts: Tensor, kinds: Tensor, numbers: Tensor) -> Tensor:
    presence, kind_logits, *guesses = outputs
    guessed = torch.cat(guesses, 1)
    is_object = ((overlap - 0.3) / 0.25).clamp(0, 1)
    present = functional.binary_cross_entropy_with_logits(presence[:, 0], is_object, reduction="none")
    weights = numbers.new_tensor([4.0] * 4 + [3.0, 3.0, 3.0] + [2.0] * 3 + [0.7, 0.7, 0.25, 0.25])
    described = (functional.smooth_l1_loss(guessed, numbers, reduction="none", beta=0.01) * weights).sum(1)
    described += 0.4 * functional.cross_entropy(kind_logits, kinds, reduction="none", label_smoothing=0.02)
    return (2 * present * counts + is_object * described).mean()

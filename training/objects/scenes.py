"""Left views, as a thin link delivers them, with their 3D labels in the terms that the describer answers in."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from ...common.errors import SemlinkError
from ...runtime.detection.overlap import Boxes
from ...runtime.inputs.calibration.files import KITTI_COLOUR, RigFiles
from ...runtime.inputs.datasets.folders import list_images, view_folders
from ...runtime.inputs.datasets.frames import calibration_beside
from ...runtime.inputs.datasets.labels import LabelledObject, labels_for
from ...runtime.objects.description import KINDS
from ...runtime.values.frames import Image
from ...runtime.values.object3d import projected
from ..data import cached_image

_DAMAGED_SHARE = 0.4


@dataclass(frozen=True, eq=False)
class Scene:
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

"""How well the detector's boxes cover labelled objects, pixel by pixel."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...common.errors import SemlinkError
from ...engines.backend import Backend
from ...runtime.detection.detector import open_detector
from ...runtime.inputs.datasets.folders import list_images, view_folders
from ...runtime.inputs.datasets.labels import labels_for
from ...runtime.inputs.images import read_image
from ...runtime.values.frames import LABELS, Label, box_mask


@dataclass(frozen=True)
class Coverage:
    images: int
    covered: dict[Label, float]
    """For each class that is present, the share of its labelled pixels that lie in any of the detector's boxes."""
    marked_area: float | None
    """The area of the detector's boxes over that of the labelled vehicles, people and cyclists."""


def measure_coverage(
    folders: Sequence[Path], backend: Backend, progress: Callable[[str], None] = lambda work: None
) -> Coverage:
    detector = open_detector(backend=backend)
    classes: list[Label] = [label for label in LABELS if label != "region"]
    labelled, covered = dict.fromkeys(classes, 0), dict.fromkeys(classes, 0)
    images = marked_px = objects_px = 0
    for folder in folders:
        paths = list(list_images(view_folders(folder)[0]).values())
        labels = labels_for(folder, paths)
        if labels is None:
            raise SemlinkError(f"{folder} has no label_2 folder to measure the detector against.")
        for path, objects in zip(paths, labels, strict=True):
            progress(path.name)
            image = read_image(path)
            shape = image.shape[:2]
            marked = box_mask(detector.start(image)()[0], *shape)
            for label in classes:
                mask = box_mask([found.box for found in objects if found.box.label == label], *shape)
                labelled[label] += int(mask.sum())
                covered[label] += int((mask & marked).sum())
            objects_px += int(box_mask([found.box for found in objects if found.box.label in classes], *shape).sum())
            marked_px += int(marked.sum())
            images += 1
    shares = {label: covered[label] / labelled[label] for label in classes if labelled[label]}
    return Coverage(images, shares, marked_px / objects_px if objects_px else None)

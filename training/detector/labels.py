"""Boxes on pictures: reading YOLO's, COCO's or KITTI's, and renaming them to the default detector's four classes."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import numpy as np
import yaml

from ...common.errors import SemlinkError
from ...runtime.detection.classes import road_user
from ...runtime.detection.overlap import areas, shared_areas
from ...runtime.inputs.datasets.folders import list_images, subfolder, view_folders
from ...runtime.inputs.datasets.labels import labels_for
from ...runtime.inputs.images import IMAGE_SUFFIXES, open_image
from ...runtime.values.frames import Image

UNSURE = "region"
"""The name of an area that is neither an object to learn nor certain background."""
_NAME_FILES = ("classes.txt", "obj.names", "data.yaml", "dataset.yaml")
_OTHER_TEXTS = frozenset({*_NAME_FILES, "train.txt", "val.txt", "test.txt"})
_LARGEST_SHARE = 1.5
_ANIMALS = frozenset({"animal", "bird", "cat", "dog", "horse", "sheep", "cow", "elephant", "bear", "zebra", "giraffe"})
_UNSURE_KINDS = frozenset({UNSURE, "train", "tram"})
_RIDDEN_SHARE = 0.2
"""Of a rider's box, the least that lies in the cycle's."""


class Labelled(NamedTuple):
    """Its corners are shares of the picture's width and height."""

    name: str
    x0: float
    y0: float
    x1: float
    y1: float


@dataclass(frozen=True, eq=False)
class Example:
    picture: Path | Image
    boxes: list[Labelled]


def pictures_under(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("[!.]*") if path.suffix.lower() in IMAGE_SUFFIXES)


def labelled_pictures(folder: Path) -> list[Example] | None:
    """From a folder with KITTI's `label_2`, YOLO's `labels` or COCO's `annotations.json`. None if it has none."""
    if subfolder(folder, "label_2"):
        images = list(list_images(view_folders(folder)[0]).values())
        examples = []
        for image, objects in zip(images, labels_for(folder, images) or (), strict=True):
            with open_image(image) as opened:
                sides = np.tile(opened.size, 2)
            examples.append(Example(image, [Labelled(each.box.label, *each.corners / sides) for each in objects]))
        return examples
    labels = subfolder(folder, "labels") or folder / "annotations.json"
    return with_boxes(pictures_under(folder), read_boxes(labels), labels) if labels.exists() else None


def with_boxes(pictures: Iterable[Path], boxes: dict[str, list[Labelled]], origin: Path) -> list[Example]:
    """A picture that has no labels shows nothing, as in YOLO's training."""
    by_stem: dict[str, Path] = {}
    for picture in pictures:
        if by_stem.setdefault(picture.stem, picture) != picture:
            raise SemlinkError(f"{picture} and {by_stem[picture.stem]} share a name, so their labels are ambiguous.")
    if boxes.keys().isdisjoint(by_stem):
        raise SemlinkError(f"None of the labels in {origin} is named after one of the pictures.")
    return [Example(picture, boxes.get(stem, [])) for stem, picture in by_stem.items()]


def read_boxes(path: Path) -> dict[str, list[Labelled]]:
    """From COCO's JSON file or a folder of YOLO's text files, by each picture's name without its suffix."""
    if path.is_file():
        return _coco_boxes(path)
    if not path.is_dir():
        raise SemlinkError(f"There are no labels at {path}. Give COCO's JSON file, or a folder of YOLO's text files.")
    names, boxes = _yolo_names(path), dict[str, list[Labelled]]()
    for file in sorted(path.rglob("[!.]*.txt")):
        if file.name in _OTHER_TEXTS or file.name.startswith("README"):
            continue
        if file.stem in boxes:
            raise SemlinkError(f"{path} holds two files named {file.name}. Give each picture a name of its own.")
        lines = enumerate(file.read_text("utf-8-sig", "replace").splitlines(), 1)
        boxes[file.stem] = [_yolo_box(line, names, f"{file}, line {number}") for number, line in lines if line.strip()]
    return boxes


def _yolo_names(folder: Path) -> dict[int, str]:
    folder = folder.resolve()
    places = [place / name for place in (folder, *folder.parents[:2]) for name in _NAME_FILES]
    if not (file := next(filter(Path.is_file, places), None)):
        raise SemlinkError(f"Nothing names the classes of {folder}. Put classes.txt or data.yaml in or beside it.")
    try:
        text = file.read_text("utf-8-sig")
        names = yaml.safe_load(text)["names"] if file.suffix == ".yaml" else text.strip().splitlines()
        numbered = names if isinstance(names, dict) else dict(enumerate(names))
        return {int(number): str(name).strip() for number, name in numbered.items()}
    except (yaml.YAMLError, KeyError, TypeError, ValueError) as error:
        raise SemlinkError(f"{file} does not list the classes' names in UTF-8.") from error


def _yolo_box(line: str, names: dict[int, str], place: str) -> Labelled:
    """A class and a box's middle and size, perhaps with a score, or else a class and an outline."""
    try:
        number, *values = map(float, line.split())
        if len(values) in (4, 5):
            middle, size = np.array(values[:2]), np.array(values[2:4])
            values = [*(middle - size / 2), *(middle + size / 2)]
        points = np.array(values).reshape(-1, 2)
        corners = np.r_[points.min(0), points.max(0)]
    except ValueError as error:
        raise SemlinkError(f"{place} is not a YOLO label: a class's number, then x, y, width and height.") from error
    if number not in names:
        raise SemlinkError(f"{place} has the class {number:g}, and the named ones are 0 to {max(names, default=0)}.")
    if len(points) < 2 or not (np.abs(corners) <= _LARGEST_SHARE).all():
        raise SemlinkError(f"{place} is not a box in shares of the picture's size, from 0 to 1.")
    return Labelled(names[int(number)], *corners.clip(0, 1).tolist())


def _coco_boxes(file: Path) -> dict[str, list[Labelled]]:
    try:
        whole = json.loads(file.read_bytes())
        names = {each["id"]: str(each["name"]) for each in whole["categories"]}
        # Windows' paths take both kinds of slash.
        images = {
            each["id"]: (PureWindowsPath(each["file_name"]).stem, [each["width"], each["height"]] * 2)
            for each in whole["images"]
        }
        boxes: dict[str, list[Labelled]] = {stem: [] for stem, _ in images.values()}
        for each in whole["annotations"]:
            (stem, sides), (x, y, width, height) = images[each["image_id"]], map(float, each["bbox"])
            corners = [edge / side for edge, side in zip((x, y, x + width, y + height), sides, strict=True)]
            name = UNSURE if each.get("iscrowd") else names[each["category_id"]]
            boxes[stem].append(Labelled(name, *np.clip(corners, 0, 1).tolist()))
    except (KeyError, TypeError, ValueError, ZeroDivisionError) as error:
        raise SemlinkError(
            f"{file} is not COCO's JSON, with images, categories and annotations ({error}). "
            "For YOLO's labels, give their folder."
        ) from error
    if len(boxes) < len(images):
        raise SemlinkError(f"{file} lists two pictures of one name, so their labels are ambiguous.")
    return boxes


def in_general_classes(boxes: list[Labelled]) -> list[Labelled]:
    """A cycle and whoever rides it become one cyclist, as in KITTI. Other things are background."""
    kept = [box._replace(name=name) for box in boxes if (name := general_class(box.name))]
    cycles = [box._replace(name="cyclist") for box in boxes if box.name.lower() in ("bicycle", "motorcycle")]
    for cycle in cycles:
        if riders := [box for box in kept if box.name == "person" and _rides(box, cycle)]:
            _, x0, y0, x1, y1 = zip(cycle, *riders, strict=True)
            kept = [box for box in kept if box != cycle and box not in riders]
            kept.append(Labelled("cyclist", min(x0), min(y0), max(x1), max(y1)))
    return kept


def general_class(name: str) -> str | None:
    name = name.lower()
    return road_user(name) or ("animal" if name in _ANIMALS else UNSURE if name in _UNSURE_KINDS else None)


def _rides(person: Labelled, cycle: Labelled) -> bool:
    own, other = np.array([person[1:]]), np.array([cycle[1:]])
    is_centred = abs(person.x0 + person.x1 - cycle.x0 - cycle.x1) < 0.5 * (cycle.x1 - cycle.x0)
    is_seated = person.y0 < cycle.y0 and (cycle.y0 + cycle.y1) / 2 < person.y1 < cycle.y1
    return is_centred and is_seated and bool(shared_areas(own, other)[0, 0] > _RIDDEN_SHARE * areas(own)[0])

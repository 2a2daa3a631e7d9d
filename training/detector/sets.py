"""The sets of pictures that a detector of the default classes learns from."""

import itertools
import logging
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...common.errors import SemlinkError
from ...common.progress import tracked
from ...runtime.detection.classes import ALL_CLASSES
from ...runtime.detection.detector import open_detector
from ...runtime.inputs.datasets.folders import one_view_folder
from ...runtime.inputs.images import IMAGE_SUFFIXES
from ...runtime.inputs.video import probe_track, read_video
from .labels import UNSURE, Example, Labelled, general_class, in_general_classes, labelled_pictures, pictures_under
from .mosaics import picture_of, small_copy

_VIDEO_SUFFIXES = frozenset({".mp4", ".mkv", ".mov", ".avi", ".webm", ".m4v", ".ts", ".mts", ".mpg", ".gif"})
_PICTURES_A_VIDEO = 8
_SURE_SCORE, _UNSURE_SCORE = 0.85, 0.4
"""A teacher's box between the two teaches nothing. They suit DETR, whose scores run high."""
_log = logging.getLogger(__name__)


def general_sets(paths: Sequence[Path], teacher: str | None = None) -> list[list[Example]]:
    """One for each path. Videos and loose pictures are labelled by the `teacher`, or else are background.

    A folder of views must have labels or a teacher, lest its objects be unlearned.
    """
    sets = {}
    for path in dict.fromkeys(paths):
        if not (examples := labelled_pictures(path) if path.is_dir() else None):
            if not teacher and path.is_dir() and one_view_folder(path) != path:
                raise SemlinkError(f"The detector learns from labels, and {path} has no label_2 folder.")
            if not (examples := list(_unlabelled(path))):
                raise SemlinkError(f"{path} holds no picture or video.")
            if teacher:
                examples = _model_labelled(examples, teacher, path.name)
            else:
                _log.warning("%s has no labels, so it is background: the detector learns to mark nothing in it.", path)
        sets[path] = [replace(each, boxes=in_general_classes(each.boxes)) for each in examples]
    if not any(each.boxes for examples in sets.values() for each in examples):
        raise SemlinkError("The detector learns from labels. Give --data a labelled folder as well, or add --teacher.")
    return [sets[path] for path in paths]


def _model_labelled(examples: list[Example], teacher: str, name: str) -> list[Example]:
    labelled = []
    with closing(open_detector(teacher, classes=ALL_CLASSES)) as detector:
        for each in tracked(f"Labelling {name}", examples):
            sides = np.tile((image := picture_of(each)).shape[1::-1], 2)
            boxes = [
                Labelled(box.label if box.score >= _SURE_SCORE else UNSURE, *(box.corners / sides).clip(0, 1).tolist())
                for box in detector(image, _UNSURE_SCORE)
                if general_class(box.label)
            ]
            labelled.append(replace(each, boxes=boxes))
    return labelled


def _unlabelled(path: Path) -> Iterator[Example]:
    if not path.exists():
        raise SemlinkError(f"There is nothing at {path}.")
    if path.is_dir():
        yield from (Example(picture, []) for picture in pictures_under(one_view_folder(path)))
        videos = sorted(file for file in path.glob("[!.]*") if file.suffix.lower() in _VIDEO_SUFFIXES)
    elif path.suffix.lower() in IMAGE_SUFFIXES:
        videos = []
        yield Example(path, [])
    else:
        videos = [path]
    for video in videos:
        count = probe_track(video).frames
        spaced = itertools.islice(read_video(video), 0, None, max(1, count // _PICTURES_A_VIDEO) if count else 30)
        yield from (Example(small_copy(frame[0]), []) for frame in spaced)

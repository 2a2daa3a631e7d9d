"""The sets of pictures that a detector of the default classes learns from."""

import itertools
import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ...common.errors import SemlinkError
from ...runtime.inputs.datasets.folders import one_view_folder
from ...runtime.inputs.images import IMAGE_SUFFIXES
from ...runtime.inputs.video import read_video, video_rate_and_length
from .kinds import in_general_classes
from .labels import Example, labelled_pictures, pictures_under
from .mosaics import small_copy

_VIDEO_SUFFIXES = frozenset({".mp4", ".mkv", ".mov", ".avi", ".webm", ".m4v", ".ts", ".mts", ".mpg", ".gif"})
_PICTURES_A_VIDEO = 8
_log = logging.getLogger(__name__)


def general_sets(paths: Sequence[Path]) -> list[list[Example]]:
    """One for each path. Videos and loose pictures are background.

    A folder of views must have labels, lest its objects be unlearned.
    """
    sets = {}
    for path in dict.fromkeys(paths):
        if not (examples := labelled_pictures(path) if path.is_dir() else None):
            if path.is_dir() and one_view_folder(path) != path:
                raise SemlinkError(f"The detector learns from labels, and {path} has no label_2 folder.")
            if not (examples := list(_unlabelled(path))):
                raise SemlinkError(f"{path} holds no picture or video.")
            _log.warning("%s has no labels, so it is background: the detector learns to mark nothing in it.", path)
        sets[path] = [replace(each, boxes=in_general_classes(each.boxes)) for each in examples]
    if not any(each.boxes for examples in sets.values() for each in examples):
        raise SemlinkError("The detector learns from labels. Give --data a labelled folder as well.")
    return [sets[path] for path in paths]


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
        count = video_rate_and_length(video)[1]
        spaced = itertools.islice(read_video(video), 0, None, max(1, count // _PICTURES_A_VIDEO) if count else 30)
        yield from (Example(small_copy(frame[0]), []) for frame in spaced)

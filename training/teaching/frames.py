"""Choosing the frames of a user's footage to learn from."""

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np

from ...common.errors import SemlinkError
from ...common.progress import progress
from ...runtime.inputs.images import read_image
from ...runtime.inputs.sources import open_source
from ...runtime.values.frames import Image
from ..detector.labels import Example, pictures_under, read_boxes, with_boxes
from ..detector.mosaics import small_copy

_CANDIDATES_A_FRAME = 4
_THUMBNAIL = (24, 16)
_LAST_NUMBER = re.compile(r"([0-9]+)[^0-9]*$")


def varied_frames(footage: Sequence[Path], count: int, *, mono: bool = False) -> list[Image]:
    """Up to `count`, in their order, each as unlike the others as can be. Of a stereo pair, the left view."""
    kept, stride = list[Image](), 1
    for number, view in enumerate(itertools.chain.from_iterable(_views(path, mono) for path in footage)):
        if number % stride == 0:
            kept.append(small_copy(view))
        if len(kept) > _CANDIDATES_A_FRAME * count:
            kept, stride = kept[::2], 2 * stride
    thumbnails = np.array([cv2.resize(each, _THUMBNAIL, interpolation=cv2.INTER_AREA).ravel() for each in kept], float)
    chosen, distances = [0], np.full(len(kept), np.inf)
    while len(chosen) < count:
        distances = np.minimum(distances, np.square(thumbnails - thumbnails[chosen[-1]]).sum(1))
        if not distances.any():
            break
        chosen.append(int(distances.argmax()))
    return [kept[index] for index in sorted(chosen)]


def labelled_frames(footage: Sequence[Path], labels: Path, *, mono: bool = False) -> list[Example]:
    """Pictures find their labels by name. A video's are named by the frame's number, from 0, as CVAT names them."""
    boxes = read_boxes(labels)
    if pictures := [picture for path in footage if path.is_dir() for picture in pictures_under(path)]:
        if not all(map(Path.is_dir, footage)):
            raise SemlinkError("With --labels, give folders of pictures or else one video, and not both.")
        return with_boxes(pictures, boxes, labels)
    numbered = {int(found[1]): own for stem, own in boxes.items() if (found := _LAST_NUMBER.search(stem))}
    if len(footage) > 1 or not numbered or len(numbered) < len(boxes):
        raise SemlinkError("With --labels, give one video, and end each label's name with its own frame's number.")
    views = itertools.islice(_views(footage[0], mono), max(numbered) + 1)
    examples = [Example(small_copy(view), numbered[number]) for number, view in enumerate(views) if number in numbered]
    if len(examples) < len(numbered):
        raise SemlinkError(f"{labels} labels frame {max(numbered)}, counting from 0, and {footage[0]} ends before it.")
    return examples


def _views(path: Path, mono: bool) -> Iterator[Image]:
    if path.is_dir() and (loose := [each for each in pictures_under(path) if each.parent == path]):
        # Photographs need not be of one size, as the frames of a source must.
        views, count = map(read_image, loose), len(loose)
    else:
        source = open_source([path], mono=mono)
        if source.live:
            source.close()
            raise SemlinkError(f"{path} is a live camera. Record some of it first, and give that.")
        views, count = (pair.left for pair in source), source.frames  # type: ignore[assignment]
    for number, view in enumerate(views):
        progress(f"Reading {path.name}", number, count)
        yield view

"""The real frames on which a bundle is calibrated and verified."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..engines.bundle.bundle import Bundle
from ..runtime.inputs.images import IMAGE_SUFFIXES
from ..runtime.inputs.sources import open_source
from ..runtime.inputs.video import timed_pictures
from ..runtime.values.frames import Image, StereoPair

Progress = Callable[[str], None]
Pictures = Iterable[tuple[Image, float]]
"""Each with its time in seconds."""


@dataclass(frozen=True)
class Footage:
    pairs: Sequence[StereoPair] = ()
    """For the parts that take stereo views."""
    pictures: Pictures | None = None
    """For the others: one view's video, from its start."""


def read_footage(
    data: Sequence[Path],
    bundles: Iterable[Bundle],
    frames: int,
    progress: Progress,
    *,
    spread: bool,
    mono: bool = False,
) -> Footage:
    """Take the first `frames` pairs, or `spread` them evenly. Where no part takes views, one video is taken whole."""
    source, takes_views = open_source(data, mono=mono), any(bundle.part.takes_views for bundle in bundles)
    if not takes_views and len(data) == 1 and data[0].is_file() and data[0].suffix.lower() not in IMAGE_SUFFIXES:
        return Footage((), ((image, start_s) for image, start_s, _ in timed_pictures(data[0])))
    stride, pairs = max(1, (source.frames or 0) // frames) if spread else 1, []
    for pair in itertools.islice(open_source(data, mono=mono), 0, stride * frames, stride) if takes_views else ():
        progress("reading frames")
        pairs.append(pair)
    return Footage(pairs, ((pair.left, pair.time_s or 0.0) for pair in source))

"""Which of a bag's topics are the views, and which hold their calibration."""

import itertools
import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from ....common.errors import SemlinkError
from ..calibration.entries import Entries
from ..calibration.files import KITTI_COLOUR, rig_of
from ..calibration.formats import Views
from ..calibration.rigs import Rig
from ..finishing import RigFinder
from .bag import Bag
from .pictures import PICTURE_KINDS

CALIBRATION_KINDS = ("CameraInfo", "CameraCalibration")
_NOT_A_VIEW = re.compile(r"depth|disparity|confidence", re.IGNORECASE)
_SIDE = re.compile(r"left|right|(?<![a-z])[lr](?![a-z])|\d+")
_OFF_CENTRE, _MOSTLY_SEEN = 0.05, 0.9
_log = logging.getLogger(__name__)


def chosen_topics(bag: Bag, chosen: str | None, mono: bool) -> list[str]:
    """The left and the right view, or one that holds both. For `mono`, one camera or the left of a pair."""
    pictures = sorted(name for name, topic in bag.topics.items() if topic.kind in PICTURE_KINDS and topic.messages != 0)
    if not pictures:
        raise SemlinkError(f"{bag.path} has no topic with pictures. Its topics are: {', '.join(bag.topics) or 'none'}")
    like = "?topics=TOPIC" if mono else "?topics=LEFT,RIGHT"
    advice = f"Put {like} after its name, from these: {', '.join(pictures)}"
    if chosen is not None:
        by_name = {name.strip("/"): name for name in pictures}
        names = [word.strip().strip("/") for word in chosen.split(",")]
        if not (by_name.keys() >= set(names) and len(set(names)) == len(names) <= (1 if mono else 2)):
            raise SemlinkError(f"{chosen!r} does not name the views in {bag.path}. {advice}")
        return [by_name[name] for name in names]
    views = [name for name in pictures if not _NOT_A_VIEW.search(name)]
    pairs = [list(pair) for pair in itertools.combinations(views, 2) if _are_partners(*pair)]
    if len(views) == 1:
        return views
    if len(pairs) == 1 and (len(views) == 2 or not mono):
        return pairs[0][: 1 if mono else 2]
    raise SemlinkError(f"{bag.path} does not tell which topics are the views. {advice}")


def _are_partners(first: str, second: str) -> bool:
    """Whether two names differ only in their side, or in a camera's number. In sorted order, the left comes first."""
    return _SIDE.sub("", first.lower()) == _SIDE.sub("", second.lower())


def camera_rig(bag: Bag, topics: Sequence[str], mono: bool, settings: Mapping[str, str]) -> RigFinder | None:
    """From the first message of each view's camera_info, if each has one."""
    candidates = [name for name, each in bag.topics.items() if each.kind in CALIBRATION_KINDS]
    names = {info: None for topic in topics if (info := info_topic(candidates, topic))}
    infos = {f"{name} of {bag.path}": info for name in names for info, _ in itertools.islice(bag.messages(name), 1)}
    if len(infos) != (1 if mono else 2):
        return None
    rig = cache(lambda: info_rig([info_entries(name, info, settings) for name, info in infos.items()], topics[0]))
    return lambda name, size: rig()


def info_topic(candidates: Iterable[str], topic: str) -> str | None:
    """The one in the nearest namespace above the pictures. RealSense's recorder keeps it in `info`, beside `image`."""
    spaces = {name: name[: name.rfind("/") + 1].removesuffix("info/") for name in candidates}
    above = {name: len(space) for name, space in spaces.items() if f"{topic}/".startswith(space)}
    nearest = [name for name, length in above.items() if length == max(above.values())]
    return nearest[0] if len(nearest) == 1 else None


def info_rig(files: Sequence[Entries], topic: str) -> Rig:
    """From each view's camera_info. `topic` is that of the first view's pictures."""
    rig = rig_of(files, Views(KITTI_COLOUR[: len(files)], None), in_view_order=True)
    # ROS gives the raw lens with rectified pictures too.
    if not re.search(r"(?<![a-z])rect", topic.lower()):
        if not _is_lens_of_other_pictures(rig):
            return rig
        _log.warning("The lens in %s is not that of these pictures, so they are taken as rectified already.", rig.name)
    return rig.with_cameras(lambda camera: replace(camera, matrix=None, size=None))


def _is_lens_of_other_pictures(rig: Rig) -> bool:
    """Converters label rectified pictures as raw, and give their size with the lens of the larger, raw ones.

    Then that lens looks past their middle, where the projection does not, and rectifying would leave much black.
    """
    first = rig.cameras[0]
    if first.size is None or first.matrix is None or first.projection is None:
        return False
    lens, projection = (np.hypot(*(each[:2, 2] / first.size - 0.5)) for each in (first.matrix, first.projection))
    if lens < max(_OFF_CENTRE, 2 * projection):
        return False
    white = np.ones((first.size[1], first.size[0], 3), np.uint8)
    return bool(rig.for_raw(first.size).views([white] * len(rig.cameras))[0].mean() < _MOSTLY_SEEN)


def info_entries(name: str, info: Any, settings: Mapping[str, str]) -> Entries:
    """ROS 2 names the matrices in lower case, and ROS 1 and Foxglove in capitals."""
    values = {key: np.array(getattr(info, key if hasattr(info, key) else key.lower()), float) for key in "DKRP"}
    size = np.array([info.width, info.height])
    if not values["R"].any():  # A driver with one camera may leave it out.
        values["R"] = np.eye(3).ravel()
    if hasattr(info, "roi"):
        # The matrices are those of the whole sensor. The pictures are a part of it, with its pixels then merged.
        is_cropped = 0 < info.roi.width * info.roi.height < size.prod()
        corner = np.array([info.roi.x_offset, info.roi.y_offset]) * is_cropped
        binning = np.maximum([info.binning_x, info.binning_y], 1)
        size = np.array([info.roi.width, info.roi.height] if is_cropped else size) // binning
        for key in "KP":
            rows = values[key].reshape(3, -1)
            rows[:2] = (rows[:2] - np.outer(corner + (binning - 1) / 2, rows[2])) / binning[:, None]
    model = info.distortion_model if len(values["D"]) else "none"
    texts = {key: " ".join(map(str, numbers)) for key, numbers in (values | {"size": size}).items()}
    return Entries.of(name, {**texts, "distortion_model": model, **settings})

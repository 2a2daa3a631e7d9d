"""Which of a bag's topics are the views, and which hold their calibration."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from ....common.errors import SemlinkError
from ..calibration.entries import Entries
from ..calibration.files import KITTI_COLOUR, rig_of
from ..calibration.formats import Views
from ..calibration.rigs import Rig
from ..finishing import RigFinder
from .bag import Bag
from .pictures import PICTURE_KINDS

_CALIBRATION_KINDS = ("CameraInfo", "CameraCalibration")
_NOT_A_VIEW = re.compile(r"depth|disparity|confidence", re.IGNORECASE)
_SIDE = re.compile(r"left|right|(?<![a-z])[lr](?![a-z])|\d+")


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


def camera_rig(bag: Bag, topics: Sequence[str], mono: bool) -> RigFinder | None:
    """From the first message of each view's camera_info, if each has one."""
    infos = [info for topic in topics if (info := _info_topic(bag, topic))]
    if len(set(infos)) != (1 if mono else 2):
        return None
    files = [
        _entries(f"{info} of {bag.path}", message)
        for info in infos
        for message, _ in itertools.islice(bag.messages(info), 1)
    ]

    @cache
    def rig() -> Rig:
        found = rig_of(files, Views(KITTI_COLOUR[: len(topics)], None), in_view_order=True)
        if re.search(r"(?<![a-z])rect", topics[0].lower()):
            # ROS gives the raw lens with rectified pictures too.
            return replace(found, cameras=[replace(camera, matrix=None, size=None) for camera in found.cameras])
        return found

    return (lambda name, size: rig()) if len(files) == len(topics) else None


def _info_topic(bag: Bag, topic: str) -> str | None:
    """The one in the nearest namespace above the pictures."""
    above = [
        name
        for name, each in bag.topics.items()
        if each.kind in _CALIBRATION_KINDS and f"{topic}/".startswith(name[: name.rfind("/") + 1])
    ]
    nearest = [name for name in above if name.rfind("/") == max(each.rfind("/") for each in above)]
    return nearest[0] if len(nearest) == 1 else None


def _entries(name: str, info: Any) -> Entries:
    """ROS 2 names the matrices in lower case, and ROS 1 and Foxglove in capitals."""
    values = {key: " ".join(map(str, getattr(info, key if hasattr(info, key) else key.lower()))) for key in "DKRP"}
    model = info.distortion_model if values["D"] else "none"
    return Entries.of(name, values | {"width": str(info.width), "height": str(info.height), "distortion_model": model})

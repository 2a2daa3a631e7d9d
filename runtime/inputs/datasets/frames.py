"""A folder's frames with their times, and the calibration that lies beside them."""

import logging
import os
import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from ....common.plurals import counted
from ..calibration.files import KITTI_COLOUR
from ..calibration.files import frame_calibration as frame_calibration
from ..pairing import by_time
from .folders import VIEW_FOLDERS, VIEW_NAMES, View, camera_folder, file_in, paired_names, read_view, subfolder
from .timestamps import image_times, usual_interval_s

_RIG_FILES = (
    ("calib_cam_to_cam.txt",),
    ("calib.txt",),
    ("left.yaml", "right.yaml"),
    ("intrinsics.yml", "extrinsics.yml"),
    ("camchain.yaml",),
)
_log = logging.getLogger(__name__)


class StoredFrame(NamedTuple):
    folders: Sequence[Path]
    names: Sequence[str]
    time_s: float | None = None
    skew_s: float | None = None
    number: int = 0
    """Its place among the left view's images."""
    time_ns: int | None = None

    @property
    def files(self) -> list[Path]:
        return [folder / name for folder, name in zip(self.folders, self.names, strict=True)]


def stored_frames(folders: Sequence[Path]) -> tuple[list[StoredFrame], int]:
    """Return the frames of one view's folder or of two, and the count of images that have no partner."""
    views = list(map(read_view, folders))
    times, places = list(map(image_times, views)), [view.folder for view in views]
    # KITTI's odometry set has one file of times for both views, which says nothing of their skew.
    if len(views) == 2 and times[0] and times[1] and not file_in(camera_folder(folders[0]).parent, "times.txt"):
        frames, alone = _by_time(views, [times[0], times[1]])
        if 2 * len(frames) >= min(len(view.names) for view in views):
            if alone:
                images_have = counted(len(alone), "image has", "images have")
                _log.warning("%s no other view of that time, and will be left out: first %s.", images_have, alone[0])
            return frames, len(alone)
        _log.warning("The times of %s and %s do not match, so their images are paired by name.", *folders)
    names: Iterable[Sequence[str]] = paired_names(*views) if len(views) == 2 else zip(views[0].names.values())
    return [_frame(places, each, number, times[0]) for number, each in enumerate(names)], 0


def _frame(
    places: Sequence[Path], names: Sequence[str], number: int, times: list[Decimal] | None, skew_s: float | None = None
) -> StoredFrame:
    if not times:
        return StoredFrame(places, names, number=number)
    return StoredFrame(places, names, float(times[number] - times[0]), skew_s, number, int(times[number].scaleb(9)))


def _by_time(views: Sequence[View], times: Sequence[list[Decimal]]) -> tuple[list[StoredFrame], list[Path]]:
    left, right = ([(number, float(time - times[0][0])) for number, time in enumerate(own)] for own in times)
    frames, alone, places = [], [], [view.folder for view in views]
    names = [list(view.names.values()) for view in views]
    for one, other in by_time(left, right, min(filter(None, map(usual_interval_s, times)), default=0.1)):
        if one and other:
            frames.append(_frame(places, (names[0][one[0]], names[1][other[0]]), one[0], times[0], other[1] - one[1]))
        else:
            alone += [places[side] / names[side][each[0]] for side, each in enumerate((one, other)) if each]
    return frames, alone


def camera_numbers(folders: Sequence[Path]) -> list[int]:
    """Which of KITTI's four cameras each folder holds. Other left and right views count as its colour pair."""
    names = [camera_folder(folder).name.lower() for folder in folders]
    kitti = [int(found[1]) for name in names if (found := re.fullmatch(r"image_0?([0-3])", name))]
    if len(set(kitti)) == len(names):
        return kitti
    return [KITTI_COLOUR[names[0] in dict(VIEW_FOLDERS).values()]] if len(names) == 1 else list(KITTI_COLOUR)


def calibration_beside(folders: Sequence[Path]) -> list[Path]:
    """Return a data set's own calibration: one file or two, a folder with a file for each frame, or nothing."""
    views = [camera_folder(folder) for folder in folders]
    root = views[0].parent
    if len(sensors := [sensor for view in views if (sensor := view / "sensor.yaml").is_file()]) == len(views):
        return sensors
    if any(view.parent != root or view.name.lower() not in VIEW_NAMES for view in views):
        return []
    for names in _RIG_FILES:
        if len(files := [path for name in names if (path := file_in(root, name))]) == len(names):
            return files
    if "img8bit" in views[0].name.lower():
        return [cameras] if (cameras := subfolder(root, "camera")) else []
    if not views[0].name.lower().startswith("image_"):
        return []
    # KITTI's raw drives share the calibration of their day, one level up, and those of KITTI-360 share one for all.
    shared = (above / inner / "perspective.txt" for above in (root, *root.parents[:2]) for inner in ("", "calibration"))
    found = (
        subfolder(root, "calib_cam_to_cam")
        or subfolder(root, "calib")
        or file_in(root.parent, "calib_cam_to_cam.txt")
        or next(filter(os.path.isfile, shared), None)
    )
    return [found] if found else []

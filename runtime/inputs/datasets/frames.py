"""A folder's frames with their times, and the calibration that lies beside them."""

import logging
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from ....common.errors import SemlinkError
from ....common.plurals import counted
from ..calibration.files import KITTI_COLOUR
from ..pairing import by_time
from .folders import VIEW_FOLDERS, file_in, list_images, pair_folders, subfolder
from .timestamps import image_times, usual_interval_s

_RIG_FILES = (
    ("calib_cam_to_cam.txt",),
    ("calib.txt",),
    ("left.yaml", "right.yaml"),
    ("intrinsics.yml", "extrinsics.yml"),
    ("camchain.yaml",),
)
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StoredFrame:
    files: Sequence[Path]
    time_s: float | None = None
    skew_s: float | None = None


def stored_frames(folders: Sequence[Path]) -> tuple[list[StoredFrame], int]:
    """Return the frames of one view's folder or of two, and the count of images that have no partner."""
    images = [list(list_images(folder).values()) for folder in folders]
    times = [image_times(_view_folder(folder), each) for folder, each in zip(folders, images, strict=True)]
    # KITTI's odometry set has one file of times for both views, which says nothing of their skew.
    if len(folders) == 2 and times[0] and times[1] and not file_in(_view_folder(folders[0]).parent, "times.txt"):
        frames, alone = _by_time(images, [times[0], times[1]])
        if 2 * len(frames) >= min(map(len, images)):
            if alone:
                images_have = counted(len(alone), "image has", "images have")
                _log.warning("%s no other view of that time, and will be left out: first %s.", images_have, alone[0])
            return frames, len(alone)
        _log.warning("The times of %s and %s do not match, so their images are paired by name.", *folders)
    files: Sequence[Sequence[Path]] = pair_folders(*folders) if len(folders) == 2 else [[path] for path in images[0]]
    own = times[0]
    return [StoredFrame(each, float(own[index] - own[0]) if own else None) for index, each in enumerate(files)], 0


def _by_time(images: Sequence[Sequence[Path]], times: Sequence[list[Decimal]]) -> tuple[list[StoredFrame], list[Path]]:
    left, right = (
        [(path, float(time - times[0][0])) for path, time in zip(*view, strict=True)]
        for view in zip(images, times, strict=True)
    )
    frames, alone = [], []
    for one, other in by_time(left, right, min(filter(None, map(usual_interval_s, times)), default=0.1)):
        if one and other:
            frames.append(StoredFrame((one[0], other[0]), one[1], other[1] - one[1]))
        else:
            alone += [each[0] for each in (one, other) if each]
    return frames, alone


def camera_numbers(folders: Sequence[Path]) -> list[int]:
    """Which of KITTI's four cameras each folder holds. Other left and right views count as its colour pair."""
    names = [_view_folder(folder).name.lower() for folder in folders]
    kitti = [int(found[1]) for name in names if (found := re.fullmatch(r"image_0?([0-3])", name))]
    if len(set(kitti)) == len(names):
        return kitti
    return [KITTI_COLOUR[names[0] in dict(VIEW_FOLDERS).values()]] if len(names) == 1 else list(KITTI_COLOUR)


def calibration_beside(folders: Sequence[Path]) -> list[Path]:
    """Return a data set's own calibration: one file or two, a folder with a file for each frame, or nothing."""
    views = [_view_folder(folder) for folder in folders]
    root = views[0].parent
    if len(sensors := [path for view in views if (path := file_in(view, "sensor.yaml"))]) == len(views):
        return sensors
    known = {name for names in VIEW_FOLDERS for name in names}
    if any(view.parent != root or view.name.lower() not in known for view in views):
        return []
    for names in _RIG_FILES:
        if len(files := [path for name in names if (path := file_in(root, name))]) == len(names):
            return files
    if not views[0].name.lower().startswith("image_"):
        return []
    # KITTI's raw drives share the calibration of their day, one level up.
    found = subfolder(root, "calib") or file_in(root.parent, "calib_cam_to_cam.txt")
    return [found] if found else []


def frame_calibration(folder: Path, image: Path) -> Path:
    """The file for one image in a folder like KITTI's `calib`."""
    stems = [image.stem, f"{int(image.stem):06d}"] if image.stem.isdecimal() else [image.stem]
    names = [stem + suffix for stem in stems for suffix in (".txt", ".TXT")]
    if found := next((folder / name for name in names if (folder / name).is_file()), None):
        return found
    raise SemlinkError(f"{folder} has no {names[0]}, for {image.name}.")


def _view_folder(folder: Path) -> Path:
    """By its full path, so that `.` has a name and a parent. Links are not followed: its neighbours are the link's."""
    folder = Path(os.path.normpath(folder.absolute()))
    return folder.parent if folder.name.lower() == "data" else folder

"""A folder's frames with their times, and the calibration that lies beside them."""

import itertools
import logging
import os
import re
import statistics
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from ....common.errors import SemlinkError
from ....common.plurals import counted
from ...values.frames import MAX_FPS, MIN_FPS
from ..calibration.files import KITTI_COLOUR
from ..pairing import by_time
from .folders import (
    VIEW_FOLDERS,
    VIEW_NAMES,
    View,
    camera_folder,
    file_in,
    name_key,
    paired_names,
    read_view,
    subfolder,
)

_RIG_FILES = (
    ("calib_cam_to_cam.txt",),
    ("calib.txt",),
    ("left.yaml", "right.yaml"),
    ("intrinsics.yml", "extrinsics.yml"),
    ("camchain.yaml",),
)
MAX_TIMES_BYTES = 100_000_000
_NUMBER = r"\d{1,20}(?:\.\d+)?(?:[eE][-+]?\d{1,2})?"
_DATE_AND_TIME = re.compile(r"(\d{4})[-/](\d\d?)[-/](\d\d?)[ T]+(\d\d?):(\d\d):(\d\d(?:\.\d+)?)Z?")
_CSV_ROW = re.compile(rf"""["' ]*({_NUMBER})["' ]*[,;\t ]["' ]*([^,;\t"']+).*""")
_UNIX_TIME = re.compile(r"(?<![\d.])(1\d{9})(?:\.(\d+)|((?:\d{3}){1,3}))(?![\d.])")
_SLOWEST_NAMED_S = 1.0
"""Images further apart than this are snapshots that carry the time in their names, and no video."""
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
    times, places = list(map(_image_times, views)), [view.folder for view in views]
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


def _image_times(view: View) -> list[Decimal] | None:
    """In seconds, from a data set's file or the images' names. An untrusted file is passed over with a warning."""
    images, odometry = list(view.names.values()), file_in(camera_folder(view.folder).parent, "times.txt")
    if path := view.beside.get("data.csv") or view.beside.get("timestamps.txt") or odometry:
        try:
            if path.stat().st_size > MAX_TIMES_BYTES:
                raise SemlinkError(f"it has more than {MAX_TIMES_BYTES:,} bytes.")
            lines = path.read_text("utf-8-sig", errors="replace").splitlines()
            rows = [(number, row) for number, line in enumerate(lines, 1) if (row := line.strip(" \t,;\"'"))]
            rows = list(itertools.dropwhile(lambda row: not row[1][0].isdigit(), rows))  # Titles and headings.
            rows = [row for row in rows if not row[1].startswith("#")]
            return _checked((_by_name if path.suffix.lower() == ".csv" else _by_line)(rows, images), images)
        except (SemlinkError, OSError) as error:
            _log.warning("The times in %s are not used: %s", path, error)
    found = list(itertools.takewhile(bool, (_UNIX_TIME.search(_stem(image)) for image in images)))
    times = [Decimal(f"{each[1]}.{each[2] or each[3]}") for each in found if each]
    if len(found) == len(images) and usual_interval_s(times) <= _SLOWEST_NAMED_S:
        with suppress(SemlinkError):
            return _checked(times, images)
    return None


def usual_interval_s(times: Sequence[Decimal] | Sequence[float]) -> float:
    """0 where there is only one time."""
    steps = [float(times[index] - times[index - 1]) for index in range(1, len(times))]  # type: ignore[operator]
    return statistics.median(steps or [0.0])


def _by_name(rows: Sequence[tuple[int, str]], images: Sequence[str]) -> list[Decimal]:
    times = {}
    for number, row in rows:
        if not (found := _CSV_ROW.fullmatch(row)):
            raise SemlinkError(f"line {number}, {row[:60]!r}, is not nanoseconds and then a file's name.")
        times[name_key(found[2].strip().rpartition("/")[2])] = Decimal(found[1]).scaleb(-9)
    for image in images:
        if name_key(image) not in times:
            raise SemlinkError(f"it has no row for {image}.")
    return [times[name_key(image)] for image in images]


def _by_line(rows: Sequence[tuple[int, str]], images: Sequence[str]) -> list[Decimal]:
    times = [_seconds(number, row) for number, row in rows]
    if len(times) == len(images):
        return times
    # A part of a drive, beside the times of all of it.
    if not all(_stem(image).isdecimal() and int(_stem(image)) < len(times) for image in images):
        raise SemlinkError(
            f"it has {counted(len(times), 'time')} for {counted(len(images), 'image')}, up to {images[-1]}."
        )
    return [times[int(_stem(image))] for image in images]


def _seconds(number: int, row: str) -> Decimal:
    if re.fullmatch(_NUMBER, row):
        return Decimal(row)
    with suppress(ValueError):
        if found := _DATE_AND_TIME.fullmatch(row):
            year, month, day, hour, minute = map(int, found.groups()[:5])
            since = datetime(year, month, day, hour, minute) - datetime(1970, 1, 1)
            return since // timedelta(seconds=1) + Decimal(found[6])
    raise SemlinkError(f"line {number}, {row[:60]!r}, is neither seconds nor a time like 2011-09-26 13:02:25.964.")


def _checked(times: list[Decimal], images: Sequence[str]) -> list[Decimal]:
    for image, (before, time) in zip(images[1:], itertools.pairwise(times), strict=True):
        if time <= before:
            raise SemlinkError(f"{image} is no later than the image before it. A spreadsheet may have cut digits.")
    if len(times) > 1 and not MIN_FPS <= (fps := 1 / usual_interval_s(times)) <= MAX_FPS:
        raise SemlinkError(f"they make {fps:.3g} frames a second, so they must be in another unit.")
    return times


def _stem(name: str) -> str:
    return name.rpartition(".")[0]

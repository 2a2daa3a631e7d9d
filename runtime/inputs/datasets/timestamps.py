"""When a folder's images were taken, from KITTI's timestamps.txt or times.txt, EuRoC's data.csv, or their names."""

import itertools
import logging
import re
import statistics
from collections.abc import Sequence
from datetime import datetime, timedelta
from decimal import Decimal

from ....common.errors import SemlinkError
from ....common.plurals import counted
from ...values.frames import MAX_FPS, MIN_FPS
from .folders import View, camera_folder, file_in, name_key

MAX_TIMES_BYTES = 100_000_000
_NUMBER = r"\d{1,20}(?:\.\d+)?(?:[eE][-+]?\d{1,2})?"
_DATE_AND_TIME = re.compile(r"(\d{4})[-/](\d\d?)[-/](\d\d?)[ T]+(\d\d?):(\d\d):(\d\d(?:\.\d+)?)Z?")
_CSV_ROW = re.compile(rf"""["' ]*({_NUMBER})["' ]*[,;\t ]["' ]*([^,;\t"']+).*""")
_UNIX_TIME = re.compile(r"(?<![\d.])(1\d{9})(?:\.(\d+)|((?:\d{3}){1,3}))(?![\d.])")
_SLOWEST_NAMED_S = 1.0
"""Images further apart than this are snapshots that carry the time in their names, and no video."""
_log = logging.getLogger(__name__)


def image_times(view: View) -> list[Decimal] | None:
    """Return the seconds of one view's images, or None. A file that cannot be trusted is passed over with a warning."""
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
    try:
        return (
            _checked(times, images)
            if len(found) == len(images) and usual_interval_s(times) <= _SLOWEST_NAMED_S
            else None
        )
    except SemlinkError:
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
    try:
        if found := _DATE_AND_TIME.fullmatch(row):
            year, month, day, hour, minute = map(int, found.groups()[:5])
            since = datetime(year, month, day, hour, minute) - datetime(1970, 1, 1)
            return since // timedelta(seconds=1) + Decimal(found[6])
    except ValueError:
        pass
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

"""Stereo pairs from folders, videos, still images and cameras."""

import itertools
import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import ClassVar

from ...common.addresses import printable_address
from ...common.errors import SemlinkError
from ..values.frames import DEFAULT_FPS, Image, StereoPair, check_fps, check_views, size_is_supported, size_text
from .calibration.files import KITTI_COLOUR, Paths, one_or_two, read_rig
from .calibration.matching import matched_points
from .calibration.rectifier import Rectifier
from .calibration.rigs import Rig
from .cameras.addresses import Feed, exists, live_feed
from .cameras.live import Cameras
from .datasets.folders import one_view_folder, stereo_folders
from .datasets.frames import StoredFrame, calibration_beside, camera_numbers, frame_calibration, stored_frames
from .datasets.timestamps import usual_interval_s
from .images import IMAGE_SUFFIXES, read_image
from .pairing import Tally, paired_videos
from .video import read_video, video_rate_and_length

SourcePaths = Paths
_Taken = tuple[Sequence[Image], Sequence[str | Path], float | None]
"""A frame's one picture or two, where they came from, and their own time."""
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Source:
    """Pairs that can be played any number of times."""

    play: Callable[[], Iterator[StereoPair]]
    fps: float
    frames: int | None
    """None where the length is not known beforehand."""
    mono: bool = False
    """Whether it is one camera alone, so that each pair's `right` is its `left`."""
    tally: Tally = field(default_factory=Tally)
    _closed: threading.Event = field(default_factory=threading.Event, init=False)
    live: ClassVar[bool] = False

    def __iter__(self) -> Iterator[StereoPair]:
        return itertools.takewhile(lambda _: not self._closed.is_set(), self.play())

    def __enter__(self) -> "Source":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def dropped(self) -> int:
        """The pairs that a newer one replaced before they were read. Files drop none."""
        return self.tally.dropped

    def looped(self) -> Iterator[StereoPair]:
        """Play for ever, with a clock that runs on."""
        start_s = time_s = 0.0
        while not self._closed.is_set():
            for pair in self:
                time_s = start_s + (pair.time_s or 0.0)
                yield replace(pair, time_s=time_s)
            start_s = time_s + 1 / self.fps

    def report(self) -> dict[str, object]:
        return self.tally.report()

    def close(self) -> None:
        """End every iteration, even one that is waiting for a camera. Any thread may call it."""
        self._closed.set()


@dataclass(frozen=True, kw_only=True)
class LiveSource(Source):
    """Each pair is the newest that has not been read. Its cameras run until it is closed."""

    cameras: Cameras
    live: ClassVar[bool] = True

    def __next__(self) -> StereoPair:
        return next(iter(self))

    def looped(self) -> Iterator[StereoPair]:
        """Itself, so that whoever reads it still sees that it is live."""
        return self

    def close(self) -> None:
        super().close()
        self.cameras.close()


def open_source(
    paths: SourcePaths, fps: float | None = None, *, calib: Paths | None = None, mono: bool = False
) -> Source:
    """Open a stereo folder, a side-by-side video, image or camera, or a left and a right one of any of these.

    `fps` replaces a file's own times, and is the most that is taken from a camera. Images without times play at 10.
    `calib` is one calibration file or two, in place of a data set's own. Raw views are rectified with it.
    `mono` takes one camera alone, and yields pairs whose `right` is their `left`.
    """
    given = one_or_two(paths, "A source")
    if mono and len(given) == 2:
        raise SemlinkError("--mono is for one camera alone. Give one source.")
    if fps is not None:
        check_fps(fps)
    calibs = [Path(path) for path in one_or_two(calib, "A calibration")] if calib else []
    feeds = [feed for feed in map(live_feed, given) if feed]
    if len(feeds) == len(given):
        if len(given) > len(set(given)):
            raise SemlinkError(f"{feeds[0].name} is given twice. For a side-by-side camera, give it once.")
        return _live_source(feeds, fps, _Finisher(mono, calibs))
    if feeds:
        raise SemlinkError("One view is a camera and the other is not. Give two cameras, or two files or folders.")
    for path in given:
        if not exists(path):
            advice = f" A camera is /dev/video{path} or csi://{path}." * (len(path) == 1 and path.isdecimal())
            raise SemlinkError(f"There is no folder, video or image at {printable_address(path)}.{advice}")
    files = [Path(path) for path in given]
    kinds = {
        "folder" if path.is_dir() else "image" if path.suffix.lower() in IMAGE_SUFFIXES else "video" for path in files
    }
    if len(kinds) > 1:
        raise SemlinkError(f"{files[0]} and {files[1]} must be two folders, two videos or two images.")
    if kinds == {"video"}:
        return _video_source(files, fps, _Finisher(mono, calibs))
    if kinds == {"image"}:
        return _image_source([StoredFrame(files)], 0, fps, _Finisher(mono, calibs))
    folders = [one_view_folder(files[0])] if mono else files if len(files) == 2 else stereo_folders(files[0])
    finisher = _Finisher(mono, calibs or calibration_beside(folders), camera_numbers(folders), found=not calibs)
    return _image_source(*stored_frames(folders), fps, finisher)


class _Finisher:
    """Makes a rectified pair of a frame's pictures."""

    def __init__(
        self, mono: bool, calibs: Sequence[Path], numbers: Sequence[int] | None = None, *, found: bool = False
    ) -> None:
        self.mono, self._calibs, self._found = mono, calibs, found
        self._numbers = numbers or KITTI_COLOUR[: 1 if mono else 2]
        self._rectifier = Rectifier(found=found)
        self._rig: Rig | None = None
        self._split_any = False
        self._per_frame = len(calibs) == 1 and exists(str(calibs[0])) and calibs[0].is_dir()
        if calibs and not found and not self._per_frame:
            self._read_rig("")

    def pair(self, views: Sequence[Image], names: Sequence[str | Path], time_s: float) -> StereoPair:
        if len(views) == 1 and not self.mono:
            views = self._halves(views[0], names[0])
        try:
            check_views(views[0], views[-1])
        except SemlinkError as error:
            raise SemlinkError(f"{' and '.join(map(str, names))}: {error}") from None
        calibration = None
        if self._calibs:
            views, calibration = self._rectifier.apply(views, partial(self._read_rig, names[0]))
        return StereoPair(views[0], views[-1], time_s, calibration)

    def _read_rig(self, left: str | Path) -> Rig:
        if self._per_frame:
            return read_rig([frame_calibration(self._calibs[0], Path(left))], self._numbers)
        if self._rig is None:
            # A file that fails is not read again for every frame.
            paths, self._calibs = self._calibs, ()
            self._rig, self._calibs = read_rig(paths, self._numbers, in_view_order=self._found), paths
        return self._rig

    def _halves(self, image: Image, name: str | Path) -> list[Image]:
        half, odd = divmod(image.shape[1], 2)
        advice = "To transmit one camera alone, add --mono."
        if odd:
            raise SemlinkError(
                f"{name} is {2 * half + 1} pixels wide, so it is not two equal views side by side. {advice}"
            )
        views = [image[:, :half], image[:, half:]]
        if (
            not self._split_any
            and size_is_supported(half, len(image))
            and half < len(image)
            and not matched_points(views)
        ):
            _log.warning("%s is cut in two views, but at %s it looks like one. %s", name, size_text(image), advice)
        self._split_any = True
        return views


def _live_source(feeds: Sequence[Feed], fps: float | None, finisher: _Finisher) -> Source:
    cameras, names = Cameras(feeds, fps), [feed.name for feed in feeds]
    return LiveSource(
        lambda: (finisher.pair(images, names, time_s) for images, time_s in cameras),
        cameras.fps,
        None,
        finisher.mono,
        cameras.tally,
        cameras=cameras,
    )


def _video_source(paths: Sequence[Path], fps: float | None, finisher: _Finisher) -> Source:
    rates, counts = zip(*map(video_rate_and_length, paths), strict=True)
    tally = Tally()

    def read() -> Iterator[_Taken]:
        if len(paths) == 2:
            return ((images, paths, time_s) for images, time_s in paired_videos(paths, tally))
        return (([image], paths, time_s) for image, time_s in read_video(paths[0]))

    own_fps, frames = (min(filter(None, values), default=None) for values in (rates, counts))
    return _stored_source(read, paths[0], fps, own_fps, frames, tally, finisher)


def _image_source(frames: Sequence[StoredFrame], unpaired: int, fps: float | None, finisher: _Finisher) -> Source:
    tally = Tally()
    tally.unpaired = unpaired
    for frame in frames:
        if frame.skew_s is not None:
            tally.paired(frame.skew_s)
    interval_s = usual_interval_s([frame.time_s for frame in frames if frame.time_s is not None])
    return _stored_source(
        lambda: ((list(map(read_image, frame.files)), frame.files, frame.time_s) for frame in frames),
        frames[0].files[0],
        fps,
        round(1 / interval_s, 2) if interval_s else None,
        len(frames),
        tally,
        finisher,
    )


def _stored_source(
    read: Callable[[], Iterator[_Taken]],
    name: Path,
    fps: float | None,
    own_fps: float | None,
    frames: int | None,
    tally: Tally,
    finisher: _Finisher,
) -> Source:
    rate = fps or own_fps or DEFAULT_FPS

    def play() -> Iterator[StereoPair]:
        number, first_s = -1, 0.0
        for number, (images, names, own_s) in enumerate(read()):
            time_s = number / rate if fps or own_s is None else own_s
            first_s = first_s if number else time_s
            yield finisher.pair(images, names, time_s - first_s)
        if number < 0:
            raise SemlinkError(f"{name} holds no frames.")

    return Source(play, rate, frames, finisher.mono, tally)

"""Stereo pairs from folders, videos, still images, bags and cameras."""

import itertools
import logging
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from ...common.addresses import printable_address
from ...common.errors import SemlinkError
from ..values.frames import DEFAULT_FPS, StereoPair, check_fps
from .bags.bag import Bag, camera_rig, chosen_topics, is_bag
from .bags.messages import message_pictures
from .calibration.files import CALIBRATION_SETTINGS, KITTI_COLOUR, RigFiles
from .cameras.addresses import Feed, live_feed
from .cameras.live import Cameras
from .cameras.ros import RosRig
from .datasets.folders import file_in, one_view_folder, scene_images, stereo_folders, stereo_root
from .datasets.frames import StoredFrame, calibration_beside, camera_numbers, stored_frames, usual_interval_s
from .filters import Packing
from .finishing import Finisher, RigFinder, Taken
from .images import IMAGE_SUFFIXES, SampleDepth, read_samples
from .names import Paths, check_settings, exists, one_or_two, split_settings, without_setting
from .pairing import Tally, partners
from .video import Track, numbered_pictures, probe_track, stereo_tracks, timed_pictures, video_duration_s

_LAYOUTS = {"side-by-side": Packing("side by side"), "stacked": Packing("stacked")}
_LOOKED_AT_FRAMES = (0, 300, 10)
Settings = Mapping[str, str]
_DEPTH_SAMPLES = 8
_SETTINGS = {"video": ["tracks"], "bag": ["topics", *CALIBRATION_SETTINGS]}
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Source(AbstractContextManager["Source"]):
    """Pairs that can be played any number of times."""

    play: Callable[[], Iterator[StereoPair]]
    fps: float
    frames: int | None
    """None where the length is not known beforehand."""
    mono: bool = False
    """Whether it is one camera alone, so that each pair's `right` is its `left`."""
    report: Callable[[], dict[str, Any]] = dict
    """What became of its frames."""
    _closed: threading.Event = field(default_factory=threading.Event, init=False)
    live: ClassVar[bool] = False

    def __iter__(self) -> Iterator[StereoPair]:
        return itertools.takewhile(lambda _: not self._closed.is_set(), self.play())

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def dropped(self) -> int:
        """The pairs that a newer one replaced before they were read. Files drop none."""
        return self.report().get("dropped", 0)

    def looped(self) -> Iterator[StereoPair]:
        """Play for ever, with numbers and a clock that run on."""
        start_s, first_number = 0.0, 0
        while not self._closed.is_set():
            time_s, number = start_s, first_number
            for pair in self:
                time_s, number = start_s + (pair.time_s or 0.0), first_number + (pair.number or 0)
                time_ns = None if pair.time_ns is None else pair.time_ns + round(1e9 * start_s)
                yield replace(pair, time_s=time_s, number=number, time_ns=time_ns)
            start_s, first_number = time_s + 1 / self.fps, number + 1

    def close(self) -> None:
        """End every iteration, even one that is waiting for a camera. Any thread may call it."""
        self._closed.set()


@dataclass(frozen=True, kw_only=True)
class LiveSource(Source):
    """Each pair is the newest that has not been read. Its cameras run until it is closed."""

    on_close: Callable[[], None]
    live: ClassVar[bool] = True

    def __next__(self) -> StereoPair:
        return next(iter(self))

    def looped(self) -> Iterator[StereoPair]:
        """Itself, so that whoever reads it still sees that it is live."""
        return self

    def close(self) -> None:
        super().close()
        self.on_close()


def open_source(
    paths: Paths, fps: float | None = None, *, calib: Paths | None = None, mono: bool = False, insecure: bool = False
) -> Source:
    """Open a bag, a stereo folder, video, image or camera, or a left and a right folder, video, image or camera.

    `fps` replaces a file's own times, and is the most that is taken from a camera. Images without times play at 10.
    `calib` is one calibration file or two, in place of a data set's own, or "none". It rectifies raw views.
    `mono` takes one camera alone, and yields pairs whose `right` is their `left`. So does a source that looks it.
    `insecure` accepts any certificate from every https:// or rtsps:// camera, as `?certificate=any` does from one.
    """
    given = one_or_two(paths, "A source")
    if mono and len(given) == 2:
        raise SemlinkError("--mono is for one camera alone. Give one source.")
    if fps is not None:
        check_fps(fps)
    calibs = [Path(path) for path in one_or_two(calib, "A calibration")] if calib else []
    given[0], layout = without_setting(given[0], "layout")
    if layout is not None and (layout not in _LAYOUTS or len(given) == 2):
        raise SemlinkError(f"layout is for one source with both views, and is {' or '.join(_LAYOUTS)}; got {layout!r}.")
    finisher = Finisher(mono, _LAYOUTS.get(layout or ""), calibs)
    feeds = [feed for name in given if (feed := live_feed(name, insecure))]
    if len(feeds) == len(given):
        if len(given) > len(set(given)):
            raise SemlinkError(f"{feeds[0].name} is given twice. For a side-by-side camera, give it once.")
        return _live_source(feeds, finisher, fps)
    if feeds:
        raise SemlinkError("One view is a camera and the other is not. Give two cameras, or two files or folders.")
    files = list(map(split_settings, given))
    for name, (path, _) in zip(given, files, strict=True):
        if not exists(path):
            advice = f" A camera is /dev/video{name} or csi://{name}." * (len(name) == 1 and name.isdecimal())
            raise SemlinkError(f"There is no folder, video or image at {printable_address(name)}.{advice}")
    return _stored_source(files, finisher, fps)


def _live_source(feeds: Sequence[Feed], finisher: Finisher, most_fps: float | None) -> Source:
    if len(feeds) == 2 and feeds[0].name == feeds[1].name:
        # Two streams of one host differ only in what is not printed.
        feeds = [replace(feeds[0], name=f"{feeds[0].name} (left)"), replace(feeds[1], name=f"{feeds[1].name} (right)")]
    finisher.calibrate(None, KITTI_COLOUR[: len(feeds)])  # A wrong file is refused before any camera is waited for.
    cameras = Cameras(feeds, most_fps)
    try:
        finisher.judge(cameras.glimpses() if len(feeds) == 1 else ())
        in_ros = [feed.ros for feed in feeds if feed.ros]
        own = RosRig(in_ros) if len(in_ros) == (1 if finisher.mono else 2) else None
        finisher.calibrate(own, why_not_scaled=max(feed.why_not_scaled for feed in feeds))
    except BaseException:
        cameras.close()
        raise

    def play() -> Iterator[StereoPair]:
        return (finisher.pair(taken, taken.time_s or 0.0) for taken in cameras)

    return LiveSource(play, cameras.fps, None, finisher.mono, cameras.tally.report, on_close=cameras.close)


def _stored_source(files: Sequence[tuple[Path, Settings]], finisher: Finisher, given_fps: float | None) -> Source:
    stored = _open_stored(files, was_mono := finisher.mono)
    # A wrong file is refused before any decoding.
    finisher.calibrate(None, stored.numbers or KITTI_COLOUR[: stored.pictures])
    finisher.judge(itertools.islice(stored.read(), *_LOOKED_AT_FRAMES) if stored.pictures == 1 else ())
    if finisher.mono != was_mono:
        stored = _open_stored(files, True)
    finisher.calibrate(stored.find_rig, stored.numbers)
    fps = given_fps or stored.fps
    if stored.with_sound:
        _log.warning("Only the pictures of %s are used. Its sound track is left out.", stored.with_sound)

    def play() -> Iterator[StereoPair]:
        first_s = None
        for count, taken in enumerate(stored.read()):
            if given_fps or taken.time_s is None:
                taken = replace(taken, time_s=count / fps, time_ns=None)
            time_s = taken.time_s or 0.0
            first_s = time_s if first_s is None else first_s
            yield finisher.pair(taken, time_s - first_s)
        if first_s is None:
            raise SemlinkError(f"{files[0][0]} holds no frames.")

    return Source(play, fps, stored.frames, finisher.mono, stored.tally.report)


@dataclass(frozen=True)
class _Stored:
    """Any kind of file or folder, as frames that can be read any number of times."""

    read: Callable[[], Iterator[Taken]]
    fps: float
    frames: int | None
    pictures: int
    """How many each frame has."""
    tally: Tally = field(default_factory=Tally)
    find_rig: RigFinder | None = None
    """For the calibration that came with it."""
    numbers: Sequence[int] | None = None
    """Its cameras as KITTI counts them, where its names tell."""
    with_sound: Path | None = None


def _open_stored(files: Sequence[tuple[Path, Settings]], mono: bool) -> _Stored:
    """Take one path or two, each with the settings that followed its name."""
    paths = [path for path, _ in files]
    kinds = [_kind(path) for path in paths]
    if len(paths) == 2 and (kinds[0] != kinds[1] or kinds[0] == "bag"):
        raise SemlinkError(f"{paths[0]} and {paths[1]} must be two folders, two videos or two images.")
    for path, settings in files:
        check_settings(path, settings, *_SETTINGS.get(kinds[0], CALIBRATION_SETTINGS))
    of_rig = {name: value for _, settings in files for name, value in settings.items() if name != "topics"}
    if kinds[0] == "bag":
        return _bag(Bag(paths[0]), files[0][1].get("topics"), mono, of_rig)
    if kinds[0] == "video":
        most = 1 if mono or len(files) == 2 else 2
        return _videos([track for path, settings in files for track in _tracks(path, settings.get("tracks"), most)])
    scene = scene_images(paths[0] if kinds[0] == "folder" else paths[0].parent)
    if kinds == ["folder"] and scene:
        paths, kinds = scene[: 1 if mono else 2], ["image"]
    if kinds[0] == "image":
        stored = _images([StoredFrame([path.parent for path in paths], [path.name for path in paths])], 0)
        if paths == scene[: len(paths)] and (calib := file_in(paths[0].parent, "calib.txt")):
            return replace(stored, find_rig=RigFiles([calib], KITTI_COLOUR[: len(paths)], settings=of_rig))
        return stored
    if len(folders := paths) == 1:
        folders = [one_view_folder(paths[0])] if mono else stereo_folders(stereo_root(paths[0]))
    numbers, calibs = camera_numbers(folders), calibration_beside(folders)
    find_rig = RigFiles(calibs, numbers, in_view_order=True, settings=of_rig) if calibs else None
    return replace(_images(*stored_frames(folders)), find_rig=find_rig, numbers=numbers)


def _kind(path: Path) -> str:
    if is_bag(path):
        return "bag"
    return "folder" if path.is_dir() else "image" if path.suffix.lower() in IMAGE_SUFFIXES else "video"


def _images(frames: Sequence[StoredFrame], unpaired: int) -> _Stored:
    tally, depth = Tally(), SampleDepth()
    tally.unpaired = unpaired
    for frame in frames:
        if frame.skew_s is not None:
            tally.paired(frame.skew_s)

    def read() -> Iterator[Taken]:
        for frame in frames:
            samples = list(map(read_samples, frame.files))
            # The first frames may be dark, and use fewer bits than the rest.
            if frame is frames[0] and samples[0].dtype == np.uint16:
                for later in frames[:: -max(1, len(frames) // _DEPTH_SAMPLES)]:
                    with suppress(SemlinkError):  # A damaged one is named when its turn comes.
                        depth.learn(read_samples(later.files[0]))
            yield Taken(depth.to_8_bits(samples), frame.files, frame.time_s, None, frame.number, frame.time_ns)

    interval_s = usual_interval_s([frame.time_s for frame in frames if frame.time_s is not None])
    fps = round(1 / interval_s, 2) if interval_s else DEFAULT_FPS
    return _Stored(read, fps, len(frames), len(frames[0].names), tally)


def _tracks(path: Path, chosen: str | None, most: int) -> list[Track]:
    if chosen is not None:
        numbers = [int(word) if word.strip().isdecimal() else -1 for word in chosen.split(",")]
        if min(numbers) < 0 or not len(set(numbers)) == len(numbers) <= most:
            like = "0" if most == 1 else "0,1, the left and the right"
            raise SemlinkError(f"The video tracks of {path} are chosen like ?tracks={like}; got {chosen!r}.")
    elif len(numbers := stereo_tracks(path)) > 2 and most == 2:
        raise SemlinkError(
            f"{path} has the video tracks {', '.join(map(str, sorted(numbers)))} of one size. "
            "Put the left and the right one after its name, like ?tracks=0,1."
        )
    return [probe_track(path, number) for number in numbers[:most]]


def _videos(tracks: Sequence[Track]) -> _Stored:
    tally, first = Tally(), tracks[0]
    is_one_file = len(tracks) == 2 and first.path == tracks[1].path
    names = [f"track {track.number} of {track.path}" if is_one_file else str(track.path) for track in tracks]

    def read_one() -> Iterator[Taken]:
        for number, image, time_s, _ in numbered_pictures(first.path, first.number):
            yield Taken([image], names, time_s, first.packing, number)

    def read_two() -> Iterator[Taken]:
        """Pair on the files' own clock where they overlap on it, and otherwise from the first frame of each."""
        delay_s, depth = tracks[1].first_s - first.first_s, SampleDepth()
        if abs(delay_s) >= (video_duration_s(tracks[delay_s < 0].path) or 0):
            delay_s = 0.0
        left, right = (timed_pictures(track.path, track.number, depth) for track in tracks)
        views = ((image, s) for image, s, _ in left), ((image, s + delay_s) for image, s, _ in right)
        for number, images, time_s in partners(*views, 1 / max(track.fps for track in tracks), names, tally):
            yield Taken(images, names, time_s, None, number)

    frames = min(filter(None, (track.frames for track in tracks)), default=None)
    read, fps = read_two if len(tracks) == 2 else read_one, min(track.fps for track in tracks)
    with_sound = next((track.path for track in tracks if track.has_sound), None)
    return _Stored(read, fps, frames, len(tracks), tally, with_sound=with_sound)


def _bag(bag: Bag, chosen: str | None, mono: bool, of_rig: Settings) -> _Stored:
    topics, tally, depth = chosen_topics(bag, chosen, mono), Tally(), SampleDepth()
    rates, names = list(map(bag.fps, topics)), [f"{topic} of {bag.path}" for topic in topics]

    def read() -> Iterator[Taken]:
        streams = map(message_pictures, names, map(bag.stamped, topics))
        views = [((each, each.stamp_ns / 1e9) for each in stream) for stream in streams]
        alone = ((number, [picture], time_s) for number, (picture, time_s) in enumerate(views[0]))
        frames = alone if len(views) == 1 else partners(views[0], views[1], 1 / max(rates), names, tally)
        for number, pictures, time_s in frames:
            images, ids = depth.to_8_bits([each.samples() for each in pictures]), [each.frame_id for each in pictures]
            yield Taken(images, names, time_s, None, number, pictures[0].stamp_ns, ids)

    count = min(bag.topics[topic].messages or 0 for topic in topics) or None
    return _Stored(read, min(rates), count, len(topics), tally, camera_rig(bag, topics, mono, of_rig))

"""Each kind of file or folder as one thing: frames that can be read any number of times."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ...common.errors import SemlinkError
from ..values.frames import DEFAULT_FPS
from .bags.bag import Bag, camera_rig, chosen_topics, is_bag
from .bags.messages import message_pictures
from .calibration.files import CALIBRATION_SETTINGS, KITTI_COLOUR, RigFiles
from .datasets.folders import file_in, one_view_folder, scene_images, stereo_folders, stereo_root
from .datasets.frames import StoredFrame, calibration_beside, camera_numbers, stored_frames, usual_interval_s
from .finishing import RigFinder, Taken
from .images import IMAGE_SUFFIXES, SampleDepth, read_samples
from .names import check_settings
from .pairing import Tally, partners
from .video import Track, numbered_pictures, probe_track, stereo_tracks, timed_pictures, video_duration_s

Settings = Mapping[str, str]
_DEPTH_SAMPLES = 8
_SETTINGS = {"video": ["tracks"], "bag": ["topics", *CALIBRATION_SETTINGS]}


@dataclass(frozen=True)
class Stored:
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


def open_stored(files: Sequence[tuple[Path, Settings]], mono: bool) -> Stored:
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


def _images(frames: Sequence[StoredFrame], unpaired: int) -> Stored:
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
    return Stored(read, fps, len(frames), len(frames[0].names), tally)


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


def _videos(tracks: Sequence[Track]) -> Stored:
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
    return Stored(read, fps, frames, len(tracks), tally, with_sound=with_sound)


def _bag(bag: Bag, chosen: str | None, mono: bool, of_rig: Settings) -> Stored:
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
    return Stored(read, min(rates), count, len(topics), tally, camera_rig(bag, topics, mono, of_rig))

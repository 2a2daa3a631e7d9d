"""Reading the pictures and the sound of video files, through FFmpeg's libraries."""

import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from numpy.typing import NDArray

from ...common.addresses import printable_address
from ...common.errors import SemlinkError
from ...common.plurals import counted
from ...engines.parts.sound import SAMPLE_RATE_HZ
from ..support.events import Warnings
from ..values.frames import DEFAULT_FPS, Image
from .filters import Converter, Packing, deinterlaced, packing_of
from .images import SampleDepth
from .pairing import RATE_FRAMES, real_fps

_MOST_APART_S = 600.0
# FFmpeg would happily render a text file as a video of its letters.
_NOT_VIDEO = ("tty", "bin", "xbin", "adf", "idf")
_TS_PACKET_BYTES = (188, 192, 204)
_MATROSKA_SEGMENT = 0x18538067


@dataclass(frozen=True)
class Track:
    """What the start of one video track shows."""

    path: Path
    number: int
    """Among the file's video tracks, from 0."""
    fps: float
    """By the times of its first frames."""
    frames: int | None
    """As the file states it."""
    first_s: float
    """On the file's own clock."""
    packing: Packing | None
    has_sound: bool


def probe_track(path: Path, number: int = 0) -> Track:
    with _opened(path, number) as stream:
        packing = None
        times_s: list[float] = []
        for frame in itertools.islice(filter(None, _frames_or_faults(stream)), RATE_FRAMES):
            packing = packing if times_s else packing_of(stream, frame)
            times_s.append(frame.time or 0.0)
        # A bare stream, such as an .h264 file, has no times, and FFmpeg's average for it is always 25.
        stated_fps = (any(times_s) and stream.average_rate) or stream.guessed_rate or DEFAULT_FPS
        fps, has_sound = real_fps(times_s, float(stated_fps)), bool(stream.container.streams.audio)
        return Track(path, number, fps, stream.frames or None, times_s[0] if times_s else 0.0, packing, has_sound)


def stereo_tracks(path: Path) -> list[int]:
    """The file's tracks of the first one's size, which are its views. One whose title says right comes last."""
    with opened_container(path) as container:
        tracks = _video_tracks(container)
        views = [n for n, each in enumerate(tracks) if (each.width, each.height) == (tracks[0].width, tracks[0].height)]
        titles = [" ".join(each.metadata.get(key, "") for key in ("title", "name", "handler_name")) for each in tracks]
    return sorted(views, key=lambda number: "right" in titles[number].lower()) or [0]


def video_duration_s(path: Path) -> float | None:
    """As the file states it."""
    with _opened(path) as stream:
        duration = stream.container.duration  # type: ignore[attr-defined]
        return duration / av.time_base if duration else None


def first_picture_s(path: Path) -> float:
    """On the file's own clock. The start that a stream states may be that of its sound."""
    with _opened(path) as stream:
        return next((frame.time or 0.0 for frame in _frames_or_faults(stream) if frame), 0.0)


def read_video(path: Path, track: int = 0) -> Iterator[tuple[Image, float | None]]:
    """Yield each picture as a player shows it, with its time in seconds after the first if it has one.

    A file that is cut off raises after its last whole picture.
    """
    for _, image, time_s, _ in numbered_pictures(path, track):
        yield image, time_s


def timed_pictures(
    path: Path, track: int = 0, depth: SampleDepth | None = None
) -> Iterator[tuple[Image, float, float]]:
    """Like `read_video`, but each picture has a start and an end in seconds, and time never runs backwards."""
    start_s = end_s = 0.0
    usual_s = 1 / probe_track(path, track).fps
    for _, image, time_s, duration_s in numbered_pictures(path, track, depth):
        start_s = end_s if time_s is None or time_s < start_s else time_s
        end_s = start_s + (duration_s or usual_s)
        yield image, start_s, end_s


@contextmanager
def _opened(path: Path, track: int = 0) -> Iterator[av.VideoStream]:
    with opened_container(path) as container:
        if not (tracks := _video_tracks(container)):
            raise SemlinkError(f"{path} holds no video.")
        if track >= len(tracks):
            raise SemlinkError(f"{path} has {counted(len(tracks), 'video track')}, counted from 0, and no {track}.")
        yield tracks[track]


def numbered_pictures(
    path: Path, track: int, depth: SampleDepth | None = None
) -> Iterator[tuple[int, Image, float | None, float]]:
    """Yield each picture's number, the picture, its time and its duration. A damaged one leaves a gap."""
    with _opened(path, track) as stream:
        convert, first_s, faults = Converter(stream, depth=depth), None, _Faults(path)
        for count, frame in enumerate(deinterlaced(faults.sound_frames(stream))):
            first_s = frame.time if first_s is None else first_s
            time_s = None if frame.time is None else frame.time - first_s
            yield count + faults.damaged, convert(frame), time_s, float(frame.duration * (frame.time_base or 0))
        if faults.at_end(stream) or _is_cut_off(path, stream):
            raise SemlinkError(
                f"{path} is cut off after {counted(faults.frames, 'frame')}. Copy it again or, to use what is left, "
                "write that to a new file: ffmpeg -i FILE -c copy NEW"
            )


def _frames_or_faults(stream: av.VideoStream) -> Iterator[av.VideoFrame | None]:
    """None stands for a frame that is damaged, which a decoder would otherwise patch up or stop at."""
    for packet in stream.container.demux(stream):  # type: ignore[attr-defined]
        try:
            # A transport stream also marks packets after a mere jump in its counters, as where two files were joined.
            if packet.is_corrupt and stream.container.format.name != "mpegts":
                yield None
                continue
            yield from (None if frame.is_corrupt else frame for frame in stream.decode(packet))
        except av.InvalidDataError:
            yield None


class _Faults:
    """Tells damage inside a file, which playing gets over, from damage at its end."""

    def __init__(self, path: Path) -> None:
        self._path, self._warn = path, Warnings(once=True)
        self.frames = self.damaged = 0
        self._after: int | None = None

    def sound_frames(self, stream: av.VideoStream) -> Iterator[av.VideoFrame]:
        for frame in _frames_or_faults(stream):
            if frame is None:
                self._after, self.damaged = self.frames, self.damaged + 1
                continue
            self.frames += 1
            if self._after is not None and not self.at_end(stream):
                fault = f"{self._path} is damaged after {counted(self._after, 'frame')}"
                self._warn("damaged", f"{fault}. Damaged frames are left out, and the next few may be smeared.")
            yield frame

    def at_end(self, stream: av.VideoStream) -> bool:
        """A decoder holds back a few frames, so the last in the file may not be the last to come out."""
        return self._after is not None and self.frames - self._after <= stream.codec_context.reorder_depth


def read_audio(path: Path) -> NDArray[np.float32] | None:
    """Mono at 16 kHz, from the time of the first picture if there is one. None for a file with no sound."""
    with opened_container(path) as container:
        if not container.streams.audio:
            return None
        resampler, parts, late_s = av.AudioResampler("fltp", rate=SAMPLE_RATE_HZ), [np.zeros(0, np.float32)], None
        for frame in container.decode(audio=0):
            late_s = frame.time or 0.0 if late_s is None else late_s
            parts += [part.to_ndarray().mean(0) for part in resampler.resample(frame)]
        parts += [part.to_ndarray().mean(0) for part in resampler.resample(None)]
        late_s = (late_s or 0.0) - first_picture_s(path) if moving_pictures(container) else 0.0
    if abs(late_s) > _MOST_APART_S:
        raise SemlinkError(
            f"The sound and the pictures of {path} start {abs(late_s):.0f} s apart. Its times are damaged."
        )
    late_samples = round(late_s * SAMPLE_RATE_HZ)
    return np.pad(np.concatenate(parts)[max(0, -late_samples) :], (max(0, late_samples), 0))


@contextmanager
def opened_container(path: Path) -> Iterator[InputContainer]:
    if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises for a long URL, and its error would print it.)
        raise SemlinkError(f"There is no video at {printable_address(path)}.")
    if path.suffix.lower() in (".svo", ".svo2"):
        raise SemlinkError(
            f"{path} is an SVO recording, which only the ZED SDK reads. Export it as a side-by-side video, or as left "
            "and right images, with the SDK's ZED_SVO_Export, and give that."
        )
    if not path.stat().st_size:
        raise SemlinkError(f"{path} is empty, and holds no video.")
    try:
        # As a file object, its name is never taken for a protocol or a pattern. Nor may a playlist lead elsewhere.
        options = {"protocol_whitelist": "none"}
        with path.open("rb") as file, av.open(file, "r", options=options, metadata_errors="replace") as container:
            if container.format.name in _NOT_VIDEO:
                raise SemlinkError(f"{path} holds no video.")
            yield container
    except av.FFmpegError as error:
        raise SemlinkError(
            f"{path} is not a readable video ({error.strerror}). It may be cut off or foreign."
        ) from error


def _video_tracks(container: InputContainer) -> list[av.VideoStream]:
    """Without cover pictures and thumbnails."""
    stills = Disposition.attached_pic | Disposition.timed_thumbnails
    return [each for each in container.streams.video if not each.disposition & stills]


def moving_pictures(container: InputContainer) -> av.VideoStream | None:
    return next(iter(_video_tracks(container)), None)


def _is_cut_off(path: Path, stream: av.VideoStream) -> bool:
    """Whether the file is shorter than its own structure says. FFmpeg ends such a file as it does a whole one."""
    name, size = stream.container.format.name.split(",")[0], path.stat().st_size
    if name == "mpegts":
        return all(size % packet_bytes for packet_bytes in _TS_PACKET_BYTES)
    if name == "mov":
        return any(entry.pos + entry.size > size for entry in stream.index_entries[-1:])
    with path.open("rb") as file:
        return (_matroska_end(file) if name == "matroska" else _avi_end(file) if name == "avi" else 0) > size


def _matroska_end(file: BinaryIO) -> int:
    """A recorder leaves the length of the segment open until it ends. Then the elements inside it are followed."""
    end = 0
    while len(head := file.read(12)) > 1 and head[0] >= 0x10:
        # An element's name and its length each begin with as many zero bits as they have further bytes.
        name_bytes = 9 - head[0].bit_length()
        length_bytes = 9 - int.from_bytes(head[name_bytes : name_bytes + 1], "big").bit_length()
        unknown = 2 ** (7 * length_bytes) - 1
        length = int.from_bytes(head[name_bytes : name_bytes + length_bytes], "big") & unknown
        end += name_bytes + length_bytes + (0 if length == unknown else length)
        if length != unknown and int.from_bytes(head[:name_bytes], "big") == _MATROSKA_SEGMENT:
            break
        file.seek(min(end, os.fstat(file.fileno()).st_size))
    return end


def _avi_end(file: BinaryIO) -> int:
    end = 0
    while (head := file.read(8)).startswith(b"RIFF") and head[4:] != b"\xff" * 4:
        end = file.seek(int.from_bytes(head[4:], "little"), os.SEEK_CUR)
    return end

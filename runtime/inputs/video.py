"""Reading the pictures and the sound of video files, through FFmpeg's libraries."""

import itertools
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
from numpy.typing import NDArray

from ...common.errors import SemlinkError
from ...common.plurals import counted
from ...engines.parts.sound import SAMPLE_RATE_HZ
from ..values.frames import DEFAULT_FPS, Image
from .containers import is_cut_off, video_tracks
from .containers import moving_pictures as moving_pictures
from .containers import opened_container as opened_container
from .filters import Converter, Packing, deinterlaced, packing_of
from .images import SampleDepth
from .pairing import RATE_FRAMES, real_fps

_MOST_APART_S = 600.0
_log = logging.getLogger(__name__)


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


def video_rate_and_length(path: Path) -> tuple[float, int | None]:
    track = probe_track(path)
    return track.fps, track.frames


def stereo_tracks(path: Path) -> list[int]:
    """The file's tracks of the first one's size, which are its views. One whose title says right comes last."""
    with opened_container(path) as container:
        tracks = video_tracks(container)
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
        if not (tracks := video_tracks(container)):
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
        if faults.at_end(stream) or is_cut_off(path, stream):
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
        self._path, self._warned = path, False
        self.frames = self.damaged = 0
        self._after: int | None = None

    def sound_frames(self, stream: av.VideoStream) -> Iterator[av.VideoFrame]:
        for frame in _frames_or_faults(stream):
            if frame is None:
                self._after, self.damaged = self.frames, self.damaged + 1
                continue
            self.frames += 1
            if self._after is not None and not self._warned and not self.at_end(stream):
                self._warned = True
                _log.warning(
                    "%s is damaged after %s. Damaged frames are left out, and the next few may be smeared.",
                    self._path,
                    counted(self._after, "frame"),
                )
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

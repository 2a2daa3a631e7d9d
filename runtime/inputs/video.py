"""Reading video files, through FFmpeg's libraries."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from av.video.reformatter import Interpolation, VideoReformatter

from ...common.addresses import printable_address
from ...common.errors import SemlinkError
from ..values.frames import DEFAULT_FPS, Image

# FFmpeg would happily render a text file as a video of its letters.
_NOT_VIDEO = ("tty", "bin", "xbin", "adf", "idf")


@contextmanager
def opened_container(path: Path) -> Iterator[InputContainer]:
    if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises for a long URL, and its error would print it.)
        raise SemlinkError(f"There is no video at {printable_address(path)}.")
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


def moving_pictures(container: InputContainer) -> av.VideoStream | None:
    """The first video stream that is no cover picture."""
    return next((each for each in container.streams.video if not each.disposition & Disposition.attached_pic), None)


@contextmanager
def _opened(path: Path) -> Iterator[av.VideoStream]:
    with opened_container(path) as container:
        if (stream := moving_pictures(container)) is None:
            raise SemlinkError(f"{path} holds no video.")
        yield stream


def video_rate_and_length(path: Path) -> tuple[float | None, int | None]:
    """Return frames a second and the count of frames, where the file states them."""
    with _opened(path) as stream:
        rate = stream.average_rate or stream.guessed_rate
        return float(rate) if rate else None, stream.frames or None


def video_duration_s(path: Path) -> float | None:
    """As the file states it."""
    with _opened(path) as stream:
        duration = stream.container.duration  # type: ignore[attr-defined]
        return duration / av.time_base if duration else None


def first_picture_s(path: Path) -> float:
    """On the file's own clock. The start that a stream states may be that of its sound."""
    with _opened(path) as stream:
        return next((frame.time or 0.0 for frame in stream.container.decode(stream)), 0.0)  # type: ignore[attr-defined]


def read_video(path: Path) -> Iterator[tuple[Image, float | None]]:
    """Yield each picture, upright and as RGB, with its time in seconds after the first if it has one."""
    for image, time_s, _ in _decoded(path):
        yield image, time_s


def timed_pictures(path: Path) -> Iterator[tuple[Image, float, float]]:
    """Like `read_video`, but each picture has a start and an end in seconds, and time never runs backwards."""
    start_s = end_s = 0.0
    usual_s = 1 / (video_rate_and_length(path)[0] or DEFAULT_FPS)
    for image, time_s, duration_s in _decoded(path):
        start_s = end_s if time_s is None or time_s < start_s else time_s
        end_s = start_s + (duration_s or usual_s)
        yield image, start_s, end_s


def upright_rgb(frame: av.VideoFrame, reformatter: VideoReformatter, turns: int = 0) -> Image:
    """`turns` are quarter turns clockwise, on top of the frame's own."""
    rgb = reformatter.reformat(frame, format="rgb24", interpolation=Interpolation.BICUBIC).to_ndarray()
    return np.asarray(np.rot90(rgb, round(frame.rotation / 90) - turns), np.uint8)


def _decoded(path: Path) -> Iterator[tuple[Image, float | None, float]]:
    reformatter, first_s = VideoReformatter(), None
    with _opened(path) as stream:
        for frame in stream.container.decode(stream):  # type: ignore[attr-defined]
            first_s = frame.time if first_s is None else first_s
            time_s = None if frame.time is None else frame.time - first_s
            yield upright_rgb(frame, reformatter), time_s, float(frame.duration * (stream.time_base or 0))

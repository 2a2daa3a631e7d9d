"""Video files in and out, through FFmpeg's libraries."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from av.video.reformatter import ColorRange, Colorspace, Interpolation, VideoReformatter
from numpy.typing import NDArray

from ...engines.errors import SemlinkError
from ..clock import OutputClock
from ..frames import DEFAULT_FPS, Image, size_text
from .tracks import AudioTrack

VIDEO_FORMATS = {".mp4": "mp4", ".mov": "mov", ".mkv": "matroska"}
_TIME_BASE = Fraction(1, 90_000)
_BT601_MATRIX = 6
# FFmpeg would happily render a text file as a video of its letters.
_NOT_VIDEO = ("tty", "bin", "xbin", "adf", "idf")
# An ordinary MP4 gets its index last, so a full disk or a kill would leave nothing that plays.
_AS_IT_GOES = {"movflags": "frag_every_frame+delay_moov+default_base_moof", "cluster_time_limit": "0"}
_log = logging.getLogger(__name__)


@contextmanager
def opened_container(path: Path) -> Iterator[InputContainer]:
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


class VideoWriter:
    """H.264. It is 4:4:4, which keeps colour detail and odd sizes, unless `portable`, which any player opens."""

    def __init__(self, path: Path, *, portable: bool = False, sound: bool = False) -> None:
        self._path, self._portable, self._has_sound = path, portable, sound
        self._track: AudioTrack | None = None
        self._open = ExitStack()
        self._stream: av.VideoStream | None = None
        self._reformatter = VideoReformatter()
        self._clock = OutputClock()
        self._warned = False

    def __enter__(self) -> "VideoWriter":
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        # After a failed write, closing fails too, with an error that would hide the cause.
        aftermath = (av.FFmpegError,) if isinstance(error, OSError) else ()
        with suppress(*aftermath), self._open:
            if self._stream:
                self._mux(None, self._clock.interval_s)
            if self._track:
                self._track.flush()

    def write_sound(self, samples: NDArray[np.float32], time_s: float) -> None:
        """After the first picture, from which `time_s` counts."""
        assert self._track
        self._track.write(samples, time_s)

    def write(self, image: Image, time_s: float, duration_s: float | None = None) -> None:
        """Without `duration_s`, a picture is taken to last as long as the one before."""
        if self._portable:
            image = np.pad(image, ((0, image.shape[0] % 2), (0, image.shape[1] % 2), (0, 0)), "edge")
        if self._stream is None:
            self._stream = self._start(image)
        frame = self._reformatter.reformat(
            av.VideoFrame.from_numpy_buffer(self._fitted(image, self._stream), "rgb24"),
            format=self._stream.pix_fmt,
            dst_colorspace=Colorspace.ITU601,
            dst_color_range=ColorRange.MPEG,
        )
        frame.pts, frame.time_base = round(self._clock.tick(time_s) / _TIME_BASE), _TIME_BASE
        self._mux(frame, duration_s or self._clock.interval_s)

    def _start(self, image: Image) -> av.VideoStream:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        file = self._open.enter_context(self._path.open("wb"))
        muxer = VIDEO_FORMATS[self._path.suffix.lower()]
        muxing = {} if self._portable else _AS_IT_GOES
        self._container = self._open.enter_context(av.open(file, "w", muxer, container_options=muxing))
        options = {"preset": "ultrafast", "tune": "zerolatency", "qp": "14", "g": "30"}
        stream = self._container.add_stream("libx264", options=options)
        stream.height, stream.width = image.shape[:2]
        stream.pix_fmt = "yuv420p" if self._portable else "yuv444p"
        stream.time_base = stream.codec_context.time_base = _TIME_BASE
        stream.codec_context.colorspace, stream.codec_context.color_range = _BT601_MATRIX, ColorRange.MPEG
        self._track = AudioTrack(self._container) if self._has_sound else None
        return stream

    def _fitted(self, image: Image, stream: av.VideoStream) -> Image:
        if image.shape[:2] == (stream.height, stream.width):
            return np.ascontiguousarray(image)
        fitted = np.asarray(cv2.resize(image, (stream.width, stream.height)), np.uint8)
        if not self._warned:
            self._warned = True
            _log.warning(
                "A video has one size, so frames of %s are scaled to %s. Write to a folder to keep their sizes.",
                size_text(image),
                size_text(fitted),
            )
        return fitted

    def _mux(self, frame: av.VideoFrame | None, duration_s: float) -> None:
        assert self._stream
        for packet in self._stream.encode(frame):
            packet.duration = round(duration_s / _TIME_BASE)
            self._container.mux(packet)

"""Writing video files, through FFmpeg's libraries."""

import logging
from contextlib import ExitStack, suppress
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter
from numpy.typing import NDArray

from ...common.errors import SemlinkError
from ..support.clock import OutputClock
from ..values.frames import Image, size_text
from .sound_tracks import AudioTrack

VIDEO_FORMATS = {".mp4": "mp4", ".mov": "mov", ".mkv": "matroska"}
_TIME_BASE = Fraction(1, 90_000)
_BT601_MATRIX = 6
# An ordinary MP4 gets its index last, so a full disk or a kill would leave nothing that plays.
_AS_IT_GOES = {"movflags": "frag_every_frame+delay_moov+default_base_moof", "cluster_time_limit": "0"}
_log = logging.getLogger(__name__)


def check_chroma(chroma: int) -> int:
    if chroma not in (420, 444):
        raise SemlinkError(f"chroma must be 420 or 444; got {chroma!r}.")
    return chroma


class VideoWriter:
    """H.264. It is 4:4:4, which keeps colour detail and odd sizes, unless `portable`, which any player opens."""

    def __init__(self, path: Path, *, portable: bool = False, sound: bool = False, chroma: int = 420) -> None:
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
        aftermath = (av.FFmpegError,) if error else ()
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

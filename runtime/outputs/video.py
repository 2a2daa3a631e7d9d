"""Writing video files that play even if the writer is killed, through FFmpeg's libraries."""

import math
import statistics
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from datetime import datetime, timezone
from pathlib import Path

import av
import numpy as np
from numpy.typing import NDArray

from ...common.files import MuxedFile
from ..inputs.video import first_picture_s, moving_pictures, opened_container, timed_pictures
from ..support.clock import EARLIEST_DATE_NS, OutputClock
from ..values.frames import Image
from .tracks import AudioTrack, VideoTrack, WavWriter, is_padded

VIDEO_FORMATS = {".mp4": "mp4", ".mov": "mov", ".mkv": "matroska"}
_QUALITY = {"qp": "14", "g": "30"}
_HELD_S = 0.5
"""The longest stretch of pictures that is kept from the disk."""
_MOST_HELD_PICTURES = 16
Stretches = Iterable[tuple[NDArray[np.float32], float]]
"""Samples, with the time of the first."""
_COPIED_CONTAINERS = ("mov", "matroska")
"""These give every packet a presentation time."""
_COPIED_CODECS = {
    "mp4": {"h264", "hevc", "mpeg4", "av1", "vp9"},
    "mov": {"h264", "hevc", "mpeg4", "prores", "mjpeg"},
    "matroska": {"h264", "hevc", "mpeg4", "av1", "vp8", "vp9", "prores", "mjpeg", "ffv1"},
}


class VideoWriter:
    """It states its rate at its start, so it holds the first few pictures to measure that."""

    def __init__(self, path: Path, *, chroma: int = 420, sound: bool = False) -> None:
        self._path, self._chroma, self._has_sound = path, chroma, sound
        self._video: VideoTrack | None = None
        self._audio: AudioTrack | None = None
        self._held: list[tuple[Image, float, float | None, Mapping[str, object]]] = []
        self.tags: dict[str, str] = {}
        """For the container. Give them before the first picture."""
        self._open, self._clock, self._key_s = ExitStack(), OutputClock(), -math.inf

    def __enter__(self) -> "VideoWriter":
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        # After a failed write, closing fails too, with an error that would hide the cause.
        with suppress(*(OSError,) if error else ()), self._open:
            self._start()
            if self._audio:
                self._audio.flush()

    def write(
        self, picture: Image, time_s: float, duration_s: float | None = None, facts: Mapping[str, object] | None = None
    ) -> None:
        """Without `duration_s`, a picture is taken to last as long as the one before. `facts` travel inside it."""
        if not self._clock.has_started and EARLIEST_DATE_NS / 1e9 <= time_s < 2**32:
            self.tags["creation_time"] = f"{datetime.fromtimestamp(time_s, timezone.utc):%Y-%m-%dT%H:%M:%S.%fZ}"
        time_s = self._clock.tick(time_s)
        if self._video:
            self._code(picture, time_s, duration_s or self._clock.interval_s, facts or {})
            return
        self._held.append((picture.copy(), time_s, duration_s, facts or {}))
        if time_s >= _HELD_S or len(self._held) == _MOST_HELD_PICTURES:
            self._start()

    def write_sound(self, samples: NDArray[np.float32], time_s: float) -> None:
        """After the first picture, from which `time_s` counts. It may lag the pictures by any time."""
        self._start()
        assert self._audio
        self._audio.write(samples, time_s)
        self._file.check()

    def _start(self) -> None:
        held, self._held = self._held, []
        if not held:
            return
        first, _, first_s, _ = held[0]
        gaps_s = np.diff([time_s for _, time_s, *_ in held]).tolist() or [first_s or self._clock.interval_s]
        # A lost frame is no part of the rate, and times rounded to milliseconds average out.
        usual_s = statistics.mean(gap_s for gap_s in gaps_s if gap_s < 1.5 * statistics.median_low(gaps_s))
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._file = self._open.enter_context(MuxedFile(self._path))
        muxer = VIDEO_FORMATS[self._path.suffix.lower()]
        container = self._open.enter_context(av.open(self._file, "w", muxer, container_options=self._muxing(first)))
        container.metadata.update(self.tags)
        self._video = VideoTrack(container, first, 1 / usual_s, self._chroma, _QUALITY)
        self._audio = AudioTrack(container, from_zero=True) if self._has_sound else None
        for picture, time_s, duration_s, facts in held:
            self._code(picture, time_s, duration_s or usual_s, facts)

    def _muxing(self, first: Image) -> dict[str, str]:
        """An MP4 is written in fragments, and becomes an ordinary one when it is closed."""
        # A fragment that sound cut short would have to guess how long its last picture lasts.
        flags = ["hybrid_fragmented", "empty_moov", "frag_keyframe" if self._has_sound else "frag_every_frame"]
        if self._path.suffix.lower() == ".mov" and ("description" in self.tags or is_padded(first, self._chroma)):
            flags.append("use_metadata_tags")  # QuickTime's own tags have no description.
        at_once = {"flush_packets": "1", "cluster_time_limit": "0", "max_interleave_delta": "1"}
        return {"movflags": "+".join(flags), **at_once}

    def _code(self, picture: Image, time_s: float, duration_s: float, facts: Mapping[str, object]) -> None:
        assert self._video
        if key := self._has_sound and time_s - self._key_s >= _HELD_S - 1e-3:
            self._key_s = time_s
        self._video.write(picture, time_s, duration_s, facts, key=key)
        self._file.check()


def dub(video: Path, sound: Stretches, out: Path) -> None:
    """Write a video again, with `sound` as its own. Pictures are copied where `out` can hold them, or coded again."""
    if out.suffix.lower() == ".wav":
        with WavWriter(out) as wav:
            for stretch in sound:
                wav.write_sound(*stretch)
        return
    name, first_s, stretches = VIDEO_FORMATS[out.suffix.lower()], first_picture_s(video), iter(sound)
    coming = next(stretches, None)

    def catch_up(time_s: float, write: Callable[[NDArray[np.float32], float], None]) -> None:
        """The sound goes in step with the pictures, so that the muxer holds back neither."""
        nonlocal coming
        while coming is not None and coming[1] <= time_s:
            write(*coming)
            coming = next(stretches, None)

    with opened_container(video) as source:
        stream = moving_pictures(source)
        assert stream
        codec = stream.codec_context.codec.canonical_name
        if source.format.name.split(",")[0] in _COPIED_CONTAINERS and codec in _COPIED_CODECS[name]:
            with out.open("wb") as file, av.open(file, "w", name) as container:
                copy, track = container.add_stream_from_template(stream, opaque=True), AudioTrack(container)
                first_pts = round(first_s / (stream.time_base or 1))
                for packet in source.demux(stream):
                    if packet.size and packet.pts is not None:
                        packet.pts -= first_pts
                        packet.dts = None if packet.dts is None else packet.dts - first_pts
                        catch_up(float(packet.pts * packet.time_base), track.write)
                        packet.stream = copy
                        container.mux(packet)
                catch_up(np.inf, track.write)
                track.flush()
            return
    with VideoWriter(out, sound=True) as writer:
        for picture, start_s, end_s in timed_pictures(video):
            writer.write(picture, start_s, end_s - start_s)
            catch_up(start_s, writer.write_sound)
        catch_up(np.inf, writer.write_sound)

"""Writing a video file again, with generated sound in place of its own."""

from collections.abc import Callable, Iterable
from pathlib import Path

import av
import numpy as np
from numpy.typing import NDArray

from ..inputs.video import first_picture_s, moving_pictures, opened_container, timed_pictures
from .sound_tracks import AudioTrack
from .video import VideoWriter

Stretches = Iterable[tuple[NDArray[np.float32], float]]
"""Samples, with the time of the first."""

_COPIED_CONTAINERS = ("mov", "matroska")
"""These give every packet a presentation time."""
_COPIED_CODECS = {
    "mp4": {"h264", "hevc", "mpeg4", "av1", "vp9"},
    "mov": {"h264", "hevc", "mpeg4", "prores", "mjpeg"},
    "matroska": {"h264", "hevc", "mpeg4", "av1", "vp8", "vp9", "prores", "mjpeg", "ffv1"},
}


def dub(video: Path, sound: Stretches, out: Path, name: str) -> None:
    """The pictures are copied untouched where `out` can hold them, and are otherwise coded again as H.264.

    `name` is FFmpeg's for the format.
    """
    first_s, stretches = first_picture_s(video), iter(sound)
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

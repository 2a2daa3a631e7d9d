"""Coding pictures as H.264 whose colours any player shows as they were."""

import json
import logging
import re
import uuid
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import av
import cv2
import numpy as np
from av.container import OutputContainer
from av.video.frame import PictureType
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from ...common.errors import SemlinkError
from ..values.frames import Image, size_text

CHROMAS = (420, 444)
FACTS_ID = uuid.UUID("7a3c9d52-6e1b-4f87-b5d4-93c1e8a26f4d").bytes
"""Of the user data in which each picture carries its number and time."""
_FIRST_SLICE = re.compile(rb"\0?\0\0\x01[\x01\x21\x41\x61\x25\x45\x65]")
_TIME_BASE = Fraction(1, 90_000)
_BT601_MATRIX, _BT709_PRIMARIES, _SRGB_TRANSFER = 6, 1, 13
"""As H.273 numbers them. Chromium heeds them only if all three are given, and with BT.709's matrix it dulls blue."""
_log = logging.getLogger(__name__)


def check_chroma(chroma: int) -> int:
    if chroma not in CHROMAS:
        raise SemlinkError(f"chroma must be 420 or 444; got {chroma!r}.")
    return chroma


def is_padded(picture: Image, chroma: int) -> bool:
    return chroma == 420 and any(side % 2 for side in picture.shape[:2])


class VideoTrack:
    """It takes its size from `first`. 4:2:0 has no odd sizes, so it repeats a last row or column, and says so."""

    def __init__(
        self, container: OutputContainer, first: Image, fps: float, chroma: int, quality: dict[str, str]
    ) -> None:
        self._container, self._reformatter, self._has_warned = container, VideoReformatter(), False
        self._height, self._width = first.shape[:2]
        self._padding = [(0, side % 2 if chroma == 420 else 0) for side in first.shape[:2]]
        if is_padded(first, chroma):
            before = container.metadata.get("description", "")
            container.metadata["description"] = f"{before} Padded by semlink from {size_text(first)}".strip()
        options = {"preset": "ultrafast", "tune": "zerolatency", "forced-idr": "1", **quality}
        stream = self._stream = container.add_stream("libx264", Fraction(f"{fps:.4g}"), options=options)
        stream.height, stream.width = self._height + self._padding[0][1], self._width + self._padding[1][1]
        stream.pix_fmt = f"yuv{chroma}p"
        codec = stream.codec_context
        stream.time_base = codec.time_base = _TIME_BASE
        codec.colorspace, codec.color_primaries, codec.color_trc = _BT601_MATRIX, _BT709_PRIMARIES, _SRGB_TRANSFER
        codec.color_range = ColorRange.MPEG

    def write(
        self, picture: Image, time_s: float, duration_s: float, facts: Mapping[str, object], *, key: bool = False
    ) -> None:
        """The picture goes straight to the container: these settings hold none back."""
        frame = self._reformatter.reformat(
            av.VideoFrame.from_numpy_buffer(self._fitted(picture), "rgb24"),
            format=self._stream.pix_fmt,
            dst_colorspace=Colorspace.ITU601,
            dst_color_range=ColorRange.MPEG,
        )
        frame.pts, frame.time_base = round(time_s / _TIME_BASE), _TIME_BASE
        frame.pict_type = PictureType.I if key else PictureType.NONE
        for coded in self._stream.encode(frame):
            packet = _with_facts(coded, facts) if facts else coded
            packet.duration = round(duration_s / _TIME_BASE)
            self._container.mux(packet)

    def _fitted(self, picture: Image) -> Image:
        if picture.shape[:2] != (self._height, self._width):
            given, picture = picture, np.asarray(cv2.resize(picture, (self._width, self._height)), np.uint8)
            if not self._has_warned:
                self._has_warned = True
                _log.warning(
                    "A video has one size, so frames of %s are scaled to %s. Write to a folder to keep their sizes.",
                    size_text(given),
                    size_text(picture),
                )
        if any(after for _, after in self._padding):
            return np.pad(picture, [*self._padding, (0, 0)], "edge")
        return np.ascontiguousarray(picture)


def _with_facts(coded: Any, facts: Mapping[str, object]) -> Any:
    """As JSON, in an SEI message of unregistered user data. It has no zero byte to escape, and is under 255 long."""
    data, payload = bytes(coded), FACTS_ID + json.dumps(facts, separators=(",", ":")).encode()
    at = next(_FIRST_SLICE.finditer(data)).start()
    packet = av.Packet(b"%s\0\0\0\1\6\5%c%s\x80%s" % (data[:at], len(payload), payload, data[at:]))
    packet.stream, packet.time_base, packet.is_keyframe = coded.stream, coded.time_base, coded.is_keyframe
    packet.pts, packet.dts = coded.pts, coded.dts
    return packet

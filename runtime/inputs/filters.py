"""Decoded video frames to the RGB pictures that a player would show, through FFmpeg's filters."""

import itertools
import re
import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from typing import Literal, cast

import av
import cv2
import numpy as np
from av.filter import Graph
from av.sidedata.sidedata import Type as SideDataType
from av.stream import Disposition
from numpy.typing import NDArray

from ..values.frames import Image
from .images import SampleDepth, Samples

_UNSPECIFIED = 2
_MOST_SD_ROWS = 576
_PADDED = re.compile(r"Padded by semlink from (\d+)x(\d+)")
SIDE_BY_SIDE = "Two views side by side, written by semlink."
"""In a video's description. A stereo tag would make some players show one view, or merge them."""
_SQUARE_ENOUGH = 0.005
_MOST_STRETCH = 8

_PQ, _HLG, _BT2020_PRIMARIES = 16, 18, 9
_BT2020_TO_BT709 = np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]])
_LEVELS = np.linspace(0, 1, 2**16)


@dataclass(frozen=True)
class Packing:
    """How a video's tags say that each picture holds two views."""

    layout: Literal["side by side", "stacked", "other"]
    right_first: bool = False


class Converter:
    """Turns one stream's frames into pictures that are upright, in sRGB and with square pixels."""

    def __init__(self, stream: av.VideoStream | None = None, turns: int = 0, depth: SampleDepth | None = None) -> None:
        """`turns` are quarter turns clockwise, on top of the frames' own."""
        self._turns, self._depth = turns, depth or SampleDepth()
        self._aspect = (stream and stream.sample_aspect_ratio) or Fraction(1)
        padded = _PADDED.search(_description(stream)) if stream else None
        self._unpadded = (int(padded[1]), int(padded[2])) if padded else None
        self._latest: tuple[object, Graph] | None = None

    def __call__(self, frame: av.VideoFrame) -> Image:
        kind = _buffer(frame), frame.color_trc, frame.rotation
        if self._latest is None or self._latest[0] != kind:
            self._latest = kind, _graph(frame, [*_to_rgb(frame), *self._to_shape(frame)])
        self._latest[1].vpush(frame)
        samples = cast(Samples, self._latest[1].vpull().to_ndarray())
        return _from_hdr(samples, frame) if frame.color_trc in (_PQ, _HLG) else self._depth.to_8_bits([samples])[0]

    def _to_shape(self, frame: av.VideoFrame) -> Iterator[str]:
        # A copy that was scaled keeps the tag, though it is no longer true.
        if self._unpadded and [side + side % 2 for side in self._unpadded] == [frame.width, frame.height]:
            yield "crop={}:{}:0:0".format(*self._unpadded)
        # The shorter side of a pixel sets the scale, so no detail is lost. An even side still splits in two views.
        if 1 + _SQUARE_ENOUGH < self._aspect <= _MOST_STRETCH:
            yield f"scale=w=2*round(iw*{self._aspect}/2):h=ih"
        elif 1 / _MOST_STRETCH <= self._aspect < 1 - _SQUARE_ENOUGH:
            yield f"scale=w=iw:h=2*round(ih*{1 / self._aspect}/2)"
        if matrix := _side_data(frame, SideDataType.DISPLAYMATRIX):
            # It shows the pixel (x, y) at (a x + c y, b x + d y).
            a, b, _, c, d = struct.unpack_from("5i", matrix)
            transposed = abs(b) > abs(a)
            steps = {
                "transpose": transposed,
                "hflip": (c if transposed else a) < 0,
                "vflip": (b if transposed else d) < 0,
            }
            yield from (step for step, needed in steps.items() if needed)
        yield from ["transpose=clock"] * self._turns


def deinterlaced(frames: Iterable[av.VideoFrame]) -> Iterator[av.VideoFrame]:
    """One frame for each that comes in. An interlaced one waits for the next, and the others pass at once."""
    for (interlaced, _), run in itertools.groupby(frames, lambda frame: (frame.interlaced_frame, _buffer(frame))):
        if not interlaced:
            yield from run
            continue
        graph = _graph(first := next(run), ["bwdif=mode=send_frame"])
        for frame in itertools.chain([first], run, [None]):
            graph.vpush(frame)
            with suppress(av.BlockingIOError, av.EOFError):
                while True:
                    yield graph.vpull()


def packing_of(stream: av.VideoStream, frame: av.VideoFrame) -> Packing | None:
    """From Matroska's, MP4's or the codec's own tag, which FFmpeg brings as one structure with the first frame."""
    kind, flags = struct.unpack_from("2i", _side_data(frame, SideDataType.STEREO3D) or bytes(8))
    if kind in (1, 2):
        return Packing("side by side" if kind == 1 else "stacked", bool(flags & 1))
    if kind or stream.disposition & Disposition.multilayer or stream.metadata.get("stereo_mode", "mono") != "mono":
        return Packing("other")
    return Packing("side by side") if SIDE_BY_SIDE in _description(stream) else None


def _description(stream: av.VideoStream) -> str:
    return next((text for key, text in stream.container.metadata.items() if key.lower() == "description"), "")


def _to_rgb(frame: av.VideoFrame) -> list[str]:
    is_hdr, scale = frame.color_trc in (_PQ, _HLG), "scale=flags=bicubic"
    if frame.colorspace == _UNSPECIFIED and (is_hdr or frame.height > _MOST_SD_ROWS):
        scale += ":in_color_matrix=" + ("bt2020" if is_hdr else "bt709")
    # Raw 16-bit samples may use only their low bits.
    is_raw = frame.format.name.startswith(("gray16", "rgb48", "bgr48", "gbrp16"))
    return [scale, "format=rgb48le" if is_raw or is_hdr else "format=rgb24"]


def _from_hdr(signal: Samples, frame: av.VideoFrame) -> Image:
    """swscale can map tones too, but takes seconds to make its table."""
    light = _hdr_light(frame.color_trc)[signal]
    if frame.color_primaries in (_BT2020_PRIMARIES, _UNSPECIFIED):
        light = np.maximum(cv2.transform(light, _BT2020_TO_BT709), 0)
    # Reinhard's curve, on the brightest channel so that hues stay. Phones put white far above reference white.
    brightest = np.maximum(np.maximum(light[..., 0], light[..., 1]), light[..., 2])
    light *= ((len(_LEVELS) - 1) / (1 + brightest))[..., None]
    return _srgb()[light.astype(np.uint16)]


@cache
def _hdr_light(transfer: int) -> NDArray[np.float32]:
    """For each 16-bit signal, by BT.2100. Reference white is 1: 203 cd/m2 in PQ, and a signal of 0.75 in HLG."""
    if transfer == _PQ:
        root = _LEVELS ** (1 / 78.84375)
        light = 10000 / 203 * (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.159301758)
    else:
        bright = (np.exp((_LEVELS - 0.55991073) / 0.17883277) + 0.28466892) / 12
        light = np.where(_LEVELS <= 0.5, _LEVELS**2 / 3, bright) / 0.26496256
    return np.asarray(light, np.float32)


@cache
def _srgb() -> Image:
    signal = np.where(_LEVELS <= 0.0031308, 12.92 * _LEVELS, 1.055 * _LEVELS ** (1 / 2.4) - 0.055)
    return np.asarray(np.rint(255 * signal), np.uint8)


def _side_data(frame: av.VideoFrame, kind: SideDataType) -> bytes | None:
    # PyAV fails on a frame that holds any kind which it has no name for, such as a JPEG's Exif.
    unnamed = range(len(SideDataType), len(SideDataType) + 16)
    graph = _graph(frame, [f"sidedata=mode=delete:type={number}" for number in unnamed])
    graph.vpush(frame)
    found = graph.vpull().side_data.get(kind)
    return None if found is None else bytes(found)


def _buffer(frame: av.VideoFrame) -> str:
    return (
        f"buffer=video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base={frame.time_base or 1}"
        f":colorspace={frame.colorspace}:range={frame.color_range}"
    )


def _graph(frame: av.VideoFrame, filters: Sequence[str]) -> Graph:
    graph = Graph()
    graph.link_nodes(*(graph.add(*each.split("=", 1)) for each in (_buffer(frame), *filters, "buffersink"))).configure()
    return graph

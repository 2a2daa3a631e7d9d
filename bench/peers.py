"""Conventional codecs, each driven to the bytes that semlink sent. They code both views stacked."""

import contextlib
import io
import itertools
import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from typing import Any

import av
import numpy as np
import PIL.Image
from av.video.reformatter import ColorRange, Interpolation, VideoReformatter

from ..common.errors import chosen
from ..runtime.codec.independent.rate import key_gain, typical_step
from ..runtime.codec.predicted.h264.x264 import with_regions
from ..runtime.values.frames import Box, Image
from ..runtime.values.grid import BLOCK_PX

_CLOSE_ENOUGH = 0.01
_MAX_TRIES = 9
_QP_PER_DOUBLING = 6
_GOLDEN = (5**0.5 - 1) / 2
_BUFFER_FRAMES = 3
Offsets = Sequence[tuple[Box, float]]
"""Areas on whole pixels, each with its offset in QP. The first counts where two overlap."""
Tried = dict[float, Sequence[bytes]]
"""Coded frames, by their coarseness."""
_EXACT_COLOUR = Interpolation.BICUBIC | 0x40000 | 0x2000  # Accurate rounding, and chroma at full size.


@dataclass(frozen=True, eq=False)
class Coded:
    setting: float
    video_frames: Sequence[bytes]
    decode: Callable[[], list[Image]]

    @property
    def size_bytes(self) -> int:
        return sum(map(len, self.video_frames))


@dataclass(frozen=True)
class Peer:
    encode: Callable[[Sequence[Image], float, float], list[bytes]]
    """Takes the pictures, their frame rate, and a coarseness."""
    decode: Callable[[Sequence[bytes], Sequence[int]], list[Image]]
    """Takes the coded frames, and a picture's shape."""
    coarseness: tuple[float, float]
    """The limits of a setting against which the logarithm of the size is about linear."""
    first_guess: Callable[[float], float] = math.log
    """From the ratio."""
    slope: float = 1.0
    """About how fast the logarithm of the size falls with coarseness."""


def at_size(peer: Peer, images: Sequence[Image], fps: float, target_bytes: int, tried: Tried | None = None) -> Coded:
    """Search for the setting whose size is nearest the target. It may be far, where the codec cannot go.

    The search starts from any encodings of these pictures in `tried`, and adds its own.
    """
    tried = {} if tried is None else tried

    def excess(setting: float) -> float:
        return math.log(sum(map(len, tried[setting])) / target_bytes)

    for _ in range(_MAX_TRIES):
        fine = max((each for each in tried if excess(each) > 0), default=None)
        coarse = min((each for each in tried if excess(each) < 0), default=None)
        if fine is not None and coarse is not None:
            setting = fine + (coarse - fine) * excess(fine) / (excess(fine) - excess(coarse))
        elif (last := coarse if fine is None else fine) is not None:
            setting = last + excess(last) / peer.slope
        else:
            setting = peer.first_guess(sum(image.size for image in images) / target_bytes)
        setting = min(max(setting, peer.coarseness[0]), peer.coarseness[1])
        if setting in tried or any(abs(excess(each)) < _CLOSE_ENOUGH for each in tried):
            break
        tried[setting] = peer.encode(images, fps, setting)
    nearest = min(tried, key=lambda each: abs(excess(each)))
    return Coded(nearest, tried[nearest], partial(peer.decode, tried[nearest], images[0].shape))


def _still(image: Image, kind: str, **options: object) -> bytes:
    PIL.Image.fromarray(image).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def _decode_stills(coded: Sequence[bytes], _shape: Sequence[int]) -> list[Image]:
    return [np.asarray(PIL.Image.open(io.BytesIO(data))) for data in coded]


def _jpeg(subsampling: str) -> Peer:
    def encode(images: Sequence[Image], _fps: float, coarseness: float) -> list[bytes]:
        # Quality is a whole number, so frames take turns at the two beside the one wanted.
        qualities = np.diff(np.floor(math.exp(-coarseness) * np.arange(len(images) + 1))).clip(1)
        jpeg = partial(_still, kind="JPEG", optimize=True, subsampling=subsampling)
        return [jpeg(image, quality=int(quality)) for image, quality in zip(images, qualities, strict=True)]

    return Peer(encode, _decode_stills, (-math.log(100), 0), lambda ratio: math.log(ratio / 700), 0.7)


def _jpeg2000(images: Sequence[Image], _fps: float, coarseness: float) -> list[bytes]:
    options = {"quality_mode": "rates", "quality_layers": [math.exp(coarseness)], "irreversible": True, "mct": 1}
    return [_still(image, "JPEG2000", **options) for image in images]


@dataclass(frozen=True)
class VideoCodec:
    encoder: str
    decoder: str
    options: Callable[[float], dict[str, str]]
    """From a CRF on x264's scale or, if it `is_capped`, from the most bits a frame."""
    pixel_format: str = "yuv444p"
    is_capped: bool = False
    """Whether it is set by a rate. Its coarseness is then the logarithm of a ratio."""
    offsets: Callable[[int], Offsets] = lambda number: ()

    def encode(self, images: Sequence[Image], fps: float, coarseness: float) -> list[bytes]:
        # A live x264 cuts each picture into a slice for each thread, and so is at its best with one.
        encoder = VideoEncoder(self, images[0].shape, fps, coarseness, threads=int(self.is_capped))
        return [data for image in (*images, None) for data in encoder.encode(image)]

    def decode(self, coded: Sequence[bytes], shape: Sequence[int]) -> list[Image]:
        decoder = VideoDecoder(self.decoder)
        pictures = (decoder.decode(number, data).values() for number, data in enumerate((*coded, None)))
        return [image[: shape[0], : shape[1]] for own in pictures for image in own]

    @property
    def peer(self) -> Peer:
        if self.is_capped:
            return Peer(self.encode, self.decode, (0.7, 12))
        return Peer(self.encode, self.decode, (1, 51), lambda ratio: 5 + 6.5 * math.log(ratio), 0.15)

    def with_regions(self, regions: Sequence[Sequence[Box]], gain: float) -> "VideoCodec":
        """Each picture's regions, on whole pixels, are quantised `gain` times more finely than the rest.

        On unrelated pictures x265 gives every block the same whole QP, so its size moves in steps of 13%. Here each
        picture is offset by its own fraction of a QP, and they cross such a step one at a time.
        """

        def offsets(number: int) -> Offsets:
            fraction = 0 if self.is_capped else (0.5 + number * _GOLDEN) % 1 - 0.5
            finer = fraction - _QP_PER_DOUBLING * math.log2(gain)
            return [*((box, finer) for box in regions[number]), (Box(0, 0, 2**14, 2**14), fraction)]

        def options(setting: float) -> dict[str, str]:
            given = self.options(setting)
            if "x265-params" in given and any(regions):
                given["x265-params"] += ":qg-size=16"
            return given

        return replace(self, offsets=offsets, options=options)


@contextlib.contextmanager
def _own_scheduling() -> Iterator[None]:
    """Run as root, SVT-AV1 makes its caller real-time. All that it timed or started later would starve the rest."""
    if not hasattr(os, "sched_getscheduler"):
        yield
        return
    policy, priority = os.sched_getscheduler(0), os.sched_getparam(0)
    try:
        yield
    finally:
        os.sched_setscheduler(0, policy, priority)


class VideoEncoder:
    def __init__(
        self, codec: VideoCodec, shape: Sequence[int], fps: float, coarseness: float, threads: int = 0
    ) -> None:
        context = av.CodecContext.create(codec.encoder, "w")
        assert isinstance(context, av.VideoCodecContext)
        self._padding = [(0, side % 2 * (codec.pixel_format == "yuv420p")) for side in shape[:2]]
        context.height, context.width = (side + more for side, (_, more) in zip(shape, self._padding, strict=False))
        context.pix_fmt, context.color_range, context.thread_count = codec.pixel_format, ColorRange.JPEG, threads
        context.framerate = Fraction(fps).limit_denominator(1001)
        context.time_base = 1 / context.framerate
        if codec.is_capped:
            frame_bits = 24 * shape[0] * shape[1] / math.exp(coarseness)
            context.bit_rate = max(1000, round(frame_bits * fps))
            context.options = codec.options(frame_bits) | {"maxrate": str(context.bit_rate)}
        else:
            context.options = codec.options(coarseness)
        with _own_scheduling():
            context.open()
        self._context, self._numbers, self._reformatter = context, itertools.count(), VideoReformatter()
        self._offsets = codec.offsets

    def encode(self, image: Image | None) -> list[bytes]:
        """Return the frames that are finished. None asks for all that are left."""
        frame = None
        if image is not None:
            if any(more for _, more in self._padding):
                image = np.pad(image, [*self._padding, (0, 0)], "edge")
            frame = self._reformatter.reformat(
                av.VideoFrame.from_ndarray(image, "rgb24"),
                format=self._context.pix_fmt,
                interpolation=_EXACT_COLOUR,
                dst_color_range=ColorRange.JPEG,
            )
            if offsets := self._offsets(number := next(self._numbers)):
                areas = ((box.on_pixels(frame.width, frame.height), qps) for box, qps in offsets)
                frame = with_regions(frame, [(b.x0, b.y0, b.x1 - b.x0, b.y1 - b.y0, qps) for b, qps in areas if b])
            frame.pts, frame.time_base = number, self._context.time_base
        return list(map(bytes, self._context.encode(frame)))


class VideoDecoder:
    """It shows whatever FFmpeg can of frames that may be cut short, and holds none back."""

    def __init__(self, decoder: str, threads: int = 1) -> None:
        context = av.CodecContext.create(decoder, "r")
        assert isinstance(context, av.VideoCodecContext)
        context.options = {"flags": "output_corrupt", "flags2": "showall", "max_frame_delay": "1"}
        context.thread_count, context.thread_type = threads, "SLICE"
        self._context, self._reformatter = context, VideoReformatter()

    def decode(self, number: int, data: bytes | None) -> dict[int, Image]:
        """Return finished pictures by number. None asks for all that are left."""
        return {frame.pts or 0: self.as_rgb(frame) for frame in self.frames(number, data)}

    def frames(self, number: int, data: bytes | None) -> list[av.VideoFrame]:
        packet = None if data is None else av.Packet(data)
        if packet is not None:
            packet.pts = number
        try:
            return self._context.decode(packet)
        except av.FFmpegError:
            return []

    def as_rgb(self, frame: av.VideoFrame) -> Image:
        options: dict[str, Any] = {"interpolation": _EXACT_COLOUR, "src_color_range": ColorRange.JPEG}
        return np.array(self._reformatter.reformat(frame, format="rgb24", **options).to_ndarray(), np.uint8)


def _at_crf(encoder: str, preset: str, tune: str) -> VideoCodec:
    decoder, quiet = {"x264": ("h264", ""), "x265": ("hevc", ":log-level=error:info=0")}[encoder]
    fixed = {"preset": preset, "tune": tune, f"{encoder}-params": f"bframes=0{quiet}"}
    return VideoCodec(f"lib{encoder}", decoder, lambda crf: {**fixed, "crf": f"{crf:.3f}"})


def live_x264(**settings: str) -> VideoCodec:
    """As people run it on a thin link: no delay, 4:2:0, the bitrate as its maximum, and a buffer of three frames."""
    fixed = {"preset": "veryfast", "tune": "zerolatency", **settings}
    return VideoCodec(
        "libx264", "h264", lambda bits: {**fixed, "bufsize": f"{_BUFFER_FRAMES * bits:.0f}"}, "yuv420p", is_capped=True
    )


_NVENC = {"preset": "p4", "tune": "ull", "zerolatency": "1", "delay": "0", "bf": "0", "rc": "constqp"}
_SVT = {"preset": "10", "svtav1-params": "pred-struct=1:rtc=1"}
VIDEO_PEERS = {
    "x264": live_x264(),
    "x264 medium": _at_crf("x264", "medium", "psnr"),
    "x264-ultrafast": _at_crf("x264", "ultrafast", "zerolatency"),
    "x265": _at_crf("x265", "medium", "psnr"),
    "x265-zerolatency": _at_crf("x265", "medium", "zerolatency"),
    # Its scale ends at 63, and it has no 4:4:4.
    "svt-av1": VideoCodec("libsvtav1", "libdav1d", lambda crf: {**_SVT, "crf": f"{round(crf * 63 / 51)}"}, "yuv420p"),
    "nvenc": VideoCodec("hevc_nvenc", "hevc", lambda crf: {**_NVENC, "qp": f"{round(crf)}"}),
}
PEERS = {
    "JPEG": _jpeg("4:4:4"),
    "JPEG 4:2:0": _jpeg("4:2:0"),
    "JPEG 2000": Peer(_jpeg2000, _decode_stills, (0, 10)),
    **{name: VIDEO_PEERS[name].peer for name in ("x264", "x264 medium", "x265")},
}
WITH_REGIONS = {"x264 with regions": "x264", "x265 with regions": "x265"}
"""The peers that are given semlink's boxes, each with its codec."""


def regions_gain(images: Sequence[Image], size_bytes: int) -> float:
    """How much finer semlink codes key areas at this size. It is in halves, so that a cache is found again."""
    blocks = sum(image[..., 0].size for image in images) // BLOCK_PX**2
    return round(2 * key_gain(typical_step(blocks, size_bytes), key_share=0)) / 2


def peer_for(name: str, images: Sequence[Image], size_bytes: int, boxes: Sequence[Sequence[Box]]) -> Peer:
    """`boxes` are semlink's in each picture, for the peers that are given them."""
    if name not in WITH_REGIONS:
        return PEERS[name]
    return VIDEO_PEERS[WITH_REGIONS[name]].with_regions(boxes[: len(images)], regions_gain(images, size_bytes)).peer


def chosen_peers(names: Sequence[str]) -> list[str]:
    return chosen("peer", names, (*PEERS, *WITH_REGIONS))

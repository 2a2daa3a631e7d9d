"""The pictures of one topic, from ROS's and Foxglove's messages, be they recorded or live."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

import av
import cv2
import numpy as np

from ....common.errors import SemlinkError
from ..filters import Converter
from ..images import Samples, decode_samples
from ..pairing import RATE_FRAMES, real_fps
from .bag import Bag

PICTURE_KINDS = ("Image", "CompressedImage", "RawImage", "CompressedVideo")
_CODECS = {"h264": "h264", "h265": "hevc", "hevc": "hevc", "vp9": "vp9", "av1": "libdav1d"}
_LAYOUTS = {
    "mono": (1, cv2.COLOR_GRAY2RGB),
    "rgb": (3, None),
    "bgr": (3, cv2.COLOR_BGR2RGB),
    "rgba": (4, cv2.COLOR_RGBA2RGB),
    "bgra": (4, cv2.COLOR_BGRA2RGB),
    "uyvy": (2, cv2.COLOR_YUV2RGB_UYVY),
    "yuyv": (2, cv2.COLOR_YUV2RGB_YUYV),
    # OpenCV names a Bayer pattern by the second and third pixel of its second row.
    "bayer_rggb": (1, cv2.COLOR_BayerBG2RGB),
    "bayer_bggr": (1, cv2.COLOR_BayerRG2RGB),
    "bayer_gbrg": (1, cv2.COLOR_BayerGR2RGB),
    "bayer_grbg": (1, cv2.COLOR_BayerGB2RGB),
}
"""Channels and the conversion to RGB, by an encoding's name without its count of bits."""
_OTHER_NAMES = {"8uc1": "mono8", "8uc3": "bgr8", "8uc4": "bgra8", "yuv422": "uyvy", "yuv422_yuy2": "yuyv"}
_PLANAR = {"nv12": cv2.COLOR_YUV2RGB_NV12, "nv21": cv2.COLOR_YUV2RGB_NV21}
_NANOSECOND = Fraction(1, 10**9)


class Picture(NamedTuple):
    samples: Callable[[], Samples]
    """As RGB. Only the pictures that are used are converted."""
    stamp_ns: int
    frame_id: str


def topic_fps(bag: Bag, topic: str) -> float:
    return real_fps([stamp_ns / 1e9 for _, stamp_ns in itertools.islice(_stamped(bag, topic), RATE_FRAMES)])


def topic_pictures(bag: Bag, topic: str) -> Iterator[Picture]:
    return message_pictures(f"{topic} of {bag.path}", _stamped(bag, topic))


def message_pictures(name: str, messages: Iterable[tuple[Any, int]]) -> Iterator[Picture]:
    """Take one topic's messages, each with its stamp."""
    decoder, convert, frame_id = None, Converter(), ""

    def decoded(packet: Any) -> Iterator[Picture]:
        return (Picture(partial(convert, frame), frame.pts, frame_id) for frame in _decoded(decoder, packet))

    for message, stamp_ns in messages:
        frame_id = getattr(message, "header", message).frame_id
        if hasattr(message, "encoding"):
            yield Picture(partial(_raw, name, message), stamp_ns, frame_id)
        elif codec := _CODECS.get(message.format.lower()):
            decoder = decoder or av.CodecContext.create(codec, "r")
            packet = av.Packet(bytes(message.data))
            packet.pts, packet.time_base = stamp_ns, _NANOSECOND
            yield from decoded(packet)
        else:
            yield Picture(partial(_compressed, name, message), stamp_ns, frame_id)
    if decoder:
        yield from decoded(None)


def _stamped(bag: Bag, topic: str) -> Iterator[tuple[Any, int]]:
    """Each message with when it was taken or, if its publisher leaves every stamp at 0, when it was recorded."""
    messages = bag.messages(topic)
    first = list(itertools.islice(messages, 2))
    has_stamps = len(first) < 2 or any(stamp_of(message) for message, _ in first)
    for message, recorded_ns in itertools.chain(first, messages):
        yield message, stamp_of(message) if has_stamps else recorded_ns


def stamp_of(message: Any) -> int:
    """In nanoseconds."""
    stamp = message.header.stamp if hasattr(message, "header") else message.timestamp
    return int(stamp.sec * 10**9 + stamp.nanosec if hasattr(stamp, "sec") else stamp.seconds * 10**9 + stamp.nanos)


def _decoded(decoder: Any, packet: Any) -> list[Any]:
    try:
        return [frame for frame in decoder.decode(packet) if not frame.is_corrupt]
    except av.InvalidDataError:  # A recording starts anywhere, and mostly not at a key frame.
        return []


def _compressed(name: str, message: Any) -> Samples:
    if "compresseddepth" in message.format.lower():
        raise SemlinkError(f"{name} holds distances (compressedDepth), and no view. Choose a camera's topic.")
    samples = decode_samples(f"A message on {name}", bytes(message.data))
    # ROS compresses a Bayer mosaic as if it were grey, and says so before the format.
    if (pattern := re.match(r"bayer_[a-z]{4}", message.format)) and pattern[0] in _LAYOUTS:
        return _to_rgb(np.ascontiguousarray(samples[..., :1]), _LAYOUTS[pattern[0]][1])
    # ROS hands OpenCV the channels in the order that it names here, and OpenCV writes them as if they were BGR.
    return _to_rgb(samples, cv2.COLOR_BGR2RGB) if "compressed rgb" in message.format else samples


def _raw(name: str, message: Any) -> Samples:
    encoding = _OTHER_NAMES.get(message.encoding.lower(), message.encoding.lower())
    if encoding in _PLANAR:
        return _planar(name, message, _PLANAR[encoding])
    if (layout := re.sub(r"(8|16)$", "", encoding)) not in _LAYOUTS:
        raise SemlinkError(
            f"{name} has the encoding {message.encoding[:40]}. Views are mono, rgb, bgr, rgba, bgra or bayer, "
            "with 8 or 16 bits, or yuv422, nv12 or nv21."
        )
    (channels, conversion), data = _LAYOUTS[layout], np.frombuffer(message.data, np.uint8)
    sample = np.dtype("u1" if not encoding.endswith("16") else ">u2" if getattr(message, "is_bigendian", 0) else "<u2")
    row_bytes = message.width * channels * sample.itemsize
    is_whole = 0 < row_bytes <= message.step and 0 < len(data) == message.step * message.height
    if not is_whole or (channels == 2 and row_bytes % 4):
        raise _no_picture(name, message)
    rows = (
        data.reshape(message.height, -1)[:, :row_bytes].copy().view(sample).astype(sample.newbyteorder("="), copy=False)
    )
    return _to_rgb(rows.reshape(message.height, message.width, channels), conversion)


def _planar(name: str, message: Any, conversion: int) -> Samples:
    """Half as many rows of colour follow those of brightness. Drivers disagree on whether `step` counts them."""
    data, rows = np.frombuffer(message.data, np.uint8), message.height * 3 // 2
    if message.height % 2 or message.width % 2 or not 0 < rows * message.width <= len(data) or len(data) % rows:
        raise _no_picture(name, message)
    return _to_rgb(data.reshape(rows, -1)[:, : message.width], conversion)


def _no_picture(name: str, message: Any) -> SemlinkError:
    return SemlinkError(
        f"A message on {name} has {len(message.data)} bytes in rows of {message.step}, which are no picture of "
        f"{message.width}x{message.height} in {message.encoding}."
    )


def _to_rgb(samples: Any, conversion: int | None) -> Samples:
    return samples if conversion is None else np.asarray(cv2.cvtColor(samples, conversion), samples.dtype)

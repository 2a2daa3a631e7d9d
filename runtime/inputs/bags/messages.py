"""What a camera's messages hold, in ROS's and Foxglove's types, be they recorded or live: pictures and calibration."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

import av
import cv2
import numpy as np

from ....common.errors import SemlinkError
from ..calibration.entries import Entries
from ..calibration.files import KITTI_COLOUR, rig_of
from ..calibration.formats import Views
from ..calibration.rigs import Rig
from ..filters import Converter
from ..images import Samples, decode_samples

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
CALIBRATION_KINDS = ("CameraInfo", "CameraCalibration")
_OFF_CENTRE, _MOSTLY_SEEN = 0.05, 0.9
_log = logging.getLogger(__name__)


class Picture(NamedTuple):
    samples: Callable[[], Samples]
    """As RGB. Only the pictures that are used are converted."""
    stamp_ns: int
    frame_id: str


def message_kind(type_name: str) -> str:
    return re.sub(r"^((sensor|foxglove)_msgs/(msg/)?|foxglove\.)", "", type_name)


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
    stored = data.reshape(message.height, -1)[:, :row_bytes].copy().view(sample)
    rows = stored.astype(sample.newbyteorder("="), copy=False)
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


def info_topic(candidates: Iterable[str], topic: str) -> str | None:
    """The one in the nearest namespace above the pictures. RealSense's recorder keeps it in `info`, beside `image`."""
    spaces = {name: name[: name.rfind("/") + 1].removesuffix("info/") for name in candidates}
    above = {name: len(space) for name, space in spaces.items() if f"{topic}/".startswith(space)}
    nearest = [name for name, length in above.items() if length == max(above.values())]
    return nearest[0] if len(nearest) == 1 else None


def info_rig(files: Sequence[Entries], topic: str) -> Rig:
    """From each view's camera_info. `topic` is that of the first view's pictures."""
    rig = rig_of(files, Views(KITTI_COLOUR[: len(files)], None), in_view_order=True)
    # ROS gives the raw lens with rectified pictures too.
    if not re.search(r"(?<![a-z])rect", topic.lower()):
        if not _is_lens_of_other_pictures(rig):
            return rig
        _log.warning("The lens in %s is not that of these pictures, so they are taken as rectified already.", rig.name)
    return replace(rig, cameras=[replace(camera, matrix=None, size=None) for camera in rig.cameras])


def _is_lens_of_other_pictures(rig: Rig) -> bool:
    """Converters label rectified pictures as raw, and give their size with the lens of the larger, raw ones.

    Then that lens looks past their middle, where the projection does not, and rectifying would leave much black.
    """
    first = rig.cameras[0]
    if first.size is None or first.matrix is None or first.projection is None:
        return False
    lens, projection = (np.hypot(*(each[:2, 2] / first.size - 0.5)) for each in (first.matrix, first.projection))
    if lens < max(_OFF_CENTRE, 2 * projection):
        return False
    white = np.ones((first.size[1], first.size[0], 3), np.uint8)
    return bool(rig.for_raw(first.size).views([white] * len(rig.cameras))[0].mean() < _MOSTLY_SEEN)


def info_entries(name: str, info: Any, settings: Mapping[str, str]) -> Entries:
    """ROS 2 names the matrices in lower case, and ROS 1 and Foxglove in capitals."""
    values = {key: np.array(getattr(info, key if hasattr(info, key) else key.lower()), float) for key in "DKRP"}
    size = np.array([info.width, info.height])
    if not values["R"].any():  # A driver with one camera may leave it out.
        values["R"] = np.eye(3).ravel()
    if hasattr(info, "roi"):
        # The matrices are those of the whole sensor. The pictures are a part of it, with its pixels then merged.
        is_cropped = 0 < info.roi.width * info.roi.height < size.prod()
        corner = np.array([info.roi.x_offset, info.roi.y_offset]) * is_cropped
        binning = np.maximum([info.binning_x, info.binning_y], 1)
        size = np.array([info.roi.width, info.roi.height] if is_cropped else size) // binning
        for key in "KP":
            rows = values[key].reshape(3, -1)
            rows[:2] = (rows[:2] - np.outer(corner + (binning - 1) / 2, rows[2])) / binning[:, None]
    model = info.distortion_model if len(values["D"]) else "none"
    texts = {key: " ".join(map(str, numbers)) for key, numbers in (values | {"size": size}).items()}
    return Entries.of(name, {**texts, "distortion_model": model, **settings})

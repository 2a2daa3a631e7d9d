"""One connection to a V4L2 camera or a network camera."""

import fcntl
import itertools
import os
import struct
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from threading import Event

import av
import cv2
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from ....common.errors import SemlinkError
from ...values.frames import Image
from ..video import moving_pictures, upright_rgb

SILENCE_S = 10.0
"""A camera that sends nothing for this long is taken for lost."""
_VIDIOC_QUERYCAP, _CAPABILITY = 0x80685600, struct.Struct("88xI12x")
_CAPTURES_VIDEO = 0x1 | 0x1000
_NETWORK_OPTIONS = {
    # Over UDP, a lost packet would smear the picture until the next key frame.
    "rtsp_transport": "tcp",
    "allowed_media_types": "video",
    # Whatever FFmpeg reads to learn about the stream comes late.
    "fpsprobesize": "0",
    "analyzeduration": "100000",
}


@dataclass(frozen=True)
class Mode:
    size: tuple[int, int] | None = None
    fps: int | None = None
    format: str | None = None
    turns: int = 0
    """Quarter turns, clockwise."""


@dataclass(frozen=True)
class Shot:
    picture: Callable[[], Image]
    """Only the frames that are used are converted."""
    stamp_s: float | None
    """On the camera's clock."""


def v4l2_shots(device: str, mode: Mode, closed: Event) -> Generator[Shot, None, None]:
    _check_camera(device)
    camera = cv2.VideoCapture(device, cv2.CAP_V4L2)
    try:
        # Uncompressed, USB 2 carries a side-by-side camera at only a few frames a second.
        code = cv2.VideoWriter.fourcc(*(mode.format or "MJPG").ljust(4)[:4])
        camera.set(cv2.CAP_PROP_FOURCC, code)
        if mode.size:
            camera.set(cv2.CAP_PROP_FRAME_WIDTH, mode.size[0])
            camera.set(cv2.CAP_PROP_FRAME_HEIGHT, mode.size[1])
        if mode.fps:
            camera.set(cv2.CAP_PROP_FPS, mode.fps)
        size = round(camera.get(cv2.CAP_PROP_FRAME_WIDTH)), round(camera.get(cv2.CAP_PROP_FRAME_HEIGHT))
        advice = f"List its modes with: v4l2-ctl --list-formats-ext -d {device}"
        if camera.isOpened() and mode.format and camera.get(cv2.CAP_PROP_FOURCC) != code:
            raise SemlinkError(f"it has no format {mode.format}. {advice}")
        if camera.isOpened() and mode.size not in (None, size):
            raise SemlinkError(f"it lacks the size that was asked for, and offers {size[0]}x{size[1]}. {advice}")
        while not closed.is_set():
            if not camera.grab():
                raise SemlinkError("it gives no picture. It may be unplugged, or in use by another program.")
            whole, bgr = camera.retrieve()
            if whole:
                yield Shot(partial(_from_bgr, bgr, mode.turns), camera.get(cv2.CAP_PROP_POS_MSEC) / 1e3 or None)
    except cv2.error as error:
        raise SemlinkError(f"OpenCV cannot read it ({error.err}). Try another format.") from None
    finally:
        camera.release()


def _check_camera(device: str) -> None:
    """OpenCV does not say why a camera fails to open."""
    try:
        descriptor = os.open(device, os.O_RDWR | os.O_NONBLOCK | os.O_NOCTTY)
    except OSError as error:
        advice = "Join the group video." if isinstance(error, PermissionError) else "See: v4l2-ctl --list-devices"
        raise SemlinkError(f"{error.strerror}. {advice}") from None
    abilities = 0
    with suppress(OSError):
        (abilities,) = _CAPABILITY.unpack(fcntl.ioctl(descriptor, _VIDIOC_QUERYCAP, bytes(_CAPABILITY.size)))
    os.close(descriptor)
    if not abilities & _CAPTURES_VIDEO:
        raise SemlinkError(
            "it captures no video. A USB camera has a second device for metadata, so two are often video0 and video2."
        )


def _from_bgr(bgr: cv2.typing.MatLike, turns: int) -> Image:
    return np.asarray(np.rot90(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB), -turns), np.uint8)


def network_shots(url: str, closed: Event) -> Generator[Shot, None, None]:
    """RTSP, or Motion JPEG over HTTP, which has no times."""
    is_rtsp = url.startswith("rtsp")
    try:
        with av.open(
            url, "r", "rtsp" if is_rtsp else "mpjpeg", _NETWORK_OPTIONS, timeout=SILENCE_S, metadata_errors="replace"
        ) as container:
            yield from decoded_shots(container, closed, timed=is_rtsp)
        cause = "the stream ended."
    except (av.HTTPUnauthorizedError, av.HTTPForbiddenError):
        cause = "it refused the user or the password. Give them as USER:PASSWORD@HOST, with # as %23 and / as %2F."
    except av.ExitError:
        cause = f"it sent nothing for {SILENCE_S:g} s."
    except av.FFmpegError as error:
        cause = f"{error.strerror}. Check the address, and that it serves {'RTSP' if is_rtsp else 'Motion JPEG'}."
    # Outside the handlers, since FFmpeg's error holds the whole URL.
    raise SemlinkError(cause)


def decoded_shots(container: InputContainer, closed: Event, *, timed: bool = True, turns: int = 0) -> Iterator[Shot]:
    if (stream := moving_pictures(container)) is None:
        raise SemlinkError("it holds no video.")
    reformatter = VideoReformatter()
    packets = itertools.takewhile(lambda _: not closed.is_set(), container.demux(stream))
    # Before its first key frame, a decoder may paint on grey.
    for packet in itertools.dropwhile(lambda packet: not packet.is_keyframe, packets):
        with suppress(av.InvalidDataError):
            for frame in stream.decode(packet):
                yield Shot(partial(upright_rgb, frame, reformatter, turns), frame.time if timed else None)

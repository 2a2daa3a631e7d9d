"""One connection to a camera: by V4L2, over a network, or through a GStreamer process.

The last is the way to a Jetson's CSI cameras, since PyPI's OpenCV has no GStreamer.
"""

import errno
import fcntl
import itertools
import os
import re
import select
import shlex
import shutil
import signal
import ssl
import struct
import subprocess
import tempfile
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from threading import Event

import av
import cv2
import numpy as np
from av.container import InputContainer

from ....common.errors import SemlinkError
from ...values.frames import Image
from ..filters import Converter, Packing, deinterlaced, packing_of
from ..video import moving_pictures

SILENCE_S = 10.0
"""A camera that sends nothing for this long is taken for lost."""
_VIDIOC_QUERYCAP, _CAPABILITY = 0x80685600, struct.Struct("88xI12x")
_VIDIOC_G_FMT, _FORMAT = 0xC0D05604, struct.Struct("I4x2I192x")
_CAPTURES_VIDEO, _CAPTURE_BUFFERS = 0x1 | 0x1000, 1
_RATE_TOLERANCE = 0.05
_NETWORK_OPTIONS = {
    # UDP only where a camera has no TCP, since a lost packet spoils the pictures until the next key frame.
    "rtsp_flags": "prefer_tcp",
    "allowed_media_types": "video",
    # Whatever FFmpeg reads to learn about the stream comes late.
    "fpsprobesize": "0",
    "analyzeduration": "100000",
}
_LAUNCHER = "gst-launch-1.0"
# Matroska only wraps the raw frames, and brings their size and times along. They are RGB because GStreamer pads rows,
# and FFmpeg allows for that in RGB but not in I420.
_TO_PIPE = (
    "! queue leaky=downstream max-size-buffers=1 ! videoconvert ! video/x-raw,format=RGB "
    "! matroskamux streamable=true ! fdsink sync=false"
)
_CSI_SIZE, _CSI_FPS = (1280, 720), 30
_POLL_S, _EXIT_S = 0.1, 2.0
WHITE_BALANCES = "off|auto|incandescent|fluorescent|warm-fluorescent|daylight|cloudy-daylight|twilight|shade"
"""In the order of NVIDIA's wbmode."""


@dataclass(frozen=True)
class Mode:
    size: tuple[int, int] | None = None
    fps: int | None = None
    format: str | None = None
    turns: int = 0
    """Quarter turns, clockwise."""
    controls: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Shot:
    picture: Callable[[], Image]
    """Only the frames that are used are converted."""
    stamp_s: float | None
    """On the camera's clock."""
    packing: Packing | None = None
    stamp_ns: int | None = None
    """Where its clock is one that other cameras and programs share. That clock may be a simulator's, and run slowly."""
    frame_id: str = ""


def v4l2_shots(device: str, mode: Mode, closed: Event) -> Generator[Shot, None, None]:
    # OpenCV sets every camera to 640x480 as it opens it.
    own_size = _present_size(device)
    camera = cv2.VideoCapture(device, cv2.CAP_V4L2)
    try:
        # Uncompressed, USB 2 carries a side-by-side camera at only a few frames a second.
        code = cv2.VideoWriter.fourcc(*(mode.format or "MJPG").ljust(4)[:4])
        camera.set(cv2.CAP_PROP_FOURCC, code)
        if wanted := mode.size or own_size:
            camera.set(cv2.CAP_PROP_FRAME_WIDTH, wanted[0])
            camera.set(cv2.CAP_PROP_FRAME_HEIGHT, wanted[1])
        if mode.fps:
            camera.set(cv2.CAP_PROP_FPS, mode.fps)
        size = round(camera.get(cv2.CAP_PROP_FRAME_WIDTH)), round(camera.get(cv2.CAP_PROP_FRAME_HEIGHT))
        advice = f"List its modes with: v4l2-ctl --list-formats-ext -d {device}"
        if camera.isOpened() and mode.format and camera.get(cv2.CAP_PROP_FOURCC) != code:
            raise SemlinkError(f"it has no format {mode.format}. {advice}")
        if camera.isOpened() and mode.size not in (None, size):
            raise SemlinkError(f"it lacks the size that was asked for, and offers {size[0]}x{size[1]}. {advice}")
        # A driver that cannot tell its rate gives none above 0.
        if mode.fps and (fps := camera.get(cv2.CAP_PROP_FPS)) > 0 and abs(fps / mode.fps - 1) > _RATE_TOLERANCE:
            raise SemlinkError(
                f"it lacks the rate that was asked for, and offers {fps:g} at this size. To send fewer frames than "
                f"it takes, use --fps. {advice}"
            )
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


def _present_size(device: str) -> tuple[int, int] | None:
    """The size that the driver is set to. It also says why a camera fails to open, which OpenCV does not."""
    try:
        descriptor = os.open(device, os.O_RDWR | os.O_NONBLOCK | os.O_NOCTTY)
    except OSError as error:
        advice = "Join the group video." if isinstance(error, PermissionError) else "See: v4l2-ctl --list-devices"
        raise SemlinkError(f"{error.strerror}. {advice}") from None
    abilities = width = height = 0
    with suppress(OSError):
        (abilities,) = _CAPABILITY.unpack(fcntl.ioctl(descriptor, _VIDIOC_QUERYCAP, bytes(_CAPABILITY.size)))
        _, width, height = _FORMAT.unpack(fcntl.ioctl(descriptor, _VIDIOC_G_FMT, _FORMAT.pack(_CAPTURE_BUFFERS, 0, 0)))
    os.close(descriptor)
    if not abilities & _CAPTURES_VIDEO:
        raise SemlinkError(
            "it captures no video. A USB camera has a second device for metadata, so two are often video0 and video2."
        )
    return (width, height) if width else None


def _from_bgr(bgr: cv2.typing.MatLike, turns: int) -> Image:
    return np.asarray(np.rot90(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB), -turns), np.uint8)


def network_shots(url: str, certificate: str | None, closed: Event) -> Generator[Shot, None, None]:
    """RTSP, or Motion JPEG over HTTP, which has no times. `certificate` is a PEM file to trust, or "any"."""
    insecure = certificate == "any"
    is_rtsp, is_tls = url.startswith("rtsp"), url.startswith(("rtsps", "https"))
    # For plain addresses too, which may redirect.
    trust = {"tls_verify": "0"} if insecure else {"tls_verify": "1", "ca_file": certificate or _trusted_certificates()}
    if is_tls and not insecure and not Path(trust["ca_file"]).is_file():
        raise SemlinkError(f"there are no certificates to trust at {trust['ca_file']}. Name a PEM file.")
    demuxer, options = "rtsp" if is_rtsp else "mpjpeg", _NETWORK_OPTIONS | trust
    try:
        with av.open(url, "r", demuxer, options, timeout=SILENCE_S, metadata_errors="replace") as container:
            is_tls = False  # The certificate was accepted, and is not the cause of what follows.
            yield from decoded_shots(container, closed, timed=is_rtsp)
        cause = "the stream ended."
    except (av.HTTPUnauthorizedError, av.HTTPForbiddenError):
        cause = "it refused the user or the password. Give them as USER:PASSWORD@HOST, with # as %23 and / as %2F."
    except av.ExitError:
        cause = f"it sent nothing for {SILENCE_S:g} s."
    except av.FFmpegError as error:
        cause = f"{error.strerror}. Check the address, and that it serves {'RTSP' if is_rtsp else 'Motion JPEG'}."
        if is_tls and not insecure and error.errno == errno.EIO:
            cause = (
                "it showed no trusted certificate for its host name. To trust its own, put ?certificate=FILE.pem "
                "after its address. To skip the check, put ?certificate=any."
            )
    # Outside the handlers, since FFmpeg's error holds the whole URL.
    raise SemlinkError(cause)


def _trusted_certificates() -> str:
    """The FFmpeg in PyAV's wheels looks where the system that built it keeps them, which is not where Debian does."""
    paths = ssl.get_default_verify_paths()
    return os.environ.get("SSL_CERT_FILE") or paths.cafile or "/etc/ssl/certs/ca-certificates.crt"


def decoded_shots(container: InputContainer, closed: Event, *, timed: bool = True, turns: int = 0) -> Iterator[Shot]:
    if (stream := moving_pictures(container)) is None:
        raise SemlinkError("it holds no video.")
    convert, packing = Converter(stream, turns), None
    packets = itertools.takewhile(lambda _: not closed.is_set(), container.demux(stream))
    for number, frame in enumerate(deinterlaced(_sound_frames(stream, packets))):
        packing = packing if number else packing_of(stream, frame)
        yield Shot(partial(convert, frame), frame.time if timed else None, packing)


def _sound_frames(stream: av.VideoStream, packets: Iterable["av.Packet[av.VideoStream]"]) -> Iterator[av.VideoFrame]:
    """Before its first key frame a decoder may paint on grey, and after a loss it smears until the next."""
    is_sound = False
    for packet in packets:
        if is_sound := is_sound or packet.is_keyframe:
            try:
                frames = stream.decode(packet)
            except av.InvalidDataError:
                is_sound = False
                continue
            is_sound = not any(frame.is_corrupt for frame in frames)
            yield from frames if is_sound else ()


def csi_shots(sensor: int, mode: Mode, closed: Event) -> Generator[Shot, None, None]:
    width, height = mode.size or _CSI_SIZE
    caps = f"video/x-raw(memory:NVMM),width={width},height={height},framerate={mode.fps or _CSI_FPS}/1,format=NV12"
    # NVIDIA's converter gives BT.601 at every size, and GStreamer would assume BT.709 above 576 rows.
    planes = "video/x-raw,format=I420,colorimetry=bt601"
    camera = ["nvarguscamerasrc", f"sensor-id={sensor}", *_controls(mode.controls)]
    yield from _gstreamer_shots([*camera, "!", caps, "!", "nvvidconv", "!", planes], closed, mode.turns)
    raise SemlinkError("its stream ended. Check the cable, or run: sudo systemctl restart nvargus-daemon")


def _controls(controls: Mapping[str, str]) -> Iterator[str]:
    """A range with equal ends fixes a value, so that two sensors do not each choose their own."""
    if "mode" in controls:
        yield f"sensor-mode={controls['mode']}"
    if "exposure_ms" in controls:
        yield "exposuretimerange={0} {0}".format(round(1e6 * float(controls["exposure_ms"])))
    if "gain" in controls:
        yield from ("gainrange={0} {0}".format(controls["gain"]), "ispdigitalgainrange=1 1")
    if "white_balance" in controls:
        yield f"wbmode={WHITE_BALANCES.split('|').index(controls['white_balance'])}"


def pipeline_shots(pipeline: str, closed: Event) -> Generator[Shot, None, None]:
    try:
        elements = shlex.split(pipeline)
    except ValueError as error:
        raise SemlinkError(f"{error}.") from None
    yield from _gstreamer_shots(elements, closed)


def _gstreamer_shots(elements: Sequence[str], closed: Event, turns: int = 0) -> Generator[Shot, None, None]:
    if not shutil.which(_LAUNCHER):
        raise SemlinkError(f"it needs {_LAUNCHER}. Install gstreamer1.0-tools, -plugins-base and -plugins-good.")
    # A pipe of its own, since NVIDIA's elements print to standard output, even their errors.
    reading, writing = os.pipe()
    with tempfile.TemporaryFile() as complaints, os.fdopen(reading, "rb", 0):
        with os.fdopen(writing, "wb", 0):
            process = subprocess.Popen(
                [_LAUNCHER, "-q", *elements, *_TO_PIPE.split(), f"fd={writing}"],
                stdin=subprocess.DEVNULL,
                stdout=complaints,
                stderr=complaints,
                pass_fds=[writing],
                start_new_session=True,  # Or Ctrl-C would look like a lost camera.
            )
        pipe, count = _Pipe(reading, closed), 0
        try:
            options = {"fpsprobesize": "0", "analyzeduration": "1"}
            with suppress(av.FFmpegError), av.open(pipe, "r", "matroska", options, buffer_size=1 << 16) as container:
                for shot in decoded_shots(container, closed, turns=turns):
                    count += 1
                    yield shot
        finally:
            _end(process, reading, interrupt=not pipe.ended)
        complaints.seek(0)
        cause = _cause(complaints.read(1 << 16).decode(errors="replace"), elements)
        if pipe.silent:
            raise SemlinkError(f"it gave no frame for {SILENCE_S:g} s. {cause}".rstrip())
        if process.returncode or not count:
            raise SemlinkError(cause or "GStreamer gave no frames.")


class _Pipe:
    """Reads end early when the source is closed, or the camera falls silent."""

    def __init__(self, descriptor: int, closed: Event) -> None:
        self._descriptor, self._closed = descriptor, closed
        self.silent = self.ended = False

    def read(self, size: int) -> bytes:
        for _ in range(round(SILENCE_S / _POLL_S)):
            if self.silent or self._closed.is_set():
                return b""
            if select.select([self._descriptor], [], [], _POLL_S)[0]:
                data = os.read(self._descriptor, size)
                self.ended = not data
                return data
        self.silent = True
        return b""


def _end(process: subprocess.Popen[bytes], pipe: int, *, interrupt: bool) -> None:
    """Gently at first: after a kill, NVIDIA's daemon may keep the sensor. It cannot stop while its pipe is full."""
    if interrupt:
        process.send_signal(signal.SIGINT)
    deadline_s = time.monotonic() + _EXIT_S
    while (left_s := deadline_s - time.monotonic()) > 0 and select.select([pipe], [], [], left_s)[0]:
        if not os.read(pipe, 1 << 20):
            break
    with suppress(subprocess.TimeoutExpired):
        process.wait(max(0, deadline_s - time.monotonic()))
    process.kill()
    process.wait()


def _cause(printed: str, elements: Sequence[str]) -> str:
    line = next((line for line in printed.splitlines() if re.match("error|warning", line, re.IGNORECASE)), "")
    if 'no element "nvarguscamerasrc"' in line:
        return "GStreamer has no nvarguscamerasrc. CSI cameras need a Jetson, with the package nvidia-l4t-gstreamer."
    for element in elements:
        if secret := re.search(r"(?:(?:pw|pass\w*)=|\w://)(.+)", element, re.DOTALL):
            line = line.replace(secret[1], "***")
    return f"GStreamer says: {line.rstrip('.')[:300]}." if line else ""

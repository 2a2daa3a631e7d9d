"""Frames from a GStreamer process, which is the way to a Jetson's CSI cameras: PyPI's OpenCV has no GStreamer."""

import os
import re
import select
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import suppress
from threading import Event

import av

from ....common.errors import SemlinkError
from .feeds import SILENCE_S, Mode, Shot, decoded_shots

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


def csi_shots(sensor: int, mode: Mode, closed: Event) -> Generator[Shot, None, None]:
    width, height = mode.size or _CSI_SIZE
    caps = f"video/x-raw(memory:NVMM),width={width},height={height},framerate={mode.fps or _CSI_FPS}/1,format=NV12"
    # NVIDIA's converter gives BT.601 at every size, and GStreamer would assume BT.709 above 576 rows.
    planes = "video/x-raw,format=I420,colorimetry=bt601"
    camera = ["nvarguscamerasrc", f"sensor-id={sensor}", *_controls(mode.controls)]
    yield from _shots([*camera, "!", caps, "!", "nvvidconv", "!", planes], closed, mode.turns)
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
    yield from _shots(elements, closed)


def _shots(elements: Sequence[str], closed: Event, turns: int = 0) -> Generator[Shot, None, None]:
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

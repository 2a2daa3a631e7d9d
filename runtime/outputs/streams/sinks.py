"""Outputs that are watched as they come: video with its boxes drawn, and objects as JSON Lines."""

import errno
import logging
import math
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import BinaryIO, cast
from urllib.parse import parse_qs, urlsplit

import av

from ....common.addresses import printable_address, split_url, without_secrets
from ....common.errors import SemlinkError
from ....common.plurals import counted
from ...objects.results import frame_facts, json_line
from ...support.clock import OutputClock
from ...support.ros_node import ROS_SCHEME, ros_library, topic_name
from ...support.threads import Tray, started
from ...values.frames import ReceivedFrame
from ..sink import Contents, Sink, side_by_side
from ..video import VideoTrack
from . import publisher
from .ros import ros_publisher

STANDARD_VIDEO, STANDARD_LINES = "-", "jsonl:-"
VIDEO_SCHEMES, LINES_SCHEME = ("rtsp", "srt", "udp"), "jsonl+tcp"
_QUALITY = {"crf": "20", "g": "1000", "x264-params": "repeat-headers=1"}
_KEY_INTERVAL_S = 1.0
"""The longest that a new viewer waits for a picture."""
_BACKLOG_FRAMES, _LIVE_VIDEO_BACKLOG_FRAMES = 16, 2
"""A picture that waits is delay that its viewer sees."""
_Open = Callable[[], AbstractContextManager[BinaryIO]]
Connect = Callable[[], AbstractContextManager[Callable[[ReceivedFrame], object]]]
RETRY_S = 1.0
_SETTLED_S = 10.0
"""A connection that lasts this long has worked, so its failure is news."""
_CLOSING_S = 5.0
_LONGEST_PAUSE_S = 1.0
_LAST_WORDS_S = 4.0
_TIMEOUT_S = int(publisher.TIMEOUT_US) / 1e6
_TS_DATAGRAM_BYTES = 7 * 188
_RTSP_PORT = 554
_log = logging.getLogger(__name__)


def is_stream(name: str) -> bool:
    return name in (STANDARD_VIDEO, STANDARD_LINES) or bool(split_url(name)[0]) or Path(name).is_fifo()


def takes_lines(name: str) -> bool:
    scheme = split_url(name)[0]
    return scheme == LINES_SCHEME or name == STANDARD_LINES or (not scheme and name.lower().endswith(".jsonl"))


@contextmanager
def open_stream_sink(name: str, contents: Contents, *, live: bool) -> Iterator[Sink]:
    """From a file, a pipe gets every frame at its own pace, and an address gets them at theirs."""
    scheme, rest = split_url(name)
    shown = printable_address(name) if name not in (STANDARD_VIDEO, STANDARD_LINES) else "The standard output"
    address = f"{scheme}://{rest}" if scheme else name
    if scheme == ROS_SCHEME:
        ros_library()
        connect: Connect = partial(ros_publisher, topic_name(rest) if rest.strip("/") else "")
    elif takes_lines(name):
        reach = _consumer(address, live=live)
        if not contents.objects:
            raise SemlinkError(f"{shown} would get objects alone. Give --boxes.")
        connect = partial(_lines, reach)
    else:
        if contents.sound:
            _log.warning("%s gets no sound, which is generated seconds after its pictures.", shown)
        connect = partial(_video, _consumer(address, live=live), "nut" if scheme else "mpegts", contents.chroma)
    if not (live or scheme):
        with connect() as send:
            yield Sink(send)
        return
    backlog_frames = _LIVE_VIDEO_BACKLOG_FRAMES if live and not takes_lines(name) else _BACKLOG_FRAMES
    with Feed(shown, connect, backlog_frames=backlog_frames, paced=not live) as feed:
        yield Sink(feed.write)


def _consumer(name: str, *, live: bool) -> _Open:
    scheme = split_url(name)[0]
    if name == STANDARD_VIDEO and os.isatty(1):
        raise SemlinkError("--out - writes video to the standard output. Pipe it to a player: ... --out - | ffplay -")
    if name in (STANDARD_VIDEO, STANDARD_LINES):
        return _standard_output
    if not scheme:
        return partial(_named_pipe, Path(name)) if live else lambda: Path(name).open("wb")
    if scheme not in (*VIDEO_SCHEMES, LINES_SCHEME):
        schemes = ", ".join([*VIDEO_SCHEMES, ROS_SCHEME])
        raise SemlinkError(
            f"Cannot write to {printable_address(name)}. Video goes by {schemes}; objects by {LINES_SCHEME}."
        )
    _check_address(name)
    return partial(_tcp_connection if scheme == LINES_SCHEME else _video_publisher, name)


@contextmanager
def _lines(reach: _Open) -> Iterator[Callable[[ReceivedFrame], None]]:
    with reach() as file:

        def send(frame: ReceivedFrame) -> None:
            file.write(json_line(frame).encode())
            file.flush()

        yield send


@contextmanager
def _video(reach: _Open, muxer: str, chroma: int) -> Iterator[Callable[[ReceivedFrame], None]]:
    clock, key_s = OutputClock(), -math.inf
    track: VideoTrack | None = None
    # FFmpeg writes to memory, so that a write which fails or stalls is ours alone.
    coded = _Pending()
    with reach() as file, av.open(coded, "w", muxer, container_options={"flush_packets": "1"}) as container:

        def send(frame: ReceivedFrame) -> None:
            nonlocal track, key_s
            picture, time_s = side_by_side(frame), clock.tick(frame.time_s)
            track = track or VideoTrack(container, picture, 1 / clock.interval_s, chroma, _QUALITY)
            if key := time_s - key_s >= _KEY_INTERVAL_S - 1e-3:
                key_s = time_s
            track.write(picture, time_s, clock.interval_s, frame_facts(frame), key=key)
            file.write(coded)
            file.flush()
            coded.clear()

        yield send


class _Pending(bytearray):
    def write(self, data: bytes) -> None:
        self.extend(data)


class Feed:
    """Feeds a consumer from a thread of its own, so that a slow or absent one never stalls the link.

    It drops its oldest frames when it falls behind. After a failure it drops all for a while, and connects again.
    `paced` holds the caller to the frames' own times, for a file that is played to live viewers.
    """

    def __init__(self, name: str, connect: Connect, *, backlog_frames: int, paced: bool) -> None:
        self._name, self._connect, self._paced = name, connect, paced
        self._waiting = Tray[ReceivedFrame](backlog_frames, live=True)
        self._paces: dict[str, tuple[OutputClock, float]] = {}
        """By camera, with the time at which its latest frame was due."""
        self._given = self._sent = 0
        self._failure: str | None = None

    def __enter__(self) -> "Feed":
        self._thread = started(self._serve)
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self._waiting.close()
        self._thread.join(_CLOSING_S)
        if self._paced and self._failure and kind is None:
            raise SemlinkError(f"Cannot send to {self._name}: {self._failure}.")
        if unsent := self._given - self._sent:
            _log.warning("%s was slow or absent, and missed at least %s.", self._name, counted(unsent, "frame"))

    def write(self, frame: ReceivedFrame) -> None:
        if self._paced:
            clock, due_s = self._paces.get(frame.camera) or (OutputClock(), 0.0)
            clock.tick(frame.time_s)
            due_s = max(time.monotonic(), due_s + min(clock.interval_s, _LONGEST_PAUSE_S))
            self._paces[frame.camera] = clock, due_s
            time.sleep(max(0.0, due_s - time.monotonic()))
        self._given += 1
        # The caller may draw on its arrays while this one still waits.
        views = [view.copy() for view in frame.views]
        self._waiting.put(replace(frame, left=views[0], right=views[-1]))

    def _serve(self) -> None:
        told = None
        while self._waiting.wait():
            began_s = time.monotonic()
            try:
                with self._connect() as send:
                    for frame in self._waiting:
                        send(frame)
                        self._sent += 1
                self._failure = None
            except Exception as error:  # FFmpeg's errors and the system's share no narrower base.
                self._failure = getattr(error, "strerror", None) or str(error)
                if self._waiting.closed.is_set():
                    return
                if self._failure != told or time.monotonic() - began_s > _SETTLED_S:
                    _log.warning("Cannot send to %s: %s. It will be tried again.", self._name, self._failure)
                told = self._failure
                self._waiting.closed.wait(RETRY_S)
                self._waiting.take(0)


def _check_address(address: str) -> None:
    """Refuse one that no later try could mend."""
    name = printable_address(address)
    try:
        url = urlsplit(address)
        host, port = url.hostname, url.port or (_RTSP_PORT if url.scheme == "rtsp" else None)
    except ValueError:
        raise SemlinkError(f"Cannot send to {name}: its host or port is malformed.") from None
    if not (host and port):
        raise SemlinkError(f"Cannot send to {name}. Give {url.scheme}://HOST:PORT.")
    if url.scheme == "rtsp" and not url.path.strip("/"):
        raise SemlinkError(f"Cannot publish to {name} without a path. Give rtsp://HOST:PORT/NAME.")
    try:
        socket.getaddrinfo(host, port)
    except (OSError, UnicodeError) as error:
        # A name server that is out of reach may come back.
        if getattr(error, "errno", None) != socket.EAI_AGAIN:
            raise SemlinkError(f"Cannot send to {name}: there is no such host.") from None
    if url.scheme == "srt" and not _has_srt():
        raise SemlinkError(
            "PyAV has no SRT, so srt:// needs the program ffmpeg, built with libsrt: apt install ffmpeg."
        )


def _has_srt() -> bool:
    if not shutil.which("ffmpeg"):
        return False
    return b"srt" in subprocess.run(["ffmpeg", "-protocols"], capture_output=True, check=False).stdout.split()


@contextmanager
def _video_publisher(address: str) -> Iterator[BinaryIO]:
    """Yield what takes H.264 in a NUT container. If it cannot be passed on, the ConnectionError says why."""
    url, command = urlsplit(address), [sys.executable, publisher.__file__]
    address = url.scheme + address[len(url.scheme) :]
    if url.scheme != "rtsp" and "pkt_size" not in parse_qs(url.query):
        address += f"{'&' if url.query else '?'}pkt_size={_TS_DATAGRAM_BYTES}"
    if url.scheme == "srt":
        reading = "-v error -f nut -probesize 32 -analyzeduration 1 -i pipe:0"
        writing = "-c copy -f mpegts -flush_packets 1 -omit_video_pes_length 0"
        waits = ["-rw_timeout", publisher.TIMEOUT_US, "-listen_timeout", publisher.TIMEOUT_US]
        command = ["ffmpeg", *reading.split(), *writing.split(), *waits, address]
    with tempfile.TemporaryFile() as said:
        environment = {**os.environ, publisher.ADDRESS_VARIABLE: address}
        # In a session of its own, it is spared Ctrl-C, and ends when its input does.
        child = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=said, stderr=said, env=environment, start_new_session=True
        )
        try:
            with suppress(BrokenPipeError), cast(BinaryIO, child.stdin) as pipe:
                yield pipe
            with suppress(subprocess.TimeoutExpired):
                child.wait(_LAST_WORDS_S)
        finally:
            status = child.poll()
            child.kill()
            child.wait()
        if status != 0:
            said.seek(0)
            cause = (said.read().decode(errors="replace").strip().splitlines() or ["it does not answer"])[-1]
            raise ConnectionError(errno.EIO, without_secrets(cause.rpartition(": ")[2]))


@contextmanager
def _tcp_connection(address: str) -> Iterator[BinaryIO]:
    url = urlsplit(address)
    with socket.create_connection((url.hostname, url.port or 0), _TIMEOUT_S) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with connection.makefile("wb") as file:
            yield cast(BinaryIO, file)


def _standard_output() -> BinaryIO:
    """Apart from `sys.stdout`, whose lock a stalled write would hold when Python exits."""
    return open(1, "wb", closefd=False)


def _named_pipe(path: Path) -> BinaryIO:
    """With no reader it fails, where a plain open would wait."""
    descriptor = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
    os.set_blocking(descriptor, True)
    return os.fdopen(descriptor, "wb")

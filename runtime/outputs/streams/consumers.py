"""Reaching whoever reads a stream: another program, a server or a port."""

import errno
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, cast
from urllib.parse import parse_qs, urlsplit

from ....common.addresses import printable_address, without_secrets
from ....common.errors import SemlinkError
from . import publisher

_LAST_WORDS_S = 4.0
_TIMEOUT_S = int(publisher.TIMEOUT_US) / 1e6
_TS_DATAGRAM_BYTES = 7 * 188
_RTSP_PORT = 554


def check_address(address: str) -> None:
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
def video_publisher(address: str) -> Iterator[BinaryIO]:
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
def tcp_connection(address: str) -> Iterator[BinaryIO]:
    url = urlsplit(address)
    with socket.create_connection((url.hostname, url.port or 0), _TIMEOUT_S) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with connection.makefile("wb") as file:
            yield cast(BinaryIO, file)


def standard_output() -> BinaryIO:
    """Apart from `sys.stdout`, whose lock a stalled write would hold when Python exits."""
    return open(1, "wb", closefd=False)


def named_pipe(path: Path) -> BinaryIO:
    """With no reader it fails, where a plain open would wait."""
    descriptor = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
    os.set_blocking(descriptor, True)
    return os.fdopen(descriptor, "wb")

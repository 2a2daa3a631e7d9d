"""What the loops need of a link, and choosing one from its name."""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

from ...common.errors import SemlinkError
from ..wire.outbound import Allowance
from .recording import RecordingReader, RecordingWriter
from .udp import UdpListener, UdpSender

Link = str | os.PathLike[str]


class Outlet(Protocol):
    live: bool
    """Whether frames must leave at the camera's pace."""

    def send(self, packets: Sequence[bytes]) -> None: ...

    def allowance(self) -> Allowance: ...

    def set_origin(self, origin_s: float) -> None:
        """Take the time, by `steady_time_s`, at which the stream's capture times were 0."""

    def report(self) -> dict[str, object]: ...


def open_outlet(link: Link, frame_interval_s: float, key: bytes | None = None) -> AbstractContextManager[Outlet]:
    return UdpSender(str(link), frame_interval_s, key) if is_udp(link) else RecordingWriter(Path(link), key)


def open_inlet(link: Link, key: bytes | None = None, *, two_way: bool = False) -> UdpListener | RecordingReader:
    if two_way and not (key and is_udp(link)):
        raise SemlinkError("--two-way is for a UDP link with a key. Add --key-file, or leave it out.")
    return UdpListener(str(link), key, two_way=two_way) if is_udp(link) else RecordingReader(Path(link), key)


def is_udp(link: Link) -> bool:
    name = os.fspath(link).lower()
    if name.startswith("udp://"):
        return True
    if name.endswith(".sem") and "://" not in name:
        return False
    raise SemlinkError(
        f"{os.fspath(link)} is not a link. Give udp://HOST:PORT, or a recording whose name ends in .sem."
    )

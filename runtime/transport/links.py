"""Choosing a link from its name."""

import os
from pathlib import Path

from ...common.addresses import printable_address
from ...common.errors import SemlinkError
from ...common.output_rule import OutputRule
from ..wire.messages import Messenger
from .recording import Recorder, RecordingReader, RecordingWriter
from .sockets import is_loopback, resolve
from .udp import UdpListener, UdpSender

Link = str | os.PathLike[str]
Outlet = UdpSender | RecordingWriter
_USE_A_KEY = "Give both ends --key-file (see `semlink keygen`), or add --insecure."


def open_outlet(
    link: Link,
    frame_interval_s: float,
    bitrate: float | None,
    key: bytes | None,
    rule: OutputRule,
    *,
    insecure: bool = False,
    messages: Messenger | None = None,
) -> Outlet:
    if not is_udp(link):
        return (Recorder if rule.live else RecordingWriter)(Path(link), key, rule=rule)
    if not (key or insecure):
        require_loopback(str(link), f"Anyone on the way to {link} could watch the video. {_USE_A_KEY}")
    return UdpSender(str(link), frame_interval_s, key, bitrate, messages)


def open_inlet(
    link: Link,
    key: bytes | None,
    *,
    one_way: bool = False,
    two_way: bool = False,
    insecure: bool = False,
    messages: Messenger | None = None,
) -> UdpListener | RecordingReader:
    if one_way and two_way:
        raise SemlinkError("A link is --one-way or --two-way, and not both.")
    if two_way and not (key and is_udp(link)):
        raise SemlinkError("--two-way is for a UDP link with a key. Add --key-file, or leave it out.")
    if not is_udp(link):
        return RecordingReader(Path(link), key)
    if not (key or insecure):
        require_loopback(str(link), f"Other machines could send anything to {link}. {_USE_A_KEY}")
    return UdpListener(str(link), key, one_way=one_way, messages=messages)


def check_idle_timeout(idle_timeout_s: float | None) -> None:
    if idle_timeout_s is not None and not idle_timeout_s > 0:
        raise SemlinkError(f"--idle-timeout must be a number of seconds above 0; got {idle_timeout_s:g}.")


def require_loopback(link: str, refusal: str) -> None:
    if not is_loopback(resolve(link, lowest_port=0)[1]):
        raise SemlinkError(refusal)


def is_udp(link: Link) -> bool:
    name = os.fspath(link).lower()
    if name.startswith("udp://"):
        return True
    if name.endswith(".sem") and "://" not in name:
        return False
    raise SemlinkError(
        f"{printable_address(link)} is not a link. Give udp://HOST:PORT, or a recording whose name ends in .sem."
    )

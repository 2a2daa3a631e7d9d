"""Telling a link's kind from its name, and the checks that every user of a link makes."""

import os

from ...common.addresses import printable_address
from ...common.errors import SemlinkError
from .sockets import is_loopback, resolve

Link = str | os.PathLike[str]
USE_A_KEY = "Give both ends --key-file (see `semlink keygen`), or add --insecure."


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

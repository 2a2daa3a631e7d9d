"""`keygen`, and the options that guard a link."""

from pathlib import Path
from typing import Annotated

import typer

from ..common.errors import SemlinkError
from ..runtime.transport.keys import write_key
from ..runtime.transport.links import is_udp
from ..runtime.transport.sockets import is_loopback, resolve
from .console import show

KeyFileOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Encrypt and authenticate with this key, from `semlink keygen`.")
]
InsecureOption = Annotated[bool, typer.Option("--insecure", help="Listen beyond loopback with no key.")]


def keygen(file: Annotated[Path, typer.Argument(metavar="FILE", help="It must not exist yet.")]) -> None:
    """Make a key for --key-file, readable only by you."""
    write_key(file)
    show(f"Wrote {file}. Copy it to the other end by a safe way, and give both --key-file.")


def require_loopback(link: str, remedy: str) -> None:
    if is_udp(link) and not is_loopback(resolve(link, lowest_port=0)[1]):
        raise SemlinkError(f"Other machines could send anything to {link}. {remedy}")

"""`keygen`."""

from pathlib import Path
from typing import Annotated

import typer

from ..runtime.transport.keys import write_key
from .console import show


def keygen(file: Annotated[Path, typer.Argument(metavar="FILE", help="It must not exist yet.")]) -> None:
    """Make a key for --key-file, readable only by you."""
    write_key(file)
    show(f"Wrote {file}. Copy it to the other end by a safe way, and give both --key-file.")

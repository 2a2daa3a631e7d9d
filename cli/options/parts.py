"""Choosing some of a bundle's parts."""

from pathlib import Path
from typing import Annotated

import typer

from ...engines.bundle.bundle import Bundle, open_parts
from ...engines.parts.table import PARTS, part_named
from .shared import PART_CHOICES

PartsOption = Annotated[list[str] | None, typer.Option(help=f"{PART_CHOICES}. Repeatable. Default: all present.")]


def chosen_parts(folder: Path | None, names: list[str] | None) -> dict[str, Bundle]:
    """In the bundle's own order."""
    if not names:
        return open_parts(folder)
    opened = {name: Bundle.open(folder, part_named(name)) for name in names}
    return {name: opened[name] for name in PARTS if name in opened}

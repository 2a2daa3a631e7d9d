"""Choosing some of a bundle's parts."""

from pathlib import Path
from typing import Annotated

import typer

from ...engines.bundle.bundle import Bundle, open_parts
from ...engines.parts.table import PARTS
from .shared import PART_CHOICES

PartsOption = Annotated[list[str] | None, typer.Option(help=f"{PART_CHOICES}. Repeatable. Default: all present.")]


def chosen_parts(folder: Path | None, names: list[str] | None) -> dict[str, Bundle]:
    """In the bundle's own order."""
    opened = {name: bundle for each in names or [None] for name, bundle in open_parts(folder, each).items()}
    return {name: opened[name] for name in PARTS if name in opened}

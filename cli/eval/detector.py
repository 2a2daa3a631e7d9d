"""`eval detector`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from ...common.plurals import counted
from ..console import Status, figure, show, show_json, show_table
from ..options.groups import Running


def detector(
    folders: Annotated[list[Path], typer.Argument(metavar="FOLDER...", help="KITTI-style folders with label_2.")],
    *,
    running: Running,
) -> None:
    """The share of labelled pixels that the detector's boxes cover, and the area that they mark."""
    from ...bench.quality.coverage import measure_coverage

    with Status() as status:
        coverage = measure_coverage(folders, running.open(), status.update)
    if running.json:
        show_json(asdict(coverage))
        return
    show_table(("Class", "Pixels covered"), [(label, f"{share:.1%}") for label, share in coverage.covered.items()])
    images = counted(coverage.images, "image")
    show(f"On {images}, the boxes mark {figure(coverage.marked_area)} times the labelled area.")

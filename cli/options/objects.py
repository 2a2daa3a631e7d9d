"""The options of every command that finds objects."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, TypedDict

import typer

from ...common.errors import SemlinkError
from ...common.plurals import counted
from ...engines.backend import Backend
from ...runtime import open_finder
from ...runtime.objects import Finder
from ..console import figure, show

BoxesOption = Annotated[
    bool,
    typer.Option("--boxes", help="Find objects in 3D: as KITTI results in a folder, drawn on a video, and as .jsonl."),
]
FinderOption = Annotated[
    str | None, typer.Option(metavar="DETECTOR", help="Whatever --detector takes, or FILE.py:NAME or MODULE:NAME.")
]
DetectorOption = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="FILE.onnx, a folder from `teach`, a Hugging Face model, or none. Default: the shipped one.",
    ),
]
ClassesOption = Annotated[
    str | None,
    typer.Option(metavar="NAME[:WEIGHT],...", help="The classes that are key areas, and how much each matters."),
]
ReceiverCalibOption = Annotated[
    list[Path] | None,
    typer.Option(metavar="FILE", help="Stereo calibration in place of the stream's. Give it twice for two files."),
]


class Finding(TypedDict):
    """A receiver's arguments."""

    objects: bool | Finder
    calib: list[Path] | None


def finding(boxes: bool, finder: str | None, calib: list[Path] | None, link: Callable[[], Backend]) -> Finding:
    if finder is not None and not boxes:
        raise SemlinkError("--finder is for finding objects. Add --boxes.")
    return Finding(objects=boxes if finder is None else open_finder(finder, backend=link()), calib=calib)


def show_key_areas(report: Mapping[str, Any], camera: str = "") -> None:
    if (detector := report.get("detector")) and detector["runs"]:
        counts = ", ".join(f"{count:,} {label}" for label, count in detector["boxes"].items())
        none = f"none in {counted(detector['runs'], 'run')} of the detector, so no object got more bits"
        show(f"Boxes{f' of {camera}' * bool(camera)}: {counts or none}.")


def show_objects(report: Mapping[str, Any]) -> None:
    if objects := report.get("objects"):
        flat = ", only in 2D" if objects["only_2d"] else ""
        show(f"Objects: {objects['found']} found{flat}, in {figure(objects['frame_ms']['p50'], 1)} ms of each frame.")

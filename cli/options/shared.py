"""The options that several commands share, and reading their values."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

from ...common.errors import SemlinkError
from ...engines.backend import Backend
from ...engines.parts.table import PARTS
from ...runtime.steering.settings import parse_region
from ...runtime.values import frames
from ...runtime.values.frames import Box

SOURCE = typer.Argument(
    metavar="SOURCE",
    help="A stereo folder, a side-by-side video, image or camera, or a left and a right one of any of these. "
    "A camera is /dev/videoN, csi://N, rtsp://HOST/PATH, gst:PIPELINE or ros2:/TOPIC.",
)
SourceArgument = Annotated[list[str], SOURCE]  # A Path would drop a slash from every URL.
CalibOption = Annotated[
    list[Path] | None,
    typer.Option(
        metavar="FILE",
        help="Stereo calibration from KITTI, OpenCV, ROS or EuRoC, with which raw views are rectified. "
        "Give it twice for two files. Default: a data set's own; none ignores that.",
    ),
]
MonoOption = Annotated[bool, typer.Option("--mono", help="The source is one camera alone, not two views.")]
BundleOption = Annotated[Path | None, typer.Option(help="A bundle's folder. Default: the shipped one.")]
BundleArgument = Annotated[Path | None, typer.Argument(metavar="[BUNDLE]", help="Default: the shipped one.")]
BackendOption = Annotated[
    str,
    typer.Option(
        help="onnxruntime, tensorrt, triton://HOST:PORT or another that `doctor` lists. auto: tensorrt once built."
    ),
]
PrecisionOption = Annotated[str, typer.Option(help="int8, fp16, fp32, or auto for the fastest present.")]
PaperRatioOption = Annotated[int | None, typer.Option(help="The paper preset's nominal ratio: 10, 30 (default) or 50.")]
PART_CHOICES = ", ".join(f"{name} (the {part.title})" if part.title != name else name for name, part in PARTS.items())
PartOption = Annotated[str | None, typer.Option(help=f"{PART_CHOICES}. Default: all present.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
FramesOption = Annotated[int | None, typer.Option(min=1, help="Stop after this many pairs.")]
RegionOption = Annotated[
    list[str] | None,
    typer.Option(metavar="X0,Y0,X1,Y1", help="A key area in pixels, in both views, beside the detector's. Repeatable."),
]


def one_bundle(argument: Path | None, option: Path | None) -> Path | None:
    if argument and option:
        raise SemlinkError("Give the bundle once: as an argument, or with --bundle.")
    return argument or option


def provenance(backend: Backend) -> dict[str, object]:
    """What a report's figures were measured on."""
    return {"backend": backend.name, "precision": backend.precision, "untrained": backend.bundle.manifest.untrained}


def joined(results: Mapping[str, Mapping[str, object]]) -> dict[str, object]:
    """One report for all parts: the outer one's keys at the top, and each other part's under its name."""
    report: dict[str, object] = {}
    for name, result in results.items():
        report |= result if PARTS[name].is_outer else {name: result}
    return report


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def parse_regions(texts: list[str] | None) -> list[Box]:
    return list(map(parse_region, texts or []))


def parse_size(text: str) -> tuple[int, int]:
    """Of views as they are coded."""
    if not frames.size_is_codable(*(size := frames.parse_size(text))):
        raise SemlinkError(f"Views are coded at 1920x1200 at most, and larger ones are shrunk; got {text!r}.")
    return size

"""`eval ap`."""

from collections.abc import Mapping
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from ...common.errors import SemlinkError
from ...common.plurals import counted
from ..console import Status, figure, say, show, show_json, show_table
from ..options.shared import JsonOption

_METRIC_NAMES = {"2d": "2D", "bev": "Bird's-eye", "3d": "3D"}


class Missing(str, Enum):
    refuse = "refuse"
    empty = "empty"
    skip = "skip"


def check_iou(iou: float, option: str = "--iou") -> None:
    if not 0 < iou < 1:
        raise SemlinkError(f"{option} must be above 0 and below 1, such as 0.7; got {iou:g}.")


def warn_of_few(kind: str, counts: Mapping[str, int]) -> None:
    from ...bench.task.ap.precision import RECALL_SAMPLES

    if few := [f"{count} {name}" for name, count in counts.items() if 0 < count < RECALL_SAMPLES]:
        say(
            f"Warning: there are few {kind} labels ({', '.join(few)}). With fewer than {RECALL_SAMPLES}, "
            "KITTI's AP stays below 100 even for a perfect detector."
        )


def ap(
    labels: Annotated[Path, typer.Option(metavar="DIR", help="KITTI label files, or a folder with label_2.")],
    predictions: Annotated[Path, typer.Option(metavar="DIR", help="KITTI result files, with the same names.")],
    iou: Annotated[float, typer.Option(help="The overlap that a car needs.")] = 0.7,
    person_iou: Annotated[float, typer.Option(help="The overlap that a pedestrian or a cyclist needs.")] = 0.5,
    missing: Annotated[Missing, typer.Option(help="For a labelled frame with no result file.")] = Missing.refuse,
    in_order: Annotated[bool, typer.Option("--in-order", help="Pair the files by their order, not by name.")] = False,
    json: JsonOption = False,
) -> None:
    """Score boxes as KITTI does. It gives 2D, bird's-eye and 3D average precision, at 40 and 11 recall points."""
    from ...bench.task.ap.files import paired_files, read_frames
    from ...bench.task.ap.precision import curves, summary

    check_iou(iou)
    check_iou(person_iou, "--person-iou")
    files = paired_files(labels, predictions, missing=missing.value, in_order=in_order)
    with Status(len(files)) as status:
        frames = read_frames(files, status.update)
        predicted = {each.kind for _, found in frames for each in found}
        ious = {"Car": iou} | {kind: person_iou for kind in ("Pedestrian", "Cyclist") if kind.lower() in predicted}
        status.update("Matching", len(files))
        matched = {kind: curves(frames, kind.lower(), needed) for kind, needed in ious.items()}
    for kind, own in matched.items():
        warn_of_few(kind, {name: int(curve.objects.sum()) for name, curve in own["2d"].items()})
    result = {kind: summary(own) for kind, own in matched.items()}
    if json:
        show_json(result)
        return
    show_table(
        ("Class", "IoU", "Metric", "Easy, 40 points", "Moderate", "Hard", "Easy, 11 points", "Moderate", "Hard"),
        [
            (kind, f"{ious[kind]:g}", _METRIC_NAMES[metric], *map(figure, figures["r40"] + figures["r11"]))
            for kind, own in result.items()
            for metric, figures in own.items()
        ],
    )
    show(f"AP in percent, on {counted(len(frames), 'frame')}. A dash means that there is no such label to find.")

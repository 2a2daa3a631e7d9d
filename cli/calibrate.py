"""`calibrate`: adding FP16 and INT8 graphs to a bundle."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..common.plurals import counted
from .console import Status, show, show_json, show_table
from .options.parts import PartsOption, chosen_parts
from .options.shared import JsonOption, MonoOption, capitalised, joined

if TYPE_CHECKING:
    from ..calibration.reports import Report


def calibrate(
    bundle: Annotated[Path, typer.Argument(metavar="BUNDLE", help="A folder from `semlink export`.")],
    data: Annotated[
        list[Path],
        typer.Option(
            metavar="SOURCE", help="Frames like those to be sent. Twice for two views. For sound alone, any video."
        ),
    ],
    frames: Annotated[int, typer.Option(min=1, max=300, help="How many pairs the link takes, evenly spread.")] = 24,
    mono: MonoOption = False,
    part: PartsOption = None,
    method: Annotated[str, typer.Option(help="How ranges are chosen: minmax, percentile or entropy.")] = "minmax",
    sensitivity: Annotated[
        bool, typer.Option("--sensitivity", help="Also report what each layer alone costs in INT8.")
    ] = False,
    json: JsonOption = False,
) -> None:
    """Add FP16 and INT8 graphs to a bundle. Layers that cost too much quality stay in a wider type."""
    from ..calibration.calibrate import calibrate_parts

    parts = chosen_parts(bundle, part)
    with Status() as status:
        reports = calibrate_parts(
            parts,
            data,
            lambda work: status.update(capitalised(work)),
            frames=frames,
            mono=mono,
            method=method,
            sensitivity=sensitivity,
        )
    if json:
        results = {
            name: report.model_dump(exclude={"stages": {"__all__": {"ranges"}}})
            | {"untrained": parts[name].manifest.untrained}
            for name, report in reports.items()
        }
        show_json(joined(results))
        return
    for name, report in reports.items():
        opened = parts[name]
        _show_gates(report)
        show(f"Calibrated {opened.folder} on {counted(report.frames, 'frame')}.")
        for line in report.summary("untrained " * opened.manifest.untrained + opened.part.title):
            show(line)


def _show_gates(report: "Report") -> None:
    stages, text = report.stages, report.cost_text
    graphs = [(name, kind, graph) for name, stage in stages.items() for kind, graph in stage.graphs.items()]
    if layers := [
        (name, layer, text(name, cost))
        for name, _, graph in graphs
        for layer, cost in sorted(graph.sensitivity.items(), key=lambda entry: -entry[1])
    ]:
        show_table(("Stage", "Layer", "Cost alone in INT8"), layers)
    show_table(
        ("Stage", "Graph", "Layers", "Kept wider", "Cost if none were", "Cost"),
        [
            (
                name,
                kind,
                str(graph.layers),
                ", ".join(graph.wider_layers) or "none",
                text(name, graph.cost_of_all_layers),
                text(name, graph.cost),
            )
            for name, kind, graph in graphs
        ],
    )

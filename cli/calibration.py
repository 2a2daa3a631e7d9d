"""`calibrate` adds FP16 and INT8 graphs to a bundle, and `verify` checks any of them against FP32."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ..common.errors import SemlinkError
from ..common.plurals import counted
from ..engines.backend import Backend, backend_for
from ..engines.bundle.bundle import Bundle
from . import options
from .console import joined, provenance, ran_on, show, show_json, show_table

if TYPE_CHECKING:
    from ..calibration.reports import Report
    from ..engines.checks import Check


def calibrate(
    bundle: Annotated[Path, Argument(metavar="BUNDLE", help="A folder from `semlink export`.")],
    data: Annotated[
        list[Path],
        Option(metavar="SOURCE", help="Frames like those to be sent. Twice for two views. For sound alone, any video."),
    ],
    frames: Annotated[int, Option(min=1, max=300, help="How many pairs the link takes, evenly spread.")] = 24,
    mono: options.Mono = False,
    part: options.Parts = None,
    method: Annotated[str, Option(help="How ranges are chosen: minmax, percentile or entropy.")] = "minmax",
    sensitivity: Annotated[
        bool, Option("--sensitivity", help="Also report what each layer alone costs in INT8.")
    ] = False,
) -> None:
    """Add FP16 and INT8 graphs to a bundle. Layers that cost too much quality stay in a wider type."""
    from ..calibration.calibrate import calibrate_parts

    parts = options.chosen_parts(bundle, part)
    reports = calibrate_parts(parts, data, frames=frames, mono=mono, method=method, sensitivity=sensitivity)
    results = {
        name: report.model_dump(exclude={"stages": {"__all__": {"ranges"}}})
        | {"untrained": parts[name].manifest.untrained}
        for name, report in reports.items()
    }
    show_json(joined(results))
    for name, report in reports.items():
        opened = parts[name]
        _show_gates(report)
        show(f"Calibrated {opened.folder} on {counted(report.frames, 'frame')}.")
        for line in report.summary("untrained " * opened.manifest.untrained + opened.part.title):
            show(line)


def _show_gates(report: "Report") -> None:
    layers, graphs = [], []
    for name, stage in report.stages.items():
        for kind, graph in stage.graphs.items():
            dearest_first = sorted(graph.sensitivity.items(), key=lambda entry: -entry[1])
            layers += [(name, layer, report.cost_text(name, cost)) for layer, cost in dearest_first]
            costs = report.cost_text(name, graph.cost_of_all_layers), report.cost_text(name, graph.cost)
            graphs.append((name, kind, graph.layers, ", ".join(graph.wider_layers) or "none", *costs))
    if layers:
        show_table(("Stage", "Layer", "Cost alone in INT8"), layers)
    show_table(("Stage", "Graph", "Layers", "Kept wider", "Cost if none were", "Cost"), graphs)


def verify(
    running: options.Running,
    folder: options.BundleArgument = None,
    data: Annotated[
        list[Path] | None, Option(metavar="SOURCE", help="Frames on which to check the whole link and sound too.")
    ] = None,
    frames: Annotated[int, Option(min=1, max=300, help="Take the first so many pairs for the link.")] = 12,
    mono: options.Mono = False,
    part: options.Parts = None,
    side: Annotated[str | None, Option(help="transmitter or receiver. Default: all that the bundle has.")] = None,
) -> None:
    """Check each stage against FP32. --data checks whole parts too. The exit status is 1 if any fails."""
    from ..calibration.verify import verify_parts

    parts = options.chosen_parts(options.one_bundle(folder, running.bundle), part)
    if side:
        if data:
            raise SemlinkError("--data checks both sides together. Leave out --side.")
        parts = _cut_to(parts, side)
    backends = {name: backend_for(opened, running.backend, running.precision) for name, opened in parts.items()}
    by_part = verify_parts(backends, data or (), frames=frames, mono=mono)
    checks = [check for found in by_part.values() for check in found]
    reports = {name: _report(backends[name], found) for name, found in by_part.items()}
    show_json(joined(reports) | _report(next(iter(backends.values())), checks))
    show_table(("Check", "Precision", "Measure", "Error", "Allowed", "Result"), map(_check_cells, checks))
    show("Errors are against FP32. Levels run from 0 to 255, and a stage's % is of its output's own RMS.")
    for name, opened in backends.items():
        count = f"{sum(check.passed for check in by_part[name])} of {len(by_part[name])}"
        label = "" if opened.bundle.part.is_outer else f"{name.capitalize()}: "
        show(f"{label}{count} passed on {ran_on(opened)}.")
    if failed := [check.name for check in checks if not check.passed]:
        raise SemlinkError(f"Failed: {'; '.join(failed)}. Calibrate on frames like yours, or use another --precision.")


def _check_cells(check: "Check") -> tuple[str, ...]:
    error = "not finite" if check.error is None else check.text(check.error)
    verdict = "ok" if check.passed else "FAILED"
    return check.name, check.precision, check.measure, error, check.text(check.limit), verdict


def _cut_to(parts: dict[str, Bundle], side: str) -> dict[str, Bundle]:
    cut = {
        name: Bundle(each.folder, each.manifest.model_copy(update={"sides": [side]}))
        for name, each in parts.items()
        if side in each.manifest.sides and side in each.declared_sides
    }
    if not cut:
        raise SemlinkError(f"There is no side {side!r} to check here. Choose transmitter or receiver.")
    return cut


def _report(backend: Backend, checks: "list[Check]") -> dict[str, object]:
    rows = [asdict(check) | {"passed": check.passed} for check in checks]
    return {**provenance(backend), "passed": all(check.passed for check in checks), "checks": rows}

"""`verify`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..common.errors import SemlinkError
from ..engines.backend import Backend, backend_for
from ..engines.bundle.bundle import Bundle
from .console import Status, show, show_json, show_table
from .options.groups import Running
from .options.parts import PartsOption, chosen_parts
from .options.shared import (
    BundleArgument,
    MonoOption,
    capitalised,
    joined,
    one_bundle,
    provenance,
)

if TYPE_CHECKING:
    from ..calibration.reports import Check


def verify(
    folder: BundleArgument = None,
    data: Annotated[
        list[Path] | None, typer.Option(metavar="SOURCE", help="Frames on which to check the whole link and sound too.")
    ] = None,
    frames: Annotated[int, typer.Option(min=1, max=300, help="Take the first so many pairs for the link.")] = 12,
    mono: MonoOption = False,
    part: PartsOption = None,
    side: Annotated[str | None, typer.Option(help="transmitter or receiver. Default: all that the bundle has.")] = None,
    *,
    running: Running,
) -> None:
    """Check each stage against FP32. --data checks whole parts too. The exit status is 1 if any fails."""
    from ..calibration.verify import verify_parts

    parts = chosen_parts(one_bundle(folder, running.bundle), part)
    if side:
        if data:
            raise SemlinkError("--data checks both sides together. Leave out --side.")
        parts = _cut_to(parts, side)
    backends = {name: backend_for(opened, running.backend, running.precision) for name, opened in parts.items()}
    with Status() as status:
        by_part = verify_parts(
            backends, data or (), lambda work: status.update(capitalised(work)), frames=frames, mono=mono
        )
    checks = [check for found in by_part.values() for check in found]
    if running.json:
        reports = {name: _report(backends[name], found) for name, found in by_part.items()}
        show_json(joined(reports) | _report(next(iter(backends.values())), checks))
    else:
        rows = [
            (
                check.name,
                check.precision,
                check.measure,
                "not finite" if check.error is None else check.text(check.error),
                check.text(check.limit),
                "ok" if check.passed else "FAILED",
            )
            for check in checks
        ]
        show_table(("Check", "Precision", "Measure", "Error", "Allowed", "Result"), rows)
        show("Errors are against FP32. Levels run from 0 to 255, and a stage's % is of its output's own RMS.")
        for name, opened in backends.items():
            count = f"{sum(check.passed for check in by_part[name])} of {len(by_part[name])}"
            weights = ", with untrained weights" if opened.bundle.manifest.untrained else ""
            label = "" if opened.bundle.part.is_outer else f"{name.capitalize()}: "
            show(f"{label}{count} passed on {opened.name} {opened.precision}{weights}.")
    if failed := [check.name for check in checks if not check.passed]:
        raise SemlinkError(f"Failed: {'; '.join(failed)}. Calibrate on frames like yours, or use another --precision.")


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

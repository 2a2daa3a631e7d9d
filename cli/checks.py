"""`verify` and `doctor`."""

import itertools
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..common.errors import SemlinkError
from ..engines.backend import DEFAULT_BACKEND, Backend, backend_for
from ..engines.parts.table import Part, open_parts
from ..runtime import open_source
from .console import Status, show, show_json, show_table
from .options.shared import (
    BackendOption,
    BundleArgument,
    BundleOption,
    JsonOption,
    PartOption,
    PrecisionOption,
    one_bundle,
    provenance,
    sound_pictures,
)

if TYPE_CHECKING:
    from ..calibration.verify import Check


def verify(
    folder: BundleArgument = None,
    data: Annotated[
        list[Path] | None, typer.Option(metavar="SOURCE", help="Frames on which to check the whole link and sound too.")
    ] = None,
    frames: Annotated[int, typer.Option(min=1, max=300, help="Take the first so many pairs for the link.")] = 12,
    part: PartOption = None,
    bundle: BundleOption = None,
    backend: BackendOption = DEFAULT_BACKEND,
    precision: PrecisionOption = "auto",
    json: JsonOption = False,
) -> None:
    """Check each stage, and with --data the whole of each part, against FP32. The exit status is 1 if any fails."""
    from ..calibration import verify as checking

    parts = open_parts(one_bundle(folder, bundle), part)
    backends = {name: backend_for(opened, backend, precision) for name, opened in parts.items()}
    pictures = sound_pictures(data, parts) if data else None
    by_part: dict[Part, list[checking.Check]] = {}
    with Status() as status:

        def progress(work: str) -> None:
            status.update(f"Checking {work}")

        pairs = list(itertools.islice(open_source(data), frames)) if data and parts.keys() - {"sound"} else []
        if "link" in parts:
            by_part["link"] = checking.verify(backends["link"], pairs, progress)
        if "radio" in parts:
            by_part["radio"] = checking.verify_radio(backends["radio"], pairs, progress)
        if "sound" in parts:
            by_part["sound"] = checking.verify_sound(backends["sound"], pictures, progress)
        if "objects" in parts:
            by_part["objects"] = checking.verify_objects(backends["objects"], pairs, progress)
    checks = [check for found in by_part.values() for check in found]
    if json:
        others = {str(name): _report(backends[name], found) for name, found in by_part.items() if name != "link"}
        show_json({**_report(next(iter(backends.values())), checks), **others})
    else:
        rows = [
            (
                check.name,
                check.precision,
                "not finite" if check.error is None else f"{check.error:.3g}",
                f"{check.limit:.3g}",
                "ok" if check.passed else "FAILED",
            )
            for check in checks
        ]
        show_table(("Check", "Precision", "Error", "Allowed", "Result"), rows)
        for name, opened in backends.items():
            count = f"{sum(check.passed for check in by_part[name])} of {len(by_part[name])}"
            weights = ", with untrained weights" if opened.bundle.manifest.untrained else ""
            label = "" if name == "link" else f"{name.capitalize()}: "
            show(f"{label}{count} passed on {opened.name} {opened.precision}{weights}.")
    if failed := [check.name for check in checks if not check.passed]:
        raise SemlinkError(f"Failed: {'; '.join(failed)}. Calibrate on frames like yours, or use another --precision.")


def _report(backend: Backend, checks: "list[Check]") -> dict[str, object]:
    return {**provenance(backend), "passed": all(check.passed for check in checks), "checks": list(map(asdict, checks))}


def doctor(bundle: BundleOption = None, json: JsonOption = False) -> None:
    """Show what works on this machine, and the fix for what does not. The exit status is 1 if there is a problem."""
    from ..engines.doctor import diagnose, diagnose_objects, diagnose_radio, diagnose_sound

    parts = open_parts(bundle)
    with Status() as status:
        findings = diagnose(next(iter(parts.values())), status.update)
        findings.append(diagnose_objects(parts.get("objects")))
        findings += [diagnose_radio(parts.get("radio")), diagnose_sound(parts.get("sound"))]
    problems = sum(finding.state == "problem" for finding in findings)
    if json:
        show_json({"problems": problems, "findings": list(map(asdict, findings))})
    else:
        for finding in findings:
            show(f"{finding.state:8} {finding.subject}: {finding.detail}")
    if problems:
        raise typer.Exit(1)

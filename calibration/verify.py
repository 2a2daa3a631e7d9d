"""Checking a backend against FP32: each stage on the bundle's reference tensors, and the whole part on real frames."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from ..common.progress import progress
from ..engines.backend import Backend
from ..engines.checks import Check, deviations
from ..runtime.values.frames import StereoPair
from .parts.table import TRIALS
from .trials import Footage, read_footage


def verify_parts(
    backends: Mapping[str, Backend], data: Sequence[Path] = (), *, frames: int = 12, mono: bool = False
) -> dict[str, list[Check]]:
    """`backends` are by part. With the source `data`, the whole of each is checked too."""
    bundles = [backend.bundle for backend in backends.values()]
    footage = read_footage(data, bundles, frames, spread=False, mono=mono) if data else Footage()
    return {name: verify(backend, footage) for name, backend in backends.items()}


def verify(backend: Backend, footage: Footage | Sequence[StereoPair] = ()) -> list[Check]:
    bundle = backend.bundle
    trials = TRIALS[bundle.part.name](bundle, footage if isinstance(footage, Footage) else Footage(footage))
    checks, runners, compared = [], {}, trials.compared_stages
    for name, stage in bundle.stages().items():
        progress(f"Checking {name}")
        runner = runners[name] = backend.load(stage)
        checks += deviations(runner, backend.reference, exact=backend.kind(stage) == "fp32")
        if name not in compared:
            # A full-size stage takes gigabytes, so it makes room for the next.
            runners.pop(name).close()
    if runners and all(check.error is not None for check in checks):
        progress(f"Checking the whole {bundle.part.title}")
        checks.append(trials.check(runners, backend.precision))
    return checks

"""Adding FP16 and INT8 graphs to a bundle: ranges from real frames, then a quality gate on every graph."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from ..common.errors import SemlinkError
from ..engines.bundle.bundle import CHECKPOINT, Bundle
from ..runtime.values.frames import StereoPair
from .footage import Footage, Progress, read_footage
from .parts.table import TRIALS
from .ranges import METHODS
from .reports import Report

_PLAIN_SPREAD = 2.0


def calibrate_parts(
    parts: Mapping[str, Bundle],
    data: Sequence[Path],
    progress: Progress = lambda work: None,
    *,
    frames: int = 24,
    mono: bool = False,
    method: str = "minmax",
    sensitivity: bool = False,
) -> dict[str, Report]:
    """Calibrate each of `open_parts` on the source `data`. Nothing starts unless all can be done."""
    for bundle in parts.values():
        _check_request(bundle, method)
    footage = read_footage(data, parts.values(), frames, progress, spread=True, mono=mono)
    return {
        name: calibrate(bundle, footage, progress, method=method, sensitivity=sensitivity)
        for name, bundle in parts.items()
    }


def calibrate(
    bundle: Bundle,
    footage: Footage | Sequence[StereoPair],
    progress: Progress = lambda work: None,
    *,
    method: str = "minmax",
    sensitivity: bool = False,
) -> Report:
    """Write the graphs and the report into one part. `sensitivity` adds each layer's cost in TensorRT's INT8."""
    _check_request(bundle, method)
    footage = footage if isinstance(footage, Footage) else Footage(footage)
    plain = sum(pair.left[::4, ::4].std((0, 1)).max() < _PLAIN_SPREAD for pair in footage.pairs)
    if bundle.part.takes_views and 2 * plain >= len(footage.pairs):
        raise SemlinkError("These frames are too plain to calibrate on. Give --data well-exposed frames with detail.")
    trials = TRIALS[bundle.part.name](bundle, footage, is_gating=True)
    return trials.calibrate(progress, method, sensitivity=sensitivity)


def _check_request(bundle: Bundle, method: str) -> None:
    if bundle.is_shipped:
        raise SemlinkError("The shipped bundle is not to be changed. Make a copy with `semlink export`, and use that.")
    if method not in METHODS:
        raise SemlinkError(f"There is no method {method!r}. Choose from {', '.join(METHODS)}.")
    bundle.stages(*bundle.declared_sides)
    if bundle.layout.shares_weights and CHECKPOINT not in bundle.manifest.files:
        raise SemlinkError(f"{bundle.folder} has no checkpoint. Use the whole bundle that it was cut from.")

"""Adding FP16 and INT8 graphs to a bundle: ranges from real frames, then a quality gate on every graph."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..common.errors import SemlinkError, check_choice
from ..common.files import scratch_folder
from ..common.progress import progress
from ..engines.bundle.bundle import CALIBRATION_REPORT, CHECKPOINT, Bundle, data_file, graph_file
from ..engines.bundle.external_data import SharedWeights
from ..engines.runner import Runner
from ..engines.stages import GraphKind, Precision, Stage
from ..runtime.values.frames import StereoPair
from .gate import CALIBRATED_KINDS, NOT_FINITE_COST
from .graphs.layers import Range
from .parts.table import TRIALS
from .ranges import METHODS
from .reports import Report, StageReport
from .trials import Footage, Trials, read_footage

_PLAIN_SPREAD = 2.0


def calibrate_parts(
    parts: Mapping[str, Bundle],
    data: Sequence[Path],
    *,
    frames: int = 24,
    mono: bool = False,
    method: str = "minmax",
    sensitivity: bool = False,
) -> dict[str, Report]:
    """Calibrate each of `open_parts` on the source `data`. Nothing starts unless all can be done."""
    for bundle in parts.values():
        _check_request(bundle, method)
    footage = read_footage(data, parts.values(), frames, spread=True, mono=mono)
    return {name: calibrate(bundle, footage, method=method, sensitivity=sensitivity) for name, bundle in parts.items()}


def calibrate(
    bundle: Bundle, footage: Footage | Sequence[StereoPair], *, method: str = "minmax", sensitivity: bool = False
) -> Report:
    """Write the graphs and the report into one part. `sensitivity` adds each layer's cost in TensorRT's INT8."""
    _check_request(bundle, method)
    footage = footage if isinstance(footage, Footage) else Footage(footage)
    plain = sum(pair.left[::4, ::4].std((0, 1)).max() < _PLAIN_SPREAD for pair in footage.pairs)
    if bundle.part.takes_views and 2 * plain >= len(footage.pairs):
        raise SemlinkError("These frames are too plain to calibrate on. Give --data well-exposed frames with detail.")
    trials = TRIALS[bundle.part.name](bundle, footage, is_gating=True)
    progress(f"Measuring the {bundle.part.title}'s ranges")
    ranges = trials.ranges(trials.watchers(method))
    with scratch_folder(bundle.folder) as scratch:
        draft = _Draft(trials, scratch, sensitivity=sensitivity)
        stages = {name: draft.add(stage, ranges.get(name, {})) for name, stage in bundle.stages().items()}
        report = Report(frames=trials.frames, method=method, unit=trials.unit, costs=draft.costs(), stages=stages)
        draft.write(report)
    return report


class _Draft:
    """The graphs that have passed so far. Stages are gated one at a time, since a full-size one takes gigabytes."""

    def __init__(self, trials: Trials, scratch: Path, *, sensitivity: bool) -> None:
        self._trials, self._scratch, self._sensitivity = trials, scratch, sensitivity
        self._files: dict[str, bytes | Path] = {}
        self._precisions: dict[GraphKind, dict[str, Precision]] = {kind: {} for kind in CALIBRATED_KINDS}
        self._runners: dict[GraphKind, dict[str, Runner]] = {kind: {} for kind in CALIBRATED_KINDS}

    def add(self, stage: Stage, ranges: dict[str, Range]) -> StageReport:
        trials, name, left_out = self._trials, stage.name, {}
        gate = trials.gate(stage, ranges)
        if source := trials.bundle.data_folder(name, "fp32"):
            gate.data_folders = source, self._scratch
        for kind in CALIBRATED_KINDS:
            if not (reason := trials.reason_not_to_try(name, kind)):
                progress(f"Gating {name} in {kind}")
                gate.run(kind, trials.limit(name, "fp16" if kind == "fp16" else "int8"))
            if reason := reason or trials.reason_not_to_keep(gate, kind):
                left_out[kind] = reason
            else:
                self._files |= gate.files(kind)
            serving: GraphKind = "fp16" if reason and kind == "int8-tensorrt" else kind
            self._precisions[kind][name] = "fp32" if serving in left_out else gate.precision(serving)
            if gate.trial and serving not in left_out:
                self._runners[kind][name] = gate.runner(serving, gate.reports[serving].wider_layers)
        if self._sensitivity and "int8-tensorrt" in gate.reports:
            gate.add_sensitivity()
        unit = trials.unit if gate.trial else "of output"
        return StageReport(graphs=gate.reports, ranges=ranges, unit=unit, left_out=left_out)

    def costs(self) -> dict[GraphKind, float]:
        """What all stages cost together."""
        costs = {}
        for kind in CALIBRATED_KINDS if self._trials.compared_stages else ():
            progress(f"Trying all stages together in {kind}")
            costs[kind] = round(self._trials.cost(self._runners[kind]), 4)
            if costs[kind] >= NOT_FINITE_COST:
                raise SemlinkError(f"The stages overflow in {kind}, though none does alone. Use these weights in FP32.")
        return costs

    def write(self, report: Report) -> None:
        """Replace the graphs of any earlier calibration, but for a lodger's."""
        bundle, manifest, files = self._trials.bundle, self._trials.bundle.manifest, self._files
        if bundle.layout.shares_weights and not manifest.standalone:
            shared = SharedWeights(CHECKPOINT, bundle.read(CHECKPOINT))
            files = {name: shared.stripped(file) if isinstance(file, bytes) else file for name, file in files.items()}
        own = itertools.product((graph_file, data_file), report.stages, CALIBRATED_KINDS)
        stale = {file(stage, kind) for file, stage, kind in own} & (manifest.files.keys() - files.keys())
        manifest.files = {name: digest for name, digest in manifest.files.items() if name not in stale}
        for kind, precisions in self._precisions.items():
            manifest.precisions.setdefault(kind, {}).update(precisions)
        bundle.write({**files, CALIBRATION_REPORT: report.model_dump_json(indent=1).encode() + b"\n"})
        bundle.delete(stale)


def _check_request(bundle: Bundle, method: str) -> None:
    if bundle.is_shipped:
        raise SemlinkError("The shipped bundle is not to be changed. Make a copy with `semlink export`, and use that.")
    check_choice("method", method, METHODS)
    bundle.stages(*bundle.declared_sides)
    if bundle.layout.shares_weights and CHECKPOINT not in bundle.manifest.files:
        raise SemlinkError(f"{bundle.folder} has no checkpoint. Use the whole bundle that it was cut from.")

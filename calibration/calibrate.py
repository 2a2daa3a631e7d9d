"""Adding FP16 and INT8 graphs to a bundle: ranges from real frames, then a quality gate on every graph."""

from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Protocol

import onnx
from pydantic import BaseModel

from ..common.errors import SemlinkError
from ..engines.bundle.bundle import CALIBRATION_REPORT, REFERENCE_TENSORS, Bundle, Files, GraphKind
from ..engines.runner import Runner
from ..engines.stages import Precision
from ..runtime.values.frames import StereoPair
from .gate import Gate, GraphReport
from .graphs.kinds import CALIBRATED_KINDS, GraphMaker
from .graphs.layers import Range
from .methods import METHODS
from .ranges import measure_ranges
from .trials import Trials, affordable, spread

INT8_LIMIT_DB = 0.08
FP16_LIMIT_DB = 0.02
DETECTOR_LIMIT = 0.015
"""The share of a view's pixels that may move into or out of the key area."""
_CODED_PAIRS = 4
_PLAIN_SPREAD = 2.0


class StageReport(BaseModel):
    graphs: dict[GraphKind, GraphReport]
    ranges: dict[str, Range]


class CalibrationReport(BaseModel):
    frames: int
    method: str
    link_cost_db: dict[GraphKind, float]
    """With all of the codec's stages calibrated together."""
    stages: dict[str, StageReport]


class Costs(Protocol):
    def cost(self, runner: Runner) -> float: ...

    def cost_db(self, candidates: Mapping[str, Runner]) -> float: ...


def calibrate(
    bundle: Bundle,
    pairs: Sequence[StereoPair],
    progress: Callable[[str], None] = lambda work: None,
    *,
    method: str = "minmax",
    sensitivity: bool = False,
) -> CalibrationReport:
    """Write the graphs and the report into the bundle. `sensitivity` adds each layer's cost in TensorRT's INT8."""
    check_request(bundle, method)
    check_detail(pairs)
    coded = affordable(bundle, pairs)
    ranges = measure_ranges(bundle, coded, method, progress)
    trials = Trials(bundle, pairs, spread(bundle, coded, _CODED_PAIRS))
    return gate_stages(bundle, ranges, trials, progress, len(pairs), method, sensitivity=sensitivity)


def gate_stages(
    bundle: Bundle,
    ranges: Mapping[str, dict[str, Range]],
    trials: Costs,
    progress: Callable[[str], None],
    frames: int,
    method: str,
    *,
    sensitivity: bool,
) -> CalibrationReport:
    """Write the graphs that pass, and a report that names the `frames` and the `method` behind the ranges."""

    def limit(stage: str, precision: Precision) -> float:
        return DETECTOR_LIMIT if stage == "detector" else FP16_LIMIT_DB if precision == "fp16" else INT8_LIMIT_DB

    gates = run_gates(bundle, ranges, trials.cost, limit, progress, sensitivity)
    files, link_cost_db = passed_graphs(bundle, gates, trials.cost_db, progress)
    stages = {name: StageReport(graphs=gate.reports, ranges=ranges[name]) for name, gate in gates.items()}
    report = CalibrationReport(frames=frames, method=method, link_cost_db=link_cost_db, stages=stages)
    write_calibration(bundle, files, report)
    return report


def run_gates(
    bundle: Bundle,
    ranges: Mapping[str, dict[str, Range]],
    cost: Callable[[Runner], float],
    limit: Callable[[str, Precision], float],
    progress: Callable[[str], None],
    sensitivity: bool,
    left_out: Collection[tuple[str, GraphKind]] = (),
) -> dict[str, Gate]:
    """A stage for which TensorRT's INT8 is `left_out` runs there from its FP16 graph."""
    reference, gates = bundle.arrays(REFERENCE_TENSORS), {}
    for name, stage in bundle.stages().items():
        maker = GraphMaker(onnx.load_from_string(bundle.graph(name, "fp32")), ranges[name])
        gate = gates[name] = Gate(stage, maker, cost, reference)
        for kind in (kind for kind in CALIBRATED_KINDS if (name, kind) not in left_out):
            progress(f"gating {name} in {kind}")
            gate.run(kind, limit(name, "fp16" if kind == "fp16" else "int8"))
        if sensitivity and "int8-tensorrt" in gate.reports:
            gate.add_sensitivity(progress)
    return gates


def passed_graphs(
    bundle: Bundle,
    gates: Mapping[str, Gate],
    cost: Callable[[Mapping[str, Runner]], float],
    progress: Callable[[str], None],
) -> tuple[dict[str, bytes | Path], dict[GraphKind, float]]:
    """Return their files, and what all stages together cost in each kind. The manifest gets their precisions."""
    files: dict[str, bytes | Path] = {}
    costs, precisions = {}, {}
    for kind in CALIBRATED_KINDS:
        progress(f"trying all stages together in {kind}")
        kinds: dict[str, GraphKind] = {name: kind if kind in gate.reports else "fp16" for name, gate in gates.items()}
        runners = {name: gates[name].runner(own, gates[name].reports[own].wider_layers) for name, own in kinds.items()}
        costs[kind] = round(cost(runners), 4)
        precisions[kind] = {name: runner.precision for name, runner in runners.items()}
        for name, own in kinds.items():
            files |= gates[name].files(own)
    bundle.manifest.precisions = precisions
    return files, costs


def write_calibration(bundle: Bundle, graphs: Files, report: BaseModel) -> None:
    bundle.write({**graphs, CALIBRATION_REPORT: report.model_dump_json(indent=1).encode() + b"\n"})


def check_request(bundle: Bundle, method: str) -> None:
    if bundle.is_shipped:
        raise SemlinkError("The shipped bundle is not to be changed. Make a copy with `semlink export`, and use that.")
    if method not in METHODS:
        raise SemlinkError(f"There is no method {method!r}. Choose from {', '.join(METHODS)}.")
    bundle.stages(*bundle.declared_sides)


def check_detail(pairs: Sequence[StereoPair]) -> None:
    if sum(pair.left[::4, ::4].std((0, 1)).max() < _PLAIN_SPREAD for pair in pairs) * 2 >= len(pairs):
        raise SemlinkError("These frames are too plain to calibrate on. Give --data well-exposed frames with detail.")

"""What a part declares for calibration and verification: how to measure what other graphs cost it in real use."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from functools import cached_property, reduce
from operator import or_

import onnx

from ..engines.backend import Backend
from ..engines.backends.cpu.backend import CpuBackend
from ..engines.bundle.bundle import CALIBRATION_REPORT, CHECKPOINT, REFERENCE_TENSORS, Bundle, Files
from ..engines.bundle.shared_weights import SharedWeights
from ..engines.chains import Runners
from ..engines.parts.part import GraphKind
from ..engines.runner import Runner
from ..engines.stages import Precision, Stage
from .footage import Footage, Progress
from .gate import Gate
from .graphs.kinds import CALIBRATED_KINDS, GraphMaker
from .ranges import Ranges, WatchingRunner, median_ranges
from .reports import CalibrationReport, ChangeReport, Check, Report, StageReport

INT8_LIMIT_DB = 0.08
FP16_LIMIT_DB = 0.02
_WHOLE_LIMITS_DB = {"int8": 0.3, "fp16": 0.1, "fp32": 0.02}


class Trials(ABC):
    """Costs are against FP32, and in dB unless a subclass gives its own limits, checks and report."""

    report_type: type[Report] = CalibrationReport
    left_out: Collection[tuple[str, GraphKind]] = ()
    """A stage for which TensorRT's INT8 is left out runs there from its FP16 graph."""

    def __init__(self, bundle: Bundle, footage: Footage, *, is_gating: bool = False) -> None:
        """The gate tries hundreds of graphs, so with `is_gating` a part may use fewer of the frames."""
        self.bundle, self.footage, self.is_gating = bundle, footage, is_gating

    @abstractmethod
    def cost(self, candidates: Mapping[str, Runner]) -> float:
        """What is lost when these stages take the place of the FP32 ones."""

    @cached_property
    def fp32(self) -> Runners:
        return fp32_runners(self.bundle)

    @property
    def frames(self) -> int:
        """How many are behind the ranges."""
        return len(self.footage.pairs)

    @property
    def compared_stages(self) -> Collection[str]:
        """Those that `checks` needs. With none, verification ends with the stages' own checks."""
        return self.bundle.stages(*self.bundle.declared_sides) if self.footage.pairs else ()

    def stage_cost(self, runner: Runner) -> float:
        return self.cost({runner.stage.name: runner})

    def limit(self, stage: str, precision: Precision) -> float:
        """What the gate lets one stage cost."""
        return FP16_LIMIT_DB if precision == "fp16" else INT8_LIMIT_DB

    def ranges(self, watchers: Mapping[str, WatchingRunner], progress: Progress) -> Ranges:
        """Run the watchers as their stages really run, and return what they saw."""
        self.cost(watchers)
        return median_ranges(watchers)

    def checks(self, runners: Mapping[str, Runner], precision: str) -> list[Check]:
        """Check the whole part, with these runners of a backend that reports this precision."""
        limit_db = max(_WHOLE_LIMITS_DB[runner.precision] for runner in runners.values())
        return [Check(f"{self.bundle.part.name}: dB lost", precision, self.cost(runners), limit_db)]

    def calibrate(self, progress: Progress, method: str, *, sensitivity: bool) -> Report:
        """Write the graphs that pass the gate, and the report, into the bundle."""
        bundle, gates = self.bundle, {}
        progress(f"measuring the {bundle.part.title}'s ranges")
        graphs, reference = (
            {name: bundle.graph(name, "fp32") for name in bundle.stages()},
            bundle.arrays(REFERENCE_TENSORS),
        )
        watchers = {name: WatchingRunner(stage, graphs[name], method) for name, stage in bundle.stages().items()}
        ranges = self.ranges(watchers, progress)
        del watchers
        for name, stage in bundle.stages().items():
            maker = GraphMaker(onnx.load_from_string(graphs[name]), ranges[name])
            gate = gates[name] = Gate(stage, maker, self.stage_cost, reference)
            for kind in (kind for kind in CALIBRATED_KINDS if (name, kind) not in self.left_out):
                progress(f"gating {name} in {kind}")
                gate.run(kind, self.limit(name, "fp16" if kind == "fp16" else "int8"))
            if sensitivity and "int8-tensorrt" in gate.reports:
                gate.add_sensitivity(progress)
        files, costs = self._passed_graphs(gates, progress)
        stages = {name: StageReport(graphs=gate.reports, ranges=ranges[name]) for name, gate in gates.items()}
        fields = {"frames": self.frames, "method": method, "stages": stages, self.report_type.costs_field: costs}
        return self.write(files, self.report_type.model_validate(fields))

    def write(self, graphs: Files, report: Report) -> Report:
        if self.bundle.layout.shares_weights and not self.bundle.manifest.standalone:
            graphs = SharedWeights(CHECKPOINT, self.bundle.read(CHECKPOINT)).stripped_files(graphs)
        self.bundle.write({**graphs, CALIBRATION_REPORT: report.model_dump_json(indent=1).encode() + b"\n"})
        return report

    def _passed_graphs(self, gates: Mapping[str, Gate], progress: Progress) -> tuple[Files, dict[GraphKind, float]]:
        """Return their files, and what all stages together cost in each kind. The manifest gets their precisions."""
        files, costs, precisions = {}, {}, {}
        for kind in CALIBRATED_KINDS:
            progress(f"trying all stages together in {kind}")
            runners = {}
            for name, gate in gates.items():
                own: GraphKind = kind if kind in gate.reports else "fp16"
                runners[name] = gate.runner(own, gate.reports[own].wider_layers)
                files.update(gate.files(own))
            costs[kind] = round(self.cost(runners), 4)
            precisions[kind] = {name: runner.precision for name, runner in runners.items()}
        # A lodger's stay.
        earlier = self.bundle.manifest.precisions
        self.bundle.manifest.precisions = {kind: earlier.get(kind, {}) | own for kind, own in precisions.items()}
        return files, costs


class QualityTrials(Trials):
    """For a part whose work has a score in dB."""

    @abstractmethod
    def score_db(self, runners: Runners) -> float:
        """Do the part's work on the footage with these stages and chains. Higher is better."""

    def cost(self, candidates: Mapping[str, Runner]) -> float:
        return self._fp32_db - self.score_db(self.fp32 | candidates)

    @cached_property
    def _fp32_db(self) -> float:
        return self.score_db(self.fp32)


class ChangeTrials(Trials):
    """For a part that finds things. A cost is the share of those that changes."""

    report_type = ChangeReport
    limits: Mapping[Precision, float]
    measure = "share changed"

    def limit(self, stage: str, precision: Precision) -> float:
        return self.limits[precision]

    def checks(self, runners: Mapping[str, Runner], precision: str) -> list[Check]:
        # Twice the gate's limit, which was met on the calibration frames and not on these.
        limit = 2 * max(self.limits[runner.precision] for runner in runners.values())
        return [Check(f"{self.bundle.part.name}: {self.measure}", precision, self.cost(runners), limit)]


class GivenRunners(Backend):
    """Puts runners under a real transmitter or receiver. They go unchecked, so the reference has no say in ranges."""

    name = "calibration"

    def __init__(self, bundle: Bundle, runners: Mapping[str, Runner]) -> None:
        super().__init__(bundle)
        self._runners = runners

    def for_bundle(self, bundle: Bundle) -> Backend:
        return CpuBackend(bundle, "fp32")

    def load(self, stage: Stage) -> Runner:
        return self._runners[stage.name]

    def runner(self, stage: Stage) -> Runner:
        return self.load(stage)


def fp32_runners(bundle: Bundle) -> Runners:
    return reduce(or_, map(CpuBackend(bundle, "fp32").runners, bundle.declared_sides))

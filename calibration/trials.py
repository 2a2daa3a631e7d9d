"""What a part declares for calibration and verification: how to measure what other graphs cost it on real footage."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import or_
from pathlib import Path

import onnx

from ..common.progress import progress
from ..engines.backend import Backend
from ..engines.backends.cpu.backend import CpuBackend
from ..engines.bundle.bundle import REFERENCE_TENSORS, Bundle
from ..engines.chains import Runners
from ..engines.checks import Check
from ..engines.runner import Runner
from ..engines.stages import GraphKind, Precision, Stage
from ..runtime.inputs.images import IMAGE_SUFFIXES
from ..runtime.inputs.sources import open_source
from ..runtime.inputs.video import timed_pictures
from ..runtime.values.frames import Image, StereoPair
from .gate import NOT_FINITE_COST, Gate, GraphMaker
from .graphs.layers import Range
from .ranges import Ranges, WatchingRunner
from .reports import CostUnit

INT8_LIMIT_DB = 0.08
FP16_LIMIT_DB = 0.02
Pictures = Iterable[tuple[Image, float]]
"""Each with its time in seconds."""


@dataclass(frozen=True)
class Footage:
    pairs: Sequence[StereoPair] = ()
    """For the parts that take stereo views."""
    pictures: Pictures | None = None
    """For the others: one view's video, from its start."""


def read_footage(
    data: Sequence[Path], bundles: Iterable[Bundle], frames: int, *, spread: bool, mono: bool = False
) -> Footage:
    """Take the first `frames` pairs, or `spread` them evenly. Where no part takes views, one video is taken whole."""
    source, takes_views = open_source(data, mono=mono), any(bundle.part.takes_views for bundle in bundles)
    if not takes_views and len(data) == 1 and data[0].is_file() and data[0].suffix.lower() not in IMAGE_SUFFIXES:
        return Footage((), ((image, start_s) for image, start_s, _ in timed_pictures(data[0])))
    stride, pairs = max(1, (source.frames or 0) // frames) if spread else 1, []
    for pair in itertools.islice(open_source(data, mono=mono), 0, stride * frames, stride) if takes_views else ():
        progress("Reading frames")
        pairs.append(pair)
    return Footage(pairs, ((pair.left, pair.time_s or 0.0) for pair in source))


class Trials(ABC):
    """Costs are against FP32."""

    unit: CostUnit = "dB"
    measure = "dB lost"
    """What verification calls the cost."""
    stage_limits: Mapping[Precision, float] = {"int8": INT8_LIMIT_DB, "fp16": FP16_LIMIT_DB}
    """What the gate lets one stage cost."""
    whole_limits: Mapping[Precision, float] = {"int8": 0.3, "fp16": 0.1, "fp32": 0.02}
    """What verification lets all cost together, on frames that the gate never saw."""
    range_percentile = 50
    """Of the calls' own ranges. With the median, one odd frame cannot coarsen the scale of all."""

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
        """Those that `cost` runs. With none, verification ends with the stages' own checks."""
        return self.bundle.stages(*self.bundle.declared_sides) if self.footage.pairs else ()

    def stage_cost(self, runner: Runner) -> float:
        return self.cost({runner.stage.name: runner})

    def limit(self, stage: str, precision: Precision) -> float:
        return self.stage_limits[precision]

    def reason_not_to_try(self, stage: str, kind: GraphKind) -> str | None:
        """A wider graph then runs in that kind's place."""
        return None

    def reason_not_to_keep(self, gate: Gate, kind: GraphKind) -> str | None:
        """Likewise, once the graph has passed."""
        return None

    def watchers(self, method: str) -> dict[str, WatchingRunner]:
        stages = self.bundle.stages().items()
        return {name: WatchingRunner(stage, self.bundle.graph(name, "fp32"), method) for name, stage in stages}

    def watch(self, watchers: Mapping[str, WatchingRunner]) -> None:
        """Run the watchers as their stages really run."""
        self.cost(watchers)

    def ranges(self, watchers: Mapping[str, WatchingRunner]) -> Ranges:
        self.watch(watchers)
        return {name: watcher.ranges(self.range_percentile) for name, watcher in watchers.items()}

    def gate(self, stage: Stage, ranges: Mapping[str, Range]) -> Gate:
        maker = GraphMaker(onnx.load_from_string(self.bundle.graph(stage.name, "fp32")), ranges)
        trial = self.stage_cost if stage.name in self.compared_stages else None
        return Gate(stage, maker, trial, self.bundle.arrays(REFERENCE_TENSORS))

    def check(self, runners: Mapping[str, Runner], precision: str) -> Check:
        """Check the whole part, with these runners of a backend that reports this precision."""
        cost, limit = self.cost(runners), max(self.whole_limits[runner.precision] for runner in runners.values())
        return Check(
            f"{self.bundle.part.name}: {self.measure}", precision, cost if cost < NOT_FINITE_COST else None, limit
        )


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

"""Building a bundle's engines for a target."""

import logging
import statistics
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import cast, get_args

import numpy as np

from ...common.errors import SemlinkError, check_choice
from ...common.progress import progress
from ..backends.cpu.backend import CpuBackend, TensorRtGraphsOnCpu
from ..backends.tensorrt.backend import RtxBackend, TensorRtBackend, recipe_for
from ..backends.tensorrt.lane import Lane
from ..backends.tensorrt.machine import jetson_model
from ..backends.tensorrt.runner import TensorRtRunner
from ..bundle.bundle import TENSORRT_GRAPHS, Bundle
from ..bundle.engine_store import Recipe
from ..bundle.packing import pack_sides
from ..chains import Chain
from ..checks import check_against_reference
from ..lint import check_graph
from ..runner import Runner, Tensors
from ..stages import GraphKind, Precision, Side, Stage
from ..targets import GPU_TARGETS, MAX_BATCH_PAIRS, TARGETS, USUAL_SIZE, Target
from .sizing import Sizing, size_stage

_WARM_UP_RUNS, _MAX_TIMED_RUNS, _TIMING_S = 2, 30, 0.3
_SLOW_RUN_S = 3.0
"""Warming up makes little difference to a run as long as this."""
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BuiltStage:
    engine: Path | None
    """None where the engine is still to be built, on the board."""
    precision: Precision
    run_ms: dict[str, float]
    """Measured for each precision that was tried, on one batch of constant inputs. Empty where nothing can run."""
    sizing: Sizing


@dataclass(frozen=True)
class Build:
    stages: dict[str, BuiltStage]
    packed: Path | None = None
    """The bundle to copy to a Jetson."""
    fused: dict[str, Path] = field(default_factory=dict)
    """The engine of each chain that runs as one."""


@dataclass(frozen=True)
class _Request:
    bundle: Bundle
    precision: str
    size: tuple[int, int] | None
    batch: int

    def built(self, stage: Stage, kind: GraphKind, engine: Path | None, run_ms: dict[str, float]) -> BuiltStage:
        sizing = size_stage(self.bundle, stage, kind, self.size or USUAL_SIZE, self.batch)
        return BuiltStage(engine, self.bundle.precision(stage.name, kind), run_ms, sizing)

    def candidates(self, target: Target, stage: Stage) -> Sequence[Precision]:
        if self.precision == "auto" and self.bundle.is_calibrated:
            has_int8 = self.bundle.stored_kind(stage.name, "int8-tensorrt") == "int8-tensorrt"
            return target.candidates(stage.name) if has_int8 else ("fp16",)
        chosen = TensorRtGraphsOnCpu(self.bundle, self.precision).precision
        return [precision for precision in TENSORRT_GRAPHS if precision == chosen]

    def run_ms(self, runner: Runner) -> float:
        lengths = self.bundle.layout.usual_lengths(runner.stage, self.batch, self.size or USUAL_SIZE)
        inputs = {spec.name: np.ones(spec.shape_at(lengths), spec.dtype) for spec in runner.stage.inputs}
        times_s, end_s = list[float](), time.perf_counter() + _TIMING_S
        while len(times_s) < _MAX_TIMED_RUNS and (len(times_s) <= _WARM_UP_RUNS or time.perf_counter() < end_s):
            times_s.append(_run_s(runner, inputs))
            if times_s[0] > _SLOW_RUN_S:
                return round(1e3 * times_s[0], 3)
        return round(1e3 * statistics.median(times_s[_WARM_UP_RUNS:]), 3)


def _run_s(runner: Runner, inputs: Tensors) -> float:
    """A GPU's time leaves out the copies, which are the same for every candidate and mostly absent in use."""
    if isinstance(runner, TensorRtRunner):
        return runner.timed_on_gpu(inputs).compute / 1e3
    start_s = time.perf_counter()
    runner(inputs)
    return time.perf_counter() - start_s


def build(
    bundle: Bundle,
    target: str,
    *,
    precision: str = "auto",
    size: tuple[int, int] | None = None,
    batch: int = 1,
    side: str | None = None,
    out: Path | None = None,
    standalone: bool = False,
) -> Build:
    """A GPU's engines take views up to `size`, and up to `batch` pairs. The CPU's take any, and are tried on those.

    `standalone` engines are for another program: one for each stage, with the types that the stage declares.
    """
    check_choice("target", target, TARGETS)
    if target == "triton":
        raise SemlinkError("A Triton repository is written by `build_repository`.")
    check_batch(batch)
    gpu, request = GPU_TARGETS.get(target), _Request(bundle, precision, size, batch)
    is_elsewhere = gpu is not None and gpu.board is not None and jetson_model() is None
    if out is not None and not is_elsewhere:
        raise SemlinkError(
            "--out is for Triton, or a Jetson target off its board. Other engines are kept with their bundle."
        )
    sides = chosen_sides(bundle, target, side)
    stages = bundle.stages(*sides)
    chains = [chain for chain in bundle.chains(*sides).values() if not standalone and _can_be_fused(bundle, chain)]
    if gpu is None:
        built = {name: _for_cpu(request, stage) for name, stage in stages.items()}
        return Build(built, fused={chain.name: CpuBackend(bundle, precision).build(chain) for chain in chains})
    if is_elsewhere:
        planned = {name: _for_board(request, gpu, stage) for name, stage in stages.items()}
        return Build(planned, pack_sides(bundle, sides, out or Path(f"semlink-{target}")))
    backend = (RtxBackend if gpu.library == RtxBackend.library else TensorRtBackend)(bundle, precision)
    gpu = replace(gpu, narrow=()) if standalone else gpu
    results = {name: _for_gpu(request, gpu, backend, stage) for name, stage in stages.items()}
    backend.store.extend_plan({name: recipe for name, (recipe, _) in results.items()})
    built = {name: each for name, (_, each) in results.items()}
    # Ahead of time there is no GPU to say whether fusing pays.
    tried = {} if isinstance(backend, RtxBackend) else {each.name: _fused(request, each, built) for each in chains}
    return Build(built, fused={name: engine for name, engine in tried.items() if engine})


def parts_to_build(parts: Mapping[str, Bundle], target: str, side: str | None) -> dict[str, Bundle]:
    """Those that serve either side, and those with a stage on a side that the first of the others is built for."""
    sided = {name: bundle for name, bundle in parts.items() if not bundle.part.serves_either_side}
    sides = set(chosen_sides(next(iter((sided or parts).values())), target, side))
    left_out = [name for name, bundle in sided.items() if sides.isdisjoint(bundle.declared_sides)]
    return {name: bundle for name, bundle in parts.items() if name not in left_out} or dict(parts)


def check_batch(batch: int) -> None:
    if not 1 <= batch <= MAX_BATCH_PAIRS:
        raise SemlinkError(f"The batch must be from 1 to {MAX_BATCH_PAIRS} pairs; got {batch}.")


def chosen_sides(bundle: Bundle, target: str, side: str | None) -> tuple[Side, ...]:
    check_choice("side", "both" if side is None else side, (*get_args(Side), "both"))
    if side == "both" or bundle.part.serves_either_side:
        return bundle.declared_sides
    gpu = GPU_TARGETS.get(target)
    usual_sides = [each for each in bundle.manifest.sides if gpu is None or each in gpu.sides]
    return (cast(Side, side),) if side else tuple(usual_sides or bundle.manifest.sides)


def _can_be_fused(bundle: Bundle, chain: Chain) -> bool:
    """A user's own graph may have another opset, and a large one has its weights in a file of its own."""
    names = [stage.name for stage in chain.stages]
    return not any(name in bundle.manifest.user_stages or bundle.data_folder(name, "fp32") for name in names)


def _for_cpu(request: _Request, stage: Stage) -> BuiltStage:
    progress(f"Building {stage.name}")
    backend = CpuBackend(request.bundle, request.precision)
    check_graph(stage.name, request.bundle.graph(stage.name, "fp32"))
    engine = backend.build(stage)
    kind = backend.kind(stage)
    return request.built(stage, kind, engine, {kind: request.run_ms(backend.load(stage))})


def _for_board(request: _Request, target: Target, stage: Stage) -> BuiltStage:
    progress(f"Checking {stage.name}")
    kinds = [TENSORRT_GRAPHS[precision] for precision in request.candidates(target, stage)]
    for kind in kinds:
        check_graph(stage.name, request.bundle.graph(stage.name, kind))
    return request.built(stage, kinds[0], None, {})


def _for_gpu(request: _Request, target: Target, backend: TensorRtBackend, stage: Stage) -> tuple[Recipe, BuiltStage]:
    """Of the candidates that build and give the reference outputs, keep the fastest."""
    recipes = [recipe_for(target, each, request.size, request.batch) for each in request.candidates(target, stage)]
    run_ms: dict[str, float] = {}
    # Ahead of time there is no GPU to ask, so the target's first choice stands.
    if not isinstance(backend, RtxBackend):
        backend.environment  # noqa: B018 - having no GPU at all is no reason to try the next precision.
        for recipe in recipes:
            try:
                run_ms[recipe.precision] = _tried_ms(request, backend, stage, recipe)
            except SemlinkError as error:
                if recipe is recipes[-1] and not run_ms:
                    raise
                _log.warning("Leaving out %s in %s. %s", stage.name, recipe.precision, error)
    best = min(recipes, key=lambda recipe: run_ms.get(recipe.precision, np.inf))
    engine = backend.build(stage, best).path
    return best, request.built(stage, TENSORRT_GRAPHS[best.precision], engine, run_ms)


def _fused(request: _Request, chain: Chain, built: Mapping[str, BuiltStage]) -> Path | None:
    """Its engine, if that builds, gives the reference outputs and is no slower than its stages in turn."""
    backend = TensorRtBackend(request.bundle, request.precision)
    recipe, in_turn_ms = backend.recipe(chain), sum(min(built[stage.name].run_ms.values()) for stage in chain.stages)
    engine = backend.engine(chain, recipe).path
    try:
        if _tried_ms(request, backend, chain, recipe) <= in_turn_ms:
            return engine
    except SemlinkError as error:
        _log.warning("The stages of %s will run in turn. %s", chain.name, error)
    engine.unlink(missing_ok=True)
    return None


def _tried_ms(request: _Request, backend: TensorRtBackend, stage: Stage, recipe: Recipe) -> float:
    backend.build(stage, recipe)
    lane = Lane()
    try:
        runner = backend.open_engine(stage, recipe, lane)
        check_against_reference(runner, backend.reference, exact=recipe.precision == runner.precision == "fp32")
        return request.run_ms(runner)
    finally:
        lane.close()

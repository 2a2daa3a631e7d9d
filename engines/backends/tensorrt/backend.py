"""The TensorRT backends: finding each stage's engine, and building it where there is none that fits."""

import logging
from collections.abc import Iterable
from functools import cached_property

from ....common.progress import progress
from ...backend import Backend
from ...bundle.bundle import TENSORRT_GRAPHS, Bundle
from ...bundle.engine_store import EngineStore, Recipe, read_sealed
from ...chains import Chain, narrowest, stages_in
from ...lint import check_graph, first_fault, for_tensorrt
from ...runner import Runner
from ...stages import GraphKind, Precision, Stage
from ...targets import GPU_TARGETS, USUAL_SIZE, Target
from ..rewrites import fused, narrow_edges
from .builder import Job, run_job
from .lane import Lane
from .library import check_driver, import_tensorrt
from .machine import this_machine
from .runner import BuiltEngine, TensorRtRunner

_log = logging.getLogger(__name__)


def recipe_for(target: Target, precision: Precision, size: tuple[int, int] | None = None, batch: int = 1) -> Recipe:
    return Recipe(
        target=target.name,
        precision=precision,
        workspace_mb=target.workspace_mb,
        usual_size=size or USUAL_SIZE,
        largest_size=size or target.largest_size,
        batch=batch,
        narrow=target.narrow,
    )


class TensorRtBackend(Backend):
    name = "tensorrt"
    graphs = TENSORRT_GRAPHS
    library = "tensorrt"
    use_graphs = True

    def __init__(self, bundle: Bundle, precision: str = "auto") -> None:
        super().__init__(bundle, precision)
        self.trt = import_tensorrt(self.library)
        self.store = EngineStore(bundle, self.library)
        self._recipes = self._planned_recipes(precision == "auto" and bundle.is_calibrated)
        in_use = {recipe.precision for recipe in self._recipes.values()}
        self.precision = in_use.pop() if len(in_use) == 1 else "mixed"

    @cached_property
    def environment(self) -> str:
        """All that an engine is tied to, beyond its graph and recipe."""
        lane = Lane()
        lane.close()
        check_driver(self.library, lane.cuda.driver_version)
        return f"TensorRT {self.trt.__version__} on {lane.cuda.gpu}"

    def obstacle(self, bundle: Bundle) -> str | None:
        return first_fault(bundle.graph(name, "fp32") for name in bundle.stages())

    def kind(self, stage: Stage) -> GraphKind:
        return self.bundle.stored_kind(stage.name, TENSORRT_GRAPHS[self._recipes[stage.name].precision])

    def recipe(self, stage: Stage) -> Recipe:
        """A chain's is that of its last stage, but each of its stages keeps its own precision."""
        return self._recipes[stages_in(stage)[-1].name]

    def fuses(self, chain: Chain) -> bool:
        """`build` keeps a chain's engine only where it is no slower than those of its stages."""
        return self.engine(chain, self.recipe(chain)).path.is_file()

    def load(self, stage: Stage, lane: Lane | None = None) -> Runner:
        lane, recipe = lane or Lane(), self.recipe(stage)
        if not self.engine(stage, recipe).path.is_file():
            _log.warning("No engine of %s fits %s. Building one, which may take minutes.", stage.name, self.environment)
            self.build(stage, recipe)
        return self.open_engine(stage, recipe, lane)

    def _load_together(self, stages: Iterable[Stage]) -> dict[str, Runner]:
        """They share a stream, so each reads the outputs of those before it in place."""
        lane = Lane()
        return {stage.name: self._checked(self.load(stage, lane)) for stage in stages}

    def open_engine(self, stage: Stage, recipe: Recipe, lane: Lane) -> Runner:
        return TensorRtRunner(stage, self.engine(stage, recipe), self.trt, lane, use_graphs=self.use_graphs)

    def build(self, stage: Stage, recipe: Recipe) -> BuiltEngine:
        """Build the engine, unless a whole one is there already."""
        built, kinds = self.engine(stage, recipe), self._kinds(stage, recipe)
        if read_sealed(built.path):
            return built
        name = f"{stage.name} in {built.precision if isinstance(stage, Chain) else recipe.precision}"
        progress(f"Building {name}")
        models = {each: for_tensorrt(self.bundle.graph(each.name, kind)) for each, kind in kinds.items()}
        model = fused(stage, models) if isinstance(stage, Chain) else models[stage]
        narrow_edges(model, built.recipe.narrow)
        check_graph(name, graph := model.SerializeToString())
        data_folder = self.bundle.data_folder(stage.name, TENSORRT_GRAPHS[recipe.precision])
        usual = self.bundle.layout.usual_lengths(stage, recipe.batch, recipe.usual_size)
        job = Job(
            library=self.library,
            data_folder=data_folder and data_folder.resolve(),
            engine=built.path.resolve(),
            timing_cache=self.store.timing_cache(self.environment).resolve(),
            workspace_mb=recipe.workspace_mb,
            profile={
                spec.name: (built.limits[spec.name][0], spec.shape_at(usual), built.limits[spec.name][1])
                for spec in stage.inputs
            },
        )
        run_job(job, graph, name)
        return built

    def default_target(self) -> Target:
        return this_machine()

    def _planned_recipes(self, choose: bool) -> dict[str, Recipe]:
        plan, target, recipes = self.store.plan(), self.default_target(), {}
        asked = next(precision for precision, kind in self.graphs.items() if kind == self._kind)
        for name in self.bundle.stages():
            recipe = plan.get(name) or recipe_for(target, target.candidates(name)[0])
            recipes[name] = recipe if choose else recipe.model_copy(update={"precision": asked})
        return recipes

    def _kinds(self, stage: Stage, recipe: Recipe) -> dict[Stage, GraphKind]:
        if isinstance(stage, Chain):
            return {each: self.kind(each) for each in stage.stages}
        return {stage: self.bundle.stored_kind(stage.name, TENSORRT_GRAPHS[recipe.precision])}

    def engine(self, stage: Stage, recipe: Recipe) -> BuiltEngine:
        smallest, largest = self.bundle.layout.length_limits(stage, recipe.batch, recipe.largest_size)
        kinds = {each.name: kind for each, kind in self._kinds(stage, recipe).items()}
        precision = narrowest(self.bundle.precision(*each) for each in kinds.items())
        may_narrow = recipe.narrow if precision != "fp32" and self.bundle.part.takes_views else ()
        narrow = tuple(name for name in stage.input_names + stage.output_names if name in may_narrow)
        recipe = recipe.model_copy(update={"narrow": narrow})
        return BuiltEngine(
            self.store.path(stage.name, kinds, recipe, self.environment),
            recipe,
            precision,
            {spec.name: (spec.shape_at(smallest), spec.shape_at(largest)) for spec in stage.inputs + stage.outputs},
            self.bundle.part.takes_views,
        )


class RtxBackend(TensorRtBackend):
    """TensorRT for RTX builds with no GPU, and finishes compiling on whichever RTX card loads the engine."""

    name = "tensorrt-rtx"
    library = "tensorrt_rtx"
    # It swaps in faster kernels while it runs, and a captured graph would keep the first ones.
    use_graphs = False

    @cached_property
    def environment(self) -> str:
        return f"TensorRT for RTX {self.trt.__version__}"

    def default_target(self) -> Target:
        return GPU_TARGETS["rtx"]

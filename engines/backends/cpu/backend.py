"""The ONNX Runtime backend on the CPU."""

import hashlib
import platform
from collections.abc import Mapping
from contextlib import nullcontext
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ....common.cores import background_worker, thread_count
from ....common.errors import SemlinkError
from ....common.files import staged
from ...backend import Backend
from ...bundle.bundle import TENSORRT_GRAPHS, Bundle
from ...chains import Chain, narrowest, stages_in
from ...runner import Runner, Tensors
from ...stages import GraphKind, Precision, Stage
from .library import import_onnxruntime

if TYPE_CHECKING:
    from onnxruntime import InferenceSession, SessionOptions

_ERRORS_ONLY = 3


@cache
def _share_one_arena() -> None:
    """Stages run in turn, so one arena serves them all, with less memory and a warmer cache."""
    onnxruntime = import_onnxruntime()
    memory = onnxruntime.OrtMemoryInfo(
        "Cpu", onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, onnxruntime.OrtMemType.DEFAULT
    )
    onnxruntime.create_and_register_allocator(memory, onnxruntime.OrtArenaCfg({"arena_extend_strategy": 1}))


def session_options(data_folder: Path | None = None, *, has_brief_layers: bool = False) -> "SessionOptions":
    """`data_folder` holds the graph's external data, if it has any."""
    _share_one_arena()
    options = import_onnxruntime().SessionOptions()
    options.log_severity_level = _ERRORS_ONLY
    options.intra_op_num_threads = thread_count()
    # A pattern is kept for every frame size ever seen, so memory would grow with a source of mixed sizes.
    options.enable_mem_pattern = has_brief_layers
    options.add_session_config_entry("session.use_env_allocators", "1")
    # A spinning worker would take its core from the stages that read, code and write meanwhile.
    options.add_session_config_entry("session.intra_op.allow_spinning", str(int(has_brief_layers)))
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if data_folder:
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(data_folder))
    return options


def cpu_session(graph: bytes, options: "SessionOptions") -> "InferenceSession":
    return import_onnxruntime().InferenceSession(graph, options, ["CPUExecutionProvider"])


class SessionRunner(Runner):
    def __init__(self, stage: Stage, precision: Precision, session: "InferenceSession") -> None:
        super().__init__(stage, precision)
        self._session = session

    def _run(self, inputs: Tensors) -> list[NDArray[Any]]:
        return self._session.run(self.stage.output_names, {name: np.asarray(each) for name, each in inputs.items()})


class OnnxRunner(SessionRunner):
    def __init__(
        self,
        stage: Stage,
        precision: Precision,
        graph: bytes,
        kind: GraphKind = "fp32",
        data_folder: Path | None = None,
    ) -> None:
        options = session_options(data_folder, has_brief_layers=stage.has_brief_layers)
        if kind in ("fp16", "int8-tensorrt"):
            from ..rewrites import rounding_like_fp16  # Importing onnx would slow every start.

            graph = rounding_like_fp16(graph)
            # Rounded as on a GPU, then multiplied in float: the CPU's own kernels can saturate on full weights.
            options.add_session_config_entry("session.disable_quant_qdq", "1")
        load = partial(cpu_session, graph, options)
        with background_worker("semlink-loading") as worker:
            super().__init__(stage, precision, worker.submit(load).result() if stage.gives_way else load())
        self._turn = nullcontext()

    @property
    def on_cpu(self) -> Runner:
        return self


def runner_on_cpu(bundle: Bundle, stage: Stage, kind: GraphKind) -> Runner:
    name, kind = stage.name, bundle.stored_kind(stage.name, kind)
    return OnnxRunner(
        stage, bundle.precision(name, kind), bundle.graph(name, kind), kind, bundle.data_folder(name, kind)
    )


class TensorRtGraphsOnCpu(Backend):
    """Runs the graphs that are meant for TensorRT, slowly, so that their quality can be measured with no GPU."""

    name = "tensorrt-on-cpu"
    graphs = TENSORRT_GRAPHS

    def load(self, stage: Stage) -> Runner:
        return runner_on_cpu(self.bundle, stage, self._kind)


class CpuBackend(Backend):
    """Runs a stage's engine where one is built, and otherwise optimises its graph while loading."""

    name = "onnxruntime"
    graphs: Mapping[Precision, GraphKind] = {"int8": "int8", "fp32": "fp32"}

    def load(self, stage: Stage) -> Runner:
        engine = self.engine_path(stage)
        if not engine.is_file():
            return runner_on_cpu(self.bundle, stage, self._kind)
        try:
            return self._loaded(stage, engine)
        except Exception as error:  # ONNX Runtime's errors share no narrower base.
            raise SemlinkError(f"The engine {engine} is damaged. Delete it, or run `semlink build` again.") from error

    def fuses(self, chain: Chain) -> bool:
        """Only once built. Fusing while loading would add more to the start than it takes from a hundred frames."""
        return self.engine_path(chain).is_file()

    def build(self, stage: Stage) -> Path:
        """Save a stage or a chain with its layers fused, once that has passed the reference check."""
        engine, data_folder = self.engine_path(stage), self.bundle.data_folder(stage.name, self._kind)
        with staged(engine) as scratch:
            options = session_options(data_folder)
            if data_folder:
                options.add_session_config_entry(
                    "session.optimized_model_external_initializers_file_name", engine.with_suffix(".data").name
                )
            # The last level lays weights out for one processor model, so it is left until loading.
            options.graph_optimization_level = import_onnxruntime().GraphOptimizationLevel.ORT_ENABLE_EXTENDED
            options.optimized_model_filepath = str(scratch)
            cpu_session(self._graph(stage), options)
            self._checked(self._loaded(stage, scratch))
        return engine

    def engine_path(self, stage: Stage) -> Path:
        """The name holds all that the engine depends on, so a stale one is never found."""
        hashes = " ".join(self.bundle.graph_hash(each.name, self._kind) for each in stages_in(stage))
        key = hashlib.sha256(f"{hashes} {import_onnxruntime().__version__} {platform.machine()}".encode()).hexdigest()
        return self.bundle.engine_folder / "cpu" / f"{stage.name}-{self.precision}-{key[:16]}.engine"

    def _graph(self, stage: Stage) -> bytes:
        if not isinstance(stage, Chain):
            return self.bundle.graph(stage.name, self._kind)
        from onnx import load_from_string  # Importing onnx would slow every start.

        from ..rewrites import fused

        models = {each: load_from_string(self.bundle.graph(each.name, self._kind)) for each in stage.stages}
        return bytes(fused(stage, models).SerializeToString())

    def _loaded(self, stage: Stage, engine: Path) -> Runner:
        precision = narrowest(self.bundle.precision(each.name, self._kind) for each in stages_in(stage))
        return OnnxRunner(stage, precision, engine.read_bytes(), data_folder=engine.parent)

"""Running one TensorRT engine."""

import logging
import math
import time
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....common.errors import SemlinkError
from ...bundle.engine_store import Recipe, read_sealed
from ...runner import Runner, Tensors
from ...stages import Precision, Stage
from .builder import Shape
from .cuda import Cuda, GpuMemoryError, Graph
from .lane import Buffer, Lane
from .library import error_log, speaks_of_memory

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BuiltEngine:
    path: Path
    recipe: Recipe
    precision: Precision
    limits: dict[str, tuple[Shape, Shape]]
    """The smallest and the largest shape of each input and output."""
    takes_views: bool = True


@dataclass(frozen=True)
class GpuTimes:
    """In milliseconds. `enqueue` is the host's time, and the others are the GPU's."""

    upload: float
    enqueue: float
    compute: float
    download: float


@dataclass(eq=False)
class _Loaded:
    """TensorRT's objects, apart from the runner so that the lane can drop them in order, in its context."""

    runtime: Any = None
    engine: Any = None
    context: Any = None
    graph: Graph | None = None

    def drop(self) -> None:
        if self.graph:
            self.graph.destroy()
        self.graph = self.context = self.engine = self.runtime = None


@dataclass(frozen=True, eq=False)
class DeviceTensor:
    shape: Shape
    dtype: np.dtype[Any]
    buffer: Buffer
    maker: "TensorRtRunner"
    call: int

    def check_fresh(self) -> None:
        if self.call != self.maker.calls:
            raise ValueError(f"This output of {self.maker.stage.name} was overwritten by its next call.")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        start_s = time.perf_counter()
        with self.maker.lane.entered():
            self.check_fresh()
            array = self.buffer.download(self.shape, self.dtype)
        # The stream runs on after a call returns, so the wait for it falls here.
        self.maker.busy_s += time.perf_counter() - start_s
        return np.asarray(array, dtype)


class TensorRtRunner(Runner):
    def __init__(self, stage: Stage, built: BuiltEngine, trt: ModuleType, lane: Lane, *, use_graphs: bool) -> None:
        super().__init__(stage, built.precision)
        self.lane, self.calls = lane, 0
        self._built, self._errors, self._use_graphs = built, error_log(trt).messages, use_graphs
        self._loaded = _Loaded()
        self._bound: list[tuple[Shape, int]] = []
        self._output_shapes: list[Shape] = []
        self._buffers = {
            spec.name: Buffer(lane, math.prod(built.limits[spec.name][1]) * np.dtype(spec.dtype).itemsize)
            for spec in stage.inputs + stage.outputs
        }
        with lane.entered():
            lane.cleanups.callback(self._loaded.drop)
            self._load(trt)

    def close(self) -> None:
        """This closes the other stages of its lane too."""
        self.lane.close()

    def timed_on_gpu(self, inputs: Tensors) -> GpuTimes:
        """Run on host arrays, then again between CUDA events. As in trtexec, the copies start from pinned memory."""
        with self._turn:
            outputs = self(inputs)
            sizes_in = [(self._buffers[name], inputs[name].nbytes) for name in self.stage.input_names]
            sizes_out = [(self._buffers[name], output.nbytes) for name, output in outputs.items()]
            with self.lane.entered() as cuda:
                cuda.record(0)
                for buffer, size_bytes in sizes_in:
                    cuda.upload(buffer.address, buffer.staging(size_bytes))
                cuda.record(1)
                start_s = time.perf_counter()
                self._enqueue(cuda)
                enqueue_ms = 1e3 * (time.perf_counter() - start_s)
                cuda.record(2)
                for buffer, size_bytes in sizes_out:
                    cuda.download(buffer.staging(size_bytes), buffer.address)
                cuda.record(3)
                self.lane.synchronize()
                return GpuTimes(cuda.elapsed_ms(0, 1), enqueue_ms, cuda.elapsed_ms(1, 2), cuda.elapsed_ms(2, 3))

    def _load(self, trt: ModuleType) -> None:
        loaded, path = self._loaded, self._built.path
        self._errors.clear()
        loaded.runtime = trt.Runtime(error_log(trt))
        plan = read_sealed(path)
        loaded.engine = loaded.runtime.deserialize_cuda_engine(plan) if plan else None
        if speaks_of_memory(" ".join(self._errors)):
            raise GpuMemoryError(f"loading {self.stage.name}")
        count = 0 if loaded.engine is None else loaded.engine.num_io_tensors
        if {loaded.engine.get_tensor_name(index) for index in range(count)} != self._buffers.keys():
            raise SemlinkError(
                f"The engine {path} is damaged, or was not built here for this stage. Delete it, and run "
                f"`semlink build --target {self._built.recipe.target}` on this machine."
            )
        loaded.context = loaded.engine.create_execution_context()
        if loaded.context is None:
            raise GpuMemoryError(f"loading {self.stage.name}")

    def _run(self, inputs: Tensors) -> list[Any]:
        self._check_profile(inputs)
        with self.lane.entered() as cuda:
            bound = [(tensor.shape, self._address(name, tensor)) for name, tensor in inputs.items()]
            self.calls += 1
            if bound != self._bound:
                # TensorRT does its set-up for new shapes in the first run, which therefore cannot be captured.
                self._bind(bound)
            elif self._use_graphs and self._loaded.graph is None:
                self._capture(cuda)
            self._enqueue(cuda)
        return [
            DeviceTensor(shape, np.dtype(spec.dtype), self._buffers[spec.name], self, self.calls)
            for spec, shape in zip(self.stage.outputs, self._output_shapes, strict=True)
        ]

    def _enqueue(self, cuda: Cuda) -> None:
        if self._loaded.graph:
            self._loaded.graph.launch()
        else:
            self._require(self._loaded.context.execute_async_v3(cuda.stream_handle))

    def _check_profile(self, inputs: Tensors) -> None:
        for name, tensor in inputs.items():
            smallest, largest = self._built.limits[name]
            if not all(low <= side <= high for low, side, high in zip(smallest, tensor.shape, largest, strict=True)):
                recipe = self._built.recipe
                if not self._built.takes_views:
                    raise SemlinkError(
                        f"The engine of {self.stage.name} takes {name!r} from {list(smallest)} to {list(largest)}; "
                        f"got {list(tensor.shape)}. Use a window that the preset allows, or --backend onnxruntime."
                    )
                raise SemlinkError(
                    f"These frames are outside the profile of the engines, which take views up to "
                    f"{recipe.largest_size[0]}x{recipe.largest_size[1]}, {recipe.batch} at a time. Run "
                    f"`semlink build --target {recipe.target} --size WIDTHxHEIGHT` with the size of a view."
                )

    def _address(self, name: str, tensor: Any) -> int:
        if isinstance(tensor, DeviceTensor) and tensor.maker.lane is self.lane:
            tensor.check_fresh()
            return tensor.buffer.address
        return self._buffers[name].upload(np.asarray(tensor))

    def _bind(self, bound: list[tuple[Shape, int]]) -> None:
        context, self._bound = self._loaded.context, []
        # A context must not change under work that is still queued, and a graph dies with the shapes that it saw.
        self.lane.synchronize()
        if self._loaded.graph:
            self._loaded.graph.destroy()
            self._loaded.graph = None
        for name, (shape, address) in zip(self.stage.input_names, bound, strict=True):
            self._require(context.set_input_shape(name, shape) and context.set_tensor_address(name, address))
        for name in self.stage.output_names:
            self._require(context.set_tensor_address(name, self._buffers[name].address))
        self._output_shapes = [tuple(context.get_tensor_shape(name)) for name in self.stage.output_names]
        self._bound = bound

    def _capture(self, cuda: Cuda) -> None:
        self._loaded.graph = cuda.capture(lambda: self._loaded.context.execute_async_v3(cuda.stream_handle))
        if self._loaded.graph is None:
            self._use_graphs = False
            _log.info("The stage %s runs without a CUDA graph, through %s.", self.stage.name, cuda.name)

    def _require(self, succeeded: bool) -> None:
        if not succeeded:
            cause = self._errors[-1] if self._errors else "it gave no reason"
            if speaks_of_memory(cause):
                raise GpuMemoryError(f"running {self.stage.name}")
            raise SemlinkError(f"TensorRT could not run {self.stage.name}: {cause.rstrip('.')}. Run `semlink doctor`.")

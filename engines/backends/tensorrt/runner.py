"""Running one TensorRT engine."""

import logging
import math
import time
from collections.abc import Callable, Sequence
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
from .cuda import Cuda, GpuMemoryError, Graph, Shape
from .lane import Buffer, Lane, copy_into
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
    """As declared. Its buffer's may be narrower."""
    buffer: Buffer
    version: int
    maker: Runner

    def check_fresh(self) -> None:
        if self.version != self.buffer.version:
            raise ValueError(f"This output of {self.maker.stage.name} was overwritten by a later call.")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(_fetched([self], DeviceTensor.copied)[0], dtype)

    def borrowed(self) -> NDArray[Any]:
        """In pinned memory, as it crossed the bus."""
        return _fetched([self], lambda tensor: tensor.buffer.lent(tensor.shape))[0]

    def copied(self) -> NDArray[Any]:
        """Once it has been downloaded."""
        copy_into(array := np.empty(self.shape, self.dtype), self.buffer.staged(self.shape))
        return array


def _fetched(tensors: Sequence[DeviceTensor], read: Callable[[DeviceTensor], NDArray[Any]]) -> list[NDArray[Any]]:
    """Bring outputs of one runner to the host, with one wait."""
    start_s, lane = time.perf_counter(), tensors[0].buffer.lane
    with lane.entered():
        for tensor in tensors:
            tensor.check_fresh()
            tensor.buffer.queue_download(tensor.shape)
        lane.synchronize()
        arrays = list(map(read, tensors))
    # The stream runs on after a call returns, so the wait for it falls here.
    tensors[0].maker.busy_s += time.perf_counter() - start_s
    return arrays


class TensorRtRunner(Runner):
    def __init__(self, stage: Stage, built: BuiltEngine, trt: ModuleType, lane: Lane, *, use_graphs: bool) -> None:
        super().__init__(stage, built.precision)
        # A lane's stages share their buffers, and so take turns with each other too.
        self.lane, self._turn = lane, lane.lock
        self._built, self._errors, self._use_graphs = built, error_log(trt), use_graphs
        self._loaded = _Loaded()
        self._input_shapes: list[Shape] = []
        self._output_shapes: list[Shape] = []
        self._buffers = {
            spec.name: lane.buffer(
                spec.name,
                math.prod(built.limits[spec.name][1]),
                "float16" if spec.name in built.recipe.narrow else spec.dtype,
            )
            for spec in stage.inputs + stage.outputs
        }
        with lane.entered():
            lane.cleanups.callback(self._loaded.drop)
            self._load(trt)

    def __call__(self, tensors: Tensors) -> dict[str, NDArray[Any]]:
        with self._turn:
            outputs = self.resident(tensors)
            return dict(zip(outputs, _fetched(list(outputs.values()), DeviceTensor.copied), strict=True))

    def close(self) -> None:
        """This closes the other stages of its lane too."""
        self.lane.close()

    def timed_on_gpu(self, inputs: Tensors) -> GpuTimes:
        """Run on host arrays, then again between CUDA events. As in trtexec, the copies start from pinned memory."""
        with self._turn:
            outputs = self(inputs)
            with self.lane.entered() as cuda:
                cuda.record(0)
                for name in self.stage.input_names:
                    self._buffers[name].queue_upload(inputs[name].shape)
                cuda.record(1)
                start_s = time.perf_counter()
                self._enqueue(cuda)
                enqueue_ms = 1e3 * (time.perf_counter() - start_s)
                cuda.record(2)
                for name, output in outputs.items():
                    self._buffers[name].queue_download(output.shape)
                cuda.record(3)
                self.lane.synchronize()
                return GpuTimes(cuda.elapsed_ms(0, 1), enqueue_ms, cuda.elapsed_ms(1, 2), cuda.elapsed_ms(2, 3))

    def _load(self, trt: ModuleType) -> None:
        loaded, path = self._loaded, self._built.path
        self._errors.messages.clear()
        try:
            loaded.runtime = trt.Runtime(self._errors)
        except TypeError as error:  # How pybind11 reports a constructor that failed.
            raise SemlinkError(
                f"TensorRT could not start: {self._errors.cause(error)}. Run `semlink doctor`."
            ) from error
        plan = read_sealed(path)
        loaded.engine = loaded.runtime.deserialize_cuda_engine(plan) if plan else None
        if speaks_of_memory(self._errors.cause()):
            raise GpuMemoryError(f"loading {self.stage.name}")
        count = 0 if loaded.engine is None else loaded.engine.num_io_tensors
        if {loaded.engine.get_tensor_name(index) for index in range(count)} != self._buffers.keys():
            said = f" ({self._errors.cause()})" if self._errors.messages else ""
            raise SemlinkError(
                f"The engine {path} is damaged, or was not built here for this stage{said}. Delete it, and run "
                f"`semlink build --target {self._built.recipe.target}` on this machine."
            )
        loaded.context = loaded.engine.create_execution_context()
        self._require(loaded.context is not None)

    def _run(self, inputs: Tensors) -> list[Any]:
        self._check_profile(inputs)
        with self.lane.entered() as cuda:
            for name, tensor in inputs.items():
                if isinstance(tensor, DeviceTensor) and tensor.buffer is self._buffers[name]:
                    tensor.check_fresh()
                else:
                    self._buffers[name].upload(np.asarray(tensor))
            if (shapes := [tensor.shape for tensor in inputs.values()]) != self._input_shapes:
                # TensorRT does its set-up for new shapes in the first run, which therefore cannot be captured.
                self._bind(shapes)
            elif self._use_graphs and self._loaded.graph is None:
                self._capture(cuda)
            self._enqueue(cuda)
        outputs = []
        for spec, shape in zip(self.stage.outputs, self._output_shapes, strict=True):
            buffer = self._buffers[spec.name]
            buffer.version += 1
            outputs.append(DeviceTensor(shape, np.dtype(spec.dtype), buffer, buffer.version, self))
        return outputs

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

    def _bind(self, shapes: list[Shape]) -> None:
        context, self._input_shapes = self._loaded.context, []
        # A context must not change under work that is still queued, and a graph dies with the shapes that it saw.
        self.lane.synchronize()
        if self._loaded.graph:
            self._loaded.graph.destroy()
            self._loaded.graph = None
        for name, shape in zip(self.stage.input_names, shapes, strict=True):
            self._require(context.set_input_shape(name, shape))
        for name, buffer in self._buffers.items():
            self._require(context.set_tensor_address(name, buffer.address))
        self._output_shapes = [tuple(context.get_tensor_shape(name)) for name in self.stage.output_names]
        self._input_shapes = shapes

    def _capture(self, cuda: Cuda) -> None:
        self._loaded.graph = cuda.capture(lambda: self._loaded.context.execute_async_v3(cuda.stream_handle))
        if self._loaded.graph is None:
            self._use_graphs = False
            _log.info("The stage %s runs without a CUDA graph, through %s.", self.stage.name, cuda.name)

    def _require(self, succeeded: bool) -> None:
        if not succeeded:
            cause = self._errors.cause()
            if speaks_of_memory(cause):
                raise GpuMemoryError(f"running {self.stage.name}")
            raise SemlinkError(f"TensorRT could not run {self.stage.name}: {cause}. Run `semlink doctor`.")

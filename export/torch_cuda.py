"""PyTorch on a GPU, in FP32 or FP16 and with CUDA graphs: the baseline with which TensorRT is compared."""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ..common.errors import SemlinkError
from ..engines.backends.tensorrt.cuda import GpuMemoryError
from ..engines.bundle.bundle import Bundle
from ..engines.chains import Chain, narrowest, stages_in
from ..engines.runner import Runner, Tensors
from ..engines.stages import GraphKind, Precision, Stage
from .torch_backend import TorchBackend

_log = logging.getLogger(__name__)
_capturing = threading.Lock()
"""PyTorch captures every graph on one stream."""


@dataclass(frozen=True, eq=False)
class _Resident:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    tensor: Tensor
    maker: Runner

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        start_s = time.perf_counter()
        array = self.tensor.to("cpu", copy=True).numpy()
        self.maker.busy_s += time.perf_counter() - start_s
        return np.asarray(array, dtype)


def captured(work: Callable[[], None]) -> Callable[[], None]:
    """Record `work` as a CUDA graph, without running it, and return what replays it."""
    graph = torch.cuda.CUDAGraph()
    with _capturing, torch.cuda.graph(graph, capture_error_mode="thread_local"):
        work()
    return graph.replay


class TorchCudaRunner(Runner):
    """Runs a stage or a whole chain. Its second call at one size is captured, and later ones are replayed."""

    def __init__(self, stage: Stage, modules: Mapping[Stage, tuple[nn.Module, Precision]], device: str) -> None:
        super().__init__(stage, narrowest(precision for _, precision in modules.values()))
        self._modules, self._device, self._use_graphs = modules, device, True
        self.close()

    def close(self) -> None:
        self._inputs: dict[str, Tensor] = {}
        self._outputs: list[Tensor] = []
        self._replay: Callable[[], None] | None = None

    def _run(self, inputs: Tensors) -> list[Any]:
        try:
            with torch.inference_mode():
                is_warm = [each.shape for each in self._inputs.values()] == [each.shape for each in inputs.values()]
                if not is_warm:
                    self.close()
                self._upload(inputs)
                if is_warm and self._use_graphs and self._replay is None:
                    self._capture()
                (self._replay or self._forward)()
        except torch.cuda.OutOfMemoryError as error:
            self.close()
            raise GpuMemoryError(f"running {self.stage.name}") from error
        return [
            _Resident(tuple(tensor.shape), np.dtype(spec.dtype), tensor, self)
            for spec, tensor in zip(self.stage.outputs, self._outputs, strict=True)
        ]

    def _upload(self, inputs: Mapping[str, Any]) -> None:
        for name, given in inputs.items():
            source = (
                given.tensor if isinstance(given, _Resident) else torch.from_numpy(np.require(given, None, ["C", "W"]))
            )
            if name not in self._inputs:
                self._inputs[name] = torch.empty_like(source, device=self._device)
            self._inputs[name].copy_(source)

    def _capture(self) -> None:
        try:
            self._replay = captured(self._forward)
        except RuntimeError as error:  # As when a module makes a tensor from Python's numbers.
            self._use_graphs = False
            _log.warning("%s runs without a CUDA graph: %s", self.stage.name, str(error).partition("\n")[0])

    def _forward(self) -> None:
        tensors = dict(self._inputs)
        for stage, (module, precision) in self._modules.items():
            # A graph would keep pointing at weights that the cache had let go.
            with torch.autocast(self._device, torch.float16, precision == "fp16", cache_enabled=False):
                made = module(*(tensors[name] for name in stage.input_names))
            for spec, tensor in zip(stage.outputs, made if isinstance(made, tuple) else [made], strict=True):
                tensors[spec.name] = tensor.to(getattr(torch, spec.dtype)).contiguous()
        self._outputs = [tensors[name] for name in self.stage.output_names]


class TorchCudaBackend(TorchBackend):
    """In FP16, a stage that calibration left in FP32 stays there."""

    name = "torch-cuda"
    graphs: Mapping[Precision, GraphKind] = {"fp16": "fp16", "fp32": "fp32"}
    device = "cuda"

    def __init__(self, bundle: Bundle, precision: str = "auto") -> None:
        super().__init__(bundle, precision)
        if self.device == "cuda" and not torch.cuda.is_available():
            raise SemlinkError(
                f"PyTorch {torch.__version__} finds no GPU. Install NVIDIA's driver and a CUDA build of PyTorch, "
                "or use --backend torch."
            )
        # TF32 has FP16's ten bits, with which FP32 stages fail their checks.
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False

    def fuses(self, chain: Chain) -> bool:
        return all(self.module(stage) is not None for stage in chain.stages)

    def load(self, stage: Stage) -> Runner:
        modules = {}
        for each in stages_in(stage):
            if (module := self.module(each)) is None:
                return super().load(stage)
            modules[each] = module.to(self.device), self.bundle.precision(each.name, self.kind(each))
        return TorchCudaRunner(stage, modules, self.device)

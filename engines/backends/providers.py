"""ONNX Runtime on a GPU, through its CUDA and TensorRT providers."""

import ctypes
import os
import re
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import redirect_stdout
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ...common.errors import SemlinkError
from ..backend import Backend
from ..bundle.bundle import TENSORRT_GRAPHS, Bundle
from ..lint import first_fault, for_tensorrt
from ..runner import Runner, Tensors
from ..stages import GraphKind, Precision, Stage
from ..targets import USUAL_SIZE
from .cpu.backend import session_options
from .cpu.library import import_onnxruntime
from .tensorrt.cuda import GpuMemoryError
from .tensorrt.library import import_tensorrt, speaks_of_memory
from .tensorrt.machine import this_machine

if TYPE_CHECKING:
    from onnxruntime import InferenceSession, OrtValue

SWAP_TO_GPU = "pip uninstall -y onnxruntime onnxruntime-gpu && pip install 'onnxruntime-gpu[cuda,cudnn]'"
_CUDA = "CUDAExecutionProvider"
_TF32 = "NVIDIA_TF32_OVERRIDE"
_MAX_BATCH_PAIRS = 2
_CAUSE_CHARACTERS = 400
_TENSORRT_10 = "For TensorRT 10, run in semlink's checkout: pip install '.[onnxruntime-tensorrt]'."
_FIXES = {
    "libcuda.so": "Install NVIDIA's driver.",
    "libnvinfer": _TENSORRT_10,
    "libnvonnxparser": _TENSORRT_10,
    "": "For CUDA and cuDNN, run: pip install 'onnxruntime-gpu[cuda,cudnn]'.",
}


def _missing_libraries(library: Path) -> list[str]:
    """Those that it links to, and that are neither on the loader's path nor loaded already."""
    missing = []
    listing = subprocess.run(["ldd", library], capture_output=True, text=True, check=False).stdout
    for name in dict.fromkeys(re.findall(r"(\S+) => not found", listing)):
        try:
            ctypes.CDLL(name)
        except OSError:
            missing.append(name)
    return missing


@dataclass(frozen=True, eq=False)
class _BoundTensor:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    value: "OrtValue"
    maker: Runner

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        start_s = time.perf_counter()
        array = np.array(self.value.numpy(), dtype)
        self.maker.busy_s += time.perf_counter() - start_s
        return array


class BindingRunner(Runner):
    """With I/O binding, outputs stay on `device` for the next stage."""

    def __init__(self, stage: Stage, precision: Precision, session: "InferenceSession", device: str) -> None:
        super().__init__(stage, precision)
        self._session, self._device = session, device

    def _run(self, inputs: Tensors) -> list[Any]:
        binding = self._session.io_binding()
        on_host = {name: np.ascontiguousarray(t) for name, t in inputs.items() if not isinstance(t, _BoundTensor)}
        try:
            for name, tensor in inputs.items():
                if isinstance(tensor, _BoundTensor):
                    binding.bind_ortvalue_input(name, tensor.value)
                else:
                    binding.bind_cpu_input(name, on_host[name])
            for name in self.stage.output_names:
                binding.bind_output(name, self._device)
            binding.synchronize_inputs()
            self._session.run_with_iobinding(binding)
            binding.synchronize_outputs()
        except RuntimeError as error:
            if speaks_of_memory(str(error)) or "Failed to allocate memory" in str(error):
                raise GpuMemoryError(f"running {self.stage.name}") from error
            raise SemlinkError(f"ONNX Runtime could not run {self.stage.name}: {error}") from error
        return [
            _BoundTensor(tuple(value.shape()), np.dtype(spec.dtype), value, self)
            for spec, value in zip(self.stage.outputs, binding.get_outputs(), strict=True)
        ]


class CudaProviderBackend(Backend):
    name = "onnxruntime-cuda"
    graphs: Mapping[Precision, GraphKind] = {"fp16": "fp16", "fp32": "fp32"}
    provider, device, library = _CUDA, "cuda", "cuda"

    def __init__(self, bundle: Bundle, precision: str = "auto") -> None:
        super().__init__(bundle, precision)
        if self.provider not in import_onnxruntime().get_available_providers():
            raise SemlinkError(f"This ONNX Runtime has no {self.provider}. Swap it for the GPU one: {SWAP_TO_GPU}")
        self._find_libraries()

    def load(self, stage: Stage) -> Runner:
        onnxruntime, graph = import_onnxruntime(), self._graph(stage)
        options = session_options(self.bundle.data_folder(stage.name, self._kind))
        options.log_severity_level = 4
        if self._kind == "int8-tensorrt":
            # Its own rewrites of quantised layers are for CPUs, and TensorRT refuses them.
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        try:
            session = onnxruntime.InferenceSession(graph, options, self._providers(stage), enable_fallback=False)
        except Exception as error:  # ONNX Runtime's errors share no narrower base.
            raise self._not_loaded(stage, " ".join(str(error).split())[-_CAUSE_CHARACTERS:]) from error
        if self.provider not in session.get_providers():
            raise self._not_loaded(stage, "it would have run on the CPU")
        return BindingRunner(stage, self.bundle.precision(stage.name, self._kind), session, self.device)

    def _not_loaded(self, stage: Stage, cause: str) -> SemlinkError:
        library = Path(import_onnxruntime().capi.__path__[0]) / f"libonnxruntime_providers_{self.library}.so"
        if missing := _missing_libraries(library):
            fixes = dict.fromkeys(
                next(fix for start, fix in _FIXES.items() if name.startswith(start)) for name in missing
            )
            cause = f"it lacks {', '.join(missing)}, and would have run on the CPU. {' '.join(fixes)}"
        return SemlinkError(
            f"ONNX Runtime could not load {stage.name} with its {self.provider}: {cause.rstrip('.')}. "
            "--backend onnxruntime runs without it."
        )

    def _graph(self, stage: Stage) -> bytes:
        return self.bundle.graph(stage.name, self._kind)

    def _find_libraries(self) -> None:
        """Those that pip installs are not on the loader's path."""
        with redirect_stdout(sys.stderr):
            import_onnxruntime().preload_dlls()

    def _providers(self, stage: Stage) -> list[tuple[str, dict[str, object]]]:
        return [(_CUDA, {"use_tf32": 0})]


class TensorRtProviderBackend(CudaProviderBackend):
    name = "onnxruntime-tensorrt"
    graphs = TENSORRT_GRAPHS
    provider, library = "TensorrtExecutionProvider", "tensorrt"

    def load(self, stage: Stage) -> Runner:
        """The provider builds while it loads. It has no option against TF32, whose ten bits fail the FP32 checks."""
        before, os.environ[_TF32] = os.environ.get(_TF32), "0"
        try:
            return super().load(stage)
        finally:
            # TensorRT wants it the same when an engine runs as when it was built, and other backends build without it.
            del os.environ[_TF32]
            os.environ.update({_TF32: before} if before else {})

    def obstacle(self, bundle: Bundle) -> str | None:
        return first_fault(bundle.graph(name, "fp32") for name in bundle.stages())

    def _graph(self, stage: Stage) -> bytes:
        return bytes(for_tensorrt(super()._graph(stage)).SerializeToString())

    def _find_libraries(self) -> None:
        super()._find_libraries()
        if find_spec("tensorrt"):
            import_tensorrt("tensorrt")

    def _providers(self, stage: Stage) -> list[tuple[str, dict[str, object]]]:
        """With neither its FP16 nor its INT8 option on, the provider keeps the types that the graph has."""
        target = this_machine()
        # The provider's own cache key leaves out the weights.
        graph_hash = self.bundle.graph_hash(stage.name, self._kind)
        key = f"{stage.name}-{graph_hash[:16]}-{import_onnxruntime().__version__}-no-tf32"
        cache = self.bundle.engine_folder / self.name / key
        cache.mkdir(parents=True, exist_ok=True)
        options: dict[str, object] = {
            "trt_engine_cache_enable": True,
            "trt_engine_cache_path": str(cache),
            "trt_max_workspace_size": target.workspace_mb * 2**20,
        }
        shortest, longest = self.bundle.layout.length_limits(stage, _MAX_BATCH_PAIRS, target.largest_size)
        usual = self.bundle.layout.usual_lengths(stage, 1, USUAL_SIZE)
        for bound, lengths in (("min", shortest), ("opt", usual), ("max", longest)):
            shapes = (f"{spec.name}:{'x'.join(map(str, spec.shape_at(lengths)))}" for spec in stage.inputs)
            options[f"trt_profile_{bound}_shapes"] = ",".join(shapes)
        return [(self.provider, options), *super()._providers(stage)]

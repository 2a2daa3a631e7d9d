"""The other ways to run the same networks, against which semlink's own are timed."""

from pathlib import Path

from ...common.errors import SemlinkError, needs_extra
from ...engines.backend import Backend, open_backend
from ...engines.backends.cpu.backend import SessionRunner
from ...engines.backends.cpu.library import import_onnxruntime
from ...engines.bundle.bundle import Bundle
from ...engines.runner import Runner
from ...engines.stages import Stage

PLAIN, COMPILED = "onnxruntime-plain", "torch-compile"


class _PlainOnnxRuntime(Backend):
    """The FP32 graphs in sessions with default options."""

    name = PLAIN

    def load(self, stage: Stage) -> Runner:
        graph = self.bundle.graph(stage.name, "fp32")
        session = import_onnxruntime().InferenceSession(graph, providers=["CPUExecutionProvider"])
        return SessionRunner(stage, "fp32", session)


def open_timed_backend(name: str, bundle: Path | None, precision: str) -> Backend:
    """Like `open_backend`, with two more names."""
    if name == PLAIN:
        return _PlainOnnxRuntime(Bundle.open(bundle), precision)
    if name == COMPILED:
        with needs_extra("export", "torch.compile"):
            from .torch_compiled import CompiledBackend
        return CompiledBackend(Bundle.open(bundle), precision)
    return open_backend(name, bundle, precision)


def why_no_torch_cuda() -> str | None:
    try:
        open_backend("torch-cuda")
    except SemlinkError:
        return "it needs a GPU, and a CUDA build of PyTorch"
    return None

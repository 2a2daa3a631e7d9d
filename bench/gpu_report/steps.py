"""What the report runs, the most telling first, since the last may find no time left."""

import math
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from .. import SEMLINK

_CUDA_TESTS = "tests/engines/backends/tensorrt/test_cuda.py"
_CONTRACT_TESTS = "tests/engines/test_contract.py"
_VIDEO_PARTS = ("--part", "link", "--part", "detector", "--part", "predicted")


@dataclass(frozen=True)
class Step:
    name: str
    command: tuple[str, ...]
    limit_s: float
    skipped_because: str | None = None


def semlink(*arguments: object) -> tuple[str, ...]:
    return *SEMLINK, *map(str, arguments), "--json"


def _tests(file: str, marks: str, chosen: str = "") -> tuple[str, ...]:
    return sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", file, "-m", marks, "-k", chosen


def gpu_steps(lacks: Mapping[str, str], scratch: Path) -> Iterator[Step]:
    """`lacks` says why there is no `GPU`, and why each backend cannot run that cannot."""

    def contract(backend: str, limit_s: float, chosen: str, needs: str) -> Step:
        return Step(f"contract: {backend}", _tests(_CONTRACT_TESTS, "gpu", chosen), limit_s, lacks.get(needs))

    no_torch = lacks.get("torch-cuda")
    yield Step("CUDA layer", _tests(_CUDA_TESTS, "gpu"), 45, lacks.get("GPU"))
    yield contract("torch-cuda", 120, "torch-cuda", "torch-cuda")
    yield contract("the TensorRT runner on PyTorch", 120, "torch-engines", "torch-cuda")
    yield _training(scratch, "cuda", no_torch)
    building = semlink("build", "--target", "server", "--precision", "fp16", "--size", "741x500", *_VIDEO_PARTS)
    yield Step("TensorRT's engines", building, 180, lacks.get("tensorrt"))
    present = [name for name in ("tensorrt", "torch-cuda", "onnxruntime-cuda") if name not in lacks]
    for backend in ("tensorrt", "torch-cuda", "onnxruntime-cuda"):
        yield _parity(scratch, backend, lacks.get(backend))
    peers = [] if no_torch else ["torch-cuda", "torch-cuda-fp32"]
    yield _bench(scratch, [*present, ""][0], peers, None if present else "No GPU backend runs here.")
    yield contract("onnxruntime-cuda", 120, "onnxruntime-cuda", "onnxruntime-cuda")
    yield contract("tensorrt", 300, "tensorrt and fp16 and not rtx and not onnxruntime", "tensorrt")
    yield contract("tensorrt-rtx", 120, "tensorrt-rtx and fp16", "tensorrt-rtx")
    yield contract("onnxruntime-tensorrt", 200, "onnxruntime-tensorrt and fp16", "onnxruntime-tensorrt")


def rehearsal_steps(scratch: Path) -> Iterator[Step]:
    """One step of each kind, with the CPU and the test doubles in the place of a GPU, and no limit of its own."""
    steps = (
        Step("CUDA layer", _tests(_CUDA_TESTS, "not gpu"), 0),
        Step("contract", _tests(_CONTRACT_TESTS, "not gpu", "(torch-cuda or torch-engines) and chain"), 0),
        _training(scratch, "cpu"),
        _parity(scratch, "tensorrt-on-cpu"),
        _bench(scratch, "tensorrt-on-cpu", ["onnxruntime-fp32"], None, "--size", "96x64", "--frames", "2"),
    )
    return (replace(step, limit_s=math.inf) for step in steps)


def _training(scratch: Path, device: str, lack: str | None = None) -> Step:
    options = "--data", scratch / "pairs", "--out", scratch / "flow.safetensors", "--steps", 6, "--device", device
    return Step("training", semlink("train", "flow", *options), 60, lack)


def _parity(scratch: Path, backend: str, lack: str | None = None) -> Step:
    options = "--data", scratch / "pairs", "--backend", backend, "--precision", "fp16", *_VIDEO_PARTS
    return Step(f"FP16 parity: {backend}", semlink("verify", *options), 60, lack)


def _bench(scratch: Path, backend: str, peers: list[str], lack: str | None, *more: str) -> Step:
    options = "--backend", backend, "--precision", "fp16", "--only", "link", "--rounds", 3, "--out", scratch / "bench"
    peer_options = [word for peer in peers or ["none"] for word in ("--peer", peer)]
    return Step("bench", semlink("bench", *options, *peer_options, *more), 90, lack)

"""The machines that engines are built for, as data."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from .stages import Precision, Side

USUAL_SIZE = (1242, 375)
MAX_BATCH_PAIRS = 8
SHARE_OF_PEAK = 0.25
"""What estimates expect a module to reach, of both its arithmetic and its memory bandwidth."""
_DEVICE_MODEL = Path("/proc/device-tree/model")


@dataclass(frozen=True)
class Module:
    """A Jetson's GPU at NVIDIA's dense peak figures, outside Super mode."""

    name: str
    int8_tops: float
    fp16_tflops: float
    memory_gb_per_s: float


MODULES = (
    Module("Orin Nano 4 GB", 10, 5, 34),
    Module("Orin Nano 8 GB", 20, 10, 68),
    Module("Orin NX 16 GB", 30, 15, 102),
    Module("AGX Orin 64 GB", 85, 43, 205),
    Module("Thor T5000", 517, 258, 273),
)


@dataclass(frozen=True)
class Target:
    name: str
    workspace_mb: int
    """The builder's cap on scratch memory. A Jetson's GPU shares its memory with everything else."""
    sides: tuple[Side, ...]
    largest_size: tuple[int, int] = (1920, 1200)
    board: str | None = None
    """Part of the model name of the Jetson that it is."""
    library: str = "tensorrt"
    precisions: Mapping[str, Precision] = field(default_factory=lambda: {"analysis": "fp16", "synthesis": "fp16"})
    """Stages for which `auto` has no choice. These are one product each, which memory bounds, so INT8 only costs."""

    def candidates(self, stage: str) -> tuple[Precision, ...]:
        """What `auto` may choose from, the likely winner first."""
        return (self.precisions[stage],) if stage in self.precisions else ("int8", "fp16")


GPU_TARGETS = {
    target.name: target
    for target in (
        Target("orin-nano", 512, ("transmitter",), (1280, 720), "Orin Nano"),
        Target("orin-nx", 1024, ("transmitter",), board="Orin NX"),
        Target("agx-orin", 4096, ("transmitter",), board="AGX Orin"),
        Target("thor", 8192, ("transmitter",), board="Thor"),
        Target("server", 4096, ("transmitter", "receiver")),
        Target("rtx", 4096, ("transmitter", "receiver"), library="tensorrt_rtx"),
    )
}
TARGETS = ("cpu", *GPU_TARGETS, "triton")


def jetson_model() -> str | None:
    model = _DEVICE_MODEL.read_text(errors="replace").strip("\0\n ") if _DEVICE_MODEL.is_file() else ""
    return model if "NVIDIA" in model or "Jetson" in model else None


def this_machine() -> Target:
    model = jetson_model() or ""
    return next((each for each in GPU_TARGETS.values() if each.board and each.board in model), GPU_TARGETS["server"])

"""The machines that engines are built for, as data."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from .stages import Precision, Side

USUAL_SIZE = (1242, 375)
MAX_BATCH_PAIRS = 8
SHARE_OF_PEAK = 0.25
"""What estimates expect a module to reach, of both its arithmetic and its memory bandwidth."""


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
    choices: tuple[Precision, ...] = ("int8", "fp16")
    narrow: tuple[str, ...] = ("latents", "thresholds", "key_thresholds")
    """A view's largest float tensors that cross the bus. They do so as float16, except for an FP32 engine."""

    def candidates(self, stage: str) -> tuple[Precision, ...]:
        """What `auto` may choose from, the likely winner first."""
        return (self.precisions[stage],) if stage in self.precisions else self.choices


GPU_TARGETS = {
    target.name: target
    for target in (
        Target("orin-nano", 512, ("transmitter",), (1280, 720), "Orin Nano"),
        Target("orin-nx", 1024, ("transmitter",), board="Orin NX"),
        Target("agx-orin", 4096, ("transmitter",), board="AGX Orin"),
        Target("thor", 8192, ("transmitter",), board="Thor"),
        Target("server", 4096, ("transmitter", "receiver")),
        # TensorRT for RTX lists INT8 for weights alone.
        Target("rtx", 4096, ("transmitter", "receiver"), library="tensorrt_rtx", choices=("fp16",)),
    )
}
TARGETS = ("cpu", *GPU_TARGETS, "triton")

"""What a stage declares. One declaration drives export, calibration, build and every check.

Tensors are channels-last. The batch axis holds views in the order left, right, left, right. A tensor keeps its name
from the stage that makes it to the stages that take it.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

Precision = Literal["fp32", "fp16", "int8"]
GraphKind = Literal["fp32", "fp16", "int8", "int8-tensorrt"]
"""A CPU and TensorRT each want INT8 in a dialect that the other runs slowly or not at all."""
Side = Literal["transmitter", "receiver"]


@dataclass(frozen=True)
class TensorSpec:
    name: str
    shape: tuple[str | int, ...]
    """A string names an axis whose length changes from call to call."""
    dtype: Literal["float32", "uint8", "int32"] = "float32"

    def shape_at(self, lengths: Mapping[str, int]) -> tuple[int, ...]:
        return tuple(lengths[axis] if isinstance(axis, str) else axis for axis in self.shape)


@dataclass(frozen=True)
class Stage:
    name: str
    side: Side
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    fp32_tolerance: float = 2e-3
    """The largest absolute difference from PyTorch on any output."""
    int8_tolerance: float = 0.25
    """The root mean square difference from PyTorch, as a share of that of the output itself."""
    fp16_tolerance: float = 0.03
    """Likewise."""
    has_brief_layers: bool = False
    """Most take less time than it takes to wake a thread, and it meets only a few shapes."""
    gives_way: bool = False
    """Whether a live picture never waits for it, so that its threads may have a lower priority."""
    sparse_output: str | None = None
    """One that is near 0 but for a few peaks, as scores are, so that its mean error would not show them gone."""
    sorts_rows: bool = False
    """It ranks its outputs' second axis, so the least rounding may swap two rows or bring in another."""

    @property
    def input_names(self) -> list[str]:
        return [tensor.name for tensor in self.inputs]

    @property
    def output_names(self) -> list[str]:
        return [tensor.name for tensor in self.outputs]

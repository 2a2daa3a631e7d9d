"""Each calibrated kind of graph, from a stage's FP32 graph, its ranges, and the layers that are kept wider."""

from collections.abc import Collection
from dataclasses import dataclass

import onnx

from ...engines.parts.part import GraphKind
from .dynamic_cpu import dynamic_int8_from_fp32
from .fp16 import fp16_from_fp32
from .layers import Ranges, layer_names
from .qdq_cpu import int8_from_fp32
from .qdq_tensorrt import tensorrt_int8_from_fp32

CALIBRATED_KINDS: tuple[GraphKind, ...] = ("int8", "fp16", "int8-tensorrt")
"""FP16 comes before TensorRT's INT8, which falls back on it."""


@dataclass(frozen=True)
class GraphMaker:
    fp32: onnx.ModelProto
    ranges: Ranges

    def graph(self, kind: GraphKind, wider: Collection[str], fp32_layers: Collection[str] = ()) -> onnx.ModelProto:
        """The `wider` layers of TensorRT's INT8 run in FP16, but for `fp32_layers`. Those of the others run in FP32."""
        narrow = [layer for layer in layer_names(self.fp32) if layer not in wider]
        if kind == "int8":
            return self._cpu_int8(wider)
        if kind == "fp16":
            return self._fp16(self.fp32, narrow)
        return self._fp16(tensorrt_int8_from_fp32(self.fp32, self.ranges, narrow), set(wider) - set(fp32_layers))

    def _cpu_int8(self, wider: Collection[str]) -> onnx.ModelProto:
        return int8_from_fp32(self.fp32, self.ranges, wider)

    def _fp16(self, model: onnx.ModelProto, layers: Collection[str]) -> onnx.ModelProto:
        return fp16_from_fp32(model, layers)


@dataclass(frozen=True)
class SoundGraphMaker(GraphMaker):
    """For networks of matrix products and attention, whose tensors are in no real units."""

    has_fixed_ranges: bool = False

    def _cpu_int8(self, wider: Collection[str]) -> onnx.ModelProto:
        if self.has_fixed_ranges:
            return super()._cpu_int8(wider)
        return dynamic_int8_from_fp32(self.fp32, set(layer_names(self.fp32)) - set(wider))

    def _fp16(self, model: onnx.ModelProto, layers: Collection[str]) -> onnx.ModelProto:
        return fp16_from_fp32(model, layers, with_attention=True)

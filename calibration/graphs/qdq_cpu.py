"""Writing INT8 into an FP32 graph as quantise and dequantise nodes, in the dialect that CPUs run fast.

The graph is rebuilt from its outputs backwards. Each tensor is asked for either in float or in eight bits, and
whatever lies between two INT8 layers (reshapes, clips, sums, gains) is done in eight bits too.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto

from ...engines.surgery import GraphWriter, attribute
from .layers import CPU_WEIGHT_LIMIT, Range, Ranges, integer_weights, layer_names

_GREY_LEVELS: Range = (0.0, 255.0)
_MOVES = ("Reshape", "Transpose")
_LIMITERS = ("Relu", "Clip", "Round")
"""Quantising to the range of their result does their work."""


def measured_tensors(model: onnx.ModelProto) -> list[str]:
    """The tensors whose ranges `int8_from_fp32` needs."""
    asked: defaultdict[str, Range] = defaultdict(lambda: (0.0, 1.0))
    layers = layer_names(model)
    # Next to a layer that stays in float, other tensors are asked for.
    for float_layers in ((), layers[::2], layers[1::2]):
        int8_from_fp32(model, asked, float_layers)
    return list(asked)


def int8_from_fp32(fp32: onnx.ModelProto, ranges: Ranges, float_layers: Collection[str] = ()) -> onnx.ModelProto:
    """Return a copy with uint8 activations, per-channel int8 weights and int32 biases, but for `float_layers`."""
    writer = _Writer(fp32, ranges, set(layer_names(fp32)) - set(float_layers))
    for output in fp32.graph.output:
        writer.plain(output.name)
    return writer.model()


@dataclass(frozen=True)
class _Quantised:
    name: str
    scale: float
    zero: int
    rgb: bool = False
    """Whether it holds the pixels of a picture."""


class _Writer(GraphWriter):
    def __init__(self, model: onnx.ModelProto, ranges: Ranges, layers: Collection[str]) -> None:
        super().__init__(model)
        self._ranges, self._layers = ranges, layers
        self._written = {*(value.name for value in model.graph.input), *self.constants, ""}
        self._quantised: dict[tuple[str, Range | None], _Quantised] = {}
        self._born_narrow: set[str] = set()
        """The tensors that cost nothing to have in eight bits."""
        for node in model.graph.node:
            if self._keeps_narrow(node):
                self._born_narrow.add(node.output[0])

    def plain(self, name: str) -> str:
        """Write the tensor under its own name and type."""
        if name in self._written:
            return name
        node = self.makers[name]
        self._written.update(node.output)
        if node.op_type == "Cast" and node.attribute[0].i == TensorProto.UINT8:
            self.emit("Identity", [self._narrow(node.input[0], _GREY_LEVELS).name], name)
        elif name in self._born_narrow and node.op_type not in ("Cast", "Mul"):
            self._widened(self._narrow(name), name)
        elif node.op_type == "Shape" and node.input[0] in self._born_narrow:
            self._copy(node, [self._narrow(node.input[0]).name], [name])
        elif node.name in self._layers:
            self._layer(node, name)
        else:
            self._copy(node, [self.plain(source) for source in node.input], node.output)
        return name

    def _keeps_narrow(self, node: NodeProto) -> bool:
        narrow = [name in self._born_narrow for name in node.input]
        if node.op_type == "Cast":
            return not self.makers[node.input[0]].op_type and bool(node.attribute[0].i == TensorProto.FLOAT)
        if node.op_type == "Conv":
            return node.name in self._layers
        if node.op_type == "Add":
            return all(narrow)
        if node.op_type == "Mul":
            gain = self.values(node.input[1]) if node.input[1] in self.constants else np.zeros(0)
            return narrow[0] and gain.size == 1 and gain.item() > 0
        return any(narrow[:1]) and (_moves_values(node) or node.op_type in _LIMITERS)

    def _narrow(self, name: str, limits: Range | None = None) -> _Quantised:
        """Write the tensor in eight bits, spanning `limits` or else its calibrated range."""
        if (name, limits) not in self._quantised:
            self._quantised[name, limits] = self._write_narrow(name, limits)
        return self._quantised[name, limits]

    def _write_narrow(self, name: str, limits: Range | None) -> _Quantised:
        node = self.makers[name]
        if _moves_values(node):
            source = self._narrow(node.input[0], limits)
            moved = self._fresh(name)
            self._copy(node, [source.name, *map(self.plain, node.input[1:])], [moved])
            return replace(source, name=moved)
        if node.op_type in _LIMITERS:
            return self._narrow(node.input[0], limits or self._limited_range(node))
        if name in self._born_narrow and node.op_type == "Cast":
            return _Quantised(node.input[0], 1.0, 0, rgb=True)
        if name in self._born_narrow and node.op_type == "Mul":
            source = self._narrow(node.input[0])
            return replace(source, scale=source.scale * self.values(node.input[1]).item())
        if node.name in self._layers:
            wide = self._layer(node, self._fresh(name))
        elif self._is_narrow_arithmetic(node):
            operands = [self._widened(self._narrow(part)) for part in node.input]
            wide = self.emit(node.op_type, operands, self._fresh(name))
        else:
            wide = self.plain(name)
        low, high = limits or self._ranges[name]
        scale = (max(high, 1e-6) - min(low, 0.0)) / 255
        result = _Quantised(self._fresh(name), scale, round(-min(low, 0.0) / scale))
        self.emit("QuantizeLinear", [wide, *self._grid(result)], result.name)
        return result

    def _is_narrow_arithmetic(self, node: NodeProto) -> bool:
        return (
            node.op_type in ("Add", "Mul")
            and any(name in self._born_narrow for name in node.input)
            and not any(name in self.constants for name in node.input)
        )

    def _limited_range(self, node: NodeProto) -> Range:
        """A clip's own bounds where it has both: they hold for frames and rates that calibration never saw."""
        if node.op_type == "Clip" and len(node.input) == 3 and all(node.input):
            return self.values(node.input[1]).item(), self.values(node.input[2]).item()
        return self._ranges[node.output[0]]

    def _layer(self, node: NodeProto, output: str) -> str:
        source = self._narrow(node.input[0])
        weight, *biases = (self.values(name).astype(np.float64) for name in node.input[1:])
        # A channel with next to no weights would otherwise have a scale at which its bias overflows.
        smallest_scales = np.abs(biases[0]) / source.scale / 2**30 if biases else 0
        integers, scales = integer_weights(weight, CPU_WEIGHT_LIMIT, smallest_scales, rgb=source.rgb)
        inputs = [self._widened(source), self._stored(node, integers, scales, axis=int(node.op_type == "MatMul"))]
        bias_scales = scales * source.scale
        inputs += [self._stored(node, np.rint(bias / bias_scales).astype(np.int32), bias_scales) for bias in biases]
        self._copy(node, inputs, [output])
        return output

    def _stored(self, node: NodeProto, integers: NDArray[Any], scales: NDArray[np.float64], axis: int = 0) -> str:
        parts = (integers, scales.astype(np.float32), np.zeros(len(scales), integers.dtype))
        return self.emit("DequantizeLinear", list(map(self._constant, parts)), self._fresh(node.name), axis=axis)

    def _widened(self, tensor: _Quantised, output: str | None = None) -> str:
        return self.emit("DequantizeLinear", [tensor.name, *self._grid(tensor)], output or self._fresh(tensor.name))

    def _grid(self, tensor: _Quantised) -> list[str]:
        return [self._constant(np.array(tensor.scale, np.float32)), self._constant(np.array(tensor.zero, np.uint8))]

    def _constant(self, value: NDArray[Any]) -> str:
        return self.constant(self._fresh("constant"), value)

    def _fresh(self, stem: str) -> str:
        name = f"{stem.partition('#')[0]}#{len(self._written)}"
        self._written.add(name)
        return name

    def _copy(self, node: NodeProto, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        self.copy(node, inputs, outputs, self._fresh(node.name))


def _moves_values(node: NodeProto) -> bool:
    return node.op_type in _MOVES or (node.op_type == "Resize" and attribute(node, "mode") == b"nearest")

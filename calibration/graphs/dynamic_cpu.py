"""Writing INT8 into a graph of matrix products, for CPUs, with each input's range taken as it runs.

A diffusion network's ranges change with the noise level, so no fixed scale suits every step. ONNX Runtime fuses each
layer, bias included, into one DynamicQuantizeMatMul or MatMulIntegerToFloat.
"""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper

from .fp16 import with_nodes
from .layers import CPU_WEIGHT_LIMIT, integer_weights


def dynamic_int8_from_fp32(fp32: onnx.ModelProto, layers: Collection[str]) -> onnx.ModelProto:
    writer = _Writer(fp32.graph)
    for node in fp32.graph.node:
        if node.name in layers and node.op_type == "MatMul":
            writer.layer(node)
        else:
            writer.nodes.append(node)
    return with_nodes(fp32, _needed(writer.nodes, fp32.graph), writer.constants.values())


class _Writer:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self.nodes: list[NodeProto] = []
        self.constants = {tensor.name: tensor for tensor in graph.initializer}
        self._producers = {name: node for node in graph.node for name in node.output}
        self._written: set[str] = set()

    def layer(self, node: NodeProto) -> None:
        weight = numpy_helper.to_array(self.constants[node.input[1]]).astype(np.float64)
        rounded = integer_weights(weight.T, np.zeros(1), CPU_WEIGHT_LIMIT, rgb=False)
        integers = self._constant(f"{node.name}#weights", rounded.integers.T)
        scales = self._constant(f"{node.name}#scales", rounded.scales.astype(np.float32))
        zeros = self._constant(f"{node.name}#zeros", np.zeros(len(rounded.scales), np.int8))
        origin = self._origin(node.input[0])
        source = self._narrow(node.input[0], origin)
        sums = self._emit("MatMulInteger", [source, integers, f"{origin}#zero", zeros], f"{node.name}#sums")
        wide = self._emit("Cast", [sums], f"{node.name}#wide", to=TensorProto.FLOAT)
        self._emit("Mul", [wide, self._emit("Mul", [f"{origin}#scale", scales], f"{node.name}#unit")], node.output[0])

    def _origin(self, name: str) -> str:
        """The tensor to quantise. A convolution's taps are shifted copies of one, and cost less to copy as bytes."""
        node = self._producers.get(name, NodeProto())
        if node.op_type == "Slice" or self._pads_with_zeros(node):
            return self._origin(node.input[0])
        origins = {self._origin(part) for part in node.input} if node.op_type == "Concat" else set()
        return origins.pop() if len(origins) == 1 else name

    def _pads_with_zeros(self, node: NodeProto) -> bool:
        is_constant = all(attribute.s == b"constant" for attribute in node.attribute)
        return node.op_type == "Pad" and is_constant and not any(node.input[2:])

    def _narrow(self, name: str, origin: str) -> str:
        narrow = f"{name}#uint8#{origin}"
        if narrow in self._written:
            return narrow
        self._written.add(narrow)
        if name == origin:
            outputs = [narrow, f"{origin}#scale", f"{origin}#zero"]
            self.nodes.append(helper.make_node("DynamicQuantizeLinear", [name], outputs, narrow))
            return narrow
        node = self._producers[name]
        inputs = [self._narrow(part, origin) for part in node.input[: None if node.op_type == "Concat" else 1]]
        inputs += [node.input[1], f"{origin}#zero"] if node.op_type == "Pad" else node.input[len(inputs) :]
        self._emit(node.op_type, inputs, narrow)
        self.nodes[-1].attribute.extend(node.attribute)
        return narrow

    def _constant(self, name: str, value: NDArray[Any]) -> str:
        self.constants[name] = numpy_helper.from_array(value, name)
        return name

    def _emit(self, operator: str, inputs: Sequence[str], output: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(operator, inputs, [output], f"{output}#{operator}", **attributes))
        return output


def _needed(nodes: Sequence[NodeProto], graph: onnx.GraphProto) -> list[NodeProto]:
    wanted, kept = {output.name for output in graph.output}, []
    for node in reversed(nodes):
        if wanted.intersection(node.output):
            kept.append(node)
            wanted.update(filter(None, node.input))
    return kept[::-1]

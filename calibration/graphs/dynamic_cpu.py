"""Writing INT8 into a graph of matrix products, for CPUs, with each input's range taken as it runs.

A diffusion network's ranges change with the noise level, so no fixed scale suits every step. ONNX Runtime fuses each
layer, bias included, into one DynamicQuantizeMatMul or MatMulIntegerToFloat.
"""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper

from ...engines.surgery import GraphWriter, attribute
from .layers import CPU_WEIGHT_LIMIT, integer_weights


def dynamic_int8_from_fp32(fp32: onnx.ModelProto, layers: Collection[str]) -> onnx.ModelProto:
    writer = _Writer(fp32)
    for node in fp32.graph.node:
        if node.name in layers and node.op_type == "MatMul":
            writer.layer(node)
        else:
            writer.nodes.append(node)
    writer.drop_unused_nodes()
    return writer.model()


class _Writer(GraphWriter):
    def layer(self, node: NodeProto) -> None:
        weights, steps = integer_weights(self.values(node.input[1]), CPU_WEIGHT_LIMIT)
        integers = self.constant(f"{node.name}#weights", weights)
        scales = self.constant(f"{node.name}#scales", steps.astype(np.float32))
        zeros = self.constant(f"{node.name}#zeros", np.zeros(len(steps), np.int8))
        origin = self._origin(node.input[0])
        source = self._narrow(node.input[0], origin)
        sums = self._emit("MatMulInteger", [source, integers, f"{origin}#zero", zeros], f"{node.name}#sums")
        wide = self._emit("Cast", [sums], f"{node.name}#wide", to=TensorProto.FLOAT)
        self._emit("Mul", [wide, self._emit("Mul", [f"{origin}#scale", scales], f"{node.name}#unit")], node.output[0])

    def _origin(self, name: str) -> str:
        """The tensor to quantise. A convolution's taps are shifted copies of one, and cost less to copy as bytes."""
        node = self.makers[name]
        pads = node.op_type == "Pad" and attribute(node, "mode", b"constant") == b"constant"
        if node.op_type == "Slice" or (pads and not any(node.input[2:])):
            return self._origin(node.input[0])
        origins = {self._origin(part) for part in node.input} if node.op_type == "Concat" else set()
        return origins.pop() if len(origins) == 1 else name

    def _narrow(self, name: str, origin: str) -> str:
        narrow = f"{name}#uint8#{origin}"
        if narrow in self.makers:
            return narrow
        if name == origin:
            outputs = [narrow, f"{origin}#scale", f"{origin}#zero"]
            self.nodes.append(helper.make_node("DynamicQuantizeLinear", [name], outputs, narrow))
        else:
            node = self.makers[name]
            inputs = [self._narrow(part, origin) for part in node.input[: None if node.op_type == "Concat" else 1]]
            inputs += [node.input[1], f"{origin}#zero"] if node.op_type == "Pad" else node.input[len(inputs) :]
            self.copy(node, inputs, [narrow], f"{narrow}#{node.op_type}")
        self.makers[narrow] = self.nodes[-1]
        return narrow

    def _emit(self, operator: str, inputs: Sequence[str], output: str, **attributes: Any) -> str:
        return self.emit(operator, inputs, output, name=f"{output}#{operator}", **attributes)

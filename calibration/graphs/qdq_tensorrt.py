"""Writing INT8 into an FP32 graph in TensorRT's dialect: symmetric int8 before each layer, with biases in float."""

from collections.abc import Collection
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto, helper, numpy_helper

from .fp16 import with_nodes
from .layers import Ranges, integer_weights

_LIMIT = 127


def tensorrt_int8_from_fp32(fp32: onnx.ModelProto, ranges: Ranges, layers: Collection[str]) -> onnx.ModelProto:
    nodes: list[NodeProto] = []
    constants = {tensor.name: tensor for tensor in fp32.graph.initializer}
    results = {node.output[0] for node in fp32.graph.node if node.name in layers}
    layer_inputs = {node.input[0] for node in fp32.graph.node if node.name in layers}
    pixels = _pixel_tensors(fp32.graph)

    def constant(name: str, value: NDArray[Any]) -> str:
        constants[name] = numpy_helper.from_array(value, name)
        return name

    def grid(name: str, scales: NDArray[np.float64]) -> list[str]:
        zeros = np.zeros(scales.shape, np.int8)
        return [constant(f"{name}#scale", scales.astype(np.float32)), constant(f"{name}#zero", zeros)]

    def activation(name: str) -> str:
        if f"{name}#scale" not in constants:
            parameters = grid(name, np.array(max(*map(abs, ranges[name]), 1e-6) / _LIMIT))
            nodes.append(helper.make_node("QuantizeLinear", [name, *parameters], [f"{name}#int8"]))
            nodes.append(helper.make_node("DequantizeLinear", [f"{name}#int8", *parameters], [f"{name}#rounded"]))
        return f"{name}#rounded"

    def weights(node: NodeProto) -> str:
        is_matrix, name = node.op_type == "MatMul", f"{node.name}#weights"
        weight = numpy_helper.to_array(constants[node.input[1]]).astype(np.float64)
        rounded = integer_weights(
            weight.T if is_matrix else weight, np.zeros(1), _LIMIT - 1, rgb=node.input[0] in pixels
        )
        stored = constant(f"{name}#int8", rounded.integers.T if is_matrix else rounded.integers)
        nodes.append(
            helper.make_node("DequantizeLinear", [stored, *grid(name, rounded.scales)], [name], axis=int(is_matrix))
        )
        return name

    for node in fp32.graph.node:
        inputs = list(node.input)
        if node.name in layers:
            inputs[:2] = activation(inputs[0]), weights(node)
        elif node.op_type == "Add" and results.intersection(inputs):
            # With its shortcut in INT8 too, TensorRT fuses a residual sum into the convolution.
            inputs = [activation(name) if name in layer_inputs - results else name for name in inputs]
        nodes.append(helper.make_node(node.op_type, inputs, node.output, node.name))
        nodes[-1].attribute.extend(node.attribute)
    return with_nodes(fp32, nodes, constants.values())


def _pixel_tensors(graph: onnx.GraphProto) -> set[str]:
    """Those that hold an 8-bit input's values, at most rearranged."""
    found = {value.name for value in graph.input if value.type.tensor_type.elem_type == onnx.TensorProto.UINT8}
    for node in graph.node:
        if node.op_type in ("Cast", "Reshape", "Transpose") and node.input[0] in found:
            found.add(node.output[0])
    return found

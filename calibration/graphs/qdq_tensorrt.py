"""Writing INT8 into an FP32 graph in TensorRT's dialect: symmetric int8 before each layer, with biases in float."""

from collections.abc import Collection

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto

from ...engines.surgery import GraphWriter, byte_inputs
from .layers import Ranges, integer_weights

_LIMIT = 127


def tensorrt_int8_from_fp32(fp32: onnx.ModelProto, ranges: Ranges, layers: Collection[str]) -> onnx.ModelProto:
    writer = GraphWriter(fp32)
    results = {node.output[0] for node in fp32.graph.node if node.name in layers}
    layer_inputs = {node.input[0] for node in fp32.graph.node if node.name in layers}
    pixels = _pixel_tensors(fp32.graph)

    def grid(name: str, scales: NDArray[np.float64]) -> list[str]:
        zeros = np.zeros(scales.shape, np.int8)
        return [writer.constant(f"{name}#scale", scales.astype(np.float32)), writer.constant(f"{name}#zero", zeros)]

    def activation(name: str) -> str:
        if f"{name}#scale" not in writer.constants:
            parameters = grid(name, np.array(max(*map(abs, ranges[name]), 1e-6) / _LIMIT))
            narrow = writer.emit("QuantizeLinear", [name, *parameters], f"{name}#int8")
            writer.emit("DequantizeLinear", [narrow, *parameters], f"{name}#rounded")
        return f"{name}#rounded"

    def weights(node: NodeProto) -> str:
        integers, scales = integer_weights(writer.values(node.input[1]), _LIMIT - 1, rgb=node.input[0] in pixels)
        name, axis = f"{node.name}#weights", int(node.op_type == "MatMul")
        stored = writer.constant(f"{name}#int8", integers)
        return writer.emit("DequantizeLinear", [stored, *grid(name, scales)], name, axis=axis)

    for node in fp32.graph.node:
        inputs = list(node.input)
        if node.name in layers:
            inputs[:2] = activation(inputs[0]), weights(node)
        elif node.op_type == "Add" and results.intersection(inputs):
            # With its shortcut in INT8 too, TensorRT fuses a residual sum into the convolution.
            inputs = [activation(name) if name in layer_inputs - results else name for name in inputs]
        writer.copy(node, inputs, node.output, node.name)
    return writer.model()


def _pixel_tensors(graph: onnx.GraphProto) -> set[str]:
    """Those that hold an 8-bit input's values, at most rearranged."""
    found = byte_inputs(graph)
    for node in graph.node:
        if node.op_type in ("Cast", "Reshape", "Transpose") and node.input[0] in found:
            found.add(node.output[0])
    return found

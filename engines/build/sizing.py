"""What a stage needs, counted from its graph: arithmetic, memory, and a roofline estimate of its time on a Jetson."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from ...common.errors import SemlinkError
from ..bundle.bundle import Bundle
from ..bundle.external_data import is_external, weight_bytes
from ..stages import GraphKind, Precision, Stage
from ..targets import MODULES, SHARE_OF_PEAK, Module

_VALUE_BYTES: Mapping[Precision, int] = {"int8": 1, "fp16": 2, "fp32": 4}
_MOST_VALUES = 64
"""A tensor that describes a shape is no larger."""
_FP32_SLOWDOWN = 8
"""Orin's CUDA cores against its tensor cores in FP16."""


@dataclass(frozen=True)
class Sizing:
    gmacs: float
    weights_mb: float
    activations_mb: float
    """The most that is alive at once, unfused and all in FP32, plus the inputs and outputs on device and host."""
    estimate_ms: dict[str, float]
    """By module. It is no measurement."""


def summed(stages: Sequence[Sizing]) -> Sizing:
    """Each engine has its own memory, so that adds up too."""
    return Sizing(
        sum(stage.gmacs for stage in stages),
        sum(stage.weights_mb for stage in stages),
        sum(stage.activations_mb for stage in stages),
        {module.name: sum(stage.estimate_ms[module.name] for stage in stages) for module in MODULES},
    )


def layer_precisions(graph: onnx.GraphProto) -> dict[str, tuple[Precision, int]]:
    """For each convolution or product with weights, by name, their type and their count."""
    stored = {tensor.name: tensor for tensor in graph.initializer}
    stored |= {
        n.output[0]: stored[n.input[0]] for n in graph.node if n.op_type == "DequantizeLinear" and n.input[0] in stored
    }
    names: dict[int, Precision] = {TensorProto.INT8: "int8", TensorProto.FLOAT16: "fp16"}
    return {
        node.name.partition("#")[0]: (names.get(weights.data_type, "fp32"), math.prod(weights.dims))
        for node in graph.node
        if node.op_type in ("Conv", "MatMul", "MatMulInteger") and (weights := stored.get(node.input[1])) is not None
    }


def size_stage(bundle: Bundle, stage: Stage, kind: GraphKind, size: tuple[int, int], pairs: int = 1) -> Sizing:
    lengths = bundle.layout.usual_lengths(stage, pairs, size)
    model = onnx.load_from_string(bundle.graph(stage.name, "fp32"))
    graph, shapes = model.graph, _tensor_shapes(model, {spec.name: spec.shape_at(lengths) for spec in stage.inputs})
    chosen = onnx.load_from_string(bundle.graph(stage.name, kind)).graph
    precisions = layer_precisions(chosen)
    edges = {spec: sorted(spec.shape_at(lengths)) for spec in stage.inputs + stage.outputs}
    edge_bytes = sum(math.prod(shape) * np.dtype(spec.dtype).itemsize for spec, shape in edges.items())
    layers = []
    for node in graph.node:
        if node.op_type in ("Conv", "MatMul", "Gemm"):
            source, weights, result = (shapes.get(name, [0]) for name in (*node.input[:2], node.output[0]))
            macs = math.prod(result) * (math.prod(weights[1:]) if node.op_type == "Conv" else source[-1])
            if not macs:
                raise SemlinkError(f"The size of the layer {node.name} in {stage.name} cannot be worked out.")
            # What is a stage's input or output, with its axes in any order, is counted once, as that.
            inner = [shape for shape in (source, result) if sorted(shape) not in edges.values()]
            precision = precisions.get(node.name, ("fp32", 0))[0]
            layers.append((precision, macs, sum(map(math.prod, (weights, *inner))) * _VALUE_BYTES[precision]))
    # A user's detector takes one view a call.
    calls = 1 if isinstance(stage.inputs[0].shape[0], str) else 2 * pairs
    return Sizing(
        calls * sum(macs for _, macs, _ in layers) / 1e9,
        weight_bytes(chosen) / 1e6,
        (4 * _most_alive(graph, shapes) + 2 * edge_bytes) / 1e6,
        {module.name: calls * _roofline_ms(module, [*layers, ("fp32", 0, edge_bytes)]) for module in MODULES},
    )


def _roofline_ms(module: Module, layers: list[tuple[Precision, int, int]]) -> float:
    """Each layer takes as long as its arithmetic or its memory traffic, whichever is slower."""
    tera_ops = {"int8": module.int8_tops, "fp16": module.fp16_tflops, "fp32": module.fp16_tflops / _FP32_SLOWDOWN}
    at_peak_s = sum(
        max(2 * macs / (1e12 * tera_ops[precision]), moved_bytes / (1e9 * module.memory_gb_per_s))
        for precision, macs, moved_bytes in layers
    )
    return 1e3 * at_peak_s / SHARE_OF_PEAK


def _most_alive(graph: onnx.GraphProto, shapes: Mapping[str, list[int]]) -> int:
    last_use = {name: index for index, node in enumerate(graph.node) for name in node.input}
    alive: dict[str, int] = {}
    most = 0
    for index, node in enumerate(graph.node):
        alive |= {name: math.prod(shapes.get(name, [0])) for name in node.output}
        most = max(most, sum(alive.values()))
        alive = {name: values for name, values in alive.items() if last_use.get(name, 0) > index}
    return most


def _tensor_shapes(model: onnx.ModelProto, inputs: Mapping[str, tuple[int, ...]]) -> dict[str, list[int]]:
    """Without running it. ONNX's inference cannot see past arithmetic on shapes. An unknown length is 0."""
    graph, opsets = model.graph, {entry.domain: entry.version for entry in model.opset_import}
    types = {tensor.name: helper.make_tensor_type_proto(tensor.data_type, tensor.dims) for tensor in graph.initializer}
    types |= {
        value.name: helper.make_tensor_type_proto(value.type.tensor_type.elem_type, inputs[value.name])
        for value in graph.input
        if value.name in inputs
    }
    values: dict[str, NDArray[Any]] = {
        tensor.name: numpy_helper.to_array(tensor)
        for tensor in graph.initializer
        if math.prod(tensor.dims) <= _MOST_VALUES and not is_external(tensor)
    }
    for node in graph.node:
        sources = [name for name in node.input if name]
        if not all(name in types for name in sources):
            continue
        known = {name: values[name] for name in sources if name in values}
        if node.op_type in ("Shape", "Size"):
            known = {sources[0]: np.broadcast_to(np.float32(0), _lengths(types[sources[0]]))}
        schema = onnx.defs.get_schema(node.op_type, opsets[node.domain], node.domain)
        data = {name: numpy_helper.from_array(values[name]) for name in sources if name in values}
        found = onnx.shape_inference.infer_node_outputs(
            schema, node, {name: types[name] for name in sources}, data, opset_imports=list(model.opset_import)
        )
        types |= {name: each for name, each in found.items() if each.tensor_type.HasField("shape")}
        is_small = all(name in types and math.prod(_lengths(types[name])) <= _MOST_VALUES for name in node.output)
        if is_small and known.keys() == set(sources):
            results = ReferenceEvaluator(node, opsets=opsets).run(None, known)
            values |= {name: np.asarray(result) for name, result in zip(node.output, results, strict=True)}
    return {name: _lengths(each) for name, each in types.items()}


def _lengths(tensor_type: onnx.TypeProto) -> list[int]:
    return [axis.dim_value for axis in tensor_type.tensor_type.shape.dim]

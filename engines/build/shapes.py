"""The shape of every tensor in a graph, for inputs of known shapes, worked out without running it."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from ..bundle.external_data import is_external

_MOST_VALUES = 64
"""A tensor that describes a shape is no larger."""


def tensor_shapes(model: onnx.ModelProto, inputs: Mapping[str, tuple[int, ...]]) -> dict[str, list[int]]:
    """ONNX's own inference cannot see past arithmetic on shapes, so that is done here. An unknown length is 0."""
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

"""Reading an ONNX graph's structure, and writing changed copies of it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from .stages import TensorSpec


def opset_of(model: ModelProto) -> int:
    return int(max(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")))


def attribute(node: NodeProto, name: str, default: object = None) -> object:
    return next((helper.get_attribute_value(each) for each in node.attribute if each.name == name), default)


def makers_in(graph: GraphProto) -> defaultdict[str, NodeProto]:
    """The node that makes each tensor. An input or a weight has one with no operator."""
    return defaultdict(NodeProto, {name: node for node in graph.node for name in node.output if name})


def constants_in(graph: GraphProto) -> dict[str, TensorProto]:
    in_nodes = {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
    return {tensor.name: tensor for tensor in graph.initializer} | in_nodes


def byte_inputs(graph: GraphProto) -> set[str]:
    return {value.name for value in graph.input if value.type.tensor_type.elem_type == TensorProto.UINT8}


def bodies(nodes: Iterable[NodeProto]) -> Iterator[GraphProto]:
    """Those of their branches and loops, at any depth."""
    for graph in (each.g for node in nodes for each in node.attribute if each.HasField("g")):
        yield graph
        yield from bodies(graph.node)


def rename(outer: GraphProto, renamed: Callable[[str], str]) -> None:
    """Rename every tensor. An optional input that is left out has no name, and gets none."""
    for graph in (outer, *bodies(outer.node)):
        for named in (*graph.input, *graph.output, *graph.initializer):
            named.name = renamed(named.name)
        for names in (names for node in graph.node for names in (node.input, node.output)):
            names[:] = [name and renamed(name) for name in names]


def widen(tensor: TensorProto) -> None:
    if tensor.data_type == TensorProto.FLOAT16:
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name))


def declared(specs: Iterable[TensorSpec]) -> list[ValueInfoProto]:
    return [
        helper.make_tensor_value_info(spec.name, helper.np_dtype_to_tensor_dtype(np.dtype(spec.dtype)), spec.shape)
        for spec in specs
    ]


def with_graph(model: ModelProto, graph: GraphProto) -> ModelProto:
    """A new model, in the dialect of `model`."""
    opsets = model.opset_import
    return helper.make_model(graph, ir_version=model.ir_version, opset_imports=opsets, functions=model.functions)


class GraphWriter:
    """Writes a model's nodes anew, between the same inputs and outputs. What is written is returned by name."""

    def __init__(self, model: ModelProto) -> None:
        self._model, self.makers = model, makers_in(model.graph)
        self.nodes: list[NodeProto] = []
        self.constants = {tensor.name: tensor for tensor in model.graph.initializer}

    def values(self, constant: str) -> NDArray[Any]:
        return numpy_helper.to_array(self.constants[constant])

    def constant(self, name: str, values: NDArray[Any]) -> str:
        self.constants[name] = numpy_helper.from_array(values, name)
        return name

    def emit(self, operator: str, inputs: Sequence[str], output: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def copy(self, node: NodeProto, inputs: Sequence[str], outputs: Sequence[str], name: str) -> None:
        self.nodes.append(helper.make_node(node.op_type, inputs, outputs, name))
        self.nodes[-1].attribute.extend(node.attribute)

    def drop_unused_nodes(self) -> None:
        needed, kept = {value.name for value in self._model.graph.output}, []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                kept.append(node)
                needed.update(filter(None, node.input))
        self.nodes = kept[::-1]

    def model(self) -> ModelProto:
        """With those of the constants that the nodes use."""
        graph, used = self._model.graph, {name for node in self.nodes for name in node.input}
        kept = [tensor for tensor in self.constants.values() if tensor.name in used]
        return with_graph(self._model, helper.make_graph(self.nodes, graph.name, graph.input, graph.output, kept))

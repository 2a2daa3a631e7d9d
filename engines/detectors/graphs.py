"""Tidying a user's graph, and adding nodes before and after it."""

from collections.abc import Sequence
from graphlib import TopologicalSorter
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from ..surgery import bodies, constants_in, makers_in, widen, with_graph

PREFIX = "theirs/"
_Edges = Sequence[onnx.ValueInfoProto]
_MOVES = ("Identity", "Cast", "Reshape", "Transpose", "Squeeze", "Unsqueeze")


def tidy(model: onnx.ModelProto) -> None:
    """Make it FP32, in order, and with no weights among its inputs."""
    for graph in (model.graph, *bodies(model.graph.node)):
        _widen_halves(graph)
        _sort_nodes(graph)
    stored = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in stored]
    del model.graph.input[:]
    model.graph.input.extend(inputs)
    model.ir_version = min(max(model.ir_version, 8), 10)


def constant_of(graph: onnx.GraphProto, name: str) -> NDArray[Any] | None:
    tensor = constants_in(graph).get(name)
    return None if tensor is None else numpy_helper.to_array(tensor)


def rounding_step(graph: onnx.GraphProto, output: str) -> float:
    """The step to which a quantised graph has rounded this output, or 0."""
    makers = makers_in(graph)
    while (node := makers[output]).op_type in _MOVES:
        output = node.input[0]
    scale = constant_of(graph, node.input[1]) if node.op_type == "DequantizeLinear" else None
    return float(scale.item()) if scale is not None and scale.size == 1 else 0.0


class Nodes:
    """New nodes, whose operands are tensors' names or constants. They are valid in every opset from 10."""

    def __init__(self, stem: str) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self._stem = stem

    def __call__(
        self, operator: str, *operands: str | float | NDArray[Any], output: str = "", **attributes: Any
    ) -> str:
        inputs = [each if isinstance(each, str) else self._constant(each) for each in operands]
        output = output or f"{self._stem}/{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def table(self, output: str, columns: int) -> str:
        """One of the user's outputs as float [1, rows, columns]."""
        return self("Reshape", self("Cast", theirs(output), to=TensorProto.FLOAT), np.array([1, -1, columns]))

    def columns(self, table: str, start: int, end: int) -> str:
        return self("Slice", table, np.array([start]), np.array([end]), np.array([2]))

    def corners(self, middles: str, sizes: str) -> str:
        halves = self("Mul", sizes, 0.5)
        return self("Concat", self("Sub", middles, halves), self("Add", middles, halves), axis=2)

    def _constant(self, value: float | NDArray[Any]) -> str:
        array = np.asarray(value)
        name = f"{self._stem}/constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(array.astype("i8" if array.dtype.kind == "i" else "f4"), name))
        return name


def theirs(name: str) -> str:
    """What a tensor of the user's is renamed to, so that none has the name of one of ours."""
    return PREFIX + name


def surrounded(model: onnx.ModelProto, before: Nodes, after: Nodes, inputs: _Edges, outputs: _Edges) -> bytes:
    nodes, constants = [*before.nodes, *model.graph.node, *after.nodes], [*before.constants, *after.constants]
    graph = helper.make_graph(nodes, "detector", inputs, outputs, [*model.graph.initializer, *constants])
    return bytes(with_graph(model, graph).SerializeToString())


def _widen_halves(graph: onnx.GraphProto) -> None:
    """Such files are often saved in FP16. A CPU runs FP32, and calibration starts from it."""
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    for tensor in (*graph.initializer, *(attribute.t for attribute in attributes)):
        if tensor.data_location == TensorProto.EXTERNAL:
            raise ValueError("its weights are in another file. Join them with onnx.save(onnx.load(FILE), FILE)")
        widen(tensor)
    for attribute in attributes:
        if attribute.name == "to" and attribute.i == TensorProto.FLOAT16:
            attribute.i = TensorProto.FLOAT
    for value in (*graph.input, *graph.output):
        if value.type.tensor_type.elem_type == TensorProto.FLOAT16:
            value.type.tensor_type.elem_type = TensorProto.FLOAT
    del graph.value_info[:]


def _sort_nodes(graph: onnx.GraphProto) -> None:
    """Ultralytics' FP16 export on a CPU leaves its casts out of order, and ONNX's own tools refuse that."""
    nodes = list(graph.node)
    makers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    needs = {}
    for index, node in enumerate(nodes):
        if node.op_type.endswith("_TRT"):
            raise ValueError(f"{node.op_type} is a TensorRT plugin. Export it for ONNX Runtime, or without NMS")
        readers = [node, *(inner for body in bodies([node]) for inner in body.node)]
        needs[index] = [makers[name] for reader in readers for name in reader.input if name in makers]
    del graph.node[:]
    graph.node.extend(nodes[index] for index in TopologicalSorter(needs).static_order())

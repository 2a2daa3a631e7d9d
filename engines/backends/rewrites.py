"""Changes to a stored graph that are made when it is built, so that bundles of every age gain from them."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from ..stages import Stage


def narrow_edges(model: onnx.ModelProto, names: Collection[str]) -> None:
    """Make these float32 inputs and outputs float16. A builder drops a cast that the graph's own then undoes."""
    graph, first, last = model.graph, [], []
    inner = {value.name: f"{value.name}#wide" for value in (*graph.input, *graph.output) if value.name in names}
    for node in graph.node:
        node.input[:] = [inner.get(name, name) for name in node.input]
        node.output[:] = [inner.get(name, name) for name in node.output]
    for value in (value for value in graph.input if value.name in inner):
        value.type.tensor_type.elem_type = TensorProto.FLOAT16
        first.append(helper.make_node("Cast", [value.name], [inner[value.name]], to=TensorProto.FLOAT))
    for value in (value for value in graph.output if value.name in inner):
        value.type.tensor_type.elem_type = TensorProto.FLOAT16
        last.append(helper.make_node("Cast", [inner[value.name]], [value.name], to=TensorProto.FLOAT16))
    _set_nodes(graph, [*first, *graph.node, *last])


def fused(chain: Stage, by_stage: Mapping[Stage, onnx.ModelProto]) -> onnx.ModelProto:
    """One graph from those of a chain's stages, which it changes. Between stages, tensors keep their inner form."""
    models = list(by_stage.values())
    for stage, model in by_stage.items():
        _set_apart(model.graph, stage.name, {*stage.input_names, *stage.output_names})
    edges = {value.name: value for model in models for value in (*model.graph.input, *model.graph.output)}
    graph = helper.make_graph(
        [node for model in models for node in model.graph.node],
        chain.name,
        [edges[name] for name in chain.input_names],
        [edges[name] for name in chain.output_names],
        [tensor for model in models for tensor in model.graph.initializer],
    )
    _skip_round_trips(graph, {name for stage in by_stage for name in stage.output_names})
    _drop_unused(graph)
    return helper.make_model(graph, ir_version=models[0].ir_version, opset_imports=models[0].opset_import)


def _set_apart(graph: onnx.GraphProto, prefix: str, shared: Collection[str]) -> None:
    def own(name: str) -> str:
        return name if not name or name in shared else f"{prefix}/{name}"

    for tensor in graph.initializer:
        tensor.name = own(tensor.name)
    for node in graph.node:
        node.name, node.input[:], node.output[:] = own(node.name), map(own, node.input), map(own, node.output)


def _skip_round_trips(graph: onnx.GraphProto, handed_on: set[str]) -> None:
    """Where a stage undoes the conversion with which the one before ended, let it read what was converted."""
    makers = {name: node for node in graph.node for name in node.output}
    constants = {tensor.name: tensor for tensor in graph.initializer}

    def grid(node: NodeProto) -> list[object]:
        arrays = [numpy_helper.to_array(constants[name]) for name in node.input[1:]]
        return [(array.dtype, array.tolist()) for array in arrays]

    def undoes(node: NodeProto, maker: NodeProto) -> bool:
        if (maker.op_type, node.op_type) == ("DequantizeLinear", "QuantizeLinear"):
            return grid(node) == grid(maker)
        if maker.op_type == node.op_type == "Transpose":
            return np.argsort(maker.attribute[0].ints).tolist() == list(node.attribute[0].ints)
        return False

    same_as: dict[str, str] = {}
    for node in graph.node:
        node.input[:] = [same_as.get(name, name) for name in node.input]
        if not (node.input and node.input[0] in handed_on):
            continue
        maker = makers[node.input[0]]
        if maker.op_type == "Cast" and node.op_type in ("Cast", "Shape"):
            # A stage's last cast loses nothing: it widens, or its values have been rounded and clipped.
            node.input[0] = maker.input[0]
            handed_on |= {node.output[0]} if node.op_type == "Cast" else set()
        elif undoes(node, maker):
            same_as[node.output[0]] = maker.input[0]
            handed_on |= {maker.input[0]} & makers.keys()


def _drop_unused(graph: onnx.GraphProto) -> None:
    needed, kept = {value.name for value in graph.output}, []
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            needed.update(node.input)
            kept.append(node)
    _set_nodes(graph, kept[::-1])
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in needed:
            del graph.initializer[index]


def _set_nodes(graph: onnx.GraphProto, nodes: Sequence[NodeProto]) -> None:
    ordered = onnx.GraphProto(node=nodes)
    del graph.node[:]
    graph.node.extend(ordered.node)

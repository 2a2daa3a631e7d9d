"""Changes to a stored graph that are made when it is built or loaded, so that bundles of every age gain from them."""

from collections.abc import Collection, Mapping

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper

from ..bundle.external_data import is_external
from ..stages import Stage
from ..surgery import GraphWriter, declared, rename, widen, with_graph


def narrow_edges(model: onnx.ModelProto, names: Collection[str]) -> None:
    """Make these float32 inputs and outputs float16. A builder drops a cast that the graph's own then undoes."""
    graph = model.graph
    outer = {f"{name}#wide": name for name in names}
    rename(graph, lambda name: f"{name}#wide" if name in names else name)
    for value in (value for value in (*graph.input, *graph.output) if value.name in outer):
        wide, narrow = value.name, outer[value.name]
        if value in graph.input:
            graph.node.insert(0, helper.make_node("Cast", [narrow], [wide], to=TensorProto.FLOAT))
        else:
            graph.node.append(helper.make_node("Cast", [wide], [narrow], to=TensorProto.FLOAT16))
        value.name, value.type.tensor_type.elem_type = narrow, TensorProto.FLOAT16


def rounding_like_fp16(graph: bytes) -> bytes:
    """Return an FP32 graph that rounds each tensor that `graph` has in FP16.

    Left to itself, ONNX Runtime computes FP16 layers in FP32 and drops the rounding between them, so their loss and
    their overflows would go unseen. Sums inside one layer stay in FP32.
    """
    model = onnx.shape_inference.infer_shapes(onnx.load_from_string(graph))
    body, writer = model.graph, GraphWriter(model)
    halves = {value.name for value in body.value_info if value.type.tensor_type.elem_type == TensorProto.FLOAT16}
    for tensor in body.initializer:
        if tensor.data_type == TensorProto.FLOAT16 and is_external(tensor):
            writer.emit("Cast", [f"{tensor.name}#stored"], tensor.name, to=TensorProto.FLOAT)
            tensor.name += "#stored"
        else:
            widen(tensor)
    for node in body.node:
        writer.copy(node, node.input, [f"{name}#exact" if name in halves else name for name in node.output], node.name)
        for name in filter(halves.__contains__, node.output):
            narrow = writer.emit("Cast", [f"{name}#exact"], f"{name}#narrow", to=TensorProto.FLOAT16)
            writer.emit("Cast", [narrow], name, to=TensorProto.FLOAT)
    return bytes(writer.model().SerializeToString())


def fused(chain: Stage, by_stage: Mapping[Stage, onnx.ModelProto]) -> onnx.ModelProto:
    """One graph from those of a chain's stages, which it changes. Between stages, tensors keep their inner form."""
    graph = helper.make_graph([], chain.name, declared(chain.inputs), declared(chain.outputs))
    for stage, model in by_stage.items():
        _set_apart(model.graph, stage)
        graph.node.extend(model.graph.node)
        graph.initializer.extend(model.graph.initializer)
    writer = GraphWriter(whole := with_graph(model, graph))
    writer.nodes = list(whole.graph.node)
    _skip_round_trips(writer, {name for stage in by_stage for name in stage.output_names})
    writer.drop_unused_nodes()
    return writer.model()


def _set_apart(graph: onnx.GraphProto, stage: Stage) -> None:
    rename(graph, lambda name: name if name in stage.input_names + stage.output_names else f"{stage.name}/{name}")
    for node in graph.node:
        node.name = node.name and f"{stage.name}/{node.name}"


def _skip_round_trips(writer: GraphWriter, handed_on: set[str]) -> None:
    """Where a stage undoes the conversion with which the one before ended, let it read what was converted."""

    def grid(node: NodeProto) -> list[object]:
        return [(array.dtype, array.tolist()) for array in map(writer.values, node.input[1:])]

    def undoes(node: NodeProto, maker: NodeProto) -> bool:
        if (maker.op_type, node.op_type) == ("DequantizeLinear", "QuantizeLinear"):
            return grid(node) == grid(maker)
        if maker.op_type == node.op_type == "Transpose":
            return np.argsort(maker.attribute[0].ints).tolist() == list(node.attribute[0].ints)
        return False

    same_as: dict[str, str] = {}
    for node in writer.nodes:
        node.input[:] = [same_as.get(name, name) for name in node.input]
        if not (node.input and node.input[0] in handed_on):
            continue
        maker = writer.makers[node.input[0]]
        if maker.op_type == "Cast" and node.op_type in ("Cast", "Shape"):
            # A stage's last cast loses nothing: it widens, or its values have been rounded and clipped.
            node.input[0] = maker.input[0]
            handed_on |= {node.output[0]} if node.op_type == "Cast" else set()
        elif undoes(node, maker):
            same_as[node.output[0]] = maker.input[0]
            handed_on.add(maker.input[0])

"""Faults in a graph that TensorRT's builder lets through, or that only JetPack 6's older version shows."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import onnx
from onnx import NodeProto, TensorProto, numpy_helper

from ..common.errors import SemlinkError
from .surgery import attribute, byte_inputs, constants_in, makers_in, opset_of

NEWEST_OPSET = 19
_OPERATORS = frozenset(
    """Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization Cast CastLike Ceil Celu
    Clip Concat Constant ConstantOfShape Conv ConvTranspose Cos Cosh CumSum DepthToSpace DequantizeLinear Div Dropout
    Einsum Elu Equal Erf Exp Expand EyeLike Flatten Floor GRU Gather GatherElements GatherND Gemm GlobalAveragePool
    GlobalLpPool GlobalMaxPool Greater GreaterOrEqual GridSample GroupNormalization HardSigmoid HardSwish Hardmax
    Identity InstanceNormalization IsInf IsNaN LRN LSTM LayerNormalization LeakyRelu Less LessOrEqual Log LogSoftmax
    LpNormalization LpPool MatMul Max MaxPool Mean Min Mish Mod Mul Neg Not OneHot Or PRelu Pad Pow QuantizeLinear RNN
    Range Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
    ReduceSumSquare Relu Reshape Resize ReverseSequence RoiAlign Round ScatterElements ScatterND Selu Shape Shrink
    Sigmoid Sign Sin Sinh Size Slice Softmax Softplus Softsign SpaceToDepth Split Sqrt Squeeze Sub Sum Tan Tanh
    ThresholdedRelu Tile TopK Transpose Trilu Unsqueeze Where Xor""".split()  # noqa: SIM905
)
"""What JetPack 6's parser reads, less control flow and outputs of data-dependent size, which stop CUDA graphs."""


def check_graph(name: str, graph: bytes) -> None:
    """As TensorRT will be given it."""
    if found := faults(for_tensorrt(graph)):
        more = f" It has {len(found) - 1} more such faults." if found[1:] else ""
        raise SemlinkError(f"The graph of {name} is not safe for TensorRT: {found[0]}.{more}")


def first_fault(graphs: Iterable[bytes]) -> str | None:
    return next((fault for graph in graphs for fault in faults(for_tensorrt(graph))), None)


def for_tensorrt(graph: bytes) -> onnx.ModelProto:
    """TensorRT lets a uint8 input feed only a cast, so its shape is taken after that."""
    model = onnx.load_from_string(graph)
    bytes_in = byte_inputs(model.graph)

    def is_first(node: NodeProto) -> bool:
        return node.op_type == "Cast" and node.input[0] in bytes_in

    cast_of = {node.input[0]: node.output[0] for node in filter(is_first, model.graph.node)}
    for node in model.graph.node:
        if node.op_type == "Shape":
            node.input[0] = cast_of.get(node.input[0], node.input[0])
    model.graph.node.sort(key=lambda node: not is_first(node))
    return model


def faults(model: onnx.ModelProto) -> list[str]:
    opset, found = opset_of(model), []
    if opset > NEWEST_OPSET:
        found.append(f"its opset is {opset}, and past {NEWEST_OPSET} TensorRT samples GridSample wrongly; use opset 17")
    try:
        onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except onnx.shape_inference.InferenceError as error:
        found.append(f"its types do not agree, as mixed FP16 and FP32 operands do ({str(error).splitlines()[0]})")
    graph = _Graph(onnx.shape_inference.infer_shapes(model).graph)
    for node in model.graph.node:
        found += [f"{node.op_type} {node.name or node.output[0]!r} {fault}" for fault in graph.node_faults(node)]
    return found


class _Graph:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self._constants, self._makers = constants_in(graph), makers_in(graph)
        self._types = {v.name: v.type.tensor_type.elem_type for v in (*graph.input, *graph.value_info, *graph.output)}
        self._types |= {name: tensor.data_type for name, tensor in self._constants.items()}
        self._edges = {value.name for value in (*graph.input, *graph.output)}
        self._readers: defaultdict[str, list[NodeProto]] = defaultdict(list)
        for node in graph.node:
            for name in node.input:
                self._readers[name].append(node)

    def node_faults(self, node: NodeProto) -> Iterator[str]:
        if node.domain not in ("", "ai.onnx") or node.op_type not in _OPERATORS:
            yield "is missing from JetPack 6, or has no fixed cost; keep it outside the graph"
        elif node.op_type in ("QuantizeLinear", "DequantizeLinear"):
            yield from self._quantisation_faults(node)
        else:
            yield from self._type_faults(node)
        if node.op_type == "Resize" and attribute(node, "antialias", 0):
            yield "is antialiased, which TensorRT cannot do"
        if node.op_type == "GridSample" and TensorProto.FLOAT16 in map(self._types.get, node.input):
            yield "warps in FP16, which misses by a sixth of a pixel in a wide frame; keep it in FP32"

    def _type_faults(self, node: NodeProto) -> Iterator[str]:
        for name in (*node.input, *node.output):
            if self._types.get(name) == TensorProto.DOUBLE:
                yield "uses float64, which TensorRT narrows without a word"
            at_edge = name in self._edges and node.op_type == "Cast"
            if self._types.get(name) == TensorProto.UINT8 and not at_edge:
                yield "uses uint8, which may only be cast from an input or to an output"
        if node.op_type == "Cast" and attribute(node, "to", 0) == TensorProto.UINT8:
            before = self._makers[node.input[0]]
            before_that = self._makers[next(iter(before.input), "")]
            if {before.op_type, before_that.op_type} != {"Round", "Clip"}:
                yield "makes uint8 without Round and Clip, so values would truncate and wrap"

    def _quantisation_faults(self, node: NodeProto) -> Iterator[str]:
        source, scale_name, zero_name = (*node.input, "")[:3]
        if scale_name not in self._constants or (zero_name and zero_name not in self._constants):
            yield "needs a constant scale and zero point"
            return
        scale = numpy_helper.to_array(self._constants[scale_name])
        integers = node.output[0] if node.op_type == "QuantizeLinear" else source
        if self._types.get(integers) != TensorProto.INT8:
            yield "is not int8; TensorRT takes no uint8 activations and wants biases in float"
        if zero_name and numpy_helper.to_array(self._constants[zero_name]).any():
            yield "has a zero point that is not zero"
        if not ((scale > 0) & (scale < float("inf"))).all():
            yield "has a scale that is not a positive number"
        if self._types[scale_name] != TensorProto.FLOAT:
            yield "has a scale that is not FP32, which Orin has been seen to refuse"
        if node.op_type == "DequantizeLinear":
            yield from self._dequantiser_faults(node, per_channel=scale.size > 1)

    def _dequantiser_faults(self, node: NodeProto, *, per_channel: bool) -> Iterator[str]:
        quantiser = self._makers[node.input[0]]
        source = quantiser.input[0] if quantiser.op_type == "QuantizeLinear" else node.input[0]
        if per_channel and source not in self._constants:
            yield "scales an activation per channel"
        made_by = self._makers[source].op_type
        for reader in self._readers[node.output[0]]:
            axis = {"Conv": 0, "ConvTranspose": 1, "MatMul": 1}.get(reader.op_type)
            if per_channel and source in self._constants and axis not in (None, attribute(node, "axis", 1)):
                yield f"scales weights along the wrong axis; {reader.op_type} needs axis {axis}"
            if made_by == "Conv" and reader.op_type in ("Relu", "LeakyRelu"):
                yield "stands between a convolution and its activation, which then cannot be fused"

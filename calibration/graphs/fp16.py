"""Writing FP16 into an FP32 graph.

The chosen layers run in FP16, and so does what merely adds, rectifies or moves their results. All else stays in FP32:
the graph's inputs and outputs, warping and its coordinates, scaling to real units, logarithms and exponentials.
"""

from collections.abc import Collection

import numpy as np
import onnx
from onnx import TensorProto

from ...engines.bundle.external_data import is_external
from ...engines.surgery import GraphWriter

_UNARY = ("Relu", "LeakyRelu", "Sigmoid", "MaxPool", "Resize", "Transpose", "Reshape", "DepthToSpace", "Slice", "Split")
"""Only their first input is data."""
_JOINING = ("Add", "Mul", "Concat")
_ATTENTION_UNARY, _ATTENTION_JOINING = ("Softmax", "Pad", "Unsqueeze", "Squeeze"), ("MatMul",)


def fp16_from_fp32(fp32: onnx.ModelProto, layers: Collection[str], *, with_attention: bool = False) -> onnx.ModelProto:
    """`with_attention` takes in attention too, and the constant biases and gains that follow a matrix product.

    An external weight only changes its declared type, and is converted when `write_data` copies it.
    """
    unary = _UNARY + (_ATTENTION_UNARY if with_attention else ())
    joining = _JOINING + (_ATTENTION_JOINING if with_attention else ())
    writer = GraphWriter(fp32)
    constants = writer.constants
    born_half: set[str] = set()
    written: set[str] = set()

    def half(name: str) -> str:
        if name not in born_half and _half_name(name) not in written:
            written.add(_half_name(name))
            if name in constants and is_external(constants[name]):
                constants[_half_name(name)] = tensor = TensorProto()
                tensor.CopyFrom(constants[name])
                tensor.name, tensor.data_type = _half_name(name), TensorProto.FLOAT16
            elif name in constants:
                writer.constant(_half_name(name), writer.values(name).astype(np.float16))
            else:
                writer.emit("Cast", [name], _half_name(name), to=TensorProto.FLOAT16)
        return _half_name(name)

    def full(name: str) -> str:
        if name in born_half and name not in written:
            written.add(name)
            writer.emit("Cast", [_half_name(name)], name, to=TensorProto.FLOAT)
        return name

    for node in fp32.graph.node:
        data = node.input[:1] if node.op_type in (*unary, "Shape") else node.input
        takes_constants = with_attention and node.op_type in ("Add", "Mul")
        computed = [name for name in data if not (takes_constants and name in constants)]
        follows = node.op_type in (*unary, *joining, "Shape") and bool(computed) and born_half.issuperset(computed)
        # The value to pad with would have to change its type too.
        follows = follows and not (node.op_type == "Pad" and any(node.input[2:]))
        is_half = node.name in layers or follows
        inputs = [half(name) if is_half and index < len(data) else full(name) for index, name in enumerate(node.input)]
        if is_half and node.op_type != "Shape":
            born_half.update(node.output)
        writer.copy(node, inputs, [_half_name(name) if name in born_half else name for name in node.output], node.name)
    for output in fp32.graph.output:
        full(output.name)
    return writer.model()


def _half_name(name: str) -> str:
    return f"{name}#fp16"

"""Making a CPU round as FP16 hardware does."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from ...bundle.external_data import is_external


def rounding_like_fp16(graph: bytes) -> bytes:
    """Return an FP32 graph that rounds each tensor that `graph` has in FP16.

    Left to itself, ONNX Runtime computes FP16 layers in FP32 and drops the rounding between them, so their loss and
    their overflows would go unseen. Sums inside one layer stay in FP32.
    """
    model = onnx.shape_inference.infer_shapes(onnx.load_from_string(graph))
    body = model.graph
    halves = {value.name for value in body.value_info if value.type.tensor_type.elem_type == TensorProto.FLOAT16}
    nodes = []
    for tensor in body.initializer:
        if tensor.data_type == TensorProto.FLOAT16 and is_external(tensor):
            nodes.append(helper.make_node("Cast", [f"{tensor.name}#stored"], [tensor.name], to=TensorProto.FLOAT))
            tensor.name += "#stored"
        elif tensor.data_type == TensorProto.FLOAT16:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name))
    for node in body.node:
        nodes.append(node)
        for index, name in enumerate(node.output):
            if name in halves:
                node.output[index] = f"{name}#exact"
                nodes.append(helper.make_node("Cast", [f"{name}#exact"], [f"{name}#narrow"], to=TensorProto.FLOAT16))
                nodes.append(helper.make_node("Cast", [f"{name}#narrow"], [name], to=TensorProto.FLOAT))
    rounding = helper.make_graph(nodes, body.name, body.input, body.output, body.initializer)
    return helper.make_model(
        rounding, ir_version=model.ir_version, opset_imports=model.opset_import
    ).SerializeToString()

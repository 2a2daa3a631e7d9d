"""A user's YOLOv5, v8 or 11 ONNX file, made into the detector stage."""

import ast
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from ...common.errors import SemlinkError
from ...engines.lint import NEWEST_OPSET
from ...engines.parts.link import Yolo
from ..graphs import OPSET, folded

_USUAL_SIDE_PX, _LARGEST_SIDE_PX = 640, 1920
_COCO_CLASSES = 80
_COCO_NAMES = {0: "person", 1: "bicycle", 2: "car", 3: "motorcycle", 5: "bus", 7: "truck"}
_LABEL_OF_NAME = {
    **dict.fromkeys(("car", "van", "truck", "bus", "vehicle"), "vehicle"),
    **dict.fromkeys(("person", "pedestrian", "person_sitting"), "person"),
    **dict.fromkeys(("bicycle", "motorcycle", "motorbike", "cyclist"), "cyclist"),
}


@dataclass(frozen=True)
class ImportedYolo:
    layout: Yolo
    graph: bytes
    reference_graph: bytes
    """The same before its opset was changed and its constants folded, to check those steps against."""


def import_yolo(path: Path) -> ImportedYolo:
    try:
        # From bytes, so that a graph cannot name other files to read.
        model = onnx.load_from_string(path.read_bytes())
        onnx.checker.check_model(model)
        _widen_halves(model.graph)
        layout = _layout(model)
        reference = _wrapped(model, layout)
        opset = max(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
        if not OPSET <= opset <= NEWEST_OPSET:
            model = onnx.version_converter.convert_version(model, OPSET if opset < OPSET else NEWEST_OPSET)
        graph = folded(_wrapped(model, layout))
    except OSError:
        raise
    except Exception as error:  # The errors of protobuf, ONNX and ONNX Runtime share no narrower base.
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise SemlinkError(
            f"{path} is not a YOLOv5, v8 or 11 detector in ONNX: {cause}. Export one with opset 17 and without NMS."
        ) from error
    # Reports and the quality gate tell layers apart by name.
    for index, node in enumerate(graph.graph.node):
        node.name = f"{index}{node.name.replace('#', '') or '/' + node.op_type}"
    return ImportedYolo(layout, graph.SerializeToString(), reference.SerializeToString())


def _widen_halves(graph: onnx.GraphProto) -> None:
    """Such files are often saved in FP16, and calibration starts from FP32."""
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    for tensor in (*graph.initializer, *(attribute.t for attribute in attributes)):
        if tensor.data_type == TensorProto.FLOAT16:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name))
    for attribute in attributes:
        if attribute.name == "to" and attribute.i == TensorProto.FLOAT16:
            attribute.i = TensorProto.FLOAT
    for value in (*graph.input, *graph.output):
        if value.type.tensor_type.elem_type == TensorProto.FLOAT16:
            value.type.tensor_type.elem_type = TensorProto.FLOAT
    del graph.value_info[:]


def _layout(model: onnx.ModelProto) -> Yolo:
    metadata: dict[str, Any] = {
        entry.key: ast.literal_eval(entry.value) for entry in model.metadata_props if entry.key in ("names", "imgsz")
    }
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    image, *others = session.get_inputs()
    if (
        others
        or len(image.shape) != 4
        or any(isinstance(n, int) and n != m for n, m in zip(image.shape, (1, 3), strict=False))
    ):
        raise ValueError(f"it must take one input [1, 3, height, width], and takes {image.shape}")
    usual = metadata.get("imgsz", (_USUAL_SIDE_PX, _USUAL_SIDE_PX))
    height, width = (side if isinstance(side, int) else own for side, own in zip(image.shape[2:], usual, strict=True))
    if max(height, width) > _LARGEST_SIDE_PX:
        raise ValueError(f"its input is {width}x{height}, and the limit is {_LARGEST_SIDE_PX} a side")
    shape = session.run(None, {image.name: np.zeros((1, 3, height, width), np.float32)})[0].shape
    cells = np.cumsum([-(-height // stride) * -(-width // stride) for stride in (8, 16, 32, 64)])[2:]
    has_objectness = len(shape) == 3 and shape[1] in 3 * cells
    if not has_objectness and not (len(shape) == 3 and shape[2] in cells):
        raise ValueError(f"its output {list(shape)} does not have a box for each cell")
    anchors, values = shape[1:] if has_objectness else shape[:0:-1]
    labels = _labels(metadata.get("names"), values - 4 - has_objectness)
    return Yolo(width=width, height=height, anchors=anchors, labels=labels, has_objectness=has_objectness)


def _labels(names: dict[int, str] | list[str] | None, classes: int) -> list[Any]:
    """Of COCO's classes only road users count. Any other set was chosen by the user, so all of it does."""
    if names is None and classes != _COCO_CLASSES:
        raise ValueError(f"it has {classes} classes, and no `names` in its metadata to say what they are")
    if names is not None and len(names) != classes:
        raise ValueError(f"it names {len(names)} classes and gives {classes} scores, as pose and mask models do")
    listed = [str(names[index]).lower() if names else _COCO_NAMES.get(index, "") for index in range(classes)]
    is_coco = classes == _COCO_CLASSES and listed[0] == "person"
    return [_LABEL_OF_NAME.get(name, None if is_coco else "region") for name in listed]


def _wrapped(model: onnx.ModelProto, layout: Yolo) -> onnx.ModelProto:
    """Give it the stage's input, uint8 and channels-last, and the stage's output, a row for each box."""
    inner = onnx.compose.add_prefix_graph(model.graph, "yolo/", rename_nodes=False)
    stored = {tensor.name for tensor in inner.initializer}
    source = next(value.name for value in inner.input if value.name not in stored)
    order = (0, 1, 2) if layout.has_objectness else (0, 2, 1)
    nodes = [
        helper.make_node("Cast", ["images"], ["pixels"], to=TensorProto.FLOAT),
        helper.make_node("Mul", ["pixels", "per_level"], ["unit_range"]),
        helper.make_node("Transpose", ["unit_range"], [source], perm=(0, 3, 1, 2)),
        *inner.node,
        helper.make_node("Transpose", [inner.output[0].name], ["detections"], perm=order),
    ]
    images = helper.make_tensor_value_info("images", TensorProto.UINT8, layout.stage.inputs[0].shape)
    detections = helper.make_tensor_value_info("detections", TensorProto.FLOAT, layout.stage.outputs[0].shape)
    constants = [*inner.initializer, numpy_helper.from_array(np.array(1 / 255, np.float32), "per_level")]
    graph = helper.make_graph(nodes, "detector", [images], [detections], constants)
    return helper.make_model(graph, ir_version=min(max(model.ir_version, 8), 10), opset_imports=model.opset_import)

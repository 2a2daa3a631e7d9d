"""YOLO files in each of their forms. They all see the same three objects, unless the picture is black."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

SIDE_PX = 128
NAMES = ["forklift", "wooden pallet", "dog"]
OBJECTS = np.array([(16, 40, 56, 80, 0.9, 0), (18, 46, 56, 82, 0.8, 1), (80, 50, 112, 74, 0.7, 2)], np.float32)
"""Corners, score and class. The pallet is on the forklift."""


def by_cell(strides=(8, 16, 32), classes=3, objectness=False, boxes_a_cell=1, extras=0, objects=OBJECTS):
    """[1, cells, values]."""
    cells = boxes_a_cell * sum((SIDE_PX // stride) ** 2 for stride in strides)
    rows = np.zeros((cells, 4 + objectness + classes + extras), np.float32)
    rows[:, rows.shape[1] - extras :] = 5
    for row, (x0, y0, x1, y1, score, kind) in zip(rows[::7], objects, strict=False):
        row[:4], row[4 + objectness + int(kind)] = ((x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0), score
        if objectness:
            row[4], row[5 + int(kind)] = score, 1
    return rows[None]


def by_column(**options):
    return by_cell(**options).transpose(0, 2, 1)


def by_object(objects=OBJECTS):
    return np.pad(objects, ((0, 300 - len(objects)), (0, 0)))[None]


def write_yolo(path, table, names=NAMES, half=False, shape=(1, 3, SIDE_PX, SIDE_PX), **metadata):
    """With `half`, it is FP16 with its nodes out of order. A table of two axes has no rows for a black picture."""
    number = TensorProto.FLOAT16 if half else TensorProto.FLOAT
    constants = {"table": table.astype(helper.tensor_dtype_to_np_dtype(number))}
    nodes = [
        helper.make_node("Cast", ["images"], ["cast"], to=number),
        helper.make_node("ReduceMax", ["cast"], ["brightest"], keepdims=0),
        helper.make_node("Ceil", ["brightest"], ["is_lit"]),
        helper.make_node("Mul", ["table", "is_lit"], ["detections"]),
    ]
    if table.ndim == 2:
        constants["rows"] = np.ones(len(table), np.float32)
        nodes[-1:] = [
            helper.make_node("Mul", ["rows", "is_lit"], ["marks"]),
            helper.make_node("Cast", ["marks"], ["kept"], to=TensorProto.BOOL),
            helper.make_node("Compress", ["table", "kept"], ["detections"], axis=0),
        ]
    graph = helper.make_graph(
        nodes[::-1] if half else nodes,
        "yolo",
        [helper.make_tensor_value_info("images", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("detections", number, [None] * table.ndim)],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 12)])
    helper.set_model_props(model, metadata | ({"names": str(dict(enumerate(names)))} if names else {}))
    onnx.save(model, path)
    return path

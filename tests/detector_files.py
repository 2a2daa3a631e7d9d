"""Test doubles of detectors' files, in each family's form.

Each is sure of the same three objects only in a picture that has the colour MARK, in the channel order and the scale
that its family takes. In any other, it gives them a tenth of their scores.
"""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

SIDE_PX = 128
NAMES = ["forklift", "wooden pallet", "dog"]
OBJECTS = np.array([(16, 40, 56, 80, 0.9, 0), (18, 46, 56, 82, 0.8, 1), (80, 50, 112, 74, 0.7, 2)], np.float32)
"""Corners, score and class. The pallet is on the forklift."""
MARK = np.array([200, 120, 40])
_IMAGENET = (MARK - (123.675, 116.28, 103.53)) / (58.395, 57.12, 57.375)
MARK_AS = {
    "unit": MARK / 255,
    "bytes": MARK,
    "bgr bytes": MARK[::-1],
    "normal": _IMAGENET,
    "bgr normal": _IMAGENET[::-1],
}


def cells(strides):
    """Each cell's column, row and stride."""
    return np.array([(x, y, s) for s in strides for y in range(SIDE_PX // s) for x in range(SIDE_PX // s)], np.float32)


def by_cell(objects, strides=(8, 16, 32), classes=3, objectness=False, boxes_a_cell=1, extras=0):
    """[1, cells, values]."""
    places = np.tile(cells(strides), (boxes_a_cell, 1))
    rows = np.zeros((len(places), 4 + objectness + classes + extras), np.float32)
    rows[:, :2], rows[:, 2:4], rows[:, rows.shape[1] - extras :] = (places[:, :2] + 0.5) * places[:, 2:], 8, 5
    for row, (x0, y0, x1, y1, score, kind) in zip(rows[::7], objects, strict=False):
        row[:4], row[4 + objectness + int(kind)] = ((x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0), score
        if objectness:
            row[4], row[5 + int(kind)] = score, 1
    return rows[None]


def by_column(objects, **options):
    return by_cell(objects, **options).transpose(0, 2, 1)


def by_object(objects):
    return np.pad(objects, ((0, 300 - len(objects)), (0, 0)))[None]


def yolox(objects):
    rows, places = by_cell(objects, objectness=True), cells((8, 16, 32))
    rows[0, :, :2] = rows[0, :, :2] / places[:, 2:] - places[:, :2]
    rows[0, :, 2:4] = np.log(rows[0, :, 2:4] / places[:, 2:])
    return rows


def nanodet(objects, strides=(8, 16, 32), start=0.5):
    """Each object is in a cell near its middle, and each distance is shared between the two nearest bins."""
    places = cells(strides)
    starts, scores, shares = (
        (places[:, :2] + start) * places[:, 2:],
        np.zeros((len(places), 3)),
        np.full((len(places), 4, 8), 0.125),
    )
    for x0, y0, x1, y1, score, kind in objects:
        nearest = np.hypot(*(starts - ((x0 + x1) / 2, (y0 + y1) / 2)).T) + 1e3 * scores.any(1)
        row = nearest.argmin()
        distances = np.r_[starts[row] - (x0, y0), (x1, y1) - starts[row]] / places[row, 2]
        scores[row, int(kind)], shares[row] = score, np.maximum(1e-9, 1 - np.abs(np.arange(8) - distances[:, None]))
    return np.c_[scores, np.log(shares).reshape(-1, 32)][None]


def nanodet_by_stride(objects):
    levels = np.split(nanodet(objects), [256, 320], 1)
    halves = (("cls", np.s_[..., :3]), ("dis", np.s_[..., 3:]))
    return {f"{name}_{index}": level[own] for name, own in halves for index, level in enumerate(levels)}


def rt_detr(objects):
    (rows,) = by_object(objects)
    return {"labels": rows[None, :, 5].astype(np.int64), "boxes": rows[None, :, :4], "scores": rows[None, :, 4]}


def plain(objects):
    (rows,) = by_object(objects)
    return {"boxes": rows[None, :, :4], "scores": (np.eye(3)[rows[:, 5].astype(int)] * rows[:, 4:5])[None]}


def in_shares(objects):
    corners, scores = (each[0] for each in plain(objects).values())
    return np.c_[(corners[:, :2] + corners[:, 2:]) / 2 / SIDE_PX, (corners[:, 2:] - corners[:, :2]) / SIDE_PX, scores][
        None
    ]


def write_detector(
    path, form, names=NAMES, *, objects=OBJECTS, takes="unit", half=False, shape=(1, 3, SIDE_PX, SIDE_PX), **metadata
):
    """With `half`, it is FP16 with its nodes out of order. A table of two axes has no rows without the mark."""
    number, channel_axis = TensorProto.FLOAT16 if half else TensorProto.FLOAT, 3 if takes == "bytes" else 1
    sure, faint = (
        each if isinstance(each, dict) else {"out": each}
        for each in map(form, (objects, objects * (1, 1, 1, 1, 0.1, 1)))
    )
    mark = MARK_AS[takes].reshape(3 if takes == "bytes" else (3, 1, 1))
    constants = {"mark": mark, "near": np.abs(mark).max() / 100}
    nodes = [
        helper.make_node("Cast", ["images"], ["cast"], to=number),
        helper.make_node("Sub", ["cast", "mark"], ["signed"]),
        helper.make_node("Abs", ["signed"], ["errors"]),
        helper.make_node("ReduceMax", ["errors"], ["error"], axes=[channel_axis]),
        helper.make_node("ReduceMin", ["error"], ["least"], keepdims=0),
        helper.make_node("Less", ["least", "near"], ["is_marked"]),
    ]
    for name, table in sure.items():
        constants |= {f"sure {name}": table, f"faint {name}": faint[name]}
        if table.ndim == 2 and name == "out":
            constants["rows"] = np.ones(len(table), bool)
            nodes.append(helper.make_node("And", ["rows", "is_marked"], ["kept"]))
            nodes.append(helper.make_node("Compress", [f"sure {name}", "kept"], [name], axis=0))
        else:
            nodes.append(helper.make_node("Where", ["is_marked", f"sure {name}", f"faint {name}"], [name]))
    floats = helper.tensor_dtype_to_np_dtype(number)
    stored = {
        name: each if each.dtype.kind != "f" and name != "mark" else each.astype(floats)
        for name, each in constants.items()
    }
    inputs = [
        helper.make_tensor_value_info("images", TensorProto.UINT8 if takes == "bytes" else TensorProto.FLOAT, shape)
    ]
    inputs += [helper.make_tensor_value_info("orig_target_sizes", TensorProto.INT64, (1, 2))] * ("labels" in sure)
    graph = helper.make_graph(
        nodes[::-1] if half else nodes,
        "double",
        inputs,
        [helper.make_tensor_value_info(name, TensorProto.INT64 if name == "labels" else number, None) for name in sure],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in stored.items()],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 12)])
    helper.set_model_props(model, metadata | ({"names": str(dict(enumerate(names)))} if names else {}))
    onnx.save(model, path)
    return path

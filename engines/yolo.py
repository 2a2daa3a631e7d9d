"""Reading a user's YOLO file. Whatever its form, it becomes a graph with the tensors of `Yolo.stage`."""

import ast
import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from ..common.errors import SemlinkError
from .parts.link import Yolo

_USUAL_SIDE_PX, _LARGEST_SIDE_PX = 640, 1920
_STRIDES = (2, 4, 8, 16, 32, 64, 128)
_FEWEST_CELLS = 20
_MOST_OBJECTS = 300
"""Rows kept of a file that gives as many as it finds."""
_PREFIX = "yolo/"
_COCO = (
    "person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,fire hydrant,stop sign,parking meter,"
    "bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,giraffe,backpack,umbrella,handbag,tie,suitcase,frisbee,"
    "skis,snowboard,sports ball,kite,baseball bat,baseball glove,skateboard,surfboard,tennis racket,bottle,wine glass,"
    "cup,fork,knife,spoon,bowl,banana,apple,sandwich,orange,broccoli,carrot,hot dog,pizza,donut,cake,chair,couch,"
    "potted plant,bed,dining table,toilet,tv,laptop,mouse,remote,keyboard,cell phone,microwave,oven,toaster,sink,"
    "refrigerator,book,clock,vase,scissors,teddy bear,hair drier,toothbrush"
)
_NO_NAMES = (
    "it has no `names` in its metadata to say what its classes are. "
    """Add them with onnx.helper.set_model_props(model, {"names": "['forklift', 'pallet']"})"""
)


class _Form(NamedTuple):
    kind: Literal["cell rows", "cell columns", "objects"]
    """A candidate for each cell, in a row (YOLOv5 to 7) or a column (v8 on), or a row for each object."""
    columns: Sequence[int]
    """The values that count. For objects: x0, y0, x1, y1, score and class."""
    values: int
    rows: int
    names: list[str]


def read_yolo(path: Path) -> tuple[Yolo, onnx.ModelProto]:
    if not path.is_file():
        raise SemlinkError(f"There is no file {path}.")
    if path.suffix.lower() in (".pt", ".pth", ".engine"):
        raise SemlinkError(f"{path} is not an ONNX file. Make one with `yolo export model=FILE.pt format=onnx`.")
    with refusing_yolo(path):
        # From bytes, so that a graph cannot name other files to read.
        model = onnx.load_from_string(path.read_bytes())
        for graph in _graphs(model.graph):
            _widen_halves(graph)
            _sort_nodes(graph)
        metadata = {entry.key: entry.value for entry in model.metadata_props}
        if (task := metadata.get("task", "detect")) not in ("detect", "segment", "pose"):
            raise ValueError(f"its task is {task!r}, which gives no upright boxes")
        width, height, output = _try_out(model, metadata)
        form = _form(model, metadata, output, width, height)
        _check_values(form, output, has_names="names" in metadata)
        has_objectness = form.kind != "objects" and len(form.columns) == 5 + len(form.names)
        labels: list[str | None] = [*form.names]
        layout = Yolo(width=width, height=height, anchors=form.rows, labels=labels, has_objectness=has_objectness)
        return layout, _wrapped(model, layout, form)


@contextmanager
def refusing_yolo(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError:
        raise
    except Exception as error:  # The errors of protobuf, ONNX and ONNX Runtime share no narrower base.
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise SemlinkError(f"{path} is not a YOLO detector in ONNX that semlink reads: {cause}.") from error


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """Itself, and the bodies of its branches and loops."""
    yield graph
    for node in graph.node:
        yield from _bodies(node)


def _bodies(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield from _graphs(attribute.g)


def _widen_halves(graph: onnx.GraphProto) -> None:
    """Such files are often saved in FP16. A CPU runs FP32, and calibration starts from it."""
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    for tensor in (*graph.initializer, *(attribute.t for attribute in attributes)):
        if tensor.data_location == TensorProto.EXTERNAL:
            raise ValueError("its weights are in another file. Join them with onnx.save(onnx.load(FILE), FILE)")
        if tensor.data_type == TensorProto.FLOAT16:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name))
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
        readers = [node, *(inner for body in _bodies(node) for inner in body.node)]
        needs[index] = [makers[name] for reader in readers for name in reader.input if name in makers]
    del graph.node[:]
    graph.node.extend(nodes[index] for index in TopologicalSorter(needs).static_order())


def _try_out(model: onnx.ModelProto, metadata: dict[str, str]) -> tuple[int, int, NDArray[Any]]:
    """The width and height that it takes, and its first output for a black picture."""
    import onnxruntime  # Only to run it, since on some Jetsons the import aborts.

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    inputs = session.get_inputs()
    shape = inputs[0].shape if len(inputs) == 1 and inputs[0].type == "tensor(float)" else []
    if len(shape) != 4 or any(isinstance(n, int) and n != m for n, m in zip(shape, (1, 3), strict=False)):
        taken = ", ".join(f"{each.type} {each.shape}" for each in inputs)
        raise ValueError(f"it must take one input of floats [1, 3, height, width], and takes {taken}")
    usual = np.broadcast_to(_literal(metadata, "imgsz") or _USUAL_SIDE_PX, 2).tolist()
    height, width = (side if isinstance(side, int) else own for side, own in zip(shape[2:], usual, strict=True))
    if max(height, width) > _LARGEST_SIDE_PX:
        raise ValueError(f"its input is {width}x{height}, and the limit is {_LARGEST_SIDE_PX} a side")
    return width, height, session.run(None, {inputs[0].name: np.zeros((1, 3, height, width), np.float32)})[0]


def _literal(metadata: dict[str, str], key: str) -> Any:
    try:
        return ast.literal_eval(metadata.get(key, "None"))
    except (SyntaxError, ValueError) as error:
        raise ValueError(f"the `{key}` in its metadata is not a Python list or dictionary") from error


def _names(metadata: dict[str, str]) -> list[str] | None:
    if (names := _literal(metadata, "names")) is None:
        return None
    if isinstance(names, dict) and sorted(map(str, names)) == sorted(map(str, range(len(names)))):
        names = [names[key] for key in sorted(names, key=int)]
    if not (names and isinstance(names, list | tuple)):
        raise ValueError("the `names` in its metadata are neither a list nor numbered from 0")
    texts = ("".join(each if each.isprintable() else " " for each in str(name)).strip() for name in names)
    return [text or f"class {index}" for index, text in enumerate(texts)]


def _form(model: onnx.ModelProto, metadata: dict[str, str], output: NDArray[Any], width: int, height: int) -> _Form:
    names, shape = _names(metadata), output.shape
    has_extras = metadata.get("task") in ("segment", "pose")
    if not ((len(shape) == 3 and shape[0] == 1) or (len(shape) == 2 and shape[1] in (6, 7))):
        raise ValueError(f"its output {list(shape)} is not a table of boxes")
    down, across = shape[-2:]
    cell_counts = _cell_counts(width, height)
    selects = any(node.op_type in ("TopK", "NonMaxSuppression") for node in model.graph.node)
    is_by_cell = len(shape) == 3 and not selects and not cell_counts.isdisjoint((down, across))
    if len(shape) == 2 or (not is_by_cell and (across == 6 or (has_extras and selects))):
        if names is None:
            raise ValueError(_NO_NAMES)
        # YOLOv6 and v7 start with the picture's number, and put the class before the score.
        columns = (1, 2, 3, 4, 6, 5) if shape[1:] == (7,) else range(6)
        return _Form("objects", columns, across, max(down, _MOST_OBJECTS), names)
    known = names or _COCO.split(",")
    in_columns = across in cell_counts or down == 4 + len(known)
    rows, values = (across, down) if in_columns else (down, across)
    counted = 4 + len(known) + (not in_columns and values != 4 + len(known))
    if values != counted and not (has_extras and values > counted):
        if not is_by_cell:
            raise ValueError(f"its output {list(shape)} has a box neither for each cell nor for each object")
        raise ValueError(f"its metadata has {len(names)} names, but a box has {values} values" if names else _NO_NAMES)
    return _Form("cell columns" if in_columns else "cell rows", range(counted), values, rows, known)


def _cell_counts(width: int, height: int) -> set[int]:
    """For every run of two strides or more, with one box a cell or three."""
    sums = [0, *itertools.accumulate(-(-height // stride) * -(-width // stride) for stride in _STRIDES)]
    runs = (end - start for index, start in enumerate(sums) for end in sums[index + 2 :])
    return {boxes * cells for cells in runs for boxes in (1, 3) if cells >= _FEWEST_CELLS}


def _check_values(form: _Form, output: NDArray[Any], *, has_names: bool) -> None:
    """Other detectors have outputs of the same shapes, and would give wrong boxes in silence."""
    table = (output[0].T if form.kind == "cell columns" else output.reshape(-1, form.values))[:, list(form.columns)]
    if not (table.size and np.ptp(table)):
        return
    if 0 < np.abs(table[:, :4]).max() < 2:
        raise ValueError("its boxes are shares of the picture, as RT-DETR's are, and not pixels")
    if form.kind != "objects" and not has_names and table[:, 2:4].min() < 0:
        raise ValueError("its boxes are not decoded into pixels, as YOLOX's are not")
    if form.kind == "objects" and not np.isin(table[table[:, 4] > 0, 5], range(len(form.names))).all():
        raise ValueError(f"its rows do not end in a score and one of the {len(form.names)} classes that it names")


def _wrapped(model: onnx.ModelProto, layout: Yolo, form: _Form) -> onnx.ModelProto:
    """Give it the stage's input, uint8 and channels-last, and the stage's output, a row for each box."""
    inner = model.graph
    _add_prefix(inner)
    stored = {tensor.name for tensor in inner.initializer}
    source = next(value.name for value in inner.input if value.name not in stored)
    constants = list(inner.initializer)
    nodes: list[onnx.NodeProto] = []

    def add(operation: str, *operands: str | NDArray[Any], **attributes: Any) -> str:
        names = []
        for operand in operands:
            if not isinstance(operand, str):
                constants.append(numpy_helper.from_array(operand, f"constant_{len(constants)}"))
            names.append(operand if isinstance(operand, str) else constants[-1].name)
        nodes.append(helper.make_node(operation, names, [f"step_{len(nodes)}"], **attributes))
        return str(nodes[-1].output[0])

    def taken(table: str, indices: Sequence[int], axis: int = 2) -> str:
        return add("Gather", table, np.array(indices, np.int64), axis=axis)

    unit_range = add("Mul", add("Cast", "images", to=TensorProto.FLOAT), np.array(1 / 255, np.float32))
    nodes += [helper.make_node("Transpose", [unit_range], [source], perm=(0, 3, 1, 2)), *inner.node]
    table = inner.output[0].name
    if form.kind == "objects":
        table = add("Reshape", table, np.array([1, -1, form.values], np.int64))
        padded = add("Concat", table, np.zeros((1, form.rows, form.values), np.float32), axis=1)
        table = taken(padded, range(form.rows), axis=1)
        starts, ends, scores, classes = (taken(table, form.columns[a:b]) for a, b in ((0, 2), (2, 4), (4, 5), (5, 6)))
        half = np.array(0.5, np.float32)
        is_class = add("Less", add("Abs", add("Sub", classes, np.arange(len(form.names), dtype=np.float32))), half)
        scores = add("Mul", add("Cast", is_class, to=TensorProto.FLOAT), scores)
        add("Concat", add("Mul", add("Add", starts, ends), half), add("Sub", ends, starts), scores, axis=2)
    else:
        table = add("Transpose", table, perm=(0, 2, 1) if form.kind == "cell columns" else (0, 1, 2))
        if len(form.columns) < form.values:
            taken(table, form.columns)
    nodes[-1].output[0] = "detections"
    images = helper.make_tensor_value_info("images", TensorProto.UINT8, layout.stage.inputs[0].shape)
    detections = helper.make_tensor_value_info("detections", TensorProto.FLOAT, layout.stage.outputs[0].shape)
    graph = helper.make_graph(nodes, "detector", [images], [detections], constants)
    ir_version = min(max(model.ir_version, 8), 10)
    return helper.make_model(graph, ir_version=ir_version, opset_imports=model.opset_import, functions=model.functions)


def _add_prefix(outer: onnx.GraphProto) -> None:
    """So that no tensor of the user's has the name of one of ours."""
    for graph in _graphs(outer):
        for named in (*graph.input, *graph.output, *graph.initializer):
            named.name = _PREFIX + named.name
        for node in graph.node:
            for names in (node.input, node.output):
                names[:] = [name and _PREFIX + name for name in names]

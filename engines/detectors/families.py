"""The families of detectors: telling a file's from its outputs, and decoding those into boxes and scores.

A decoder adds nodes that give `boxes` [1, rows, 4], as corners in the input's pixels, and `scores` [1, rows, classes].
It raises ValueError, with the cause, for a file that it cannot read.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import onnx
from numpy.typing import NDArray

from ..parts.detector import IMPORTED_SURE_SCORE
from .graphs import Nodes, constant_of, rounding_step, theirs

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
_STRIDES = (2, 4, 8, 16, 32, 64, 128)
_FEWEST_CELLS = 20
_MOST_OBJECTS = 300
"""Rows kept of a file that gives as many as it finds."""
_SET_SURE_SCORE = 0.5
"""A DETR gives each object one row, and higher scores to its mistakes than a YOLO does."""
_NANODET_SURE_SCORE = 0.4
_IMAGENET_MEAN, _IMAGENET_SPREAD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)


@dataclass(frozen=True)
class Pixels:
    """How a network takes its picture."""

    title: str
    mean: Sequence[float] = (0, 0, 0)
    spread: Sequence[float] = (255, 255, 255)
    """Like the mean, in grey levels of red, green and blue."""
    is_bgr: bool = False
    fit: Literal["centre", "stretch"] = "centre"


_UNIT = Pixels("RGB from 0 to 1")
_STRETCHED = replace(_UNIT, fit="stretch")
_YOLOX = Pixels("BGR from 0 to 255", spread=(1, 1, 1), is_bgr=True)
_EARLY_YOLOX = Pixels("RGB with ImageNet's mean and spread", _IMAGENET_MEAN, _IMAGENET_SPREAD)
_NANODET = Pixels("BGR with ImageNet's mean and spread", _IMAGENET_MEAN, _IMAGENET_SPREAD, is_bgr=True)


@dataclass(frozen=True)
class Trial:
    """A user's graph, with its tensors renamed, and what it gave for a test picture, under the user's own names."""

    graph: onnx.GraphProto
    metadata: Mapping[str, str]
    names: list[str | None] | None
    width: int
    height: int
    outputs: Mapping[str, NDArray[Any]]
    processor: Mapping[str, Any] | None
    """Hugging Face's settings for its pictures, if they lie beside it."""

    @property
    def selects(self) -> bool:
        return any(node.op_type in ("TopK", "NonMaxSuppression") for node in self.graph.node)

    def named(self, classes: int) -> list[str | None]:
        """For a family whose files have no names of their own, and whose outputs show how many classes there are."""
        if self.names and len(self.names) != classes:
            raise ValueError(f"its metadata has {len(self.names)} names, but it gives {classes} scores")
        coco: list[str | None] = [*_COCO.split(",")]
        return self.names or (coco if classes == len(coco) else [f"class {index}" for index in range(classes)])

    def cells(self, strides: Sequence[int]) -> tuple[NDArray[Any], NDArray[Any]]:
        """Each cell's column and row as [cells, 2], and its stride as [cells, 1]."""
        grids = [
            np.indices((-(-self.height // each), -(-self.width // each))).reshape(2, -1)[::-1].T for each in strides
        ]
        return np.vstack(grids).astype(float), np.repeat(strides, list(map(len, grids)))[:, None].astype(float)

    def strides(self, cells: int) -> Sequence[int]:
        """The run of strides that gives so many cells, or none."""
        counts = [-(-self.height // stride) * -(-self.width // stride) for stride in _STRIDES]
        runs = itertools.combinations(range(len(_STRIDES) + 1), 2)
        return next((_STRIDES[start:end] for start, end in runs if sum(counts[start:end]) == cells), ())

    def is_cell_count(self, count: int) -> bool:
        """For a run of two strides or more, with one box a cell or three."""
        each = (count // boxes for boxes in (1, 3) if count % boxes == 0)
        return any(cells >= _FEWEST_CELLS and len(self.strides(cells)) > 1 for cells in each)

    def check_step(self, output: str) -> None:
        if (step := rounding_step(self.graph, theirs(output))) >= IMPORTED_SURE_SCORE:
            raise ValueError(
                f"its output is quantised in steps of {step:.3g}, which rounds each score away, so it gives no box. "
                "Give the FP32 file. `semlink export --detector` and `semlink calibrate` make an INT8 one of that"
            )


@dataclass(frozen=True)
class Decoded:
    boxes: str
    scores: str
    classes: list[str | None]
    pixels: Sequence[Pixels] = (_UNIT,)
    """The usual way first, and then any other that files of these shapes are known to want."""
    sure_score: float = IMPORTED_SURE_SCORE


def decode(trial: Trial, nodes: Nodes) -> Decoded:
    names, outputs = trial.outputs.keys(), list(trial.outputs.values())
    if names >= {"labels", "boxes", "scores"}:
        return _rt_detr(trial, nodes)
    if names >= {"boxes", "scores"}:
        return _plain(trial, nodes)
    if names >= {"logits", "pred_boxes"}:
        return _hugging_face(trial, nodes)
    if len(outputs) >= 6 and all(each.ndim in (2, 3) and trial.strides(each.shape[-2]) for each in outputs):
        return _nanodet_by_stride(trial, nodes)
    name, shape = next(iter(names)), outputs[0].shape
    if not ((len(shape) == 3 and shape[0] == 1) or (len(shape) == 2 and shape[1] in (6, 7))):
        raise ValueError(f"its output {list(shape)} is not a table of boxes")
    trial.check_step(name)
    table = outputs[0].reshape(-1, shape[-1])
    is_by_cell = len(shape) == 3 and not trial.selects and any(map(trial.is_cell_count, shape[1:]))
    if is_by_cell and trial.strides(len(table)) and (sides := table[:, :4]).any():
        classes = int(_is_share(table, axis=0).argmin())
        if classes and table[:, -4:].min() < 0 and (shape[-1] - classes) % 4 == 0:
            return _nanodet(trial, nodes, nodes.table(name, shape[-1]), table.shape, classes)
        if np.abs(sides).max() < min(trial.width, trial.height) / 4 and (sides.min() < 0 or sides.max() > 2):
            return _yolox(trial, nodes, name, table)
    if not is_by_cell and len(shape) == 3 and 0 < np.abs(table[:, :4]).max() < 2:
        return _ultralytics_rt_detr(trial, nodes, name, table)
    has_extras = trial.metadata.get("task") in ("segment", "pose")
    if len(shape) == 2 or (not is_by_cell and (shape[-1] == 6 or (has_extras and trial.selects))):
        return _yolo_objects(trial, nodes, name, table)
    return _yolo_cells(trial, nodes, name, table, is_by_cell=is_by_cell, has_extras=has_extras)


def _is_share(values: NDArray[Any], axis: int | None = None) -> NDArray[np.bool_]:
    return np.asarray(((values >= 0) & (values <= 1)).all(axis))


def _plain(trial: Trial, nodes: Nodes) -> Decoded:
    boxes, scores = trial.outputs["boxes"], trial.outputs["scores"]
    if not (scores.ndim == 3 and boxes.shape == (1, scores.shape[1], 4) and _is_share(scores)):
        raise ValueError(
            f"it gives boxes {list(boxes.shape)} and scores {list(scores.shape)}, where [1, rows, 4] and "
            "[1, rows, classes] are due, with scores from 0 to 1. A finder with other tensors takes `left`"
        )
    if 0 < np.abs(boxes).max() < 2:
        raise ValueError("its boxes are shares of the picture, and not pixels")
    trial.check_step("scores")
    return Decoded(nodes.table("boxes", 4), nodes.table("scores", scores.shape[2]), trial.named(scores.shape[2]))


def _yolo_cells(
    trial: Trial, nodes: Nodes, name: str, table: NDArray[Any], *, is_by_cell: bool, has_extras: bool
) -> Decoded:
    """A candidate for each cell, in a row (YOLOv5 to 7) or a column (v8 on)."""
    known = trial.names or trial.named(80)
    in_columns = trial.is_cell_count(table.shape[1]) or len(table) == 4 + len(known)
    rows = nodes("Transpose", theirs(name), perm=(0, 2, 1)) if in_columns else theirs(name)
    shape, table = [1, *table.shape], table.T if in_columns else table
    first = 4 + (not in_columns and table.shape[1] != 4 + len(known))
    if (values := table.shape[1]) != first + len(known) and not (has_extras and values > first + len(known)):
        if not is_by_cell:
            raise ValueError(f"its output {shape} has a box neither for each cell nor for each object")
        raise ValueError(
            f"its metadata has {len(known)} names, but a box has {values} values" if trial.names else _NO_NAMES
        )
    if 0 < np.abs(table[:, :4]).max() < 2:
        raise ValueError("its boxes are shares of the picture, and not pixels")
    scores = nodes.columns(rows, first, first + len(known))
    scores = nodes("Mul", scores, nodes.columns(rows, 4, 5)) if first == 5 else scores
    boxes = nodes.corners(nodes.columns(rows, 0, 2), nodes.columns(rows, 2, 4))
    # Ultralytics notes the stride. Without that, it may be a YOLOX with its decoding in the graph.
    return Decoded(boxes, scores, known, (_UNIT,) if "stride" in trial.metadata else (_UNIT, _YOLOX))


def _yolo_objects(trial: Trial, nodes: Nodes, name: str, table: NDArray[Any]) -> Decoded:
    """A row for each object, perhaps only for as many as it finds."""
    if trial.names is None:
        raise ValueError(_NO_NAMES)
    # YOLOv6 and v7 start with the picture's number, and put the class before the score.
    first, score, kind = (1, 6, 5) if trial.outputs[name].shape[1:] == (7,) else (0, 4, 5)
    if not np.isin(table[table[:, score] > 0, kind], range(len(trial.names))).all():
        raise ValueError(f"its rows do not end in a score and one of the {len(trial.names)} classes that it names")
    count, values = max(len(table), _MOST_OBJECTS), table.shape[1]
    padded = nodes("Concat", nodes.table(name, values), np.zeros((1, count, values)), axis=1)
    rows = nodes("Gather", padded, np.arange(count), axis=1)
    scores = _by_class(nodes, nodes.columns(rows, score, score + 1), nodes.columns(rows, kind, kind + 1), trial.names)
    return Decoded(nodes.columns(rows, first, first + 4), scores, trial.names)


def _by_class(nodes: Nodes, scores: str, kinds: str, names: Sequence[object]) -> str:
    is_class = nodes("Less", nodes("Abs", nodes("Sub", kinds, np.arange(len(names), dtype=float))), 0.5)
    return nodes("Mul", nodes("Cast", is_class, to=onnx.TensorProto.FLOAT), scores)


def _yolox(trial: Trial, nodes: Nodes, name: str, table: NDArray[Any]) -> Decoded:
    """Offsets from each cell and logarithms of sizes, in strides; then objectness and the classes."""
    values = table.shape[1]
    if values < 6 or not _is_share(table[:, 4:]):
        raise ValueError("its boxes are not decoded into pixels, and its other values are not scores as YOLOX's are")
    rows, (places, strides) = theirs(name), trial.cells(trial.strides(len(table)))
    middles = nodes("Mul", nodes("Add", nodes.columns(rows, 0, 2), places), strides)
    sizes = nodes("Mul", nodes("Exp", nodes.columns(rows, 2, 4)), strides)
    scores = nodes("Mul", nodes.columns(rows, 5, values), nodes.columns(rows, 4, 5))
    return Decoded(nodes.corners(middles, sizes), scores, trial.named(values - 5), (_YOLOX, _EARLY_YOLOX))


def _nanodet_by_stride(trial: Trial, nodes: Nodes) -> Decoded:
    """Its first releases give scores and distances apart, and for each stride."""
    finest_first = sorted(trial.outputs.items(), key=lambda entry: -entry[1].shape[-2])
    halves = [[entry for entry in finest_first if _is_share(entry[1]) == is_scores] for is_scores in (True, False)]
    if [each.shape[-2] for _, each in halves[0]] != [each.shape[-2] for _, each in halves[1]]:
        raise ValueError("its outputs are not scores and distances for each stride, as NanoDet's are")
    joined = [nodes("Concat", *(nodes.table(name, each.shape[-1]) for name, each in half), axis=1) for half in halves]
    classes, distances = (half[0][1].shape[-1] for half in halves)
    shape = sum(each.shape[-2] for _, each in halves[0]), classes + distances
    return _nanodet(trial, nodes, nodes("Concat", *joined, axis=2), shape, classes)


def _nanodet(trial: Trial, nodes: Nodes, rows: str, shape: tuple[int, ...], classes: int) -> Decoded:
    """The classes' scores, then for each edge the logits of its distance in whole strides."""
    (count, values), levels = shape, trial.strides(shape[0])
    (places, strides), bins = trial.cells(levels), (values - classes) // 4
    logits = nodes("Reshape", nodes.columns(rows, classes, values), np.array([1, 4 * count, bins]))
    # A product with a vector is no layer to calibration, which would round the distances.
    weighted = nodes("MatMul", nodes("Softmax", logits, axis=2), np.arange(bins, dtype=float))
    means = nodes("Reshape", weighted, np.array([1, count, 4]))
    # NanoDet-Plus has a fourth stride, measures from each cell's corner, and stretches its pictures.
    is_plus = len(levels) == 4
    starts = np.tile((places + (0 if is_plus else 0.5)) * strides, 2)
    boxes = nodes("Add", nodes("Mul", means, strides * (-1.0, -1, 1, 1)), starts)
    pixels = replace(_NANODET, fit="stretch") if is_plus else _NANODET
    return Decoded(boxes, nodes.columns(rows, 0, classes), trial.named(classes), (pixels,), _NANODET_SURE_SCORE)


def _rt_detr(trial: Trial, nodes: Nodes) -> Decoded:
    """RT-DETR's and D-FINE's own export. It ranks all queries' scores, and divides by the classes to find the query."""
    names, ranks = trial.names, {node.output[1] for node in trial.graph.node if node.op_type == "TopK"}
    for node in () if names else trial.graph.node:
        if node.op_type == "Cast" and node.input[0] in ranks:
            ranks.add(node.output[0])
        elif node.op_type in ("Div", "Mod") and node.input[0] in ranks:
            divisor = constant_of(trial.graph, node.input[1])
            names = names if divisor is None else trial.named(int(divisor.item()))
    if names is None:
        raise ValueError(_NO_NAMES)
    if trial.outputs["labels"].max() >= len(names):
        raise ValueError(f"its metadata has {len(names)} names, but it gives the class {trial.outputs['labels'].max()}")
    scores = _by_class(nodes, nodes.table("scores", 1), nodes.table("labels", 1), names)
    return Decoded(nodes.table("boxes", 4), scores, names, (_STRETCHED,), _SET_SURE_SCORE)


def _ultralytics_rt_detr(trial: Trial, nodes: Nodes, name: str, table: NDArray[Any]) -> Decoded:
    rows, values = theirs(name), table.shape[1]
    if values == 6 and (table[:, 5] == table[:, 5].round()).all():
        if (names := trial.names) is None:
            raise ValueError(_NO_NAMES)
        scores = _by_class(nodes, nodes.columns(rows, 4, 5), nodes.columns(rows, 5, 6), names)
    elif values > 4 and _is_share(table[:, 4:]):
        names, scores = trial.named(values - 4), nodes.columns(rows, 4, values)
    else:
        raise ValueError("its boxes are shares of the picture, and its other values are not scores as RT-DETR's are")
    return Decoded(_from_shares(trial, nodes, rows), scores, names, (_STRETCHED,), _SET_SURE_SCORE)


def _hugging_face(trial: Trial, nodes: Nodes) -> Decoded:
    if trial.names is None or (settings := trial.processor) is None:
        raise ValueError("a Hugging Face model needs its config.json and preprocessor_config.json beside it")
    count, classes = trial.outputs["logits"].shape[-1], len(trial.names)
    # One logit more than there are classes stands for "no object".
    if count == classes + 1:
        scores = nodes.columns(nodes("Softmax", nodes.table("logits", count), axis=2), 0, classes)
    else:
        scores = nodes("Sigmoid", nodes.table("logits", len(trial.named(count))))
    # DETR takes a grey border for the end of the picture, and then misplaces its boxes.
    pixels = _STRETCHED
    if settings.get("do_normalize", True):
        mean, spread = (255 * np.broadcast_to(settings[key], 3) for key in ("image_mean", "image_std"))
        pixels = replace(pixels, mean=mean.tolist(), spread=spread.tolist())
    boxes = _from_shares(trial, nodes, nodes.table("pred_boxes", 4))
    return Decoded(boxes, scores, trial.names, (pixels,), _SET_SURE_SCORE)


def _from_shares(trial: Trial, nodes: Nodes, rows: str) -> str:
    """Middles and sizes, as shares of the picture."""
    corners = nodes.corners(nodes.columns(rows, 0, 2), nodes.columns(rows, 2, 4))
    return nodes("Mul", corners, np.array([trial.width, trial.height] * 2, float))

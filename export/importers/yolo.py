"""A user's YOLO file, made into the detector stage."""

from dataclasses import dataclass
from pathlib import Path

import onnx

from ...engines.lint import NEWEST_OPSET
from ...engines.parts.link import Yolo
from ...engines.yolo import read_yolo, refusing_yolo
from ..graphs import OPSET, folded


@dataclass(frozen=True)
class ImportedYolo:
    layout: Yolo
    graph: bytes
    reference_graph: bytes
    """The same before its opset was changed and its constants folded, to check those steps against."""


def import_yolo(path: Path) -> ImportedYolo:
    layout, model = read_yolo(path)
    reference = model.SerializeToString()
    with refusing_yolo(path):
        onnx.checker.check_model(model)
        opset = max(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
        if not OPSET <= opset <= NEWEST_OPSET:
            model = onnx.version_converter.convert_version(model, OPSET if opset < OPSET else NEWEST_OPSET)
        graph = folded(model)
    # Reports and the quality gate tell layers apart by name.
    for index, node in enumerate(graph.graph.node):
        node.name = f"{index}{node.name.replace('#', '') or '/' + node.op_type}"
    return ImportedYolo(layout, graph.SerializeToString(), reference)

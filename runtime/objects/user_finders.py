"""A user's own finder: any detector, an ONNX file with a finder's tensors, or a Python callable."""

import importlib
import json
import os
import runpy
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, cast

import cv2
import numpy as np
from numpy.typing import NDArray

from ...common.errors import SemlinkError, blaming
from ...engines.backend import DEFAULT_BACKEND, Backend
from ...engines.backends.cpu.backend import session_options
from ...engines.backends.cpu.library import import_onnxruntime
from ..detection.classes import ALL_CLASSES
from ..detection.detector import open_detector
from ..values.calibration import Calibration
from ..values.frames import Box, Image
from ..values.object3d import Finder, Object3D
from .description import KINDS

MAX_OBJECTS = 1000
"""In one frame."""
_INPUTS = ("left", "right", "projections")
_ROW_SHAPES = {"boxes": (4,), "scores": (), "kinds": (), "right_boxes": (4,), "solids": (7,)}
_NEEDED_OUTPUTS = ("boxes", "scores")
_PROVIDERS = ("CUDAExecutionProvider", "CPUExecutionProvider")


def open_finder(
    name: str | os.PathLike[str], *, backend: str | Backend = DEFAULT_BACKEND, precision: str = "auto"
) -> Finder:
    """Whatever `open_detector` takes, which runs on `backend`, or a `FILE.onnx` with a finder's own tensors.

    `FILE.py:NAME` and `MODULE:NAME` run that code, and a class is instantiated.
    """
    text = os.fspath(name)
    place, _, attribute = text.rpartition(":")
    if text.lower().endswith(".onnx") and _has_finders_tensors(Path(text)):
        return OnnxFinder(Path(text))
    if Path(text).exists() or not (place and attribute.isidentifier()):
        if text.lower().endswith(".py") or not (Path(text).exists() or "/" in text or text.lower().endswith(".onnx")):
            raise SemlinkError(
                f"{text!r} names no finder. Give FILE.onnx, a detector's folder, a Hugging Face model, FILE.py:NAME or "
                "MODULE:NAME."
            )
        return DetectorFinder(open_detector(text, classes=ALL_CLASSES, backend=backend, precision=precision))
    with blaming(f"Cannot load the finder {text}"):
        found = _names_in(place).get(attribute)
        finder = found() if isinstance(found, type) else found
    if not callable(finder):
        raise SemlinkError(f"{place} has no function or class {attribute} that takes (left, right, calibration).")
    return cast(Finder, finder)


def _names_in(place: str) -> Mapping[str, Any]:
    if not place.lower().endswith(".py"):
        return vars(importlib.import_module(place))
    # As for a script, so that it can import the files beside it.
    sys.path.append(str(Path(place).resolve().parent))
    return runpy.run_path(place)


def checked_call(finder: Finder, left: Image, right: Image, calibration: Calibration | None) -> list[Object3D]:
    """It gets copies, so that a finder which draws or scales in place cannot change the picture."""
    own_left = left.copy()
    with blaming("The finder failed"):
        objects: object = finder(own_left, own_left if right is left else right.copy(), calibration)
    if not (isinstance(objects, list | tuple) and all(isinstance(each, Object3D) for each in objects)):
        raise SemlinkError(f"A finder must return a list of Object3D; got {objects!r:.80}.")
    _check_count(len(objects))
    return list(objects)


def _check_count(count: int) -> None:
    if count > MAX_OBJECTS:
        raise SemlinkError(f"The finder gave {count} objects, and the limit is {MAX_OBJECTS}. Keep the surest.")


def _has_finders_tensors(path: Path) -> bool:
    """Any other graph is taken for a detector. Of a file that is no graph, `OnnxFinder` says what is wrong."""
    import onnx  # It would slow every start.

    try:
        graph = onnx.load(path, "protobuf", load_external_data=False).graph
    except Exception:  # The errors of protobuf and of the file system share no narrower base.
        return True
    return any(tensor.name in _INPUTS for tensor in graph.input)


class DetectorFinder:
    """A detector's objects, in 2D and in the left view."""

    def __init__(self, detector: Callable[[Image], Iterable[Box]]) -> None:
        self.detector = detector

    def __call__(self, left: Image, right: Image, calibration: Calibration | None = None) -> list[Object3D]:
        inside = ((box, np.clip(box.corners, 0, left.shape[1::-1] * 2)) for box in self.detector(left))
        return [
            Object3D("_".join(box.label.split()), box.score, corners.tolist())
            for box, corners in inside
            if _has_area(corners)
        ]


class OnnxFinder:
    """docs/objects.md lists the tensors."""

    def __init__(self, path: Path) -> None:
        self._path = path
        if not path.is_file():
            raise SemlinkError(f"There is no file {path}.")
        with blaming(f"{path} is not an ONNX model that ONNX Runtime loads"):
            # It may give any number of rows, which no engine can, so it runs as it is.
            onnxruntime = import_onnxruntime()
            providers = [each for each in _PROVIDERS if each in onnxruntime.get_available_providers()]
            self._session = onnxruntime.InferenceSession(path, session_options(), providers)
        self._inputs = {tensor.name: tensor for tensor in self._session.get_inputs()}
        outputs = [tensor.name for tensor in self._session.get_outputs()]
        self._outputs = [name for name in outputs if name in _ROW_SHAPES]
        if not ({"left"} <= self._inputs.keys() <= set(_INPUTS) and set(_NEEDED_OUTPUTS) <= set(outputs)):
            raise SemlinkError(
                f"{path} takes {', '.join(self._inputs)} and gives {', '.join(outputs)}. A finder takes left, and "
                "may take right and projections. It gives boxes and scores, and may give kinds, right_boxes and solids."
            )
        self._size = self._view_size()
        self._kinds = self._kind_names()

    def __call__(self, left: Image, right: Image, calibration: Calibration | None = None) -> list[Object3D]:
        own_size = left.shape[1::-1]
        size = [fixed or own for fixed, own in zip(self._size, own_size, strict=True)]
        gains = np.divide(size, own_size)
        views = {"left": left, "right": right}
        inputs = {name: self._view(name, view, size) for name, view in views.items() if name in self._inputs}
        if "projections" in self._inputs:
            if calibration is None:
                raise SemlinkError(f"{self._path} takes projections, and there is no calibration. Give --calib.")
            projections = np.stack([calibration.left, calibration.right]) * np.append(gains, 1)[:, None]
            inputs["projections"] = projections.astype(np.float32)
        outputs = self._rows(self._session.run(self._outputs, inputs))
        kept = np.flatnonzero(outputs["scores"] > 0)
        _check_count(len(kept))
        rows = ({name: tensor[index] for name, tensor in outputs.items()} for index in kept)
        return [self._object(row, np.tile(gains, 2)) for row in rows if _has_area(row["boxes"])]

    def _view_size(self) -> list[int | None]:
        """The width and height, where the graph fixes them."""
        sizes = []
        for tensor in (self._inputs[name] for name in ("left", "right") if name in self._inputs):
            channel_axis = {"tensor(uint8)": 3, "tensor(float)": 1}.get(tensor.type)
            if channel_axis is None or len(tensor.shape) != 4 or tensor.shape[channel_axis] != 3:
                raise SemlinkError(
                    f"{self._path} takes {tensor.name} as {tensor.type} {tensor.shape}. A view is uint8 "
                    "[1, height, width, 3], or float32 [1, 3, height, width] from 0 to 1."
                )
            sizes.append(tensor.shape[2:0:-1] if channel_axis == 3 else tensor.shape[:1:-1])
        return [side if isinstance(side, int) else None for side in sizes[0]]

    def _kind_names(self) -> list[str]:
        text = self._session.get_modelmeta().custom_metadata_map.get("kinds")
        try:
            names = list(KINDS) if text is None else json.loads(text)
        except ValueError:
            names = None
        if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
            raise SemlinkError(f'The metadata "kinds" of {self._path} must be a JSON list, such as ["Car", "Cone"].')
        return ["_".join(name.split()) for name in names]

    def _view(self, name: str, view: Image, size: list[int]) -> NDArray[Any]:
        fitted = cv2.resize(view, size, interpolation=cv2.INTER_AREA)[None]
        is_bytes = self._inputs[name].type == "tensor(uint8)"
        return fitted if is_bytes else np.ascontiguousarray(fitted.transpose(0, 3, 1, 2) / np.float32(255))

    def _rows(self, tensors: list[NDArray[Any]]) -> dict[str, NDArray[Any]]:
        outputs = dict(zip(self._outputs, tensors, strict=True))
        for name, tensor in outputs.items():
            shape = (outputs["scores"].size, *_ROW_SHAPES[name])
            if tensor.shape not in (shape, (1, *shape)):
                raise SemlinkError(f"{self._path} gave {name} as {list(tensor.shape)}, where {list(shape)} was due.")
            if not np.isfinite(tensor).all():
                raise SemlinkError(f"{self._path} gave {name} that are not finite.")
            outputs[name] = tensor.reshape(shape)
        return outputs

    def _object(self, row: Mapping[str, Any], gains: NDArray[np.float64]) -> Object3D:
        if (kind := row.get("kinds", 0)) not in range(len(self._kinds)):
            raise SemlinkError(f'{self._path} gave the kind {kind}, and its metadata "kinds" names {len(self._kinds)}.')
        right_box = row["right_boxes"] / gains if "right_boxes" in row and _has_area(row["right_boxes"]) else None
        solid = (row["solids"][:3], row["solids"][3:6], row["solids"][6]) if "solids" in row else ()
        return Object3D(self._kinds[int(kind)], row["scores"], row["boxes"] / gains, right_box, *solid)


def _has_area(box: NDArray[Any]) -> bool:
    return bool((box[:2] < box[2:]).all())

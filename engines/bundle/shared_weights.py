"""Storing each float weight once: a graph's file refers to the float16 tensors of the checkpoint beside it."""

import hashlib
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, numpy_helper

from .external_data import SMALLEST_EXTERNAL_VALUES, converted, is_external, place_of, refer

_HEADER_LENGTH_BYTES = 8


class SharedWeights:
    """Finds weights in the safetensors file `name` by their values, since export renames and transposes them."""

    def __init__(self, name: str, checkpoint: bytes) -> None:
        start = _HEADER_LENGTH_BYTES + int.from_bytes(checkpoint[:_HEADER_LENGTH_BYTES], "little")
        self._places: dict[bytes, dict[str, object]] = {}
        for entry in json.loads(checkpoint[_HEADER_LENGTH_BYTES:start]).values():
            if entry.get("dtype") == "F16" and (count := math.prod(entry["shape"])) >= SMALLEST_EXTERNAL_VALUES:
                offset = start + entry["data_offsets"][0]
                values = np.frombuffer(checkpoint, "<f2", count, offset)
                self._places[_digest(values)] = {"location": name, "offset": offset, "length": values.nbytes}

    def stripped(self, graph: bytes) -> bytes:
        """The graph without the weights that the checkpoint has."""
        model = onnx.load_from_string(graph)
        for tensor in model.graph.initializer:
            if tensor.data_type in (TensorProto.FLOAT, TensorProto.FLOAT16) and not is_external(tensor):
                self._strip(tensor)
        return bytes(model.SerializeToString())

    def stripped_files(self, graphs: Mapping[str, bytes | Path]) -> dict[str, bytes | Path]:
        return {name: self.stripped(file) if isinstance(file, bytes) else file for name, file in graphs.items()}

    def _strip(self, tensor: TensorProto) -> None:
        values = numpy_helper.to_array(tensor)
        with np.errstate(over="ignore"):
            halves = values.astype("<f2")
        if not np.array_equal(halves, values):
            return
        if place := self._places.get(_digest(halves)):
            refer(tensor, **place)
        elif halves.ndim == 2 and (place := self._places.get(_digest(halves.T))):
            refer(tensor, **place, transposed=1)


def restored(graph: bytes, name: str, checkpoint: bytes) -> bytes:
    """Put back what `SharedWeights.stripped` took out."""
    model = onnx.load_from_string(graph)
    for tensor in model.graph.initializer:
        if (place := place_of(tensor)).get("location") == name:
            stored = memoryview(checkpoint)[int(place["offset"]) :][: int(place["length"])]
            tensor.raw_data = converted(tensor, stored).tobytes()
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
    return bytes(model.SerializeToString())


def _digest(values: NDArray[Any]) -> bytes:
    return hashlib.sha256(values.tobytes()).digest()

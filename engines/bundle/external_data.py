"""Weights that lie outside their graph's file, as ONNX external data.

A graph past protobuf's 2 GB has a data file. Others may refer to the float16 tensors of the checkpoint beside them,
so that each weight is stored once.
"""

import hashlib
import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

LARGEST_INLINE_BYTES = 1_900_000_000
"""A network with more weights than this keeps them in a data file. The rest of 2 GB is left for its nodes."""
SMALLEST_EXTERNAL_VALUES = 1024
"""Shape inference must read the small tensors, so they stay in the graph."""
_PAGE_BYTES = 4096
_HEADER_LENGTH_BYTES = 8


def is_external(tensor: TensorProto) -> bool:
    return bool(tensor.data_location == TensorProto.EXTERNAL)


def place_of(tensor: TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data}


def refer(tensor: TensorProto, **place: object) -> None:
    """Drop the tensor's values, and say where they are."""
    for field in ("raw_data", "float_data", "int32_data", "external_data"):
        tensor.ClearField(field)  # type: ignore[arg-type]
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in place.items():
        tensor.external_data.add(key=key, value=str(value))


def converted(tensor: TensorProto, stored: bytes | memoryview) -> NDArray[Any]:
    """An external tensor's values in its declared type. Floats may be stored at another width, or transposed."""
    declared = helper.tensor_dtype_to_np_dtype(tensor.data_type)
    values = np.frombuffer(stored, f"<{declared.kind}{len(stored) // math.prod(tensor.dims)}")
    if "transposed" in place_of(tensor):
        values = values.reshape(tensor.dims[::-1]).T
    return values.astype(declared, order="C", copy=False).reshape(tensor.dims)


def read_values(tensor: TensorProto, folder: Path) -> NDArray[Any]:
    place = place_of(tensor)
    with (folder / place["location"]).open("rb") as file:
        file.seek(int(place["offset"]))
        return converted(tensor, file.read(int(place["length"])))


def write_data(model: onnx.ModelProto, values_of: Callable[[TensorProto], NDArray[Any]], path: Path) -> None:
    """Write the model's external tensors to `path`, one at a time, and point them at it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        for tensor in filter(is_external, model.graph.initializer):
            values = np.ascontiguousarray(values_of(tensor))
            # On a page's edge, so that a runtime can map it.
            offset = file.seek(-file.tell() % _PAGE_BYTES, 1)
            file.write(values.data)
            refer(tensor, location=path.name, offset=offset, length=values.nbytes)


def weight_bytes(graph: onnx.GraphProto) -> int:
    return sum(
        int(place_of(tensor)["length"]) if is_external(tensor) else tensor.ByteSize() for tensor in graph.initializer
    )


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

"""Weights that lie outside their graph's file: ONNX external data, for graphs past protobuf's 2 GB."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper

LARGEST_INLINE_BYTES = 1_900_000_000
"""A network with more weights than this keeps them in a data file. The rest of 2 GB is left for its nodes."""
SMALLEST_EXTERNAL_VALUES = 1024
"""Shape inference must read the small tensors, so they stay in the graph."""
_PAGE_BYTES = 4096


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

"""The layers of a graph whose precision calibration chooses, and rounding their weights to integers."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray

from ...engines.build.sizing import layer_precisions
from ...engines.stages import Precision

Range = tuple[float, float]
Ranges = Mapping[str, Range]


def layer_names(model: onnx.ModelProto) -> list[str]:
    """Convolutions, and products with a matrix of weights."""
    ranks = {tensor.name: len(tensor.dims) for tensor in model.graph.initializer}
    return [
        node.name
        for node in model.graph.node
        if node.op_type in ("Conv", "MatMul")
        and ranks.get(node.input[1]) == (4 if node.op_type == "Conv" else 2)
        and all(name in ranks for name in node.input[1:])
    ]


def main_precision(model: onnx.ModelProto) -> Precision:
    """The one that most of its weights are in."""
    weights: Counter[Precision] = Counter({"fp32": 0})
    for precision, count in layer_precisions(model.graph).values():
        weights[precision] += count
    return weights.most_common(1)[0][0]


CPU_WEIGHT_LIMIT = 63
"""Seven bits: without VNNI, x86 adds pairs of uint8 x int8 products in 16 bits, and full weights would saturate."""


def integer_weights(
    weight: NDArray[np.floating], limit: int, smallest_scales: ArrayLike = 0, *, rgb: bool = False
) -> tuple[NDArray[np.int8], NDArray[np.float64]]:
    """Round a layer's weights to at most `limit` + 1, and return them with a scale for each output channel.

    With `rgb`, inputs are the colours of a tile's pixels.
    Each tap takes on the rounding error of the taps before it. Neighbouring pixels are alike, so the errors cancel,
    and a filter that ignores a flat area still does.
    """
    by_output = (weight.T if weight.ndim == 2 else weight).astype(np.float64)
    outputs, inputs = by_output.shape[:2]
    scales = np.maximum(np.abs(by_output).reshape(outputs, -1).max(1) / limit, np.maximum(smallest_scales, 1e-12))
    tiled = rgb and inputs > 3
    taps, axis = (by_output.reshape(outputs, -1, 3), 1) if tiled else (by_output.reshape(outputs, inputs, -1), 2)
    sums = np.rint(np.cumsum(taps / scales[:, None, None], axis))
    integers = np.diff(sums, axis=axis, prepend=0).reshape(by_output.shape).astype(np.int8)
    return integers.T if weight.ndim == 2 else integers, scales

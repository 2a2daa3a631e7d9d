"""Rounding a layer's weights to integers."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

CPU_WEIGHT_LIMIT = 63
"""Seven bits: without VNNI, x86 adds pairs of uint8 x int8 products in 16 bits, and full weights would saturate."""


@dataclass(frozen=True, eq=False)
class IntegerWeights:
    integers: NDArray[np.int8]
    scales: NDArray[np.float64]
    """One for each output channel."""


def integer_weights(
    weight: NDArray[np.float64], smallest_scales: NDArray[np.float64], limit: int, *, rgb: bool
) -> IntegerWeights:
    """Round [outputs, inputs, ...] to at most `limit` + 1. With `rgb`, inputs are the colours of a tile's pixels.

    Each tap takes on the rounding error of the taps before it. Neighbouring pixels are alike, so the errors cancel,
    and a filter that ignores a flat area still does.
    """
    outputs, inputs = weight.shape[:2]
    scales = np.maximum(np.abs(weight).reshape(outputs, -1).max(1) / limit, np.maximum(smallest_scales, 1e-12))
    tiled = rgb and inputs > 3
    taps, axis = (weight.reshape(outputs, -1, 3), 1) if tiled else (weight.reshape(outputs, inputs, -1), 2)
    sums = np.rint(np.cumsum(taps / scales[:, None, None], axis))
    return IntegerWeights(np.diff(sums, axis=axis, prepend=0).reshape(weight.shape).astype(np.int8), scales)

"""Ways to choose the range that a tensor's eight bits span, from its values on one frame."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from .graphs.layers import Range

Values = NDArray[np.float32]
_PERCENTILE = 99.99
_SAMPLED_VALUES = 200_000
_BINS, _LEVELS = 2048, 128


def _min_max(values: Values) -> Range:
    return float(values.min()), float(values.max())


def _sampled(values: Values) -> Values:
    if values.size <= _SAMPLED_VALUES:
        return values.ravel()
    return values.ravel()[np.random.default_rng(0).integers(values.size, size=_SAMPLED_VALUES)]


def _clipped(values: Values, limit: float) -> Range:
    low, high = _min_max(values)
    return max(low, -limit), min(high, limit)


def _percentile(values: Values) -> Range:
    return _clipped(values, float(np.percentile(np.abs(_sampled(values)), _PERCENTILE)))


def _entropy(values: Values) -> Range:
    """The limit at which the rounded values' histogram loses least, by Kullback-Leibler divergence."""
    sizes = np.abs(_sampled(values))
    # Zero is exact at any limit, and after a ReLU it would outweigh all the rest.
    counts, edges = np.histogram(sizes[sizes > 0], _BINS, (0, float(sizes.max()) or 1.0))
    if not counts.any():
        return _min_max(values)
    kept_bins = min(range(_BINS, _LEVELS, -32), key=lambda bins: _divergence(counts, bins))
    return _clipped(values, float(edges[kept_bins]))


def _divergence(counts: NDArray[np.intp], bins: int) -> float:
    clipped = counts[:bins].astype(np.float64)
    clipped[-1] += counts[bins:].sum()
    level, seen = np.arange(bins) * _LEVELS // bins, clipped > 0
    per_bin = np.bincount(level, counts[:bins]) / np.maximum(1, np.bincount(level, seen))
    truth, rounded = clipped[seen], np.maximum(per_bin[level][seen], 0.5)
    return float((truth * np.log(truth / rounded)).sum() / counts.sum())


METHODS: dict[str, Callable[[Values], Range]] = {"minmax": _min_max, "percentile": _percentile, "entropy": _entropy}

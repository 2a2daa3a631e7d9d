"""Watching the tensors inside each stage on real frames, and choosing the range that their eight bits span."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from ..engines.backends.cpu.backend import cpu_session, session_options
from ..engines.runner import Runner, Tensors
from ..engines.stages import Stage
from .graphs.layers import Range, layer_names
from .graphs.qdq_cpu import measured_tensors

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


Ranges = dict[str, dict[str, Range]]
"""By stage and tensor."""


class WatchingRunner(Runner):
    def __init__(self, stage: Stage, graph: bytes, method: str, *, layer_inputs_only: bool = False) -> None:
        super().__init__(stage, "fp32")
        model = onnx.load_from_string(graph)
        layers = layer_names(model)
        layer_inputs = [node.input[0] for node in model.graph.node if node.name in layers]
        self._watched = list(dict.fromkeys(([] if layer_inputs_only else measured_tensors(model)) + layer_inputs))
        self._inner = [name for name in self._watched if name not in stage.input_names + stage.output_names]
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in self._inner)
        self._session = cpu_session(model.SerializeToString(), session_options())
        self._range_of = METHODS[method]
        self.by_frame: defaultdict[str, list[Range]] = defaultdict(list)

    def ranges(self, percentile: float) -> dict[str, Range]:
        """Each holds the ranges of so many in a hundred calls. With 100, it holds every value that was seen."""
        edges = {name: np.percentile(seen, (100 - percentile, percentile), 0) for name, seen in self.by_frame.items()}
        return {name: _four_digits(*each.diagonal()) for name, each in edges.items()}

    def _run(self, inputs: Tensors) -> list[NDArray[Any]]:
        names = self.stage.output_names + self._inner
        tensors = {**inputs, **dict(zip(names, self._session.run(names, inputs), strict=True))}
        for name in self._watched:
            self.by_frame[name].append(self._range_of(tensors[name]))
        return [tensors[name] for name in self.stage.output_names]


def _four_digits(low: float, high: float) -> Range:
    return float(f"{low:.4g}"), float(f"{high:.4g}")

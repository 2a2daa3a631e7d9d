"""Watching the tensors inside each stage while real frames go through it."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from ..engines.backends.cpu.backend import session_options
from ..engines.backends.cpu.library import import_onnxruntime
from ..engines.runner import Runner, Tensors
from ..engines.stages import Stage
from .graphs.layers import Range, layer_names
from .graphs.qdq_cpu import measured_tensors
from .methods import METHODS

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
        onnxruntime = import_onnxruntime()
        self._session = onnxruntime.InferenceSession(
            model.SerializeToString(), session_options(), ["CPUExecutionProvider"]
        )
        self._range_of = METHODS[method]
        self.by_frame: defaultdict[str, list[Range]] = defaultdict(list)

    def widest_ranges(self) -> dict[str, Range]:
        """Over all calls, for a network whose every step has ranges of its own."""
        return {name: _four_digits(np.min(seen), np.max(seen)) for name, seen in self.by_frame.items()}

    def ranges(self, percentile: float) -> dict[str, Range]:
        """Each holds the ranges of so many in a hundred calls."""
        edges = {name: np.percentile(seen, (100 - percentile, percentile), 0) for name, seen in self.by_frame.items()}
        return {name: _four_digits(*each.diagonal()) for name, each in edges.items()}

    def _run(self, inputs: Tensors) -> list[NDArray[Any]]:
        names = self.stage.output_names + self._inner
        tensors = {**inputs, **dict(zip(names, self._session.run(names, inputs), strict=True))}
        for name in self._watched:
            self.by_frame[name].append(self._range_of(tensors[name]))
        return [tensors[name] for name in self.stage.output_names]


def median_ranges(watchers: Mapping[str, WatchingRunner]) -> Ranges:
    """The median of each frame's range, so that one odd frame cannot coarsen the scale of all."""
    return {stage: watcher.ranges(50) for stage, watcher in watchers.items()}


def _four_digits(low: float, high: float) -> Range:
    return float(f"{low:.4g}"), float(f"{high:.4g}")

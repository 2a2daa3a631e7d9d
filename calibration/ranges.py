"""Watching the tensors inside each stage while real frames go through the real link."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

from ..engines.backend import Backend
from ..engines.backends.cpu.backend import session_options
from ..engines.bundle.bundle import Bundle
from ..engines.parts.link import CONCEALER
from ..engines.runner import Runner, Tensors
from ..engines.stages import Stage
from ..runtime.receiver import Receiver
from ..runtime.transmitter import Transmitter
from ..runtime.values.frames import Box, StereoPair
from .graphs.layers import Range, layer_names
from .graphs.qdq_cpu import measured_tensors
from .methods import METHODS
from .parts.lossy_pairs import holed_pairs

_RATIOS = (30, 10, 50, 100, 20, 200)


class WatchingRunner(Runner):
    def __init__(self, stage: Stage, graph: bytes, method: str, *, layer_inputs_only: bool = False) -> None:
        super().__init__(stage, "fp32")
        model = onnx.load_from_string(graph)
        layers = layer_names(model)
        layer_inputs = [node.input[0] for node in model.graph.node if node.name in layers]
        self._watched = list(dict.fromkeys(([] if layer_inputs_only else measured_tensors(model)) + layer_inputs))
        self._inner = [name for name in self._watched if name not in stage.input_names + stage.output_names]
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in self._inner)
        self._session = onnxruntime.InferenceSession(
            model.SerializeToString(), session_options(), ["CPUExecutionProvider"]
        )
        self._range_of = METHODS[method]
        self.by_frame: defaultdict[str, list[Range]] = defaultdict(list)

    def widest_ranges(self) -> dict[str, Range]:
        """Over all calls, for a network whose every step has ranges of its own."""
        return {name: _four_digits(np.min(seen), np.max(seen)) for name, seen in self.by_frame.items()}

    def _run(self, inputs: Tensors) -> list[NDArray[Any]]:
        names = self.stage.output_names + self._inner
        tensors = {**inputs, **dict(zip(names, self._session.run(names, inputs), strict=True))}
        for name in self._watched:
            self.by_frame[name].append(self._range_of(tensors[name]))
        return [tensors[name] for name in self.stage.output_names]


def stage_watchers(bundle: Bundle, method: str) -> dict[str, WatchingRunner]:
    return {name: WatchingRunner(stage, bundle.graph(name, "fp32"), method) for name, stage in bundle.stages().items()}


class _WatchingBackend(Backend):
    name = "calibration"

    def __init__(self, bundle: Bundle, method: str) -> None:
        super().__init__(bundle)
        self.watchers = stage_watchers(bundle, method)

    def load(self, stage: Stage) -> Runner:
        return self.watchers[stage.name]

    def runner(self, stage: Stage) -> Runner:
        """Unchecked, so that the reference picture has no say in the ranges."""
        return self.load(stage)


def measure_ranges(
    bundle: Bundle, pairs: Sequence[StereoPair], method: str, progress: Callable[[str], None]
) -> dict[str, dict[str, Range]]:
    """By stage and tensor, the median of each frame's range: one odd frame cannot coarsen the scale of all."""
    backend = _WatchingBackend(bundle, method)
    ratios = [bundle.preset.paper_ratio] if bundle.preset.paper_ratio else _RATIOS
    receiver = Receiver(backend=backend)
    for turn in range(max(len(pairs), len(ratios))):
        progress("measuring ranges")
        pair = pairs[turn % len(pairs)]
        height, width = pair.left.shape[:2]
        # The region runs the key-area networks even on frames in which the detector finds nothing.
        region = Box(0.4 * width, 0.4 * height, 0.6 * width, 0.8 * height)
        ratio = ratios[turn % len(ratios)]
        transmitter = Transmitter(ratio=ratio, regions=[region], expected_loss=0, backend=backend)
        for packet in transmitter.encode(pair.left, pair.right):
            receiver.push(packet)
        if bundle.preset.paper_ratio:
            continue
        # Rate control may run the encoders at several steps. Only the last counts, as the one that was sent.
        for watcher in backend.watchers.values():
            for seen in watcher.by_frame.values():
                del seen[turn:-1]
    ranges = median_ranges(backend.watchers)
    if concealer := backend.watchers.get(CONCEALER):
        for holed in holed_pairs(pairs, backend.watchers["spynet"]):
            holed.quality_db(concealer)
        ranges[CONCEALER] = concealer.widest_ranges()
    return ranges


def median_ranges(watchers: Mapping[str, WatchingRunner]) -> dict[str, dict[str, Range]]:
    return {
        stage: {name: _four_digits(*np.median(seen, 0)) for name, seen in watcher.by_frame.items()}
        for stage, watcher in watchers.items()
    }


def _four_digits(low: float, high: float) -> Range:
    return float(f"{low:.4g}"), float(f"{high:.4g}")

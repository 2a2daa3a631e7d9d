"""Every stage alone, timed from its declaration, and the best rate at which its backend runs convolutions."""

import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import asdict
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from platformdirs import user_cache_path

from ...calibration.graphs.fp16 import fp16_from_fp32
from ...calibration.graphs.layers import layer_names
from ...calibration.graphs.qdq_cpu import int8_from_fp32
from ...calibration.graphs.qdq_tensorrt import tensorrt_int8_from_fp32
from ...common.errors import SemlinkError
from ...engines.backend import CPU_BACKEND, Backend, backend_for
from ...engines.backends.providers import CudaProviderBackend
from ...engines.backends.tensorrt.backend import TensorRtBackend
from ...engines.backends.tensorrt.runner import TensorRtRunner
from ...engines.build.sizing import size_stage
from ...engines.bundle.bundle import Bundle, graph_file
from ...engines.checks import deviations
from ...engines.parts.part import Layout, Lengths, Manifest, Part
from ...engines.runner import Runner
from ...engines.stages import GraphKind, Precision, Stage, TensorSpec
from .plan import Plan
from .report import StageRow, Times

_TURN_S, _MOST_CALLS = 0.25, 20
_LONGEST_WARM_UP_S = 1.0
_LAYERS, _OPSET, _IR_VERSION = 8, 18, 8
_CPU_SHAPES = ((64, 64, 64), (128, 48, 48))
_GPU_SHAPES = ((256, 128, 128),)
"""Channels, rows and columns. A CPU's stay in its cache, and a GPU's fill all its cores."""
_LEAST_CALLS, _LEAST_CPU_S = 8, 0.75
"""A shared host slows a CPU in spells, and a peak that is taken within one lies below the stages' own rates."""
_ON_THIS_CPU = (CPU_BACKEND, "tensorrt-on-cpu", "torch")


def inputs_for(backend: Backend, stage: Stage, size: tuple[int, int]) -> dict[str, NDArray[Any]]:
    """The bundle's reference tensors, repeated along each axis, so that values are in their usual ranges."""
    lengths, inputs = backend.bundle.layout.usual_lengths(stage, 1, size), {}
    for spec in stage.inputs:
        sample = backend.reference[spec.name]
        places = (np.arange(length) % held for length, held in zip(spec.shape_at(lengths), sample.shape, strict=True))
        inputs[spec.name] = np.ascontiguousarray(sample[np.ix_(*places)])
    return inputs


class _TimedStage:
    def __init__(self, backend: Backend, runner: Runner, size: tuple[int, int]) -> None:
        self.name, self.runner, self._backend, self._size = runner.stage.name, runner, backend, size
        self._inputs = inputs_for(backend, runner.stage, size)

    def turn(self, warm_up: int = 0) -> dict[str, list[float]]:
        most, longest_s = (warm_up, _LONGEST_WARM_UP_S) if warm_up else (_MOST_CALLS, _TURN_S)
        times_s = defaultdict[str, list[float]](list)
        while len(times_s["call"]) < most and sum(times_s["call"]) < longest_s:
            start_s = time.perf_counter()
            self.runner(self._inputs)
            times_s["call"].append(time.perf_counter() - start_s)
            if isinstance(self.runner, TensorRtRunner):
                for name, time_ms in asdict(self.runner.timed_on_gpu(self._inputs)).items():
                    times_s[name].append(time_ms / 1e3)
        return times_s

    def row(self, part: str, times: dict[str, Times], peak: float | None) -> StageRow:
        backend, stage, gmacs = self._backend, self.runner.stage, self._gmacs()
        found = deviations(self.runner, backend.reference, exact=backend.kind(stage) == "fp32")
        return StageRow(
            part=part,
            stage=stage.name,
            side=stage.side,
            precision=self.runner.precision,
            gmacs=gmacs,
            share_of_peak=gmacs and peak and round(1e3 * gmacs / times.get("compute", times["call"]).p50 / peak, 4),
            reference_error=round(max((each.error or 0.0) / each.limit for each in found), 4),
            untrained=backend.bundle.manifest.untrained,
            call_ms=times.pop("call"),
            gpu_ms=times,
        )

    def _gmacs(self) -> float | None:
        stage = self.runner.stage
        try:
            gmacs = size_stage(self._backend.bundle, stage, self._backend.kind(stage), self._size).gmacs
        except SemlinkError:
            return None
        # A user's detector takes one view a call.
        return round(gmacs if isinstance(stage.inputs[0].shape[0], str) else gmacs / 2, 6)


def measure_stages(
    backends: Mapping[str, Backend], size: tuple[int, int], peak_of: Callable[[str], float | None], plan: Plan
) -> list[StageRow]:
    """`backends` are by part."""
    rows = []
    for part, backend in backends.items():
        with ExitStack() as stack:
            runners = (stack.enter_context(closing(backend.runner(each))) for each in backend.bundle.stages().values())
            timed = [_TimedStage(backend, runner, size) for runner in runners]
            for each, times in zip(timed, plan.in_turns(timed), strict=True):
                rows.append(each.row(part, times, peak_of(each.runner.precision)))
    return rows


class _Stack(Layout):
    """One stage of a fixed shape."""

    def __init__(self, shape: tuple[int, int, int]) -> None:
        first, last = (TensorSpec(f"layer_{index}", (1, *shape)) for index in (0, _LAYERS))
        self.stage, self._shape = Stage(f"convolutions_{shape[0]}", "receiver", (first,), (last,)), shape
        self.macs = _LAYERS * 9 * shape[0] * int(np.prod(shape))

    @property
    def stages(self) -> dict[str, Stage]:
        return {self.stage.name: self.stage}

    def usual_lengths(self, stage: Stage, pairs: int, size: tuple[int, int]) -> Lengths:
        return {}

    def bundle(self) -> Bundle:
        """Written to the user's cache, where its engines are kept too."""
        name, fp32 = self.stage.name, _stack_graph(self._shape)
        ranges = defaultdict[str, tuple[float, float]](lambda: (0.0, 4.0))
        models: dict[GraphKind, tuple[Precision, onnx.ModelProto]] = {
            "fp32": ("fp32", fp32),
            "fp16": ("fp16", fp16_from_fp32(fp32, layer_names(fp32))),
            "int8": ("int8", int8_from_fp32(fp32, ranges)),
            "int8-tensorrt": ("int8", tensorrt_int8_from_fp32(fp32, ranges, layer_names(fp32))),
        }
        precisions = {kind: {name: precision} for kind, (precision, _) in models.items()}
        manifest = Manifest(part=name, preset="edge", weights_id="0" * 8, precisions=precisions)
        bundle = Bundle(user_cache_path("semlink") / "peak" / name, manifest, Part(name, name, lambda _: self))
        bundle.write({graph_file(name, kind): model.SerializeToString() for kind, (_, model) in models.items()})
        return bundle


def _stack_graph(shape: tuple[int, int, int]) -> onnx.ModelProto:
    channels, random = shape[0], np.random.default_rng(0)
    nodes, weights = [], []
    for index in range(_LAYERS):
        values = random.normal(0, (2 / 9 / channels) ** 0.5, (channels, channels, 3, 3)).astype(np.float32)
        weights.append(numpy_helper.from_array(values, f"weight_{index}"))
        inputs = [f"layer_{index}", weights[-1].name]
        nodes.append(helper.make_node("Conv", inputs, [f"sum_{index}"], f"conv_{index}", pads=[1] * 4))
        nodes.append(helper.make_node("Relu", [f"sum_{index}"], [f"layer_{index + 1}"], f"relu_{index}"))
    first, last = (helper.make_tensor_value_info(f"layer_{at}", TensorProto.FLOAT, (1, *shape)) for at in (0, _LAYERS))
    graph = helper.make_graph(nodes, "convolutions", [first], [last], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION)


def peak_gmacs_per_s(backend: Backend, precision: str) -> float | None:
    """The best call's rate. None for a backend that runs elsewhere, or a precision that its processor lacks."""
    on_gpu = isinstance(backend, TensorRtBackend | CudaProviderBackend)
    if not on_gpu and (backend.name not in _ON_THIS_CPU or precision == "fp16"):
        return None
    best = 0.0
    for shape in _GPU_SHAPES if on_gpu else _CPU_SHAPES:
        stack = _Stack(shape)
        inputs = {"layer_0": np.random.default_rng(0).random((1, *shape), np.float32)}
        own = backend_for(stack.bundle(), backend.name if on_gpu else CPU_BACKEND, precision)
        with closing(own.load(stack.stage)) as runner:
            calls, end_s = 0, time.perf_counter() + (0 if on_gpu else _LEAST_CPU_S)
            while (calls := calls + 1) <= _LEAST_CALLS or time.perf_counter() < end_s:
                if isinstance(runner, TensorRtRunner):
                    elapsed_s = runner.timed_on_gpu(inputs).compute / 1e3
                else:
                    start_s = time.perf_counter()
                    runner.resident(inputs)
                    elapsed_s = time.perf_counter() - start_s
                best = max(best, stack.macs / elapsed_s / 1e9)
    return round(best, 1)

"""Every stage alone, timed from its declaration."""

import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....common.errors import SemlinkError
from ....engines.backend import Backend
from ....engines.backends.tensorrt.runner import TensorRtRunner
from ....engines.build.sizing import size_stage
from ....engines.checks import deviations
from ....engines.runner import Runner
from ....engines.stages import Stage
from ..plan import Plan
from ..results.report import StageRow, Times

_TURN_S, _MOST_CALLS = 0.25, 20
_LONGEST_WARM_UP_S = 1.0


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
        self.runner, self._backend, self._size = runner, backend, size
        self._inputs = inputs_for(backend, runner.stage, size)
        self._rounds_s: list[dict[str, list[float]]] = []

    def calls(self, most: int, longest_s: float) -> dict[str, list[float]]:
        times_s = defaultdict[str, list[float]](list)
        while len(times_s["call"]) < most and sum(times_s["call"]) < longest_s:
            start_s = time.perf_counter()
            self.runner(self._inputs)
            times_s["call"].append(time.perf_counter() - start_s)
            if isinstance(self.runner, TensorRtRunner):
                for name, time_ms in asdict(self.runner.timed_on_gpu(self._inputs)).items():
                    times_s[name].append(time_ms / 1e3)
        return times_s

    def take_turn(self) -> None:
        self._rounds_s.append(self.calls(_MOST_CALLS, _TURN_S))

    def row(self, part: str, peak: float | None) -> StageRow:
        backend, stage, gmacs = self._backend, self.runner.stage, self._gmacs()
        times = {name: Times.of([each[name] for each in self._rounds_s]) for name in self._rounds_s[0]}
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
    """`backends` are by part. A part's stages take turns, so that each meets the machine at several times."""
    rows = []
    for part, backend in backends.items():
        with ExitStack() as stack:
            timed = []
            for name, stage in backend.bundle.stages().items():
                plan.progress(f"Warming up {name}")
                timed.append(_TimedStage(backend, stack.enter_context(closing(backend.runner(stage))), size))
                timed[-1].calls(plan.warm_up, _LONGEST_WARM_UP_S)
            for number in range(plan.rounds):
                for each in timed:
                    plan.progress(f"Round {number + 1} of {plan.rounds}: {each.runner.stage.name}")
                    each.take_turn()
            rows += [each.row(part, peak_of(each.runner.precision)) for each in timed]
    return rows

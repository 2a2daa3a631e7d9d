"""Putting off a receiver's stages until a result is read, so that a whole frame is batched or sent as one piece."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .parts.link import Preset
from .runner import Runner, Tensors
from .stages import Precision, Stage

_WHOLE_UNITS_PX = 480
"""A side that every preset's blocks, cells and latents divide."""


@dataclass(frozen=True, eq=False)
class Chain:
    """Stages that run in turn, each taking its tensors by name. Its result is the outputs of the last."""

    stages: tuple[Stage, ...]
    inputs: Tensors
    """Those that none of its stages makes."""

    def run_on(self, runners: Mapping[str, Runner]) -> Tensors:
        tensors: dict[str, Any] = dict(self.inputs)
        for stage in self.stages[:-1]:
            tensors |= runners[stage.name].resident(tensors)
        return runners[self.stages[-1].name](tensors)


@dataclass(eq=False)
class _Call:
    runner: "DeferredRunner"
    inputs: Mapping[str, Any]
    outputs: Tensors | None = None


@dataclass(frozen=True, eq=False)
class DeferredTensor:
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    call: _Call

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        call = self.call
        if call.outputs is None:
            start_s = time.perf_counter()
            call.outputs = call.runner.run_chain(_chain_to(call) or _alone(call))
            call.runner.busy_s += time.perf_counter() - start_s
        return np.array(call.outputs[self.name], dtype) if copy else np.asarray(call.outputs[self.name], dtype)


class DeferredRunner(Runner):
    """For a receiver's stage of the link. The inputs of `resident` must stay as they are until a result is read."""

    def __init__(
        self, stage: Stage, precision: Precision, preset: Preset, run_chain: Callable[[Chain], Tensors]
    ) -> None:
        super().__init__(stage, precision)
        self.run_chain = run_chain
        self._proportions = preset.axis_lengths(1, _WHOLE_UNITS_PX, _WHOLE_UNITS_PX)

    def _run(self, inputs: Tensors) -> list[Any]:
        call, first, usual = _Call(self, inputs), self.stage.inputs[0], self._proportions
        given = list(zip(first.shape_at(usual), inputs[first.name].shape, strict=True))
        return [
            DeferredTensor(
                spec.name,
                tuple(
                    usual[axis] * length // usual_length if isinstance(axis, str) else axis
                    for axis, (usual_length, length) in zip(spec.shape, given, strict=True)
                ),
                np.dtype(spec.dtype),
                call,
            )
            for spec in self.stage.outputs
        ]


def _pending_maker(tensor: Any, taker: _Call) -> _Call | None:
    is_pending = isinstance(tensor, DeferredTensor) and tensor.call.outputs is None
    return tensor.call if is_pending and tensor.call.runner.run_chain == taker.runner.run_chain else None


def _in_order(last: _Call) -> dict[_Call, None]:
    calls: dict[_Call, None] = {}
    for tensor in last.inputs.values():
        if (maker := _pending_maker(tensor, last)) and maker not in calls:
            calls |= _in_order(maker)
    return calls | {last: None}


def _chain_to(last: _Call) -> Chain | None:
    """None where one name stands for two tensors, or one tensor has had two names."""
    calls = _in_order(last)
    given: dict[str, Any] = {}
    makers: dict[str, _Call] = {}
    for call in calls:
        for name, tensor in call.inputs.items():
            if maker := _pending_maker(tensor, call):
                if tensor.name != name or makers.get(name) is not maker:
                    return None
            elif name in makers or given.setdefault(name, tensor) is not tensor:
                return None
        makers |= dict.fromkeys(call.runner.stage.output_names, call)
    return Chain(tuple(call.runner.stage for call in calls), {name: np.asarray(each) for name, each in given.items()})


def _alone(call: _Call) -> Chain:
    return Chain((call.runner.stage,), {name: np.asarray(tensor) for name, tensor in call.inputs.items()})

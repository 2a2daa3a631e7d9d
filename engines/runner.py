"""The one interface that every backend implements."""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .stages import Precision, Stage

Tensors = Mapping[str, NDArray[Any]]


class Runner(ABC):
    """Runs one stage. Any thread may call it."""

    def __init__(self, stage: Stage, precision: Precision) -> None:
        self.stage = stage
        self.precision = precision
        """What this stage really runs in."""
        self.busy_s = 0.0
        """The time spent inside the network, over all calls."""
        self._turn: AbstractContextManager[object] = threading.RLock()
        self._counting, self._calls, self._counted_s = threading.Lock(), 0, 0.0

    @property
    def on_cpu(self) -> "Runner | None":
        """The stage on this CPU, where time goes by size, any shape is ready at once and calls may overlap."""
        return None

    def __call__(self, tensors: Tensors) -> dict[str, NDArray[Any]]:
        """Take the stage's inputs from `tensors` by name, and return its outputs, which belong to the caller."""
        with self._turn:
            return {name: np.asarray(tensor) for name, tensor in self.resident(tensors).items()}

    def resident(self, tensors: Mapping[str, Any]) -> dict[str, Any]:
        """Like a call, but the outputs stay where they were computed, for a later stage of the same backend.

        Each lasts until its side next makes or is given a tensor of that name. `np.asarray` brings one to the host.
        """
        inputs = self._checked_inputs(tensors)
        with self._turn:
            self._count(1)
            try:
                outputs = self._run(inputs)
            finally:
                self._count(-1)
        return dict(zip(self.stage.output_names, outputs, strict=True))

    def close(self) -> None:  # noqa: B027 - a runner on the CPU holds nothing that needs it.
        """Give back the device's memory now, and not when the runner is collected."""

    @abstractmethod
    def _run(self, inputs: Tensors) -> list[Any]:
        """Return the outputs in their declared order: arrays, or objects with `shape`, `dtype` and `__array__`."""

    def _count(self, calls: int) -> None:
        """Time that calls share counts once."""
        with self._counting:
            now_s = time.perf_counter()
            self.busy_s += (now_s - self._counted_s) * bool(self._calls)
            self._calls, self._counted_s = self._calls + calls, now_s

    def _checked_inputs(self, tensors: Tensors) -> Tensors:
        lengths: dict[str, int] = {}
        for spec in self.stage.inputs:
            if spec.name not in tensors:
                raise ValueError(f"The stage {self.stage.name} needs the tensor {spec.name!r}.")
            tensor = tensors[spec.name]
            expected = tuple(
                lengths.setdefault(axis, length) if isinstance(axis, str) else axis
                for axis, length in zip(spec.shape, tensor.shape, strict=False)
            )
            if tensor.dtype != spec.dtype or len(tensor.shape) != len(spec.shape) or tensor.shape != expected:
                raise ValueError(
                    f"The stage {self.stage.name} needs {spec.name!r} as {spec.dtype} {list(spec.shape)}, with equal "
                    f"lengths for axes of one name; got {tensor.dtype} {list(tensor.shape)}."
                )
        return {name: tensors[name] for name in self.stage.input_names}


def borrowed(tensor: Any) -> NDArray[Any]:
    """A resident output on the host, with no more copying than its backend needs. Only read it, while it lasts.

    Where float32 was declared, it may be float16.
    """
    return tensor.borrowed() if hasattr(tensor, "borrowed") else np.asarray(tensor)

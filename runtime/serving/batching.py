"""A backend that many receivers share, and that runs their frames together."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import Future, InvalidStateError
from contextlib import AbstractContextManager, suppress
from contextvars import Context
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ...common.errors import SemlinkError
from ...engines.backend import Backend
from ...engines.bundle.bundle import Bundle
from ...engines.chains import Chain, Runners
from ...engines.runner import Runner, Tensors
from ...engines.stages import GraphKind, Stage
from ..support.threads import join_all, started

_PROBE_INTERVAL_S = 1.0
_STUCK_S = 60.0
_LEAVING_S = 1.0
_CLOSED = "The server is stopping."


@dataclass(eq=False)
class _Request:
    stage: Stage
    """Or a chain."""
    inputs: Tensors
    kind: Hashable
    """Equal for requests that can share a batch."""
    made_s: float = field(default_factory=time.monotonic)
    result: "Future[Tensors]" = field(default_factory=Future)


class _QueuedRunner(Runner):
    def __init__(self, stage: Stage, inner: Runner, submit: Callable[[Stage, Tensors], Tensors]) -> None:
        super().__init__(stage, inner.precision)
        self._inner, self._submit = inner, submit

    @property
    def on_cpu(self) -> Runner | None:
        """Parts of frames differ in shape, so they would only wait here for a batch that never comes."""
        return self._inner.on_cpu

    def _run(self, inputs: Tensors) -> list[Any]:
        return list(self._submit(self.stage, inputs).values())


class BatchingBackend(Backend, AbstractContextManager["BatchingBackend"]):
    """Frames of one size that need the same chain or stage are run as one batch, of up to `pairs`.

    A frame waits for others for `max_delay_s` at most, and then only for a free worker, in order of arrival. Each
    receiver has one frame here at a time, so under overload they take turns. Each worker has its own runners.
    """

    def __init__(self, inner: Backend, pairs: int, max_delay_s: float, workers: int) -> None:
        self.name, self.bundle, self.precision = inner.name, inner.bundle, inner.precision
        self.on_batch: Callable[[list[float], float], None] = lambda waits_s, run_s: None
        self.live_streams: Callable[[], int] = lambda: pairs
        """No batch waits for more frames than there are streams to send them."""
        self._inner, self._pairs, self._max_delay_s = inner, pairs, max_delay_s
        self._siblings: dict[Path, BatchingBackend] = {}
        self._opening = threading.Lock()
        self._runner_sets = [inner.runners("receiver") for _ in range(workers)]
        self.reference = inner.reference
        self._changed = threading.Condition()
        self._waiting: list[_Request] = []
        self._running: set[_Request] = set()
        self._fault: str | None = None
        self._is_closed = False
        self._check_batch_size()
        # They serve every stream, so they take no stream's name into the log.
        self._workers = [Context().run(started, self._work, each) for each in self._runner_sets]

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def fault(self) -> str | None:
        """Why no stream can be decoded now. One stream's own frames never count as that."""
        with self._changed:
            is_stuck = any(time.monotonic() - request.made_s > _STUCK_S for request in self._running)
        faults = self._fault, f"A frame has been in the networks for over {_STUCK_S:g} s." if is_stuck else None
        return next(filter(None, [*faults, *(each.fault for each in list(self._siblings.values()))]), None)

    def for_bundle(self, bundle: Bundle) -> Backend:
        """Every receiver gets the same one. It counts, fails and closes with this one. A detector is not batched."""
        if "receiver" not in bundle.declared_sides:
            return self._inner.for_bundle(bundle)
        with self._opening:
            if self._is_closed:
                raise SemlinkError(_CLOSED)
            if (folder := bundle.folder.resolve()) == self.bundle.folder.resolve():
                return self
            if folder not in self._siblings:
                pairs = self._pairs if bundle.part.takes_views else 1
                sibling = BatchingBackend(self._inner.for_bundle(bundle), pairs, self._max_delay_s, len(self._workers))
                sibling.on_batch = lambda waits_s, run_s: self.on_batch(waits_s, run_s)
                sibling.live_streams = lambda: self.live_streams()
                self._siblings[folder] = sibling
            return self._siblings[folder]

    def load(self, stage: Stage) -> Runner:
        if stage.side != "receiver":
            raise SemlinkError("Only a receiver's stages are batched.")
        return _QueuedRunner(stage, _runner_of(stage, self._runner_sets[0]), self._submit)

    def obstacle(self, bundle: Bundle) -> str | None:
        return self._inner.obstacle(bundle)

    def kind(self, stage: Stage) -> GraphKind:
        return self._inner.kind(stage)

    def runner(self, stage: Stage) -> Runner:
        """Unchecked, since those behind it have been."""
        return self.load(stage)

    def chain(self, name: str, stages: Mapping[str, Runner] | None = None) -> Runner:
        return self.load(self.bundle.chains()[name])

    def close(self) -> None:
        """Fail every frame that is still here, so that no receiver is left waiting."""
        with self._changed:
            self._is_closed = True
            _fail([*self._waiting, *self._running], SemlinkError(_CLOSED))
            self._waiting.clear()
            self._changed.notify_all()
        with self._opening:
            for sibling in self._siblings.values():
                sibling.close()
        join_all(self._workers, _LEAVING_S)

    def _submit(self, stage: Stage, inputs: Tensors) -> Tensors:
        request = _Request(stage, inputs, (stage, tuple(tensor.shape for tensor in inputs.values())))
        with self._changed:
            if self._is_closed:
                raise SemlinkError(_CLOSED)
            self._waiting.append(request)
            self._changed.notify()
        return request.result.result()

    def _work(self, runners: Runners) -> None:
        while not self._is_closed:
            if batch := self._next_batch():
                self._run(batch, runners)
            elif self._fault and not self._is_closed:
                self._fault = self._probed(runners)
        runners.close()

    def _next_batch(self) -> list[_Request]:
        """Empty if none is ready after a wait."""
        with self._changed:
            if not (batch := self._ready()) and not self._is_closed:
                due_s = self._waiting[0].made_s + self._max_delay_s if self._waiting else None
                self._changed.wait(_PROBE_INTERVAL_S if due_s is None else due_s - time.monotonic())
                batch = self._ready()
            self._waiting = [request for request in self._waiting if request not in batch]
            self._running.update(batch)
            if batch and self._waiting:
                self._changed.notify()
            return batch

    def _ready(self) -> list[_Request]:
        counts, now_s = Counter(request.kind for request in self._waiting), time.monotonic()
        enough = min(self._pairs, self.live_streams())
        for first in self._waiting:
            if counts[first.kind] >= enough or now_s >= first.made_s + self._max_delay_s:
                return [request for request in self._waiting if request.kind == first.kind][: self._pairs]
        return []

    def _run(self, batch: list[_Request], runners: Runners) -> None:
        start_s = time.monotonic()
        try:
            outputs = _runner_of(batch[0].stage, runners)(_joined([request.inputs for request in batch]))
        except Exception as error:  # Whatever it is, its streams must hear of it, and the worker must live.
            _fail(batch, error)
            self._fault = self._probed(runners)
        else:
            self._fault = None
            self.on_batch([start_s - request.made_s for request in batch], time.monotonic() - start_s)
            shares = {name: np.split(tensor, len(batch)) for name, tensor in outputs.items()}
            for place, request in enumerate(batch):
                with suppress(InvalidStateError):
                    request.result.set_result({name: parts[place] for name, parts in shares.items()})
        with self._changed:
            self._running.difference_update(batch)

    def _probed(self, runners: Runners) -> str | None:
        try:
            self._run_reference(runners, 1)
        except Exception as error:
            return str(error) or type(error).__name__
        return None

    def _run_reference(self, runners: Runners, pairs: int) -> None:
        for runner in runners.values():
            runner(_joined([{name: self.reference[name] for name in runner.stage.input_names}] * pairs))

    def _check_batch_size(self) -> None:
        try:
            self._run_reference(self._runner_sets[0], self._pairs)
        except SemlinkError as error:
            raise SemlinkError(
                f"{self.name} did not run a batch of {self._pairs} pairs. Lower --batch, or give `semlink build` "
                f"the same. The cause: {error}"
            ) from error


def _runner_of(stage: Stage, runners: Runners) -> Runner:
    return (runners.chains if isinstance(stage, Chain) else runners)[stage.name]


def _joined(inputs: list[Tensors]) -> Tensors:
    first = inputs[0]
    return first if len(inputs) == 1 else {name: np.concatenate([each[name] for each in inputs]) for name in first}


def _fail(requests: list[_Request], error: Exception) -> None:
    for request in requests:
        with suppress(InvalidStateError):
            request.result.set_exception(error)

"""What a transmitter and a receiver share: one side's networks, their timing, and giving them back."""

import logging
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

import numpy as np

from ...engines.backend import Backend, open_objects_backend, open_sound_backend
from ...engines.runner import Runner
from ...engines.stages import Side

_REMEMBERED_FRAMES = 10_000
"""Percentiles are over the latest frames, so that memory stays flat on an endless stream."""
_Self = TypeVar("_Self", bound="LinkEnd")
_log = logging.getLogger(__name__)


class LinkEnd:
    def __init__(self, backend: Backend, side: Side) -> None:
        self._backend = backend
        self._runners = backend.runners(side)
        self._frames = 0
        self._times_s: deque[tuple[float, float]] = deque(maxlen=_REMEMBERED_FRAMES)
        if backend.bundle.manifest.untrained:
            _log.warning("The %s has untrained weights. Its times are real, and its pictures are not.", side)

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Give back any GPU memory now. Otherwise that happens on collection, or when Python exits."""
        for runner in self._runners.values():
            runner.close()

    def report(self) -> dict[str, object]:
        """The figures so far, as the command's `--json` gives them."""
        times_s, manifest = list(self._times_s), self._backend.bundle.manifest
        return {
            "frames": self._frames,
            "preset": manifest.preset,
            "untrained": manifest.untrained,
            "backend": self._backend.name,
            "precision": self._backend.precision,
            "stage_precisions": {name: runner.precision for name, runner in self._runners.items()},
            "frame_ms": _percentiles_ms([whole for whole, _ in times_s]),
            "engine_ms": _percentiles_ms([engine for _, engine in times_s]),
        }

    def _sound_backend(self, backend: str | Backend, precision: str) -> Backend:
        """The sound of the link's own bundle."""
        return open_sound_backend(
            backend if isinstance(backend, str) else backend.name, self._backend.bundle.folder, precision
        )

    def _load_finder(self, backend: str | Backend, precision: str) -> dict[str, Runner]:
        """The stages of the 3D detector in the link's own bundle. They are timed, reported and closed with its own."""
        name = backend if isinstance(backend, str) else backend.name
        runners = open_objects_backend(name, self._backend.bundle.folder, precision).runners("receiver")
        self._runners |= runners
        return runners

    @contextmanager
    def _timed_frame(self) -> Iterator[None]:
        started = self._clocks_s()
        yield
        self._count_frame(started)

    def _clocks_s(self) -> tuple[float, float]:
        """The time, and how much of it the networks have had."""
        return time.perf_counter(), sum(runner.busy_s for runner in self._runners.values())

    def _count_frame(self, started: tuple[float, float]) -> None:
        now_s, busy_s = self._clocks_s()
        self._times_s.append((now_s - started[0], busy_s - started[1]))
        self._frames += 1


def _percentiles_ms(times_s: list[float]) -> dict[str, float | None]:
    return {f"p{rank}": round(1e3 * float(np.percentile(times_s, rank)), 2) if times_s else None for rank in (50, 99)}

"""Spans of time on each thread, and writing them in the trace event format that Perfetto opens."""

import bisect
import functools
import itertools
import json
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

_MOST_SPANS_A_FRAME = 400
Series = Mapping[str, Sequence[tuple[float, float]]]
"""By name, values after their times."""


@dataclass(frozen=True)
class Span:
    """Its times are `time.perf_counter`, which every process of a machine shares."""

    name: str
    thread: int
    start_s: float
    end_s: float


@dataclass
class Timeline:
    spans: list[Span] = field(default_factory=list)

    @contextmanager
    def span(self, name: str) -> Iterator[None]:
        start_s = time.perf_counter()
        yield
        self.spans.append(Span(name, threading.get_native_id(), start_s, time.perf_counter()))

    def watch(self, owner: object, method: str, name: str) -> None:
        """Note every call of one method or function. The ends therefore carry no cost of tracing in real use."""
        original = getattr(owner, method)

        @functools.wraps(original)
        def watched(*arguments: object, **options: object) -> object:
            with self.span(name):
                return original(*arguments, **options)

        setattr(owner, method, watched)

    def named(self, name: str) -> list[Span]:
        return [span for span in self.spans if span.name == name]

    def during(self, start_s: float, end_s: float) -> list[Span]:
        """Spans are held in the order of their ends."""
        later = self.spans[bisect.bisect(self.spans, start_s, key=lambda span: span.end_s) :][:_MOST_SPANS_A_FRAME]
        return [span for span in later if span.start_s < end_s]


def shares_s(spans: Sequence[Span], start_s: float, end_s: float, idle: str) -> Iterator[tuple[str, float]]:
    """Each stretch of that time goes to the span that began last, or else to `idle`."""
    edges = sorted(
        {start_s, end_s, *(at for span in spans for at in (span.start_s, span.end_s) if start_s < at < end_s)}
    )
    for first_s, last_s in itertools.pairwise(edges):
        running = [(span.start_s, span.name) for span in spans if span.start_s <= first_s and last_s <= span.end_s]
        yield max(running, default=(0, idle))[1], last_s - first_s


@dataclass(frozen=True)
class TracedRun:
    name: str
    sides: Mapping[str, Timeline]
    frames: Mapping[int, tuple[float, float]]
    """When each was captured, and when it came out."""
    sensors: Series


def write_trace(runs: Iterable[TracedRun], path: Path) -> None:
    events = [event for number, run in enumerate(runs) for event in _events(run, 10 * number + 1)]
    path.write_text(json.dumps({"displayTimeUnit": "ms", "traceEvents": events}))


def _events(run: TracedRun, process: int) -> Iterator[dict[str, object]]:
    """Every run starts at zero, so that runs can be read one above the other."""
    origin_s = min(captured_s for captured_s, _ in run.frames.values())

    def event(phase: str, name: str, pid: int, time_s: float, **fields: object) -> dict[str, object]:
        return {"ph": phase, "name": name, "pid": pid, "tid": pid, "ts": round(1e6 * (time_s - origin_s)), **fields}

    yield event("M", "process_name", process, origin_s, args={"name": f"{run.name}: capture to output"})
    for number, times_s in run.frames.items():
        for phase, time_s in zip("be", times_s, strict=True):
            yield event(
                phase, "frame", process, time_s, cat="frame", id2={"local": hex(number)}, args={"frame": number}
            )
    for name, series in run.sensors.items():
        yield from (
            event("C", name, process, at_s, args={"value": value}) for at_s, value in series if at_s >= origin_s
        )
    for pid, (side, timeline) in enumerate(run.sides.items(), process + 1):
        yield event("M", "process_name", pid, origin_s, args={"name": f"{run.name}: {side}"})
        for span in sorted(timeline.spans, key=lambda span: span.start_s):
            if span.start_s >= origin_s:
                # From rounded ends, or a span might seem to outlast the one around it.
                duration_us = round(1e6 * (span.end_s - origin_s)) - round(1e6 * (span.start_s - origin_s))
                yield event("X", span.name, pid, span.start_s, dur=duration_us, tid=span.thread)

"""What is recorded during a run: each thread's spans and the machine's sensors. Perfetto opens the file of both."""

import bisect
import functools
import itertools
import json
import math
import statistics
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .report import Reading

_MOST_SPANS_A_FRAME = 400
Series = Mapping[str, Sequence[tuple[float, float]]]
"""By name, values after their times."""
_INTERVAL_S = 0.1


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

    def watch(self, owner: object, method: str, name: str) -> None:
        """Note every call of one method or function. The ends therefore carry no cost of tracing in real use."""
        original = getattr(owner, method)

        @functools.wraps(original)
        def watched(*arguments: object, **options: object) -> object:
            start_s = time.perf_counter()
            result = original(*arguments, **options)
            self.spans.append(Span(name, threading.get_native_id(), start_s, time.perf_counter()))
            return result

        setattr(owner, method, watched)

    def during(self, start_s: float, end_s: float) -> list[Span]:
        """Spans are held in the order of their ends."""
        later = self.spans[bisect.bisect(self.spans, start_s, key=lambda span: span.end_s) :][:_MOST_SPANS_A_FRAME]
        return [span for span in later if span.start_s < end_s]


def shares_s(spans: Sequence[Span], start_s: float, end_s: float, idle: str) -> Iterator[tuple[str, float]]:
    """Each stretch of that time goes to the span that began last, or else to `idle`."""
    inner_s = (at for span in spans for at in (span.start_s, span.end_s) if start_s < at < end_s)
    for first_s, last_s in itertools.pairwise(sorted({start_s, end_s, *inner_s})):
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
        about: dict[str, Any] = {"cat": "frame", "id2": {"local": hex(number)}, "args": {"frame": number}}
        yield from (event(phase, "frame", process, at_s, **about) for phase, at_s in zip("be", times_s, strict=True))
    for name, own in run.sensors.items():
        yield from (event("C", name, process, at_s, args={"value": value}) for at_s, value in own if at_s >= origin_s)
    for pid, (side, timeline) in enumerate(run.sides.items(), process + 1):
        yield event("M", "process_name", pid, origin_s, args={"name": f"{run.name}: {side}"})
        for span in sorted(timeline.spans, key=lambda span: span.start_s):
            if span.start_s >= origin_s:
                # From rounded ends, or a span might seem to outlast the one around it.
                duration_us = round(1e6 * (span.end_s - origin_s)) - round(1e6 * (span.start_s - origin_s))
                yield event("X", span.name, pid, span.start_s, dur=duration_us, tid=span.thread)


@dataclass(frozen=True)
class Sensor:
    """Its value is the product of its files' numbers and its scale."""

    files: tuple[Path, ...]
    scale: float

    def read(self) -> float | None:
        # A zone that is powered down answers EAGAIN, which Python reads as None.
        with suppress(OSError, ValueError):
            return self.scale * math.prod(int(file.read_bytes() or b"") for file in self.files)
        return None


def find_sensors(sysfs: Path = Path("/sys")) -> dict[str, Sensor]:
    """Power, clocks and temperatures, as Linux publishes them on a Jetson. Each name ends with its unit."""
    found = {}
    for current in sorted(sysfs.glob("class/hwmon/*/curr*_input")):
        channel = current.name.removeprefix("curr").removesuffix("_input")
        label = current.with_name(f"in{channel}_label")
        if _text(current.with_name("name")) == "ina3221" and (rail := _text(label)).startswith("V"):
            found[f"{rail} W"] = Sensor((current, current.with_name(f"in{channel}_input")), 1e-6)
    for clock in sorted(sysfs.glob("class/devfreq/*/cur_freq")):
        found[f"{clock.parent.name} MHz"] = Sensor((clock,), 1e-6)
    for clock in sorted(sysfs.glob("devices/system/cpu/cpufreq/policy*/scaling_cur_freq")):
        found[f"CPU {clock.parent.name.removeprefix('policy')} MHz"] = Sensor((clock,), 1e-3)
    for zone in sorted(sysfs.glob("class/thermal/thermal_zone*/temp")):
        found[f"{_text(zone.with_name('type')) or zone.parent.name} \N{DEGREE SIGN}C"] = Sensor((zone,), 1e-3)
    return found


@contextmanager
def sampled(sensors: Mapping[str, Sensor]) -> Iterator[Series]:
    """What it yields is complete on leaving."""
    series: dict[str, list[tuple[float, float]]] = {name: [] for name in sensors}
    leaving = threading.Event()

    def sample() -> None:
        while True:
            for name, sensor in sensors.items():
                if (value := sensor.read()) is not None:
                    series[name].append((time.perf_counter(), value))
            if leaving.wait(_INTERVAL_S):
                return

    thread = threading.Thread(target=sample, daemon=True)
    thread.start()
    try:
        yield series
    finally:
        leaving.set()
        thread.join()


def readings(series: Series, start_s: float, end_s: float) -> dict[str, Reading]:
    within = {name: [value for at_s, value in own if start_s <= at_s <= end_s] for name, own in series.items()}
    return {
        name: Reading(min=round(min(values), 3), mean=round(statistics.fmean(values), 3), max=round(max(values), 3))
        for name, values in within.items()
        if values
    }


def _text(file: Path) -> str:
    with suppress(OSError):
        return file.read_text(errors="replace").strip()
    return ""

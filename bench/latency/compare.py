"""Two reports side by side: which of semlink's figures moved by more than their noise."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from scipy import stats

from ...common.errors import SemlinkError
from .coders import SUBJECT
from .report import Quality, Report, Times, UdpRow

_CONFIDENCE = 0.99
_QUALITY_DB = 0.1
_DROPPED_SHARE = 0.02
_SHORTEST_MS = 0.05
"""Smaller changes are a timer's jitter."""
_TAIL_ALLOWANCE = 2
_CHANGING = ("date", "load")
"""What differs between two runs on one machine."""
Verdict = Literal["same", "better", "worse", "missing"]


@dataclass(frozen=True)
class Change:
    figure: str
    before: float
    after: float | None
    allowed: float
    """How far it may move without being flagged, in its own unit."""
    verdict: Verdict


@dataclass(frozen=True)
class _Figure:
    value: float
    rounds: tuple[float, ...] = ()
    allowed: float | None = None
    """None for a share of the value."""
    tolerances: float = 1
    higher_is_better: bool = False


def compare(before: Report, after: Report, tolerance: float) -> list[Change]:
    """`tolerance` is the share by which a time or a size may move, however steady its rounds. Peers are left out."""
    if not 0 <= tolerance < math.inf:
        raise SemlinkError(f"--tolerance must be a percentage from 0 up; got {100 * tolerance:g}.")
    for name, ours in before.workload:
        if ours != (theirs := getattr(after.workload, name)):
            raise SemlinkError(f"The runs differ in their {name}: {ours} and {theirs}. Run both with the same options.")
    earlier, later = dict(_figures(before)), dict(_figures(after))
    if earlier.keys().isdisjoint(later):
        raise SemlinkError("The runs have no figure in common. Run both with the same --only and --part.")
    return [_change(name, figure, later.get(name), tolerance) for name, figure in earlier.items()]


def differences(before: Report, after: Report) -> dict[str, tuple[str, str]]:
    """All else that differs between the runs, and may explain a change."""
    first, second = (
        {"backend": each.backend, "precision": each.precision, "weights": each.weights_id, **each.environment}
        for each in (before, after)
    )
    pairs = {name: (first.get(name, "none"), second.get(name, "none")) for name in first | second}
    return {name: pair for name, pair in pairs.items() if pair[0] != pair[1] and name not in _CHANGING}


def _change(name: str, before: _Figure, after: _Figure | None, tolerance: float) -> Change:
    allowed = before.tolerances * tolerance * before.value if before.allowed is None else before.allowed
    if after is None:
        return Change(name, before.value, None, allowed, "missing")
    if before.rounds:
        if min(len(before.rounds), len(after.rounds)) < 2:
            raise SemlinkError(f"The noise of {name} cannot be told from one round. Give both runs more --rounds.")
        allowed = max(allowed, before.tolerances * _noise(before.rounds, after.rounds), _SHORTEST_MS)
    growth = after.value - before.value
    verdict: Verdict = "better" if (growth > 0) == before.higher_is_better else "worse"
    return Change(name, before.value, after.value, round(allowed, 4), verdict if abs(growth) > allowed else "same")


def _noise(first: tuple[float, ...], second: tuple[float, ...]) -> float:
    """Half the width of Welch's confidence interval for the difference between the rounds' means."""
    if len({*first}) == len({*second}) == 1:
        return 0.0
    low, high = stats.ttest_ind(first, second, equal_var=False).confidence_interval(_CONFIDENCE)
    return float(high - low) / 2


def _figures(report: Report) -> Iterator[tuple[str, _Figure]]:
    for stage in report.stages:
        for name, times in {"call": stage.call_ms, **stage.gpu_ms}.items():
            yield f"{stage.part} {stage.stage}: {name} ms", _median(times)
    for link in report.link:
        if link.coder == SUBJECT:
            yield "in memory: transmitter ms", _median(link.transmitter_ms)
            yield "in memory: receiver ms", _median(link.receiver_ms)
            yield from _quality(link.quality)
    for row in report.udp:
        if row.coder == SUBJECT:
            yield from _over_udp("paced" if row.fps else "flat out", row)
    for command, times in report.startup_ms.items():
        yield f"start of {command} ms", _median(times)
    for row in report.scaling:
        yield from _over_udp(f"{row.size[0]}x{row.size[1]}", row)


def _median(times: Times) -> _Figure:
    return _Figure(times.p50, tuple(times.rounds))


def _quality(quality: Quality) -> Iterator[tuple[str, _Figure]]:
    for name, psnr_db in (("PSNR dB", quality.psnr_db), ("key PSNR dB", quality.key_psnr_db)):
        if psnr_db is not None:
            yield f"in memory: {name}", _Figure(psnr_db, allowed=_QUALITY_DB, higher_is_better=True)
    yield "in memory: ratio", _Figure(quality.ratio, higher_is_better=True)


def _over_udp(run: str, row: UdpRow) -> Iterator[tuple[str, _Figure]]:
    for name in ("transmitter", "receiver", "latency"):
        yield f"{run}: {name} ms", _median(getattr(row, f"{name}_ms"))
    for side, cpu_ms in row.cpu_ms.items():
        yield f"{run}: {side} processor ms", _Figure(cpu_ms, tolerances=_TAIL_ALLOWANCE)
    for side, peak_mb in row.peak_memory_mb.items():
        yield f"{run}: {side} MB", _Figure(peak_mb)
    if row.fps:
        rounds = tuple(row.latency_ms.rounds)
        if row.latency_ms.p95 is not None:
            yield f"{run}: latency p95 ms", _Figure(row.latency_ms.p95, rounds, tolerances=_TAIL_ALLOWANCE)
        dropped_share = (row.skipped + row.lost) / max(row.captured, 1)
        yield f"{run}: dropped %", _Figure(round(100 * dropped_share, 2), allowed=100 * _DROPPED_SHARE)

"""One picture of a run, with a panel for each section that it has."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, ScalarFormatter

from .report import Quality, Report, Times

_SIDE_COLOURS = {"transmitter": "tab:blue", "receiver": "tab:orange"}
_PANEL_INCHES = (6.4, 4.6)


def plot_report(report: Report, path: Path) -> None:
    sections: list[tuple[object, Callable[[Axes, Report], None]]] = [
        (report.link, _link),
        ([row for row in report.udp if row.fps], _latency),
        (report.stages, _stages),
        (report.scaling, _scaling),
    ]
    panels = [draw for rows, draw in sections if rows] or [_startup]
    columns = min(len(panels), 2)
    rows = -(-len(panels) // columns)
    figure = Figure((columns * _PANEL_INCHES[0], rows * _PANEL_INCHES[1]), layout="constrained")
    for place, draw in enumerate(panels, 1):
        draw(figure.add_subplot(rows, columns, place), report)
    environment, (width, height) = report.environment, report.workload.size
    machine = environment.get("GPU") or f"{environment.get('cores')} cores of {environment.get('cpu')}"
    figure.suptitle(f"{report.backend} {report.precision}, {width}x{height}\n{machine}", fontsize=10, parse_math=False)
    figure.savefig(path, format="png", dpi=90)


def _bars(axes: Axes, places: Sequence[float], times: Sequence[Times], height: float, **style: object) -> None:
    """Each ends at the median, with a whisker to the slowest."""
    medians, tails = [each.p50 for each in times], [each.max - each.p50 for each in times]
    bars = axes.barh(places, medians, height, xerr=[[0] * len(tails), tails], error_kw={"lw": 0.7}, **style)  # type: ignore[arg-type]
    axes.bar_label(bars, [f"{_short(each.p50)} ({_short(each.max)})" for each in times], fontsize=7, padding=2)


def _short(time_ms: float) -> str:
    return f"{time_ms:,.{int(time_ms < 100)}f}"


def _label_rows(axes: Axes, title: str, labels: Sequence[str], size: int = 8) -> None:
    axes.set_yticks(range(len(labels)), labels, fontsize=size, parse_math=False)
    axes.set(title=title, xlabel="Median ms (and the slowest)", ylim=(len(labels) - 0.5, -0.5))
    axes.margins(x=0.2)


def _with_quality(name: str, quality: Quality) -> str:
    if quality.untrained:
        return f"{name}\nuntrained"
    key = "" if quality.key_psnr_db is None else f", key {quality.key_psnr_db:.1f}"
    return f"{name}\n{quality.psnr_db:.1f} dB{key}"


def _link(axes: Axes, report: Report) -> None:
    places = np.arange(len(report.link))
    for offset, (side, colour) in zip((-0.2, 0.2), _SIDE_COLOURS.items(), strict=True):
        times = [getattr(row, f"{side}_ms") for row in report.link]
        _bars(axes, (places + offset).tolist(), times, 0.38, color=colour, label=side)
    medians = [row.transmitter_ms.p50 for row in report.link]
    axes.set_xscale("log" if max(medians) > 50 * min(medians) else "linear")
    _label_rows(axes, "A pair at each end, flat out", [_with_quality(row.coder, row.quality) for row in report.link])
    axes.legend(fontsize=8)


def _latency(axes: Axes, report: Report) -> None:
    rows = [row for row in report.udp if row.fps]
    _bars(axes, range(len(rows)), [row.latency_ms for row in rows], 0.5, color="tab:green")
    labels = [
        f"{_with_quality(row.coder, row.quality)}\n{row.skipped + row.lost} of {row.captured} dropped" for row in rows
    ]
    _label_rows(axes, f"Capture to output over UDP, at {report.workload.fps:g} pairs a second", labels)


def _stages(axes: Axes, report: Report) -> None:
    rows = report.stages
    _bars(axes, range(len(rows)), [row.call_ms for row in rows], 0.7, color=[_SIDE_COLOURS[row.side] for row in rows])
    labels = [row.stage + (f" ({row.share_of_peak:.0%})" if row.share_of_peak else "") for row in rows]
    _label_rows(axes, "Each stage alone (share of the convolution peak)", labels, size=7)


def _scaling(axes: Axes, report: Report) -> None:
    pixels = np.array([row.size[0] * row.size[1] for row in report.scaling])
    for side, colour in _SIDE_COLOURS.items():
        times_ms = np.array([getattr(row, f"{side}_ms").p50 for row in report.scaling])
        memory_mb = np.array([row.peak_memory_mb[side] for row in report.scaling])
        axes.loglog(pixels, times_ms / times_ms[0], "o-", color=colour, label=f"{side}: time")
        axes.loglog(pixels, memory_mb / memory_mb[0], "s--", color=colour, label=f"{side}: peak memory")
    axes.loglog(pixels, pixels / pixels[0], ":", color="grey", label="pixels")
    axes.set_xticks(pixels, [f"{row.size[0]}x{row.size[1]}" for row in report.scaling], fontsize=8)
    axes.set_yticks([1, 2, 5, 10, 20])
    axes.yaxis.set_major_formatter(ScalarFormatter())
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_minor_formatter(NullFormatter())
    axes.set(title="Growth with the size of a view", ylabel="Times that of the smallest")
    axes.legend(fontsize=8)


def _startup(axes: Axes, report: Report) -> None:
    _bars(axes, range(len(report.startup_ms)), list(report.startup_ms.values()), 0.5)
    _label_rows(axes, "From starting the command to its first frame", list(report.startup_ms))

"""The plots of `eval`: quality against rate, loss and noise, and memory against time."""

import io
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import MaxNLocator, NullLocator

from .loss.scoring import IN_TIME_S, LossRow, Viewing
from .quality.rates import Row

_LONGEST_DRAWN_S = 1.0
_PSNR, _PEER_LINES = "RGB PSNR (dB)", {"x265": ".--", "JPEG": ".:"}


def _curves(axes: Axes, rows: Sequence[Any], point: Callable[[Any], tuple[float, float]], **labels: Any) -> None:
    """One for each coder, with semlink's the boldest."""
    for coder in dict.fromkeys(row.coder for row in rows):
        points = sorted((point(row) for row in rows if row.coder == coder), key=lambda each: each[0])
        axes.plot(*zip(*points, strict=True), "o-", label=coder, linewidth=3 if coder == "semlink" else 1)
    axes.set(**labels)
    axes.grid(alpha=0.3)


def plot_quality(rows: Sequence[Row], key_area: str, path: Path) -> None:
    figure, by_bitrate = Figure((11, 7.5), layout="constrained"), any(row.rate.bitrate for row in rows)

    def point(name: str, row: Row) -> tuple[float, float]:
        return row.bitrate / 1e6 if by_bitrate else row.ratio, getattr(row.score, name)

    ticks = [point("ssim", row)[0] for row in rows if row.coder == "semlink"]
    for axes, name in zip(figure.subplots(2, 2).flat, ("psnr_db", "key_psnr_db", "ssim", "key_ssim"), strict=True):
        title, unit = key_area.capitalize() if "key" in name else "Whole frame", "SSIM" if "ssim" in name else _PSNR
        across = "Mbit/s" if by_bitrate else "Raw bytes / bytes sent"
        _curves(axes, rows, partial(point, name), title=title, xscale="log", xlabel=across, ylabel=unit)
        axes.set_xticks(ticks, [f"{tick:.3g}" for tick in ticks])
        axes.xaxis.set_minor_locator(NullLocator())
    figure.axes[0].legend()
    figure.savefig(path, format="png", dpi=90)


def plot_channels(models: Mapping[str, Mapping[str, Sequence[Any]]], key_area: str, path: Path) -> None:
    """Each channel model has its curves by name, with semlink's symbols first."""
    figure = Figure((11, 0.8 + 3.6 * len(models)), layout="constrained")
    for model, line in zip(models, figure.subplots(len(models), 2, squeeze=False, sharey=True), strict=True):
        for axes, (figure_name, area) in zip(
            line, (("psnr_db", "whole frame"), ("key_psnr_db", key_area)), strict=True
        ):
            for place, (name, curve) in enumerate(models[model].items()):
                points = [point.snr_db for point in curve], [getattr(point, figure_name) for point in curve]
                axes.plot(*points, _PEER_LINES.get(curve[0].coder, ".-"), label=name, linewidth=1.4 if place else 3)
            axes.set(title=f"{'AWGN' if model == 'awgn' else model.title()}: {area}", xlabel="SNR (dB)", ylabel=_PSNR)
            axes.xaxis.set_major_locator(MaxNLocator(11, integer=True))
            axes.grid(alpha=0.3)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.savefig(path, format="png", dpi=85)


def plot_task(panels: Mapping[str, Mapping[str, Sequence[Sequence[float]]]], ratios: Sequence[float]) -> bytes:
    """A PNG. Each panel has each coder's points of (ratio, figure, low, high); a ratio of 1 is drawn as a level."""
    columns = min(3, len(panels))
    lines = -(-len(panels) // columns)
    figure = Figure((4.2 * columns, 3.3 * lines + 0.4), layout="constrained")
    colours: dict[str, str] = {}
    keys = {}
    for place, (title, panel) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(lines, columns, place)
        for coder, points in panel.items():
            reached, values, lows, highs = zip(*points, strict=True)
            if reached == (1,):
                keys[coder] = axes.axhline(values[0], color="0.3", linestyle="--", linewidth=1)
                continue
            colour = colours.setdefault(coder, f"C{len(colours)}")
            (keys[coder],) = axes.plot(reached, values, "o-", color=colour, markersize=4, linewidth=1.2)
            if coder == "semlink":
                keys[coder].set(linewidth=3, zorder=3)
                axes.fill_between(reached, lows, highs, color=colour, alpha=0.15, linewidth=0)
        axes.set(title=title, xscale="log", xlabel="Raw bytes / bytes sent")
        axes.set_xticks(ratios, [f"{ratio:.0f}" for ratio in ratios])
        axes.xaxis.set_minor_locator(NullLocator())
        axes.grid(alpha=0.3)
    figure.legend(keys.values(), keys.keys(), loc="outside upper center", ncols=2 * columns, frameon=False)
    figure.savefig(file := io.BytesIO(), format="png", dpi=90)
    return file.getvalue()


def plot_equivalences(results: Sequence[Any], seconds: float, path: Path) -> None:
    """A panel for each judge and rate: x264's accuracy against its bitrate, and semlink's level."""
    columns = min(3, len(results))
    lines = -(-len(results) // columns)
    figure = Figure((4.6 * columns, 3.5 * lines), layout="constrained")
    for place, result in enumerate(results, 1):
        axes = figure.add_subplot(lines, columns, place)
        for name, points, colour in (("semlink", [result.semlink], "C0"), ("x264", result.x264, "C1")):
            rates = [8 * each.size_bytes / seconds / 1e3 for each in points]
            values, lows, highs = np.array([(each.ap.value, each.ap.low, each.ap.high) for each in points]).T
            axes.plot(rates, values, "o-", color=colour, label=name)
            axes.vlines(rates, lows, highs, colour, alpha=0.4)
        axes.axhline(result.semlink.ap.value, color="C0", linestyle="--", linewidth=1)
        axes.set_title(f"{result.judge}, {result.rate}", parse_math=False)
        axes.set(xlabel="kbit/s", ylabel="AP against the source's boxes", xlim=0)
        axes.grid(alpha=0.3)
        axes.legend(loc="lower right")
    figure.savefig(path, format="png", dpi=90)


def plot_loss(results: Sequence[tuple[LossRow, Viewing]], key_area: str, path: Path) -> None:
    rows = [row for row, _ in results]
    bursts = sorted({row.burst for row in rows}) if len({row.loss for row in rows}) > 1 else []
    figure = Figure((12, 3.2 * len(bursts) + 7.5), layout="constrained")
    *curves, timeline = figure.subfigures(
        len(bursts) + 1, squeeze=False, height_ratios=[3.2] * len(bursts) + [7.5]
    ).flat
    for burst, part in zip(bursts, curves, strict=True):
        _against_loss(part, [row for row in rows if row.burst == burst], key_area)
    hardest = max((row.loss, row.burst) for row in rows)
    _in_time(timeline, [each for each in results if (each[0].loss, each[0].burst) == hardest])
    figure.savefig(path, format="png", dpi=90)


def _manner(burst: int) -> str:
    return "at random" if burst == 1 else f"in bursts of {burst}"


def _against_loss(figure: SubFigure, rows: Sequence[LossRow], key_area: str) -> None:
    panels = ("psnr_db", "Whole frame"), ("key_psnr_db", key_area.capitalize()), ("worst_psnr_db", "Worst frame")
    across = f"Packets lost {_manner(rows[0].burst)} (%)"
    for axes, (name, title) in zip(figure.subplots(1, 3, sharey=True), panels, strict=True):
        point = partial(lambda name, row: (100 * row.loss, getattr(row, name)), name)
        _curves(axes, rows, point, title=title, xlabel=across, ylabel=_PSNR)


def _in_time(figure: SubFigure, results: Sequence[tuple[LossRow, Viewing]]) -> None:
    above, below = figure.subfigures(2, squeeze=False, height_ratios=[2, 1]).flat
    (quality, delay), first = above.subplots(2, sharex=True), results[0][0]
    for (row, viewing), still in zip(results, below.subplots(1, len(results), squeeze=False).flat, strict=True):
        times_s = np.arange(len(viewing.delays_s)) / viewing.programme.clip.fps
        quality.plot(times_s, viewing.psnrs_db, label=row.coder, linewidth=2 if row.coder == "semlink" else 0.8)
        delay.plot(times_s, 1e3 * np.minimum(viewing.delays_s, _LONGEST_DRAWN_S), ".", markersize=3)
        still.set_axis_off()
        if viewing.worst:
            still.imshow(viewing.worst[1][: len(viewing.programme.pair(0).left)])
            still.set_title(f"{row.coder}\nworst shown, {viewing.worst[0]:.1f} dB", fontsize=9)
    quality.set(title=f"As shown, with {first.loss:.0%} lost {_manner(first.burst)}", ylabel="RGB PSNR (dB)")
    delay.set(xlabel="Capture time (s)", ylabel="Delay (ms)", ylim=(0, None))
    delay.axhline(1e3 * IN_TIME_S, color="0.5", linestyle="--", linewidth=1)
    above.legend(loc="outside lower center", ncols=4)


def plot_memory(history: Sequence[tuple[float, float]], title: str, path: Path) -> None:
    times_s, memory_mb = zip(*history, strict=True)
    figure = Figure((8, 2.6), layout="constrained")
    axes = figure.subplots()
    axes.plot([time_s / 60 for time_s in times_s], memory_mb)
    axes.set(title=title, xlabel="Minutes", ylabel="Resident memory (MB)", xlim=0, ylim=(0, 1.2 * max(memory_mb)))
    axes.grid(alpha=0.3)
    figure.savefig(path, format="png", dpi=80)

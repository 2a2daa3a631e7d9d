"""The plots of `eval`: quality against rate, loss and noise, and memory against time."""

import io
import itertools
import math
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from operator import attrgetter
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import MaxNLocator, NullLocator

from .loss.scoring import IN_TIME_S, LossRow, Viewing
from .quality.rates import Row

_LONGEST_DRAWN_S = 1.0
_TITLE_CHARACTERS = 32
_PSNR, _RATIO = "RGB PSNR (dB)", "Raw bytes / bytes sent"
_PEER_LINES = {"x265": ".--", "JPEG": ".:"}


@contextmanager
def _png(file: Path | BinaryIO, inches: tuple[float, float]) -> Iterator[Figure]:
    with rc_context({"axes.grid": True, "grid.alpha": 0.3}):
        yield (figure := Figure(inches, layout="constrained"))
        figure.savefig(file, format="png", dpi=90)


@contextmanager
def _panels(file: Path | BinaryIO, count: int) -> Iterator[Figure]:
    """A figure with so many axes, three to a line."""
    columns, lines = min(3, count), math.ceil(count / 3)
    with _png(file, (4.4 * columns, 3.3 * lines + 0.4)) as figure:
        for place in range(count):
            figure.add_subplot(lines, columns, place + 1)
        yield figure


def _title(axes: Axes, name: str, *more_lines: str) -> None:
    """It may hold a judge's long path, of which the middle says the least."""
    if len(name) > 2 * _TITLE_CHARACTERS:
        name = f"{name[:_TITLE_CHARACTERS]}\N{HORIZONTAL ELLIPSIS}{name[1 - _TITLE_CHARACTERS :]}"
    axes.set_title("\n".join([*textwrap.wrap(name, _TITLE_CHARACTERS), *more_lines]), parse_math=False, fontsize=11)


def _curves(axes: Axes, rows: Sequence[Any], across: Callable[[Any], float], up: str, **labels: Any) -> None:
    """One of the attribute `up` for each coder, with semlink's the boldest."""
    for coder in dict.fromkeys(row.coder for row in rows):
        own = sorted((row for row in rows if row.coder == coder), key=across)
        points = list(map(across, own)), list(map(attrgetter(up), own))
        axes.plot(*points, "o-", label=coder, linewidth=3 if coder == "semlink" else 1)
    axes.set(**labels)


def _logarithmic(axes: Axes, label: str, ticks: Sequence[float]) -> None:
    axes.set(xscale="log", xlabel=label)
    axes.set_xticks(ticks, [f"{tick:.3g}" if tick < 100 else f"{tick:.0f}" for tick in ticks])
    axes.xaxis.set_minor_locator(NullLocator())


def plot_quality(rows: Sequence[Row], key_area: str, path: Path) -> None:
    by_bitrate = any(row.rate.bitrate for row in rows)

    def across(row: Row) -> float:
        return row.bitrate / 1e6 if by_bitrate else row.ratio

    with _png(path, (11, 7.5)) as figure:
        for axes, name in zip(figure.subplots(2, 2).flat, ("psnr_db", "key_psnr_db", "ssim", "key_ssim"), strict=True):
            title, unit = key_area.capitalize() if "key" in name else "Whole frame", "SSIM" if "ssim" in name else _PSNR
            _curves(axes, rows, across, f"score.{name}", title=title, ylabel=unit)
            ticks = [across(row) for row in rows if row.coder == "semlink"]
            _logarithmic(axes, "Mbit/s" if by_bitrate else _RATIO, ticks)
        figure.axes[0].legend()


def plot_channels(models: Mapping[str, Mapping[str, Sequence[Any]]], key_area: str, path: Path) -> None:
    """Each channel model has its curves by name, with semlink's symbols first."""
    areas = {"psnr_db": "whole frame", "key_psnr_db": key_area}
    with _png(path, (11, 0.8 + 3.6 * len(models))) as figure:
        grid = figure.subplots(len(models), 2, sharey=True)
        for axes, (model, psnr) in zip(grid.flat, itertools.product(models, areas), strict=True):
            for place, (name, curve) in enumerate(models[model].items()):
                points = [point.snr_db for point in curve], [getattr(point, psnr) for point in curve]
                axes.plot(*points, _PEER_LINES.get(curve[0].coder, ".-"), label=name, linewidth=1.4 if place else 3)
            title = f"{'AWGN' if model == 'awgn' else model.title()}: {areas[psnr]}"
            axes.set(title=title, xlabel="SNR (dB)", ylabel=_PSNR)
            axes.xaxis.set_major_locator(MaxNLocator(11, integer=True))
        figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)


def plot_task(panels: Mapping[str, Mapping[str, Sequence[Sequence[float]]]], ratios: Sequence[float]) -> bytes:
    """A PNG. Each panel has each coder's points of (ratio, figure, low, high); a ratio of 1 is drawn as a level."""
    colours, keys = dict[str, str](), {}
    with _panels(file := io.BytesIO(), len(panels)) as figure:
        for axes, (title, panel) in zip(figure.axes, panels.items(), strict=True):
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
            _title(axes, title)
            _logarithmic(axes, _RATIO, ratios)
        figure.legend(keys.values(), keys.keys(), loc="outside upper center", ncols=2 * min(3, len(panels)))
    return file.getvalue()


def plot_equivalences(results: Sequence[Any], seconds: float, path: Path) -> None:
    """A panel for each judge and rate: x264's accuracy against its bitrate, and semlink's level."""
    with _panels(path, len(results)) as figure:
        for axes, result in zip(figure.axes, results, strict=True):
            for name, points, colour in (("semlink", [result.semlink], "C0"), ("x264", result.x264, "C1")):
                rates = [8 * each.size_bytes / seconds / 1e3 for each in points]
                values, lows, highs = np.array([(each.ap.value, each.ap.low, each.ap.high) for each in points]).T
                axes.plot(rates, values, "o-", color=colour, label=name)
                axes.vlines(rates, lows, highs, colour, alpha=0.4)
            axes.axhline(result.semlink.ap.value, color="C0", linestyle="--", linewidth=1)
            _title(axes, result.judge, result.rate)
            axes.set(xlabel="kbit/s", ylabel="AP against the source's boxes", xlim=0)
            axes.legend(loc="lower right")


def plot_loss(results: Sequence[tuple[LossRow, Viewing]], key_area: str, path: Path) -> None:
    rows = [row for row, _ in results]
    bursts = sorted({row.burst for row in rows}) if len({row.loss for row in rows}) > 1 else []
    heights, hardest = [3.2] * len(bursts) + [7.5], max((row.loss, row.burst) for row in rows)
    with _png(path, (12, sum(heights))) as figure:
        *curves, timeline = figure.subfigures(len(heights), squeeze=False, height_ratios=heights).flat
        for burst, part in zip(bursts, curves, strict=True):
            _against_loss(part, [row for row in rows if row.burst == burst], key_area)
        _in_time(timeline, [each for each in results if (each[0].loss, each[0].burst) == hardest])


def _manner(burst: int) -> str:
    return "at random" if burst == 1 else f"in bursts of {burst}"


def _against_loss(figure: SubFigure, rows: Sequence[LossRow], key_area: str) -> None:
    panels = ("psnr_db", "Whole frame"), ("key_psnr_db", key_area.capitalize()), ("worst_psnr_db", "Worst frame")
    across = f"Packets lost {_manner(rows[0].burst)} (%)"
    for axes, (name, title) in zip(figure.subplots(1, 3, sharey=True), panels, strict=True):
        _curves(axes, rows, lambda row: 100 * row.loss, name, title=title, xlabel=across, ylabel=_PSNR)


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
    with _png(path, (8, 2.6)) as figure:
        axes = figure.subplots()
        axes.plot([time_s / 60 for time_s in times_s], memory_mb)
        axes.set(title=title, xlabel="Minutes", ylabel="Resident memory (MB)", xlim=0, ylim=(0, 1.2 * max(memory_mb)))

"""Plots of quality, against rate and against loss."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from .quality.rates import Row


def plot_quality(rows: Sequence[Row], key_area: str, path: Path) -> None:
    figure = Figure((11, 7.5), layout="constrained")
    panels = (
        ("psnr_db", "Whole frame", "RGB PSNR (dB)"),
        ("key_psnr_db", key_area.capitalize(), "RGB PSNR (dB)"),
        ("ssim", "Whole frame", "SSIM"),
        ("key_ssim", key_area.capitalize(), "SSIM"),
    )
    by_bitrate = any(row.rate.bitrate for row in rows)

    def place(row: Row) -> float:
        return row.bitrate / 1e6 if by_bitrate else row.ratio

    ticks = [place(row) for row in rows if row.coder == "semlink"]
    for axes, (figure_name, title, unit) in zip(figure.subplots(2, 2).flat, panels, strict=True):
        for coder in dict.fromkeys(row.coder for row in rows):
            own = sorted((row for row in rows if row.coder == coder), key=place)
            values = [getattr(row.score, figure_name) for row in own]
            axes.plot(list(map(place, own)), values, "o-", label=coder, linewidth=3 if coder == "semlink" else 1)
        axes.set(title=title, xscale="log", xlabel="Mbit/s" if by_bitrate else "Raw bytes / bytes sent", ylabel=unit)
        axes.set_xticks(ticks, [f"{tick:.3g}" for tick in ticks])
        axes.xaxis.set_minor_locator(NullLocator())
        axes.grid(alpha=0.3)
    figure.axes[0].legend()
    figure.savefig(path, format="png", dpi=90)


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

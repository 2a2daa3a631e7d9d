"""The plot of quality against SNR."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from .trial import PACKETS, SYMBOLS, Point, curves

_TITLES = {"awgn": "AWGN", "rayleigh": "Rayleigh"}
_STYLES = {SYMBOLS: "-", PACKETS: "-", "x265": "--", "JPEG": ":"}


def plot_channels(points: Sequence[Point], key_area: str, path: Path) -> None:
    models = list(dict.fromkeys(point.model for point in points))
    figure = Figure((11, 0.8 + 3.6 * len(models)), layout="constrained")
    panels = ("psnr_db", "whole frame"), ("key_psnr_db", key_area)
    for model, line in zip(models, figure.subplots(len(models), 2, squeeze=False, sharey=True), strict=True):
        for axes, (figure_name, area) in zip(line, panels, strict=True):
            for name, curve in curves(points, model).items():
                values, coder = [getattr(point, figure_name) for point in curve], curve[0].coder
                style = {"linestyle": _STYLES[coder], "linewidth": 3 if coder == SYMBOLS else 1.4, "marker": "."}
                axes.plot([point.snr_db for point in curve], values, label=name, **style)  # type: ignore[arg-type]
            axes.set(title=f"{_TITLES[model]}: {area}", xlabel="SNR (dB)", ylabel="RGB PSNR (dB)")
            axes.xaxis.set_major_locator(MaxNLocator(11, integer=True))
            axes.grid(alpha=0.3)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.savefig(path, format="png", dpi=85)

"""The picture of a server's memory over a long run."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure


def plot_memory(history: Sequence[tuple[float, float]], title: str, path: Path) -> None:
    times_s, memory_mb = zip(*history, strict=True)
    figure = Figure((8, 2.6), layout="constrained")
    axes = figure.subplots()
    axes.plot([time_s / 60 for time_s in times_s], memory_mb)
    axes.set(title=title, xlabel="Minutes", ylabel="Resident memory (MB)", xlim=0, ylim=(0, 1.2 * max(memory_mb)))
    axes.grid(alpha=0.3)
    figure.savefig(path, format="png", dpi=80)

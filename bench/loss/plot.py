"""The picture of a trial: quality against loss, each frame's fate in time, and the worst that was shown."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure, SubFigure

from ...common.files import staged
from .scoring import IN_TIME_S, LossRow, Viewing

_LONGEST_DRAWN_S = 1.0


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
    with staged(path) as scratch:
        figure.savefig(scratch, format="png", dpi=90)


def _manner(burst: int) -> str:
    return "at random" if burst == 1 else f"in bursts of {burst}"


def _against_loss(figure: SubFigure, rows: Sequence[LossRow], key_area: str) -> None:
    panels = ("psnr_db", "Whole frame"), ("key_psnr_db", key_area.capitalize()), ("worst_psnr_db", "Worst frame")
    for axes, (figure_name, title) in zip(figure.subplots(1, 3, sharey=True), panels, strict=True):
        for coder in dict.fromkeys(row.coder for row in rows):
            own = sorted((row for row in rows if row.coder == coder), key=lambda row: row.loss)
            points = [100 * row.loss for row in own], [getattr(row, figure_name) for row in own]
            axes.plot(*points, "o-", linewidth=3 if coder == "semlink" else 1)
        axes.set(title=title, xlabel=f"Packets lost {_manner(rows[0].burst)} (%)", ylabel="RGB PSNR (dB)")
        axes.grid(alpha=0.3)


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

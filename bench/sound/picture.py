"""Spectrograms of generated sound beside the truth."""

import math
from collections.abc import Mapping
from pathlib import Path

from matplotlib.figure import Figure

from ...engines.parts.sound import MEL_BANDS, SAMPLE_RATE_HZ
from ...runtime.sound.spectra import Floats, MelScale

_COLUMNS, _MOST_EXAMPLES = 3, 30


def draw_spectrograms(examples: Mapping[str, tuple[Floats, Floats]], path: Path) -> None:
    shown, scale = list(examples.items())[-_MOST_EXAMPLES:], MelScale((0, SAMPLE_RATE_HZ / 2))
    rows = math.ceil(len(shown) / _COLUMNS)
    figure = Figure((13, 0.4 + 1.7 * rows), layout="constrained")
    figure.suptitle("Real above, generated below. Seconds across; 0 to 8 kHz on the mel scale upwards.", fontsize=10)
    for panel, (title, sounds) in zip(figure.subfigures(rows, _COLUMNS, squeeze=False).flat, shown, strict=False):
        panel.suptitle(title[:50], fontsize=8, parse_math=False)
        for axes, sound in zip(panel.subplots(2, sharex=True), sounds, strict=True):
            extent = (0, len(sound) / SAMPLE_RATE_HZ, 0, MEL_BANDS)
            axes.imshow(
                scale.mel(sound).T, origin="lower", aspect="auto", cmap="magma", vmin=0.1, vmax=0.9, extent=extent
            )
            axes.set(yticks=[], xlim=(0, max(map(len, sounds)) / SAMPLE_RATE_HZ))
            axes.tick_params(labelsize=7)
    figure.savefig(path, dpi=80)

"""Predicted coding's networks: a shrinker and a restorer for each ratio. No stream depends on their weights."""

import math
from functools import partial

from ..stages import Stage
from .link import per
from .part import Layout, Lengths, Part, by_name

RATIOS = (1.0, 1.5, 2.0)
"""How many pixels of a view one coded pixel spans, across and down."""
MACROBLOCK_PX = 16
CELL_PX = 2
"""The networks work on cells: squares of this many coded pixels, which share their chroma."""
CELL_CHANNELS = 10
"""A cell's six samples, less their local means. Then quantiser, key area, brightness and the view's mean quantiser."""
ZERO_LEVEL = 128
"""Stands for zero where a signed value is held in a byte."""


def margin_px(ratio: float) -> int:
    """How far the shrinker's taps reach past each edge of a view."""
    return int(ratio > 1)


def _stages(ratio: float) -> tuple[Stage, Stage]:
    """Stages and tensors carry the ratio in their names, as a percentage."""
    percent = round(100 * ratio)
    views, samples, cells, correction = (
        per(unit, f"{name}_{percent}", channels, "uint8")
        for unit, name, channels in [
            ("framed", "views", 3),
            ("cell", "samples", 6),
            ("cell", "cells", CELL_CHANNELS),
            ("pixel", "correction", 3),
        ]
    )
    # A value on the edge of two grey levels may round either way. Outputs lie near 128, so a share of them is large.
    stage = partial(Stage, fp32_tolerance=1.0, int8_tolerance=0.02, fp16_tolerance=0.005)
    return (
        stage(f"shrinker_{percent}", "transmitter", (views,), (samples,)),
        stage(f"restorer_{percent}", "receiver", (cells,), (correction,)),
    )


SHRINKERS = {ratio: _stages(ratio)[0] for ratio in RATIOS}
"""RGB views to each cell's samples: four of luma by rows, then Cb and Cr."""
RESTORERS = {ratio: _stages(ratio)[1] for ratio in RATIOS}
"""Cells to what must be added to the plainly enlarged RGB views."""
RATIO_OF = {stage.name: ratio for stages in (SHRINKERS, RESTORERS) for ratio, stage in stages.items()}


class _PredictedLayout(Layout):
    stages = by_name(*SHRINKERS.values(), *RESTORERS.values())
    shares_weights = True

    def usual_lengths(self, stage: Stage, pairs: int, size: tuple[int, int]) -> Lengths:
        ratio, lengths = RATIO_OF[stage.name], {"batch": 2 * pairs}
        for axis, side_px in zip(("columns", "rows"), size, strict=True):
            coded_px = MACROBLOCK_PX * math.ceil(side_px / ratio / MACROBLOCK_PX)
            by_unit = {"cell": coded_px // CELL_PX, "pixel": round(coded_px * ratio)}
            by_unit["framed"] = by_unit["pixel"] + 2 * margin_px(ratio)
            lengths |= {f"{unit}_{axis}": length for unit, length in by_unit.items()}
        return lengths

    def length_limits(self, stage: Stage, pairs: int, largest_size: tuple[int, int]) -> tuple[Lengths, Lengths]:
        """`largest_size` is of coded views. One may be as small as a macroblock, and one camera may be alone."""
        width, height = (math.floor(side_px * RATIO_OF[stage.name]) for side_px in largest_size)
        return self.usual_lengths(stage, 1, (1, 1)) | {"batch": 1}, self.usual_lengths(stage, pairs, (width, height))


_NOTES = {
    "views": "RGB, 0 to 255. Edges are repeated to fill the macroblocks, and one pixel further when shrinking.",
    "samples": "For each 2x2 coded pixels: four of luma by rows, then Cb and Cr. BT.601, 0 to 255.",
    "cells": "For each 2x2 coded pixels, about 128: six samples less their local means, then the quantiser, "
    "key area, brightness and the view's mean quantiser.",
    "correction": "What is added to the RGB that cubic enlargement gives, plus 128.",
}
PREDICTED = Part(
    "predicted",
    "predicted codec",
    lambda manifest: _PredictedLayout(),
    tensor_notes={f"{name}_{round(100 * ratio)}": note for name, note in _NOTES.items() for ratio in RATIOS},
)

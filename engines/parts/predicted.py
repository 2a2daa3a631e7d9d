"""The stages of predicted coding: a shrinker and a restorer for each ratio at which the networks work."""

from ..stages import Stage, TensorSpec

RATIOS = (1.0, 1.5, 2.0)
"""How many pixels of a view one coded pixel spans, across and down."""
MACROBLOCK_PX = 16
CELL_PX = 4
"""The restorer works on squares of this many coded pixels, which are also H.264's smallest blocks."""
CELL_CHANNELS = 28
"""16 luma and 8 chroma samples, less their local means. Then quantiser, key area, brightness and mean quantiser."""
ZERO_LEVEL = 128
"""Stands for zero where a signed value is held in a byte."""


def margin_px(ratio: float) -> int:
    """How far the shrinker's taps reach past each edge of a view."""
    return int(ratio > 1)


def stage_name(network: str, ratio: float) -> str:
    return f"{network}_{round(100 * ratio)}"


def _per(unit: str, name: str, channels: int) -> TensorSpec:
    return TensorSpec(name, ("batch", f"{unit}_rows", f"{unit}_columns", channels), "uint8")


def _shrinker(ratio: float) -> Stage:
    views = _per(stage_name("framed", ratio), stage_name("views", ratio), 3)
    quads = _per(stage_name("quad", ratio), stage_name("quads", ratio), 6)
    return Stage(stage_name("shrinker", ratio), "transmitter", (views,), (quads,), fp32_tolerance=1.0)


def _restorer(ratio: float) -> Stage:
    cells = _per(stage_name("cell", ratio), stage_name("cells", ratio), CELL_CHANNELS)
    correction = _per(stage_name("pixel", ratio), stage_name("correction", ratio), 3)
    return Stage(stage_name("restorer", ratio), "receiver", (cells,), (correction,), fp32_tolerance=1.0)


SHRINKERS = {ratio: _shrinker(ratio) for ratio in RATIOS}
"""RGB views to quads: for each 2x2 coded pixels, their four luma samples by rows, then Cb and Cr."""
RESTORERS = {ratio: _restorer(ratio) for ratio in RATIOS}
"""Cells to what must be added to the plainly enlarged RGB views."""

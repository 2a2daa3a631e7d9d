"""Fitting the entropy coder's integer tables to real frames."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from ..engines.runner import Runner
from ..runtime.codec.independent.encoder import AnalysedPair
from ..runtime.codec.independent.entropy import (
    LENGTH_TOKENS,
    PATCH_BLOCKS,
    TABLES,
    TOKENS,
    TOTAL_FREQUENCY,
    WEIGHT_ROWS,
    EntropyTables,
    Trace,
)
from ..runtime.values.frames import StereoBoxes, StereoPair
from ..runtime.values.grid import LATENTS, scan
from ..runtime.wire.packets import STEP_UNIT

_STEPS = (50, 14, 80, 30, 130, 55, 220, 40)
"""Each pair is coded at one of these in turn. They span the ratios from 10 to 200, and favour the middle."""
_FITTED_BLOCKS = 100_000
_ROUNDS = 30
_DC_LATENTS = 3
_WEIGHT_UNIT = 4096
_Floats = NDArray[np.float32]


def fit_tables(
    runners: Mapping[str, Runner], frames: Callable[[], Iterable[tuple[StereoPair, StereoBoxes]]], frame_count: int
) -> EntropyTables:
    """Fit what predicts each latent's size, then count tokens under that prediction. `frames` is played twice."""
    even = _cdfs(np.zeros((TABLES, TOKENS)))
    tables = EntropyTables(even, np.zeros((WEIGHT_ROWS, LATENTS), np.uint16))
    repeats = -(-len(_STEPS) // frame_count)
    kept = _FITTED_BLOCKS // (frame_count * repeats)

    def traces() -> Iterable[tuple[Trace, tuple[int, ...]]]:
        for number, (pair, boxes) in enumerate(frames()):
            analysed = AnalysedPair.of(runners, pair.left, pair.right, boxes)
            for turn in range(number * repeats, (number + 1) * repeats):
                trace = Trace.empty(analysed.key_mask.size)
                analysed.code(tables, _STEPS[turn % len(_STEPS)] * STEP_UNIT, trace)
                yield trace, analysed.key_mask.shape[1:]

    generator = np.random.default_rng(0)
    samples = [_examples(trace, grid, generator.permutation(len(trace.lengths))[:kept]) for trace, grid in traces()]
    tables = EntropyTables(even, _fit_weights(*map(np.concatenate, zip(*samples, strict=True))))
    return EntropyTables(_cdfs(np.sum([trace.counts for trace, _ in traces()], 0)), tables.weights)


def _examples(
    trace: Trace, grid: Sequence[int], places: NDArray[np.int64]
) -> tuple[_Floats, _Floats, _Floats, _Floats]:
    """Return what entropy.c knows of these blocks by row, the same latent next door, their sizes, and which count."""
    order = scan(*grid, PATCH_BLOCKS)
    left, above = order.left[places], order.above[places]
    neighbours = (left >= 0) + 2 * (above >= 0)
    around = trace.magnitudes[np.where(left < 0, above, left)].astype(np.float32)
    around += trace.magnitudes[np.where(above < 0, left, above)]
    around[neighbours == 0] = 0
    sizes = trace.magnitudes[places].astype(np.float32)
    earlier = sizes.copy()
    earlier[neighbours == 0, :_DC_LATENTS] = 0
    lengths = trace.lengths[places].astype(np.int64)
    raw_bits = np.maximum(0, np.frexp(lengths)[1] - 3)
    length_tokens = 4 * raw_bits + (lengths >> raw_bits)
    activity = around[:, _DC_LATENTS:].sum(1, keepdims=True) / 64
    known = np.hstack(
        [earlier, activity, np.eye(LENGTH_TOKENS)[length_tokens], np.eye(4)[neighbours]], dtype=np.float32
    )
    # A block's last latent is known not to be zero, and has tables of its own.
    counted = np.arange(LATENTS) < _DC_LATENTS + np.maximum(lengths - 1, 0)[:, None]
    return known, around, sizes, counted.astype(np.float32)


def _fit_weights(known: _Floats, around: _Floats, sizes: _Floats, counted: _Floats) -> NDArray[np.uint16]:
    """Maximum likelihood for geometric sizes, by multiplicative updates, which keep every weight positive."""
    weights = np.full((WEIGHT_ROWS - 1, LATENTS), 0.02, np.float32)
    weights[:LATENTS] = np.triu(weights[:LATENTS], 1)
    same = np.full(LATENTS, 0.1, np.float32)
    sizes, sizes_plus_one = sizes * counted, (sizes + 1) * counted
    for _ in range(_ROUNDS):
        expected = known @ weights + around * same + 1e-4
        gain, loss = sizes / expected, sizes_plus_one / (expected + 1)
        # The constants pull a weight with little evidence towards zero.
        weights *= (known.T @ gain + 0.5) / (known.T @ loss + 1)
        same *= (np.einsum("bl,bl->l", around, gain) + 0.5) / (np.einsum("bl,bl->l", around, loss) + 1)
    return np.rint(np.vstack([weights, same]) * _WEIGHT_UNIT).clip(0, 2**16 - 1).astype(np.uint16)


def _cdfs(counts: NDArray[np.generic]) -> NDArray[np.uint16]:
    """Every token keeps some share, and a table that was seldom used leans on the one before it."""
    shares = np.empty((TABLES, TOKENS))
    before = np.full(TOKENS, 1 / TOKENS)
    for table, seen in enumerate(counts.astype(np.float64)):
        blend = seen + 20 * before + 0.02
        before = shares[table] = blend / blend.sum()
    spread = np.rint(np.cumsum(shares, 1) * (TOTAL_FREQUENCY - TOKENS)) + np.arange(1, TOKENS + 1)
    return np.pad(spread, ((0, 0), (1, 0))).astype(np.uint16)

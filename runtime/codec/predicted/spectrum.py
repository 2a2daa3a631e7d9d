"""Foretelling bytes and error at every size and quantiser, from the cosine transform of a few tiles of a view.

Shrinking by a factor drops the frequencies that are too fine for it, and quantising drops the coefficients that are
too small. So one histogram of coefficients, by frequency and by size, answers for all of them.
"""

import math
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np
from numpy.typing import NDArray

from ...support.c_calls import c_call
from ...values.frames import Image
from ..plans import QPS, Curve
from .pictures import FACTORS, Scale

Spectrum = NDArray[np.float64]
"""Counts of coefficients for one pixel, by the largest of `FACTORS` that keeps them and by their size.

The first row is for the colour detail that no size keeps.
"""
_TILE_PX = 24
"""Every factor divides it."""
_SIZES = 2 ** (np.arange(-3, 39) / 3)


@dataclass(frozen=True)
class Fit:
    """`semlink eval planner` finds these."""

    bytes_a_nat: float = 0.18
    rate_steps: float = 0.45
    """A coefficient of x times this many quantiser steps takes log(1 + x**2) nats."""
    error_steps: float = 0.54
    """No coefficient errs by more."""
    block_bytes: float = 0.42
    """What a macroblock takes even if it is empty."""


def spectrum_of(view: Image) -> Spectrum:
    """From a hundred tiles, evenly spread. An error in luma or in either chroma costs about as much in RGB."""
    rows, columns = (
        ((np.arange(10)[:, None] + 0.5) * side / 10 + np.arange(_TILE_PX) - _TILE_PX / 2)
        .clip(0, side - 1)
        .astype(np.int32)
        for side in view.shape[:2]
    )
    view = view if view.strides[1:] == (3, 1) else np.ascontiguousarray(view)
    counts, bases, starts = np.zeros((len(FACTORS) + 1, len(_SIZES)), np.int32), *_transform()
    c_call("count_coefficients", counts, view, view.strides[0], rows, columns, len(rows), bases, starts)
    # These are too small to count.
    counts[:, 0] = 0
    return counts / (rows.size * columns.size)


@cache
def _transform() -> tuple[NDArray[np.float32], NDArray[np.int32]]:
    """Its matrix and that transposed, and where each coefficient's row of a spectrum starts."""
    basis = cv2.dct(np.eye(_TILE_PX), flags=cv2.DCT_ROWS)
    # Chroma has half the resolution.
    frequencies = np.maximum.outer(*[np.arange(1, _TILE_PX + 1)] * 2) * np.reshape([1, 2, 2], (3, 1, 1))
    starts = len(_SIZES) * np.searchsorted(FACTORS, _TILE_PX / frequencies, "right")
    return np.array([basis.T, basis], np.float32, order="C"), starts.astype(np.int32)


def curves(spectrum: Spectrum, scale: Scale, fit: Fit) -> tuple[Curve, Curve]:
    """At each of `QPS`: the bytes of the view in a refresh, and its mean squared error."""
    kept, (nats, errors) = spectrum[FACTORS.index(scale.factor) + 1 :].sum(0), _kernels(scale.factor, fit)
    size_bytes = fit.bytes_a_nat * scale.width * scale.height * (nats @ kept)
    return size_bytes + fit.block_bytes * math.prod(scale.macroblocks), errors @ kept + shrinking_error(spectrum, scale)


def shrinking_error(spectrum: Spectrum, scale: Scale) -> float:
    """It includes half a level's for rounding colours."""
    return float(spectrum[: FACTORS.index(scale.factor) + 1].sum(0) @ _SIZES**2) + 0.5


@cache
def _kernels(factor: float, fit: Fit) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """By quantiser and size: a coefficient's nats, and its squared error. H.264's step is 1 at 4, and doubles in 6."""
    steps = _SIZES / (factor * 2 ** ((QPS[:, None] - 4) / 6))
    return np.log1p((steps / fit.rate_steps) ** 2), _SIZES**2 / (1 + (steps / fit.error_steps) ** 2)

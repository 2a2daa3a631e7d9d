"""Merging a detector's candidates into objects. merging.c has the rule."""

import ctypes
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from ..support.c_calls import INT, c_call

_CELL_PX = 8


class Rules(ctypes.Structure):
    _fields_ = (
        ("same_overlap", ctypes.c_double),
        ("voting_score", ctypes.c_float),
        ("sure_score", ctypes.c_float),
        ("most_candidates", INT),
        ("most_objects", INT),
    )


def merged(corners: NDArray[np.float64], scores: NDArray[np.float32], rules: Rules) -> NDArray[np.float64]:
    """[candidates, 4] and [..., labels] to a row an object, the surest first: its corners, score and label."""
    count, labels = len(corners), scores.shape[-1]
    inputs = np.ascontiguousarray(corners, np.float64), np.ascontiguousarray(scores, np.float32).reshape(count, labels)
    scratch, objects = np.empty((count, 3), np.int32), np.empty((rules.most_objects, 6))
    found = c_call("merge_boxes", rules, *inputs, count, labels, scratch, objects)
    return objects[:found]


def cell_boxes(edges_px: NDArray[np.float32], factor: float) -> NDArray[np.float64]:
    """The detector's [rows, columns, 4] to a box for each cell, in the pixels of a view `factor` times as large."""
    centres, outwards = _cells(*edges_px.shape[:2], factor)
    return centres + np.maximum(edges_px, 0.5).reshape(-1, 4) * outwards


@lru_cache(maxsize=8)
def _cells(rows: int, columns: int, factor: float) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """For each cell and edge, in a view's pixels: the cell's centre, and how far one of the detector's pixels goes."""
    down, across = (np.indices((rows, columns)).reshape(2, -1) + 0.5) * _CELL_PX * factor
    return np.column_stack([across, down, across, down]), np.tile([-1.0, -1, 1, 1], (rows * columns, 1)) * factor

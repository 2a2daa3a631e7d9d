"""Foretelling how many bytes a view will take at each quantiser, so that a budget is met on the frame that it is set.

x264's own rate control follows a change two frames late, and leaves a still scene's budget unspent.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from .....engines.parts.predicted import MACROBLOCK_PX

Map = NDArray[np.float32]
"""One value for each macroblock."""

# Fitted to x264's output on several kinds of video, while its quantiser wandered and jumped.
_BYTES_A_NAT, _POWER, _QP_OF_UNIT_DETAIL = 105.0, 1.4, 5.0
_CHANGE_AS_DETAIL, _MOST_DETAIL_FROM_CHANGE = 0.67, 2.2
_FIRST_REFINING_GAIN, _REFINING_GAIN_LIMITS, _SAVING_A_FINER_QP = 0.7, (0.3, 1.5), 0.067
_FRESH_FLOOR_BYTES, _SKIPPED_BYTES, _HEADER_BYTES = 1.5, 0.015, 10
_FIRST_GAIN, _GAIN_LIMITS, _LEARNING_RATE = 0.5, (0.05, 4.0), 0.6
_ROW_STEP = 4


@dataclass(frozen=True, eq=False)
class _Cost:
    change_bytes: float
    refining_bytes: float
    """For bringing what has not changed to a finer quantiser than the decoder holds it at."""
    changed_shares: Map


class ViewModel:
    """Follows one view from frame to frame: `look` at it, ask what it would cost, and tell it what was `coded`."""

    def __init__(self) -> None:
        self._rows: NDArray[np.uint8] | None = None
        empty: Map = np.zeros(0, np.float32)
        self._details = self._changes = self._held_qps = self._held_bytes = empty
        self._gain = _FIRST_GAIN
        """How much of a change's cost is left after motion compensation."""
        self._refining_gain = _FIRST_REFINING_GAIN

    def look(self, luma: NDArray[np.uint8]) -> None:
        """Detail is the mean difference between neighbouring samples, and change that from the frame before."""
        rows = luma[1::_ROW_STEP].copy()
        details = (_difference(rows, luma[2::_ROW_STEP]) + _difference(rows, np.roll(rows, 1))) / 2
        self._details = np.asarray(details**_POWER, np.float32)
        if self._rows is not None:
            changes = _CHANGE_AS_DETAIL * _difference(rows, self._rows)
            self._changes = np.minimum(changes, _MOST_DETAIL_FROM_CHANGE * details) ** _POWER
            self._held_bytes = _bytes(self._details, self._held_qps)
        self._rows = rows

    def fresh_bytes(self, qps: Map) -> float:
        """If it is predicted from no other picture."""
        return float(_bytes(self._details, qps).sum()) + _FRESH_FLOOR_BYTES * qps.size

    def expected_bytes(self, qps: Map) -> float:
        cost = self._cost(qps)
        return cost.change_bytes + cost.refining_bytes

    def refreshed(self, qps: Map) -> None:
        self._held_qps = qps

    def coded(self, qps: Map, size_bytes: int) -> float:
        """Return the bytes that went to what had changed."""
        cost = self._cost(qps)
        expected = cost.change_bytes + cost.refining_bytes
        step, blame = (size_bytes / expected) ** _LEARNING_RATE, cost.change_bytes / expected
        self._gain = _within(self._gain * step**blame, _GAIN_LIMITS)
        self._refining_gain = _within(self._refining_gain * step ** (1 - blame), _REFINING_GAIN_LIMITS)
        self._held_qps = np.minimum(qps, self._held_qps + cost.changed_shares * (qps - self._held_qps))
        return blame * size_bytes

    def _cost(self, qps: Map) -> _Cost:
        fresh, changed = _bytes(self._details, qps), self._gain * _bytes(self._changes, qps)
        shares = np.minimum(1, changed / (fresh + 1e-6))
        savings = np.exp(_SAVING_A_FINER_QP * np.minimum(0, self._held_qps - qps))
        refining = (1 - shares) * np.maximum(0, fresh - self._held_bytes)
        change_bytes = (changed * savings).sum() + self._gain * (_SKIPPED_BYTES * qps.size + _HEADER_BYTES)
        return _Cost(float(change_bytes), self._refining_gain * float(refining.sum()), shares)


def _bytes(powered_details: Map, qps: Map) -> Map:
    """A quantiser's step doubles every six."""
    per_step = np.exp((_QP_OF_UNIT_DETAIL - qps) * (_POWER * math.log(2) / 6))
    return np.asarray(_BYTES_A_NAT * np.log(1 + powered_details * per_step))


def _within(value: float, limits: tuple[float, float]) -> float:
    return min(max(value, limits[0]), limits[1])


def _difference(rows: NDArray[np.uint8], others: NDArray[np.uint8]) -> Map:
    rows_each = MACROBLOCK_PX // _ROW_STEP
    corners = cv2.integral(cv2.absdiff(rows, others))[::rows_each, ::MACROBLOCK_PX]
    columns = corners[1:] - corners[:-1]
    return np.asarray((columns[:, 1:] - columns[:, :-1]) / (rows_each * MACROBLOCK_PX), np.float32)

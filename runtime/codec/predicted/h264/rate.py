"""Foretelling how many bytes a view will take at each quantiser, so that a budget is met on the frame that it is set.

x264's own rate control follows a change two frames late, and leaves a still scene's budget unspent.
"""

import math

import numpy as np
from numpy.typing import NDArray

from .....engines.parts.predicted import MACROBLOCK_PX
from ....support.c_calls import c_call

Map = NDArray[np.float32]
"""One value for each macroblock."""

_BYTES_A_NAT, _POWER, _EMPTY_BYTES = 105.0, 1.4, 1.5
"""A macroblock takes the last, and log(1 + (detail / step) ** power) nats. They were fitted to x264's output."""
_LEARNING_RATE = 0.6


class ViewModel:
    """Follows one view from frame to frame: `look` at it, ask what it would cost, and tell it what was `coded`."""

    def __init__(self) -> None:
        self._rows: NDArray[np.uint8] | None = None
        empty: Map = np.zeros(1, np.float32)
        self._details = self._changes = self._held_qps = self._held_bytes = empty
        self._gain = 0.5
        """How much of a change's cost is left after motion compensation."""
        self._refining_gain = 1.0
        self.surprise = 0.0
        """The share of the change that is new since the last frame, and of which that gain says nothing."""

    @property
    def held_qp(self) -> float:
        return float(self._held_qps.mean())

    def look(self, luma: NDArray[np.uint8]) -> None:
        """Detail is the mean difference between neighbouring samples, and change that from the frame before."""
        luma, shape = np.ascontiguousarray(luma), [side_px // MACROBLOCK_PX for side_px in luma.shape]
        details, differences = np.empty((2, *shape), np.float32)
        rows = luma[1::4].copy() if self._rows is None else self._rows
        assert rows.size == luma.size // 4
        c_call("look_at_view", details, differences, rows, luma, *shape)
        self._details = np.asarray(details**_POWER, np.float32)
        if self._rows is not None:
            # What has moved far is coded afresh, so its detail limits its cost.
            changes = np.minimum(differences / 1.5, 2.2 * details) ** _POWER
            before, now = (float(_bytes(each, self._held_qps).sum()) for each in (self._changes, changes))
            self.surprise = max(0.0, now - 1.5 * before) / (now + details.size / 4) if self._changes.size > 1 else 0.0
            self._changes, self._held_bytes = changes, _bytes(self._details, self._held_qps)
        self._rows = rows

    def fresh_map(self, qps: Map) -> Map:
        """Each macroblock's bytes, if it is predicted from no other picture."""
        return _bytes(self._details, qps) + np.float32(_EMPTY_BYTES)

    def costs(self, qps: Map) -> tuple[Map, Map]:
        """The bytes for what has changed, and for bringing the rest to a finer quantiser than the decoder holds."""
        fresh, changed = _bytes(self._details, qps), self._changed(qps)
        refining = np.maximum(0, 1 - changed / (fresh + 1e-6)) * np.maximum(0, fresh - self._held_bytes)
        headers = self._gain * (_EMPTY_BYTES / 100 + 10 / qps.size)
        return changed * self._left_shares(qps) + headers, self._refining_gain * refining

    def refreshed(self, qps: Map) -> None:
        self._held_qps = qps

    def coded(self, qps: Map, size_bytes: int) -> float:
        """Return the bytes that what had changed would take, if the reference were no finer than this."""
        change_bytes, refining_bytes = (float(each.sum()) for each in self.costs(qps))
        change_map = self._changed(qps)
        changed = np.minimum(1, change_map / (_bytes(self._details, qps) + 1e-6))
        expected = change_bytes + refining_bytes
        left_share = float(np.average(self._left_shares(qps), weights=change_map + 1e-6))
        # A frame far coarser than its reference is mostly skipped, so its small size says little of the scene.
        trust = 1.0 if size_bytes > expected else left_share**3
        step, blame = (size_bytes / expected) ** (trust * max(_LEARNING_RATE, self.surprise)), change_bytes / expected
        # Too many bytes build a queue, and grain can hide behind the cost of refining. So change is blamed for all.
        self._gain = min(max(self._gain_now * max(step, step**blame), 0.05), 4.0)
        self._refining_gain = min(max(self._refining_gain * step ** (1 - blame), 0.3), 3.0)
        self._held_qps = np.minimum(qps, self._held_qps + changed * (qps - self._held_qps))
        return max(blame * size_bytes, min(size_bytes, change_bytes)) / left_share

    def _left_shares(self, qps: Map) -> Map:
        """Of a change, what a finer reference leaves to code."""
        return np.asarray(np.exp2(np.minimum(0, self._held_qps - qps) / 10), np.float32)

    @property
    def _gain_now(self) -> float:
        return self._gain + self.surprise * max(0.0, 1 - self._gain)

    def _changed(self, qps: Map) -> Map:
        return self._gain_now * _bytes(self._changes, qps)


def _bytes(powered_details: Map, qps: Map) -> Map:
    """A quantiser's step is about 1 at 5, and doubles every six."""
    per_step = np.exp((5 - qps) * (_POWER * math.log(2) / 6))
    return np.asarray(_BYTES_A_NAT * np.log(1 + powered_details * per_step))

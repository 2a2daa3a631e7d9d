"""The rate that a path can take, from how far apart packets arrive that left close together.

A frame leaves faster than the path carries it, so the spacing of its arrivals measures the capacity. The rate is cut
when a queue stands from one frame to the next. Loss alone, which on a radio is no sign of congestion, never cuts it.
"""

import math
from dataclasses import dataclass

STANDING_QUEUE_S = 0.04
_FILL, _LEAST_FILL, _FILL_CUT, _FILL_GAIN_PER_S = 0.9, 0.4, 0.22, 0.055
"""Of the capacity. Each new queue cuts it, so a path that often dips is filled less than a steady one."""
_CUT_GAP_S = 0.8
"""Queues closer together than this are one dip."""
_LATEST_S, _USUAL_S = 0.12, 0.6
"""What the capacity is averaged over."""
_FALL = 0.6
"""Below this share of the usual capacity, behind a queue, the usual one is out of date."""
_GROWTH_PER_S, _UNLIMITED_BPS = 2.0, 1e11
_STRETCH, _STRETCH_S = 1.1, 0.002
"""A path that lengthens frames by both of these together is full."""
_LONG_GAP_S = 0.1
"""One gap longer than this is an outage, and says nothing of the capacity after it. Many in a row do."""
_OVERFLOW_LOSS, _RISING_QUEUE_S = 0.05, 0.01
_PACE_GAIN, _DEEP_PACE_GAIN, _DEEP_S = 1.3, 4.0, 10.0
"""The second holds for so long after a queue has stood. That queue can take a frame at once, and only a frame that
enters it at once is not spaced out by others' traffic."""


@dataclass
class _Spacing:
    """Sums that fade."""

    memory_s: float
    bits: float = 0.0
    sending_s: float = 0.0
    arriving_s: float = 0.0

    @property
    def bps(self) -> float:
        return self.bits / self.arriving_s if self.arriving_s > 0 else math.inf

    @property
    def is_full(self) -> bool:
        return self.arriving_s > _STRETCH * self.sending_s + _STRETCH_S

    def fade(self, elapsed_s: float) -> None:
        kept = math.exp(-elapsed_s / self.memory_s)
        self.bits, self.sending_s, self.arriving_s = kept * self.bits, kept * self.sending_s, kept * self.arriving_s


class RateControl:
    def __init__(self) -> None:
        self.rate_bps = math.inf
        self._latest, self._usual = _Spacing(_LATEST_S), _Spacing(_USUAL_S)
        self._gap_s = self._deep_s = 0.0
        self._fill, self._is_queued, self._uncut_s = _FILL, False, math.inf

    @property
    def capacity_bps(self) -> float:
        """Infinite unless the path has been seen to hold packets up."""
        return min(self._latest.bps, self._usual.bps) if self._usual.is_full else math.inf

    @property
    def pace_bps(self) -> float | None:
        """How fast a frame's packets are to leave, once that is known."""
        gain = _DEEP_PACE_GAIN if self._deep_s > 0 else _PACE_GAIN
        return gain * max(self._latest.bps, self._usual.bps) if self._usual.bits else None

    def add_pair(self, size_bytes: int, sending_s: float, arriving_s: float) -> None:
        """Take a packet's size, and how long after the one before it left and arrived."""
        self._gap_s = min(arriving_s, max(_LONG_GAP_S, 2 * self._gap_s, sending_s))
        for spacing in (self._latest, self._usual):
            spacing.bits += 8 * size_bytes
            spacing.sending_s += sending_s
            spacing.arriving_s += self._gap_s

    def follow(self, elapsed_s: float, queue_s: float, loss: float) -> None:
        """Call it after each report's pairs."""
        latest, usual = self._latest, self._usual
        self._deep_s = _DEEP_S if queue_s > STANDING_QUEUE_S else self._deep_s - elapsed_s
        was_queued, self._is_queued = self._is_queued, queue_s > STANDING_QUEUE_S
        is_new = self._is_queued and not was_queued and self._uncut_s >= _CUT_GAP_S
        self._uncut_s = 0.0 if is_new else self._uncut_s + elapsed_s
        change = -_FILL_CUT if is_new else _FILL_GAIN_PER_S * min(elapsed_s, _LONG_GAP_S)
        self._fill = fill = min(max(self._fill + change, _LEAST_FILL), _FILL)
        grown_bps = self.rate_bps * math.exp(_GROWTH_PER_S * min(elapsed_s, _LONG_GAP_S))
        grown_bps = grown_bps if grown_bps < _UNLIMITED_BPS else math.inf
        # A queue too short to stand overflows instead.
        is_strained = loss > _OVERFLOW_LOSS or queue_s > _RISING_QUEUE_S
        if self._is_queued:
            self.rate_bps = min(grown_bps, fill * min(latest.bps, usual.bps))
        elif usual.is_full and (is_strained or self.rate_bps < math.inf):
            self.rate_bps = min(grown_bps, fill * usual.bps)
        else:
            self.rate_bps = grown_bps
        has_fallen = self._is_queued and latest.bps < _FALL * usual.bps
        usual.fade(elapsed_s * (_USUAL_S / _LATEST_S if has_fallen else 1))
        latest.fade(elapsed_s)

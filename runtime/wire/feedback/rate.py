"""The rate that a path can take. Only harm that our own traffic does lowers it.

A frame leaves faster than the path carries it, so the spacing of its arrivals measures the capacity. The rate is held
under that once a queue has stood. Loss lowers it only if it falls on the packets that follow many others, as a
policer's does and a radio's does not.
"""

import math
from dataclasses import dataclass

LATEST_S, USUAL_S, LASTING_S = 0.12, 0.6, 3.0
"""What measures are averaged over: the path as it is now, as it usually is, and what belongs to the route."""
NOISE_S = 0.004
"""What timing varies by on any path."""
_FILL, LEAST_SHARE = 0.9, 0.35
"""The share of a capacity that is used, and the least that caution or a draining queue leaves of it."""
_DIP_MEMORY_S, _DIP_WEIGHT = 6.0, 0.25
"""A path that often dips is filled less: by half, if four queues have stood within about that time."""
_PACE_GAIN, _DEEP_PACE_GAIN = 1.3, 4.0
"""How much faster than the capacity a frame leaves. A queue that has stood is deep enough to take it all at once."""
_QUEUED_CLIMB_S, _POLICED_CLIMB_S = 2.0, 20.0
"""A limit grows e times in this long after its cut, slowly at first. Passing a policer costs packets, and not delay."""
_SIGMAS, _CLEAN_PACKETS = 4.0, 20
"""How sure it must be that loss depends on our load. So many with no loss show that a policer has tokens to spare."""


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

    def most_bps(self, jitter_s: float) -> float:
        """What the capacity can be at most. Spacing that jitter or our own pace explains sets no bound."""
        return self.bits / (self.arriving_s - jitter_s) if self.arriving_s - jitter_s > self.sending_s else math.inf

    def fade(self, elapsed_s: float) -> None:
        kept = math.exp(-elapsed_s / self.memory_s)
        self.bits, self.sending_s, self.arriving_s = kept * self.bits, kept * self.sending_s, kept * self.arriving_s


@dataclass
class _Limit:
    climb_s: float
    bps: float = math.inf
    age_s: float = 0.0

    def cut(self, bps: float) -> None:
        self.bps, self.age_s = min(self.bps, bps), 0.0

    def climb(self, elapsed_s: float) -> None:
        """As CUBIC does, it stays near where the trouble was, and then leaves ever faster. It overflows to no limit."""
        self.age_s = min(self.age_s + elapsed_s, self.climb_s)
        self.bps *= math.exp(2 * self.age_s * elapsed_s / self.climb_s**2)


class _Loads:
    """Fading sums for the correlation of a packet's loss with the bytes that got through just before it."""

    def __init__(self) -> None:
        self._sums, self._sent_s, self._load_bytes = [0.0] * 8, math.inf, 0.0
        self._clean = _CLEAN_PACKETS

    def add(self, size_bytes: int, sent_s: float, *, is_lost: bool) -> None:
        gap_s, self._sent_s = max(0.0, sent_s - self._sent_s), sent_s
        load_bytes = self._load_bytes * math.exp(-gap_s / LATEST_S) + size_bytes
        self._load_bytes, kept = load_bytes - is_lost * size_bytes, math.exp(-gap_s / LASTING_S)
        terms = 1, is_lost, load_bytes, load_bytes**2, is_lost * load_bytes, size_bytes, is_lost * size_bytes, gap_s
        self._clean = 0 if is_lost else self._clean + 1
        self._sums = [
            kept * total + term if self._clean < _CLEAN_PACKETS else 0.0
            for total, term in zip(self._sums, terms, strict=True)
        ]

    @property
    def policed_bps(self) -> float:
        """What gets through, if our load is what loses the rest. It is at least half: spaced out, more may."""
        count, lost, loads, squares, lost_loads, sent_bytes, lost_bytes, time_s = self._sums
        spread = (count * squares - loads**2) * lost * (count - lost)
        is_policed = lost > _SIGMAS and count * lost_loads - lost * loads > _SIGMAS * math.sqrt(max(0, spread) / count)
        return 8 * max(sent_bytes - lost_bytes, sent_bytes / 2) / time_s if is_policed and time_s else math.inf


class RateControl:
    def __init__(self) -> None:
        self._latest, self._usual, self._loads = _Spacing(LATEST_S), _Spacing(USUAL_S), _Loads()
        self._queued, self._policed = _Limit(_QUEUED_CLIMB_S), _Limit(_POLICED_CLIMB_S)
        self._gap_s, self._dips, self._unqueued_s = 0.0, 0.0, math.inf
        self.most_bps = math.inf
        """What the capacity can be at most, given the path's jitter."""
        self.is_cautious = False
        """Whether to stay under the capacity before any queue has stood, as messages need."""

    @property
    def rate_bps(self) -> float:
        return min(self._queued.bps, _FILL * self._policed.bps)

    @property
    def policed_bps(self) -> float:
        """No two packets are to leave closer together than this allows."""
        return self._policed.bps

    @property
    def capacity_bps(self) -> float:
        """Infinite unless the path has been seen to hold packets up."""
        return min(self._latest.bps, self._usual.bps) if self._usual.most_bps(NOISE_S) < math.inf else math.inf

    @property
    def pace_bps(self) -> float | None:
        """How fast a frame's packets are to leave, once that is known."""
        gain = _DEEP_PACE_GAIN if self._unqueued_s < _DIP_MEMORY_S else _PACE_GAIN
        return gain * max(self._latest.bps, self._usual.bps) if self._usual.bits else None

    def add_pair(self, size_bytes: int, sending_s: float, arriving_s: float) -> None:
        """Take a packet's size, and how long after the one before it left and arrived.

        One long gap is an outage, and says nothing of the capacity after it. Many in a row do.
        """
        self._gap_s = min(arriving_s, max(LATEST_S, 2 * self._gap_s, sending_s))
        for spacing in (self._latest, self._usual):
            spacing.bits += 8 * size_bytes
            spacing.sending_s += sending_s
            spacing.arriving_s += self._gap_s

    def add_fate(self, size_bytes: int, sent_s: float, *, is_lost: bool) -> bool:
        """Return whether this packet showed that the loss so far was a policer's."""
        self._loads.add(size_bytes, sent_s, is_lost=is_lost)
        if not is_lost or (passed_bps := self._loads.policed_bps) == math.inf:
            return False
        self._policed.cut(passed_bps)
        self._queued.cut(_FILL * passed_bps)
        self._loads = _Loads()
        return True

    def follow(self, elapsed_s: float, jitter_s: float, loss: float, *, is_queued: bool) -> None:
        """Call it after each report's pairs. A silence is no evidence, so it counts for little."""
        for limit in (self._queued, self._policed):
            limit.climb(min(elapsed_s, USUAL_S))
        is_dip = is_queued and self._unqueued_s > USUAL_S and self._queued.bps < math.inf
        self._dips = self._dips * math.exp(-elapsed_s / _DIP_MEMORY_S) + is_dip
        self._unqueued_s = 0.0 if is_queued else self._unqueued_s + elapsed_s
        self.most_bps = self._usual.most_bps(jitter_s + NOISE_S)
        fill, seen_bps = _FILL / (1 + _DIP_WEIGHT * self._dips), min(self._latest.bps, self._usual.bps)
        if is_queued:
            self._queued.bps, self._queued.age_s = fill * seen_bps, 0.0
        elif self._queued.bps < math.inf or self.is_cautious or loss * _CLEAN_PACKETS > 1:
            # A climb from the bottom of a dip would take many seconds, on a path that is seen to be back.
            least_bps = LEAST_SHARE * seen_bps if seen_bps < math.inf else 0.0
            # A queue too short to stand overflows instead.
            self._queued.bps = min(max(self._queued.bps, least_bps), fill * self.most_bps)
        for spacing in (self._latest, self._usual):
            spacing.fade(min(elapsed_s, USUAL_S))

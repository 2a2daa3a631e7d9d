"""How far the transmitter's clock is from the receiver's, from reports and their answers, as NTP finds it."""

import statistics
from collections import deque
from dataclasses import dataclass

from .control import Answer

_SAMPLES, _ROUND_TRIP_SAMPLES = 16, 5
_DRIFT = 2e-4
"""How fast two crystals, each within 100 parts a million, may part."""


@dataclass(frozen=True)
class ClockOffset:
    ahead_s: float
    """Of the transmitter's clock."""
    uncertainty_s: float
    """The truth is within this, however unequal the two directions' delays are."""
    origin_s: float
    """When the stream's capture times were 0, on the receiver's clock."""

    def latency_s(self, captured_s: float, now_s: float) -> float:
        return now_s - self.origin_s - captured_s


class OffsetEstimator:
    def __init__(self) -> None:
        self.offset: ClockOffset | None = None
        self._samples: deque[tuple[float, float, float]] = deque(maxlen=_SAMPLES)

    @property
    def round_trip_s(self) -> float | None:
        """As it usually is, with any queue."""
        halves_s = [half_s for *_, half_s in self._samples][-_ROUND_TRIP_SAMPLES:]
        return 2 * statistics.median_low(halves_s) if halves_s else None

    def push(self, answer: Answer, now_s: float) -> ClockOffset:
        """The quickest recent exchange counts, since a queue in one direction skews the others."""
        out_s, back_s = answer.heard_s - answer.asked_s, now_s - answer.sent_s
        self._samples.append((now_s, (out_s - back_s) / 2, abs(out_s + back_s) / 2))
        uncertainty_s, ahead_s = min(
            (half_trip_s + _DRIFT * (now_s - then_s), ahead_s) for then_s, ahead_s, half_trip_s in self._samples
        )
        self.offset = ClockOffset(ahead_s, uncertainty_s, answer.origin_s - ahead_s)
        return self.offset

"""What the path can carry and what it loses, from when each packet left and when it arrived.

A frame leaves faster than the path carries it, so the spacing of its arrivals measures the capacity. The rate is cut
when a queue stands from one frame to the next. Loss alone, which on a radio is no sign of congestion, never cuts it.
"""

import itertools
import math
from collections import deque
from dataclasses import dataclass

from .control import Report

STANDING_QUEUE_S = 0.04
FORGET_S = 5.0
"""After this long with no report on what was sent, the link counts as one-way again."""
_RECENT_S = 0.12
_BASE_DELAY_S = 30.0
"""The path's own delay is the least of this long, which lets the clocks drift and the route change."""
_FILL = 0.9
_DRAIN_S, _LEAST_SHARE = 0.5, 0.3
_GROWTH_PER_S, _UNLIMITED_BPS = 0.5, 1e11
_CAUTIOUS_GROWTH_PER_S, _CAUTION_SHARE = 0.05, 1.1
"""Until the path has carried this share of what last filled it."""
_PACE_GAIN = 1.3
_USUAL_S = 0.4
"""Growth heeds an average over this long, since jitter would otherwise ratchet it up."""
_STRETCH, _STRETCH_S = 1.1, 0.002
"""A path that lengthens frames by both of these together is full."""
_OVERFLOW_LOSS, _RISING_QUEUE_S = 0.05, 0.01
_LOSS_PACKETS, _FIRST_LOSS_PACKETS = 300, 30
_LOST_AFTER_S = 0.1
_OTHER_RECEIVER_S = 0.3
_MAX_LOGGED_PACKETS = 32768


@dataclass(eq=False, slots=True)
class _Sent:
    mark: bytes
    size_bytes: int
    number: int
    frame: int
    sent_s: float
    has_arrived: bool = False
    arrived_s: float = 0.0
    """On the receiver's clock."""
    is_accounted: bool = True
    """False if a report that may have named it was itself lost."""

    @property
    def delay_s(self) -> float:
        return self.arrived_s - self.sent_s


class PathEstimator:
    def __init__(self) -> None:
        self.reports = 0
        self._numbers = itertools.count()
        self._log: deque[_Sent] = deque()
        self._by_mark: dict[bytes, _Sent] = {}
        self._forget()

    def _forget(self) -> None:
        self.pace_bps: float | None = None
        """How fast a frame's packets are to leave."""
        self.loss = 0.0
        self.queue_s = 0.0
        """The delay that stands on top of the path's own."""
        self._steady_bps, self._judged = math.inf, _FIRST_LOSS_PACKETS
        self._heard_s, self._unheard_since_s, self._congested_s = -math.inf, math.inf, -math.inf
        self._full_bps = self._usual_bps = 0.0
        self._meet(b"")

    def _meet(self, token: bytes) -> None:
        """Another receiver has another clock."""
        self._token, self._report_number = token, -2
        self._least_delays: deque[tuple[float, float]] = deque()
        self._recent: list[_Sent] = []

    @property
    def rate_bps(self) -> float:
        """What frames may take, as far as the path goes. It leaves room for a standing queue to drain."""
        draining = self.queue_s / _DRAIN_S if self.queue_s > STANDING_QUEUE_S else 0
        return self._steady_bps * max(1 - draining, _LEAST_SHARE)

    def sent(self, mark: bytes, size_bytes: int, frame: int, now_s: float) -> None:
        if now_s - self._unheard_since_s > FORGET_S:
            self._forget()
        self._unheard_since_s = min(self._unheard_since_s, now_s)
        self._log.append(_Sent(mark, size_bytes, next(self._numbers), frame, now_s))
        self._by_mark[mark] = self._log[-1]
        if len(self._log) > _MAX_LOGGED_PACKETS:
            self._oldest()

    def push(self, report: Report, now_s: float) -> None:
        if report.token != self._token:
            if now_s - self._heard_s < _OTHER_RECEIVER_S:
                return
            self._meet(report.token)
        arrived = []
        for mark, time_s in report.arrivals:
            if (packet := self._by_mark.get(mark)) and not packet.has_arrived:
                packet.has_arrived, packet.arrived_s = True, time_s
                arrived.append(packet)
                self._note_delay(packet.delay_s, now_s)
        if not arrived:
            return
        if report.number != self._report_number + 1:
            latest = max(packet.number for packet in arrived)
            for packet in self._log:
                packet.is_accounted &= packet.number > latest
        self._recent = _latest_frames(sorted([*self._recent, *arrived], key=lambda packet: packet.number))
        self._follow(min(now_s - self._heard_s, 1.0))
        self._judge_losses()
        self._report_number, self._heard_s, self._unheard_since_s = report.number, now_s, math.inf
        self.reports += 1

    def _note_delay(self, delay_s: float, now_s: float) -> None:
        delays = self._least_delays
        while delays and delays[-1][1] >= delay_s:
            delays.pop()
        delays.append((now_s, delay_s))
        while delays[0][0] < now_s - _BASE_DELAY_S:
            delays.popleft()

    def _follow(self, elapsed_s: float) -> None:
        neighbours = [(a, b) for a, b in itertools.pairwise(self._recent) if b.number == a.number + 1]
        pairs = [(a, b) for a, b in neighbours if a.frame == b.frame] or neighbours
        sending_s, arriving_s = (
            sum(b.sent_s - a.sent_s for a, b in pairs),
            sum(b.arrived_s - a.arrived_s for a, b in pairs),
        )
        if arriving_s <= 0:
            return
        carried_bps = 8 * sum(b.size_bytes for _, b in pairs) / arriving_s
        self.pace_bps = _PACE_GAIN * carried_bps
        self._usual_bps += min(elapsed_s / _USUAL_S, 1) * (carried_bps - self._usual_bps)
        least_s = min(packet.delay_s - 8 * packet.size_bytes / carried_bps for packet in self._recent)
        self.queue_s = max(0.0, least_s - self._least_delays[0][1])
        is_full = arriving_s > _STRETCH * sending_s + _STRETCH_S
        # A queue too short to stand overflows instead.
        is_strained = self.loss > _OVERFLOW_LOSS or self.queue_s > _RISING_QUEUE_S
        if self.queue_s > STANDING_QUEUE_S:
            self._full_bps = self._usual_bps = min(carried_bps, self._usual_bps)
            self._steady_bps, self._congested_s = _FILL * self._full_bps, self._recent[-1].sent_s
        elif is_full and is_strained and self._steady_bps > _FILL * carried_bps:
            self._steady_bps = _FILL * carried_bps
        else:
            growth = _GROWTH_PER_S if self._usual_bps > _CAUTION_SHARE * self._full_bps else _CAUTIOUS_GROWTH_PER_S
            grown_bps = self._steady_bps * math.exp(growth * elapsed_s)
            grown_bps = grown_bps if grown_bps < _UNLIMITED_BPS else math.inf
            self._steady_bps = max(self._steady_bps, min(grown_bps, _FILL * self._usual_bps)) if is_full else grown_bps

    def _judge_losses(self) -> None:
        """What a full queue drops is left out, since the cure for that is a lower rate and not more parity."""
        while self._log and self._log[0].sent_s < self._recent[-1].sent_s - _LOST_AFTER_S:
            packet = self._oldest()
            if packet.is_accounted and packet.sent_s > self._congested_s:
                self._judged = min(self._judged + 1, _LOSS_PACKETS)
                self.loss += ((not packet.has_arrived) - self.loss) / self._judged

    def _oldest(self) -> _Sent:
        packet = self._log.popleft()
        if self._by_mark.get(packet.mark) is packet:
            del self._by_mark[packet.mark]
        return packet


def _latest_frames(packets: list[_Sent]) -> list[_Sent]:
    """Whole frames, since only a frame's first packets meet no queue of its own making."""
    start_s = packets[-1].sent_s - _RECENT_S
    first = next((packet for packet in reversed(packets) if packet.sent_s <= start_s), packets[0])
    return [packet for packet in packets if packet.frame >= first.frame]

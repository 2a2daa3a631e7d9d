"""What a path holds and what it loses, from when each packet left and when it arrived."""

import itertools
import math
from collections import deque
from dataclasses import dataclass

from .control import REPORT_INTERVAL_S, Report, Request
from .rate import STANDING_QUEUE_S, RateControl

_RECENT_S, _LONGEST_STEP_S = 0.12, 1.0
_BASE_DELAY_S = 30.0
"""The path's own delay is the least of this long, which lets the clocks drift and the route change."""
_DRAIN_S, _LEAST_SHARE = 0.18, 0.35
"""The least is also what is left beside a flow that keeps the queue full, as TCP does."""
_LOSS_PACKETS, _FIRST_LOSS_PACKETS = 300, 30
_LOST_AFTER_S = 0.1
_OTHER_RECEIVER_S = 0.12
"""How long one must be silent before another is heeded."""
_MAX_LOGGED_PACKETS = 32768
_STALL_S, _MOST_BACKLOG_S, _PATIENCE_S = 0.22, 0.25, 1.0
"""No frame is coded after this much silence, or with this much on its way. Lost reports look the same, so each
grows by the third for all that is lost."""
_BLIND_BPS = 250e3
_OVERDUE_S, _LIKELY_LOSS = 0.004, 0.005
"""A packet this much later than its fellows counts as lost, on a path that loses this share and has not stalled."""
_RESUMING_S, _RESUMING_SHARE = 0.15, 0.5
"""What a path carries after an outage is not known, so the first frames are small."""
_BURSTS = 20


@dataclass(eq=False, slots=True)
class Sent:
    mark: bytes
    size_bytes: int
    number: int
    frame: int | None
    """None for a probe or a resending."""
    sent_s: float
    has_arrived: bool = False
    arrived_s: float = 0.0
    """On the receiver's clock."""
    is_timed: bool = True
    """False if a report of it may be of an earlier sending of the same bytes."""
    is_accounted: bool = True
    """False if a report that may have named it was itself lost."""

    @property
    def delay_s(self) -> float:
        return self.arrived_s - self.sent_s


class PathEstimator:
    def __init__(self) -> None:
        self.reports = self.receivers = 0
        self._numbers = itertools.count()
        self._log: deque[Sent] = deque()
        self._by_mark: dict[bytes, Sent] = {}
        self._flying: deque[Sent] = deque()
        """Those sent since the latest that is known to have arrived."""
        self._flying_bytes = self._run = 0
        self._reported = -1
        """The highest number that a report has named."""
        self.burst, self.round_trip_s = 1.0, math.inf
        self.control = RateControl()
        self.loss = 0.0
        self.queue_s = 0.0
        """The delay that stands on top of the path's own."""
        self._judged = _FIRST_LOSS_PACKETS
        self._heard_s = self._followed_s = self._congested_s = self._resumed_s = -math.inf
        self._meet(b"")

    def _meet(self, token: bytes) -> None:
        """Another receiver has another clock."""
        self._token, self._report_number = token, -2
        self._least_delays: deque[tuple[float, float]] = deque()
        self._recent: list[Sent] = []

    @property
    def blind_bps(self) -> float:
        return min(self.control.rate_bps, _BLIND_BPS)

    @property
    def silent_since_s(self) -> float:
        """From when a report has been due. Never, on a link from which none has come."""
        return max(self._flying[0].sent_s + self.round_trip_s, self._heard_s) if self._flying else math.inf

    def draining_bps(self, now_s: float, late_s: float, bitrate: float) -> float:
        """The rate that lets queues drain: the path's, and one of `late_s` that waits for room in the bitrate."""
        patience_s, silent_s = _PATIENCE_S * self.loss, now_s - self.silent_since_s
        backlog_s = max(0.0, 8 * self._flying_bytes / self.control.capacity_bps - self.round_trip_s - REPORT_INTERVAL_S)
        if silent_s > _STALL_S + patience_s or late_s + backlog_s > _MOST_BACKLOG_S + patience_s:
            return 0.0
        queue_s = max(self.queue_s, backlog_s - patience_s, silent_s - REPORT_INTERVAL_S - patience_s)
        rate_bps, limits_bps = self.control.rate_bps, [math.inf]
        if queue_s > STANDING_QUEUE_S:
            limits_bps.append(rate_bps * max(1 - queue_s / _DRAIN_S, _LEAST_SHARE))
        if late_s:
            limits_bps.append(bitrate * max(1 - late_s / _DRAIN_S, _LEAST_SHARE))
        if now_s - self._resumed_s < _RESUMING_S:
            limits_bps.append(_RESUMING_SHARE * min(rate_bps, bitrate))
        return min(limits_bps)

    def sent(self, mark: bytes, size_bytes: int, frame: int | None, now_s: float) -> Sent:
        packet = Sent(mark, size_bytes, next(self._numbers), frame, now_s, is_timed=mark not in self._by_mark)
        self._by_mark[mark] = packet
        self._log.append(packet)
        self._flying.append(packet)
        self._flying_bytes += size_bytes
        if len(self._log) > _MAX_LOGGED_PACKETS:
            self._land(self._oldest())
        return packet

    def push(self, report: Report, now_s: float) -> None:
        if report.token != self._token:
            if now_s - self._heard_s < _OTHER_RECEIVER_S:
                return
            self._meet(report.token)
            self.receivers += 1
        arrived = []
        for mark, time_s in report.arrivals:
            if (packet := self._by_mark.get(mark)) and not packet.has_arrived:
                packet.has_arrived, packet.arrived_s = True, time_s
                if packet.is_timed:
                    arrived.append(packet)
                    self._note_delay(packet.delay_s, now_s)
        if not arrived:
            return
        latest = max(arrived, key=lambda packet: packet.number)
        if report.number != self._report_number + 1:
            first = min(packet.number for packet in arrived)
            for packet in self._log:
                packet.is_accounted &= not (self._reported < packet.number <= first)
        self._reported = max(self._reported, latest.number)
        self.round_trip_s = max(0.0, now_s - report.sent_s + self._least_delays[0][1])
        self._hear_of(latest, now_s)
        self._recent = _latest_frames(sorted([*self._recent, *arrived], key=lambda packet: packet.number))
        self._follow(arrived, min(now_s - self._followed_s, _LONGEST_STEP_S))
        if self.queue_s > STANDING_QUEUE_S or latest.delay_s > self._least_delays[0][1] + _MOST_BACKLOG_S:
            self._congested_s = max(self._congested_s, latest.sent_s)
        self._judge_losses()
        self._report_number, self._heard_s, self._followed_s = report.number, now_s, now_s
        self.reports += 1

    def hear(self, request: Request, now_s: float) -> bool:
        """Whether it is from the receiver that reports."""
        if request.token != self._token or not self._recent:
            return False
        if latest := self._by_mark.get(request.latest_mark):
            self._hear_of(latest, now_s)
        return True

    def is_lost(self, request: Request, packet: Sent) -> bool:
        """Whether the packet would have been there by the time of that request."""
        if (latest := self._by_mark.get(request.latest_mark)) and latest.number >= packet.number:
            return True
        due_s = packet.sent_s + max(each.delay_s for each in self._recent) + _OVERDUE_S
        return self.loss > _LIKELY_LOSS and due_s < request.as_of_s < self._recent[-1].arrived_s + _STALL_S

    def _hear_of(self, latest: Sent, now_s: float) -> None:
        if self._flying and self._flying[0].number <= latest.number:
            if now_s - self.silent_since_s > _STALL_S + _PATIENCE_S * self.loss:
                self._congested_s, self._resumed_s = max(self._congested_s, latest.sent_s), now_s
            self._heard_s = now_s
            self._land(latest)

    def _land(self, latest: Sent) -> None:
        while self._flying and self._flying[0].number <= latest.number:
            self._flying_bytes -= self._flying.popleft().size_bytes

    def _note_delay(self, delay_s: float, now_s: float) -> None:
        delays = self._least_delays
        while delays and delays[-1][1] >= delay_s:
            delays.pop()
        delays.append((now_s, delay_s))
        while delays[0][0] < now_s - _BASE_DELAY_S:
            delays.popleft()

    def _follow(self, arrived: list[Sent], elapsed_s: float) -> None:
        packet_s = 8 / self.control.capacity_bps
        least_s = min(packet.delay_s - packet_s * packet.size_bytes for packet in self._recent)
        self.queue_s = max(0.0, least_s - self._least_delays[0][1])
        first = min(packet.number for packet in arrived)
        pairs = [(a, b) for a, b in itertools.pairwise(self._recent) if first <= b.number == a.number + 1]
        # Frames of one packet show the capacity only by queueing behind each other.
        is_thin = self.queue_s > STANDING_QUEUE_S and not any(map(_in_one_frame, itertools.pairwise(self._recent)))
        for a, b in pairs:
            if _in_one_frame((a, b)) or (is_thin and b.frame is not None and b.delay_s > a.delay_s):
                self.control.add_pair(b.size_bytes, b.sent_s - a.sent_s, b.arrived_s - a.arrived_s)
        self.control.follow(elapsed_s, self.queue_s, self.loss)

    def _judge_losses(self) -> None:
        """What a full queue or an outage drops is left out, since more parity is no cure for that."""
        while self._log and self._log[0].sent_s < self._recent[-1].sent_s - _LOST_AFTER_S:
            packet = self._oldest()
            if packet.is_accounted and packet.sent_s > self._congested_s:
                self._judged = min(self._judged + 1, _LOSS_PACKETS)
                self.loss += ((not packet.has_arrived) - self.loss) / self._judged
                if packet.has_arrived and self._run:
                    self.burst += (self._run - self.burst) / _BURSTS
                self._run = 0 if packet.has_arrived else self._run + 1

    def _oldest(self) -> Sent:
        packet = self._log.popleft()
        if self._by_mark.get(packet.mark) is packet:
            del self._by_mark[packet.mark]
        return packet


def _in_one_frame(pair: tuple[Sent, Sent]) -> bool:
    return pair[0].frame is not None and pair[0].frame == pair[1].frame


def _latest_frames(packets: list[Sent]) -> list[Sent]:
    """Whole frames, since only a frame's first packets meet no queue of its own making."""
    start_s = packets[-1].sent_s - _RECENT_S
    first = next((packet for packet in reversed(packets) if packet.sent_s <= start_s), packets[0])
    return [packet for packet in packets if packet.number >= first.number or packet.frame == (first.frame or -1)]

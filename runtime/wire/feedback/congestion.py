"""What a path holds and what it loses, from when each packet left and when it arrived."""

import itertools
import math
import statistics
from collections import deque
from dataclasses import dataclass

from ..halves import Halver
from .control import REPORT_INTERVAL_S, Report, Request
from .rate import LASTING_S, LATEST_S, LEAST_SHARE, NOISE_S, RateControl

_STANDING_QUEUE_S = 0.04
"""Besides the path's jitter."""
_STALL_S = 0.25
"""No frame is coded while the receiver is unheard for this long, or it would wait so long behind others."""
_PATIENCE_S = 1.0
"""Lost reports look like a stall, so that grows by this for all that is lost."""
_LOSS_PACKETS = 300
"""What loss is averaged over. Jitter and bursts take a tenth as many samples."""
_SAMPLES = _LOSS_PACKETS // 10
_MAX_LOGGED_PACKETS = 32768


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
        self.control, self.halver = RateControl(), Halver()
        self.loss = 0.0
        self.queue_s = self.jitter_s = 0.0
        """The delay that stands on top of the path's own, and by how much that varies."""
        self._judged = _SAMPLES
        self._heard_s = self._followed_s = self._congested_s = -math.inf
        self._meet(b"")

    def _meet(self, token: bytes) -> None:
        """Another receiver has another clock."""
        self._token, self._report_number = token, -2
        self._least_delays: deque[tuple[float, float]] = deque()
        self._lone_delays_s: deque[float] = deque(maxlen=_SAMPLES)
        self._recent: list[Sent] = []

    @property
    def silent_since_s(self) -> float:
        """From when a report has been due. Never, on a link from which none has come."""
        return max(self._flying[0].sent_s + self.round_trip_s, self._heard_s) if self._flying else math.inf

    def draining_bps(self, now_s: float, late_s: float, bitrate: float) -> float:
        """The rate that lets queues drain: the path's, and one of `late_s` that waits here."""
        backlog_s = 8 * self._flying_bytes / self.control.capacity_bps - self.round_trip_s
        unheard_s = max(backlog_s, now_s - self.silent_since_s) - REPORT_INTERVAL_S - self._patience_s
        if late_s + max(0.0, unheard_s) > _STALL_S:
            return 0.0
        queue_s, rate_bps = max(self.queue_s, unheard_s), min(self.control.rate_bps, self.control.capacity_bps)
        return min(
            rate_bps * max(1 - queue_s / _STALL_S, LEAST_SHARE) if queue_s > _STANDING_QUEUE_S else math.inf,
            min(rate_bps, bitrate) * max(1 - late_s / _STALL_S, LEAST_SHARE) if late_s else math.inf,
        )

    @property
    def _patience_s(self) -> float:
        return _PATIENCE_S * self.loss + 2 * self.jitter_s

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
            if now_s - self._heard_s < LATEST_S:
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
        self._follow(arrived, now_s - self._followed_s)
        if self.queue_s > _STANDING_QUEUE_S or latest.delay_s > self._least_delays[0][1] + _STALL_S:
            self._congested_s = max(self._congested_s, latest.sent_s)
        self._judge_losses(now_s)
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
        due_s = packet.sent_s + max(each.delay_s for each in self._recent) + NOISE_S
        return self.loss > 1 / _LOSS_PACKETS and due_s < request.as_of_s < self._recent[-1].arrived_s + _STALL_S

    def _hear_of(self, latest: Sent, now_s: float) -> None:
        if self._flying and self._flying[0].number <= latest.number:
            if now_s - self.silent_since_s > _STALL_S + self._patience_s:
                self._congested_s = max(self._congested_s, latest.sent_s)
            self._heard_s = now_s
            self._land(latest)

    def _land(self, latest: Sent) -> None:
        while self._flying and self._flying[0].number <= latest.number:
            self._flying_bytes -= self._flying.popleft().size_bytes

    def _note_delay(self, delay_s: float, now_s: float) -> None:
        """The path's own delay is the least of a few seconds, so a longer route is soon not taken for a queue."""
        delays = self._least_delays
        while delays and delays[-1][1] >= delay_s:
            delays.pop()
        delays.append((now_s, delay_s))
        while delays[0][0] < now_s - LASTING_S:
            delays.popleft()

    def _follow(self, arrived: list[Sent], elapsed_s: float) -> None:
        """Delay that packets meet with none of ours ahead of them is jitter, and sending less would not cure it."""
        base_s, byte_s = self._least_delays[0][1], 8 / self.control.capacity_bps
        first = min(packet.number for packet in arrived)
        pairs = [(a, b) for a, b in itertools.pairwise(self._recent) if first <= b.number == a.number + 1]
        self._lone_delays_s.extend(
            b.delay_s - byte_s * b.size_bytes for a, b in pairs if a.arrived_s - base_s < b.sent_s
        )
        self.jitter_s = 2 * max(0.0, statistics.median_low(self._lone_delays_s or [base_s]) - base_s)
        least_s = min(packet.delay_s - byte_s * packet.size_bytes for packet in self._recent)
        self.queue_s = max(0.0, least_s - base_s - self.jitter_s)
        is_queued = self.queue_s > _STANDING_QUEUE_S
        # Frames of one packet show the capacity only by queueing behind each other.
        is_thin = is_queued and not any(map(_in_one_frame, itertools.pairwise(self._recent)))
        for a, b in pairs:
            if _in_one_frame((a, b)) or (is_thin and b.frame is not None and b.delay_s > a.delay_s):
                self.control.add_pair(b.size_bytes, b.sent_s - a.sent_s, b.arrived_s - a.arrived_s)
        self.control.follow(elapsed_s, self.jitter_s, self.loss, is_queued=is_queued)

    def _judge_losses(self, now_s: float) -> None:
        """What a full queue, a policer or an outage drops is left out, since more parity is no cure for that."""
        while self._log and self._log[0].sent_s < self._recent[-1].sent_s - LATEST_S:
            packet, was_halved = self._oldest(), self.halver.is_needed
            if packet.is_accounted:
                self.halver.note(packet.size_bytes, has_arrived=packet.has_arrived)
            if self.halver.is_needed and not was_halved:
                self.control = RateControl()
                self._forget_losses(now_s)
            if not packet.is_accounted or packet.sent_s <= self._congested_s:
                continue
            self._judged = min(self._judged + 1, _LOSS_PACKETS)
            self.loss += ((not packet.has_arrived) - self.loss) / self._judged
            if packet.has_arrived and self._run:
                self.burst += (self._run - self.burst) / _SAMPLES
            self._run = 0 if packet.has_arrived else self._run + 1
            if self.control.add_fate(packet.size_bytes, packet.sent_s, is_lost=not packet.has_arrived):
                self._forget_losses(now_s)

    def _forget_losses(self, now_s: float) -> None:
        self.loss, self.burst, self._judged, self._run, self._congested_s = 0.0, 1.0, _SAMPLES, 0, now_s

    def _oldest(self) -> Sent:
        packet = self._log.popleft()
        if self._by_mark.get(packet.mark) is packet:
            del self._by_mark[packet.mark]
        return packet


def _in_one_frame(pair: tuple[Sent, Sent]) -> bool:
    return pair[0].frame is not None and pair[0].frame == pair[1].frame


def _latest_frames(packets: list[Sent]) -> list[Sent]:
    """Whole frames, since only a frame's first packets meet no queue of its own making."""
    start_s = packets[-1].sent_s - LATEST_S
    first = next((packet for packet in reversed(packets) if packet.sent_s <= start_s), packets[0])
    return [packet for packet in packets if packet.number >= first.number or packet.frame == (first.frame or -1)]

"""The transmitter's end of a live link: sealing, pacing, and heeding the receiver. It owns no socket or clock."""

import math
import statistics
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from .feedback.congestion import PathEstimator
from .feedback.control import PROBE_BYTES, Answer, Probe, Report, Request, control_bytes, packet_mark, parse_control
from .feedback.send_queue import Leaving, SendQueue
from .packets import BadPacketError, FrameHeader, is_refresh, packet_place, resent
from .repair.history import History, Kept
from .sealing import SEAL_BYTES, Direction, Opener, ReplayedError, Sealer

OUTAGE_S = 0.45
"""After a silence this long, what was sent is given up, and the next frame is a refresh."""
BLIND_INTERVAL_S = 1.8
"""Only the way back may be cut, so a silent path still gets one small refresh in this long."""
REFRESH_GAP_S = 0.3
"""The least time from one refresh to a request for another that is heeded."""
_FASTEST_PACE_BPS = 75e6
"""Much faster would overflow a default receive buffer."""
_BLIND_SHARE, _BLIND_SPREAD_S = 0.5, 0.05
"""With no report, a frame leaves over this share of its interval, or this long if that is less."""
_LONGEST_SHARE, _INTERVALS = 0.8, 5
_ANSWER_GAP_S = 0.04
_FIRST_PROBE_S, _LONGEST_PROBE_GAP_S, _MOST_PROBE_SHARE = 0.05, 0.1, 0.1
_STALE_S = 1.0
"""A frame that has been held back this long gives way to the newest."""
_LINGER_S = 0.06


@dataclass(frozen=True)
class Allowance:
    """What a link tells the coder before each frame."""

    rate_bps: float = math.inf
    loss: float = 0.0
    seal_bytes: int = 0
    """What it adds to each packet."""
    spent_bytes: int = 0
    """What it has sent of its own since the last allowance."""
    header_bytes: int = 0
    """What the network adds to each datagram."""
    has_feedback: bool = False
    """Whether a receiver is heard, who can ask for packets and for a refresh."""
    wants_refresh: bool = False
    burst: float = 1.0
    """How many packets are lost at a time."""
    round_trip_s: float = math.inf
    draining_bps: float = math.inf
    """A limit for this frame alone, so that a queue drains. With 0, it is not to be coded."""


class Outbound:
    """`session_id` must be fresh random bytes. `interval_s` serves until the frames' own times show theirs.

    `bitrate` is a ceiling on all that leaves in any second, with `header_bytes` for each datagram.
    """

    def __init__(
        self,
        session_id: bytes,
        key: bytes | None = None,
        *,
        interval_s: float = 0.1,
        bitrate: float | None = None,
        header_bytes: int = 0,
    ) -> None:
        self.path = PathEstimator()
        self.origin_s = 0.0
        """When the stream's capture times were 0."""
        self.answers = self.rejected = self.resent_packets = self.refreshes = 0
        self._sealer = Sealer(key, Direction.FORWARD, session_id) if key else None
        self._opener = Opener(key, Direction.BACK) if key else None
        self._seal_bytes, self._header_bytes = SEAL_BYTES if key else 0, header_bytes
        self._queue, self._history = SendQueue(bitrate, self._seal_bytes + header_bytes), History()
        self._bitrate = bitrate or math.inf
        self._intervals_s = deque([interval_s], maxlen=_INTERVALS)
        self._header: FrameHeader | None = None
        self._frame = self._probes = self._spent_bytes = 0
        self._wants_refresh, self._refresh_number = False, -1
        self._answered_s = self._probed_s = self._queued_s = self._refreshed_s = self._busy_s = -math.inf

    @property
    def deadline_s(self) -> float:
        """When to call `datagrams`, if nothing comes before."""
        return min(self._queue.deadline_s, self._probe_s)

    @property
    def settled_s(self) -> float:
        """From when it may be closed: all has left, and the receiver has had time to ask for it again."""
        if self._queue.deadline_s < math.inf:
            return math.inf
        return self._busy_s + (self.path.round_trip_s + _LINGER_S if self.path.reports else 0)

    def allowance(self, now_s: float) -> Allowance:
        path, spent_bytes, self._spent_bytes = self.path, self._spent_bytes, 0
        self._note_outage(now_s)
        is_blind = now_s - path.silent_since_s > OUTAGE_S and now_s - self._queued_s >= BLIND_INTERVAL_S
        return Allowance(
            path.blind_bps if is_blind else path.control.rate_bps,
            path.loss,
            self._seal_bytes,
            spent_bytes,
            self._header_bytes,
            has_feedback=path.reports > 0,
            wants_refresh=self._wants_refresh,
            burst=path.burst,
            round_trip_s=path.round_trip_s,
            draining_bps=math.inf if is_blind else path.draining_bps(now_s, self._queue.late_s(now_s), self._bitrate),
        )

    def queue(self, packets: Sequence[bytes], now_s: float) -> None:
        """Take a frame's packets, or those that end the stream."""
        places, queue = list(map(packet_place, packets)), self._queue
        header = places[0][0]
        if self._header and header.time_us > self._header.time_us:
            self._intervals_s.append((header.time_us - self._header.time_us) / 1e6)
        if queue.late_s(now_s) > _STALE_S:
            self._give_up()
        if any(map(is_refresh, packets)):
            self.refreshes += self._wants_refresh
            self._wants_refresh, self._refresh_number, self._refreshed_s = False, header.number, now_s
        self._header, self._frame, self._queued_s = header, self._frame + 1, now_s
        size_bytes, due_s = sum(map(len, packets)), now_s
        byte_s = self._spread_s(size_bytes) / size_bytes
        for packet, (own, index) in zip(packets, places, strict=True):
            self._history.keep(own.number, index, kept := Kept(packet), now_s)
            queue.fresh.append(Leaving(due_s, kept, self._frame))
            due_s += byte_s * len(packet)

    def datagrams(self, now_s: float) -> list[bytes]:
        """Return those that are to leave now."""
        datagrams = []
        while leaving := self._queue.pop(now_s):
            packet = resent(leaving.kept.packet, leaving.resending) if leaving.resending else leaving.kept.packet
            datagrams.append(self._sealed(packet))
            leaving.kept.sending = self.path.sent(packet_mark(packet), len(datagrams[-1]), leaving.frame, now_s)
            self._busy_s = now_s
            if leaving.resending:
                self.resent_packets += 1
                self._spent_bytes += len(datagrams[-1])
        if self._header and self._probe_s <= now_s:
            self._probes, self._probed_s = self._probes + 1, now_s
            probe = control_bytes(Probe(self._header.stream_id, self._probes))
            if datagram := self._own(probe, now_s):
                datagrams.append(datagram)
                self.path.sent(packet_mark(probe), len(datagram), None, now_s)
        return datagrams

    def push(self, datagram: bytes, arrived_s: float, now_s: float) -> bytes | None:
        """Take what came back, and return any answer."""
        try:
            message = parse_control(self._opener.open(datagram)[1] if self._opener else datagram)
        except (BadPacketError, ReplayedError):
            message = None
        if not (isinstance(message, Report | Request) and self._header and message.stream_id == self._header.stream_id):
            self.rejected += 1
            return None
        self._note_outage(arrived_s)
        if isinstance(message, Request):
            self._heed(message, now_s)
            return None
        receivers = self.path.receivers
        self.path.push(message, arrived_s)
        self._wants_refresh |= self.path.receivers > receivers > 0
        if not message.wants_answer or now_s - self._answered_s < _ANSWER_GAP_S:
            return None
        answer = Answer(message.token, message.stream_id, message.sent_s, arrived_s, now_s, self.origin_s)
        if sealed := self._own(control_bytes(answer), now_s):
            self._answered_s, self.answers = now_s, self.answers + 1
        return sealed

    def report(self) -> dict[str, object]:
        path = self.path
        return {
            "reports": path.reports,
            "rejected": self.rejected,
            "loss": round(path.loss, 3),
            "burst": round(path.burst, 1),
            "queue_ms": round(1e3 * path.queue_s, 1),
            "round_trip_ms": round(1e3 * path.round_trip_s, 1) if path.reports else None,
            "limit_bps": round(path.control.rate_bps) if path.control.rate_bps < math.inf else None,
            "resent_packets": self.resent_packets,
            "refreshes": self.refreshes,
        }

    @property
    def _probe_s(self) -> float:
        """Often at first, when it is mostly reports that were lost."""
        since_s = self.path.silent_since_s
        gap_s = min(max(self._probed_s - since_s, _FIRST_PROBE_S) / 2, _LONGEST_PROBE_GAP_S)
        gap_s = max(gap_s, 8 * PROBE_BYTES / _MOST_PROBE_SHARE / self._bitrate)
        return max(since_s + _FIRST_PROBE_S, self._probed_s + gap_s)

    def _heed(self, request: Request, now_s: float) -> None:
        if not self.path.hear(request, now_s):
            return
        wants = request.wants
        # A refresh that the receiver has yet to decode is the answer already.
        if wants.refresh and self._refresh_number < wants.next_number and now_s - self._refreshed_s >= REFRESH_GAP_S:
            self._wants_refresh = True
        for kept, resending in self._history.due(wants, partial(self.path.is_lost, request), now_s):
            self._queue.resendings.append(Leaving(now_s, kept, None, resending))

    def _note_outage(self, now_s: float) -> None:
        if now_s - self.path.silent_since_s > OUTAGE_S:
            self._history.clear()
            self._wants_refresh = True

    def _give_up(self) -> None:
        self._queue.clear()
        self._history.clear()
        self._wants_refresh = True

    def _spread_s(self, size_bytes: int) -> float:
        """How long a frame's packets are to take to leave."""
        interval_s = statistics.median_low(self._intervals_s)
        if self.path.control.pace_bps is None:
            spread_s = min(_BLIND_SHARE * interval_s, _BLIND_SPREAD_S)
        else:
            spread_s = 8 * size_bytes / self.path.control.pace_bps
        return min(max(spread_s, 8 * size_bytes / _FASTEST_PACE_BPS), _LONGEST_SHARE * interval_s)

    def _own(self, message: bytes, now_s: float) -> bytes | None:
        """An answer or a probe is of use only now, so it does not wait for room."""
        if not self._queue.admits(len(message), now_s):
            return None
        self._spent_bytes += len(message) + self._seal_bytes
        return self._sealed(message)

    def _sealed(self, data: bytes) -> bytes:
        return self._sealer.seal(data) if self._sealer else data

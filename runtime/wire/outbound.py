"""The transmitter's end of a live link: sealing, pacing, and heeding reports. It owns no socket or clock."""

import math
from dataclasses import dataclass

from .feedback.congestion import PathEstimator
from .feedback.control import Answer, Report, control_bytes, packet_mark, packet_stream_id, parse_control
from .packets import BadPacketError
from .sealing import SEAL_BYTES, Direction, Opener, ReplayedError, Sealer

_FASTEST_PACE_BPS = 75e6
"""Much faster would overflow a default receive buffer."""
_BLIND_SHARE, _BLIND_SPREAD_S = 0.5, 0.05
"""With no report, a frame leaves over this share of its interval, or this long if that is less."""
_LONGEST_SHARE = 0.8
_ANSWER_GAP_S = 0.04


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
    """Whether a receiver is heard, who can ask for a refresh."""
    wants_refresh: bool = False


class Outbound:
    """`session_id` must be fresh random bytes."""

    def __init__(self, session_id: bytes, key: bytes | None = None) -> None:
        self.path = PathEstimator()
        self.origin_s = 0.0
        """When the stream's capture times were 0."""
        self.answers = self.rejected = 0
        self._sealer = Sealer(key, Direction.FORWARD, session_id) if key else None
        self._opener = Opener(key, Direction.BACK) if key else None
        self._seal_bytes = SEAL_BYTES if key else 0
        self._stream_id: int | None = None
        self._frame = self._spent_bytes = 0
        self._answered_s = -math.inf

    def allowance(self) -> Allowance:
        spent_bytes, self._spent_bytes = self._spent_bytes, 0
        return Allowance(self.path.rate_bps, self.path.loss, self._seal_bytes, spent_bytes)

    def start_frame(self, size_bytes: int, interval_s: float) -> float:
        """Return how long the frame's packets are to take to leave."""
        self._frame += 1
        if self.path.pace_bps is None:
            spread_s = min(_BLIND_SHARE * interval_s, _BLIND_SPREAD_S)
        else:
            spread_s = 8 * size_bytes / self.path.pace_bps
        return min(max(spread_s, 8 * size_bytes / _FASTEST_PACE_BPS), _LONGEST_SHARE * interval_s)

    def datagram(self, packet: bytes, now_s: float) -> bytes:
        """The packet as it is to leave, now."""
        self._stream_id = packet_stream_id(packet)
        self.path.sent(packet_mark(packet), len(packet) + self._seal_bytes, self._frame, now_s)
        return self._sealed(packet)

    def push(self, datagram: bytes, arrived_s: float, now_s: float) -> bytes | None:
        """Take what came back, and return any answer."""
        try:
            report = parse_control(self._opener.open(datagram)[1] if self._opener else datagram)
        except (BadPacketError, ReplayedError):
            report = None
        if not (isinstance(report, Report) and report.stream_id == self._stream_id):
            self.rejected += 1
            return None
        self.path.push(report, now_s)
        if not report.wants_answer or now_s - self._answered_s < _ANSWER_GAP_S:
            return None
        answer = Answer(report.token, report.stream_id, report.sent_s, arrived_s, now_s, self.origin_s)
        datagram = self._sealed(control_bytes(answer))
        self._answered_s, self._spent_bytes = now_s, self._spent_bytes + len(datagram)
        self.answers += 1
        return datagram

    def _sealed(self, data: bytes) -> bytes:
        return self._sealer.seal(data) if self._sealer else data

"""The receiver's end of a live link: opening datagrams, reporting, and asking for more. It owns no socket or clock."""

import math
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Protocol

from .feedback.clock_offset import ClockOffset, OffsetEstimator
from .feedback.control import (
    CONTROL_MAGIC,
    MAX_ARRIVALS,
    REPORT_INTERVAL_S,
    TOKEN_BYTES,
    Answer,
    Control,
    Probe,
    Report,
    Request,
    Wants,
    control_bytes,
    packet_mark,
    packet_stream_id,
    parse_control,
    report_size_bytes,
)
from .packets import BadPacketError, can_be_resent, is_end, is_intact
from .sealing import LAST_COUNTER, SEAL_BYTES, SEALED_MAGIC, Direction, Opener, ReplayedError, Sealer, Session

REPORT_SHARE = 0.5
"""An address is sent at most this share of the bytes that came from it, so a forged one gains nothing."""
_MOST_CREDIT_BYTES = 4096
_REQUEST_INTERVAL_S, _ASKING_S = 0.012, 0.6
"""Requests are repeated, since they are lost too, for this long after the latest arrival."""
MAX_PEERS = 16
MAX_HELD_PACKETS = 1024
_ANSWER_INTERVAL_S = 1.0
_HOLD_S = 1.0


class RunMemory(Protocol):
    """For each session, the highest counter that any run of this receiver has taken, or -1."""

    def highest(self, session_id: bytes) -> int: ...

    def note(self, session_id: bytes, counter: int) -> None: ...


@dataclass
class _Peer:
    arrivals: deque[tuple[bytes, float]] = field(default_factory=lambda: deque(maxlen=MAX_ARRIVALS))
    credit_bytes: float = 0.0
    heeds_requests: bool = False
    latest: tuple[bytes, float] = (b"", -math.inf)
    """The mark and the time of its latest arrival."""
    asked_s: float = -math.inf
    """When it was last considered for a request."""
    reports: int = 0
    reported_s: float = -math.inf
    answered_s: float = -math.inf
    clock: OffsetEstimator = field(default_factory=OffsetEstimator)


@dataclass
class Refusals:
    """Counts of datagrams that were not passed on."""

    malformed: int = 0
    unsealed: int = 0
    """Whole packets with no seal, at a receiver with a key."""
    unopened: int = 0
    """Sealed ones that this receiver's key, or its lack of one, does not open."""
    unanswered: int = 0
    """Genuine, but from a transmitter that never showed that it is running now."""
    seen_before: int = 0
    """Genuine, but taken by an earlier run of this receiver."""
    replayed: int = 0

    @property
    def rejected(self) -> int:
        return self.malformed + self.unsealed + self.unopened + self.unanswered + self.seen_before


class Inbound:
    """`session_id` must be fresh random bytes.

    With a key, packets pass only from a transmitter that has answered a report, which a recording cannot do. A
    `one_way` link asks for that only once any has answered. Until then it refuses what `memory` has seen.
    """

    def __init__(
        self, session_id: bytes, key: bytes | None = None, *, one_way: bool = False, memory: RunMemory | None = None
    ) -> None:
        self.refusals = Refusals()
        self.overhead_bytes = 0
        """Of seals, answers and probes."""
        self.wants: Callable[[int, float], Wants | None] = lambda stream_id, now_s: None
        """What a stream lacks at that time, if anything."""
        self.offsets: dict[int, ClockOffset] = {}
        """By stream id. It is replaced whole, so any thread may read it."""
        self._token, self._needs_answer = session_id[:TOKEN_BYTES], not one_way
        self.has_key, self._memory = key is not None, memory
        self._opener = Opener(key, Direction.FORWARD) if key else None
        self._sealer = Sealer(key, Direction.BACK, session_id) if key else None
        self._seal_bytes = SEAL_BYTES if key else 0
        self._peers: OrderedDict[tuple[Hashable, Session | None, int], _Peer] = OrderedDict()
        self._held: deque[tuple[float, Session, bytes]] = deque()

    @property
    def deadline_s(self) -> float:
        """When to call `reports` and `requests`, if no datagram comes before."""
        return min((min(self._due_s(peer), _asking_s(peer)) for peer in self._peers.values()), default=math.inf)

    def round_trip_s(self, stream_id: int | None) -> float | None:
        """None unless its transmitter has answered, and can resend."""
        peers = (peer for name, peer in reversed(self._peers.items()) if name[2] == stream_id and peer.heeds_requests)
        return next((peer.clock.round_trip_s for peer in peers), None)

    def push(self, datagram: bytes, source: Hashable, now_s: float) -> list[bytes]:
        """Return the packets that this datagram brings, or frees."""
        self.drop_held(now_s - _HOLD_S)
        try:
            session, data = self._opener.open(datagram) if self._opener else (None, datagram)
            if data.startswith(CONTROL_MAGIC):
                if not isinstance(message := parse_control(data), Probe):
                    return self._take_answer(message, source, session, len(datagram), now_s)
                self._note((source, session, message.stream_id), data, len(datagram), now_s).heeds_requests = True
                self.overhead_bytes += len(datagram)
                return []
            if not is_intact(data):
                raise BadPacketError("This is not a packet.")
        except ReplayedError:
            self.refusals.replayed += 1
            return []
        except BadPacketError:
            self._refuse(datagram)
            return []
        peer = self._note((source, session, packet_stream_id(data)), data, len(datagram), now_s)
        peer.heeds_requests = can_be_resent(data)
        if session and self._needs_answer and not session.has_answered:
            self._held.append((now_s, session, data))
            return []
        if session and not self._is_new(session, data):
            self.refusals.seen_before += 1
            return []
        self.overhead_bytes += self._seal_bytes
        return [data]

    def reports(self, now_s: float) -> list[tuple[bytes, Hashable]]:
        """Return the datagrams that are due, each with where to send it."""
        due = []
        for (source, _, stream_id), peer in self._peers.items():
            if self._due_s(peer) <= now_s:
                wants_answer = now_s - peer.answered_s >= _ANSWER_INTERVAL_S
                report = Report(self._token, stream_id, peer.reports, now_s, wants_answer, tuple(peer.arrivals))
                due.append((self._paid(peer, control_bytes(report)), source))
                peer.arrivals.clear()
                peer.reports, peer.reported_s = peer.reports + 1, now_s
        return due

    def requests(self, as_of_s: float) -> list[tuple[bytes, Hashable]]:
        """As `reports`. Every packet that came before `as_of_s` must have reached whatever answers `wants`."""
        due = []
        for (source, _, stream_id), peer in self._peers.items():
            if _asking_s(peer) <= as_of_s:
                peer.asked_s = as_of_s
                if wants := self.wants(stream_id, as_of_s):
                    data = control_bytes(Request(self._token, stream_id, as_of_s, peer.latest[0], wants))
                    # Reports come first.
                    if len(data) + report_size_bytes(len(peer.arrivals)) + 2 * self._seal_bytes <= peer.credit_bytes:
                        due.append((self._paid(peer, data), source))
        return due

    def drop_held(self, before_s: float = math.inf) -> None:
        while self._held and (self._held[0][0] < before_s or len(self._held) >= MAX_HELD_PACKETS):
            self._held.popleft()
            self.refusals.unanswered += 1

    def _is_new(self, session: Session, packet: bytes) -> bool:
        """A run that is still going on passes after a restart, from where it was left."""
        if self._memory is None:
            return True
        if session.seen_before is None:
            session.seen_before = -1 if session.has_answered else self._memory.highest(session.id)
        if session.latest <= session.seen_before and not session.has_answered:
            return False
        # Its end is sent several times, and a receiver stops at the first.
        self._memory.note(session.id, LAST_COUNTER if is_end(packet) else session.latest)
        return True

    def _due_s(self, peer: _Peer) -> float:
        if not peer.arrivals or report_size_bytes(len(peer.arrivals)) + self._seal_bytes > peer.credit_bytes:
            return math.inf
        return -math.inf if len(peer.arrivals) == MAX_ARRIVALS else peer.reported_s + REPORT_INTERVAL_S

    def _paid(self, peer: _Peer, data: bytes) -> bytes:
        peer.credit_bytes -= len(data) + self._seal_bytes
        return self._sealer.seal(data) if self._sealer else data

    def _note(self, name: tuple[Hashable, Session | None, int], data: bytes, size_bytes: int, now_s: float) -> _Peer:
        if name not in self._peers:
            self._peers[name] = _Peer()
        self._peers.move_to_end(name)
        if len(self._peers) > MAX_PEERS:
            self._peers.popitem(last=False)
        peer = self._peers[name]
        peer.latest = packet_mark(data), now_s
        peer.arrivals.append(peer.latest)
        peer.credit_bytes = min(peer.credit_bytes + REPORT_SHARE * size_bytes, _MOST_CREDIT_BYTES)
        return peer

    def _take_answer(
        self, answer: Control, source: Hashable, session: Session | None, size_bytes: int, now_s: float
    ) -> list[bytes]:
        peer = self._peers.get((source, session, answer.stream_id))
        if not (isinstance(answer, Answer) and answer.token == self._token and peer):
            self.refusals.malformed += 1
            return []
        peer.answered_s = now_s
        peer.clock.push(answer, now_s)
        self.offsets = {name[2]: each.clock.offset for name, each in self._peers.items() if each.clock.offset}
        if session:
            session.has_answered = self._needs_answer = True
        freed = [packet for _, sender, packet in self._held if sender is session]
        if session:
            freed = [packet for packet in freed if self._is_new(session, packet)]
        self._held = deque(held for held in self._held if held[1] is not session)
        self.overhead_bytes += size_bytes + self._seal_bytes * len(freed)
        return freed

    def _refuse(self, datagram: bytes) -> None:
        if datagram.startswith(SEALED_MAGIC) and len(datagram) >= SEAL_BYTES:
            self.refusals.unopened += 1
        elif self._opener and is_intact(datagram):
            self.refusals.unsealed += 1
        else:
            self.refusals.malformed += 1


def _asking_s(peer: _Peer) -> float:
    is_worth_asking = peer.heeds_requests and peer.asked_s < peer.latest[1] + _ASKING_S
    return peer.asked_s + _REQUEST_INTERVAL_S if is_worth_asking else math.inf

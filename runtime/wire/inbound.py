"""The receiver's end of a live link: opening datagrams, reporting, and asking for more. It owns no socket or clock."""

import itertools
import math
import statistics
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Protocol

from .assembly import Assembler, CodedFrame
from .feedback import control
from .feedback.control import MAX_ARRIVALS, MAX_STREAMS, Answer, Parcel, Probe, Report, Request, Wants, control_bytes
from .halves import HALF_MAGIC, Joiner
from .messages import MESSAGE_BPS, Messenger
from .packets import BadPacketError, can_be_resent, is_end, is_intact
from .recent import put_last
from .sealing import LAST_COUNTER, SEAL_BYTES, SEALED_MAGIC, Direction, Opener, ReplayedError, Sealer, Session

REPORT_SHARE = 0.5
"""An address is sent at most this share of the bytes that came from it, so a forged one gains nothing."""
_MOST_CREDIT_BYTES = 4096
_REQUEST_INTERVAL_S, _ASKING_S = 0.012, 0.6
"""Requests are repeated, since they are lost too, for this long after the latest arrival."""
_UNHURRIED_S = 0.2
"""Between requests that only ask for a refresh soon."""
MAX_PEERS = 16
MAX_HELD_PACKETS = 1024
_ANSWER_INTERVAL_S = 1.0
_HOLD_S = 1.0
_GONE_S, _ANSWERING_S = 2.0, 9.0
"""A transmitter is gone after so long with no datagram, and one-way after so long with no answer."""
_CLOCK_SAMPLES, _ROUND_TRIP_SAMPLES = 16, 5
_DRIFT = 2e-4
"""How fast two crystals, each within 100 parts a million, may part."""


class RunMemory(Protocol):
    """For each session, the highest counter that any run of this receiver has taken, or -1."""

    def highest(self, session_id: bytes) -> int: ...

    def note(self, session_id: bytes, counter: int) -> None: ...


@dataclass(frozen=True)
class LinkState:
    round_trip_s: float
    limit_bps: float
    """The transmitter's bitrate, or what it finds that the path can take if that is less."""
    loss: float
    """The share of packets that the path loses, before any repair."""
    ahead_s: float
    """Of the transmitter's clock."""
    uncertainty_s: float
    """The truth is within this of that, however unequal the two directions' delays are."""
    origin_s: float
    """When the stream's capture times were 0, on the receiver's clock."""

    def latency_s(self, captured_s: float, now_s: float) -> float:
        return now_s - self.origin_s - captured_s


@dataclass
class _Stream:
    heard_s: float = -math.inf
    asked_s: float = -math.inf
    is_let_in: bool = False
    has_ended: bool = False


@dataclass
class _Peer:
    sender: bytes = b""
    """The token of its run, once it has answered."""
    streams: dict[int, _Stream] = field(default_factory=dict)
    stream_id: int = 0
    """The latest."""
    has_news: bool = False
    is_gone: bool = False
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
    exchanges: deque[tuple[float, float, float]] = field(default_factory=lambda: deque(maxlen=_CLOCK_SAMPLES))
    """For each answer: when it came, how far ahead it shows the clock, and half its round trip."""
    round_trip_s: float = 0.0
    """As it usually is, with any queue."""

    def compare_clocks(self, answer: Answer, now_s: float) -> tuple[float, float]:
        """Return the uncertainty and the lead, as NTP does. The quickest exchange counts, since queues skew others."""
        out_s, back_s = answer.heard_s - answer.asked_s, now_s - answer.sent_s
        self.exchanges.append((now_s, (out_s - back_s) / 2, abs(out_s + back_s) / 2))
        self.round_trip_s = 2 * statistics.median_low([half_s for *_, half_s in self.exchanges][-_ROUND_TRIP_SAMPLES:])
        return min((half_s + _DRIFT * (now_s - then_s), ahead_s) for then_s, ahead_s, half_s in self.exchanges)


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
    """`session_id` must be fresh random bytes. The clock of `messages` must be the one whose times are given here.

    With a key, packets pass only from a transmitter that has answered a report, which a recording cannot do. A
    `one_way` link asks for that only while another is answering. Otherwise it refuses what `memory` has seen.
    """

    def __init__(
        self,
        session_id: bytes,
        key: bytes | None = None,
        *,
        one_way: bool = False,
        memory: RunMemory | None = None,
        messages: Messenger | None = None,
    ) -> None:
        self.refusals, self.messages = Refusals(), messages or Messenger(lambda: 0.0)
        self.overhead_bytes = 0
        """Of seals, answers, probes and messages."""
        self.wants: Callable[[int, float], Wants | None] = lambda stream_id, now_s: None
        """What a stream lacks at that time, if anything."""
        self.states: dict[int | None, LinkState] = {}
        """By stream id, once its transmitter has answered. It is replaced whole, so any thread may read it."""
        self.has_key, self.is_one_way, self._memory = key is not None, one_way, memory
        self._token, self._parcels = session_id[: control.TOKEN_BYTES], itertools.count()
        self._opener, self._sealer = Opener(key, Direction.FORWARD), Sealer(key, Direction.BACK, session_id)
        self._seal_bytes = self._sealer.added_bytes
        self._peers: dict[tuple[Hashable, Session | None], _Peer] = {}
        self._senders: dict[bytes, None] = {}
        """The runs that have been met."""
        self._held: deque[tuple[float, Session, bytes]] = deque()
        self._answered_s, self._halves = -math.inf, Joiner()

    @property
    def deadline_s(self) -> float:
        """When to call `reports`, `requests` and `parcels`, if no datagram comes before."""
        peers_s = (min(self._due_s(peer), _asking_s(peer)) for peer in self._peers.values())
        return min((self._parcel_s, *peers_s))

    def round_trip_s(self, stream_id: int | None) -> float | None:
        """None unless its transmitter is answering, and can resend."""
        peer = next((peer for peer in reversed(self._peers.values()) if stream_id in peer.streams), None)
        is_heeding = peer and peer.heeds_requests and peer.latest[1] - peer.answered_s < _ANSWERING_S
        return peer.round_trip_s if peer and is_heeding else None

    def is_anyone_sending(self, now_s: float) -> bool:
        """Whether a stream that has not ended is still coming."""
        streams = (stream for peer in self._peers.values() for stream in peer.streams.values())
        return any(stream.is_let_in and not stream.has_ended and now_s - stream.heard_s < _GONE_S for stream in streams)

    def push(self, datagram: bytes, source: Hashable, now_s: float) -> list[bytes]:
        """Return the packets that this datagram brings, or frees."""
        self.drop_held(now_s - _HOLD_S)
        if datagram.startswith(HALF_MAGIC) and not (datagram := self._halves.push(datagram, source) or b""):
            return []
        try:
            session, data = self._opener.open(datagram)
            if data.startswith(control.CONTROL_MAGIC):
                return self._take_control(data, (source, session), now_s)
            if not is_intact(data):
                raise BadPacketError("This is not a packet.")
        except ReplayedError:
            self.refusals.replayed += 1
            return []
        except BadPacketError:
            self._refuse(datagram)
            return []
        peer, stream_id = self._note((source, session), data, now_s), control.packet_stream_id(data)
        # A new stream's origin is not known yet, and it may be another run at the same address.
        peer.has_news |= stream_id not in peer.streams
        stream = put_last(peer.streams, stream_id, peer.streams.get(stream_id) or _Stream(), MAX_STREAMS)
        stream.heard_s, stream.has_ended = now_s, stream.has_ended or is_end(data)
        peer.stream_id, peer.heeds_requests = stream_id, can_be_resent(data)
        if is_end(data):
            peer.reported_s = -math.inf
        if session and not session.has_answered and (not self.is_one_way or now_s - self._answered_s < _GONE_S):
            self._held.append((now_s, session, data))
            return []
        if session and not self._is_new(session, data):
            self.refusals.seen_before += 1
            return []
        self.overhead_bytes += self._seal_bytes
        stream.is_let_in = True
        return [data]

    def reports(self, now_s: float) -> list[tuple[bytes, Hashable]]:
        """Return the datagrams that are due, each with where to send it."""
        due = []
        for (source, _), peer in self._peers.items():
            if self._due_s(peer) <= now_s:
                wants_answer = peer.has_news or now_s - peer.answered_s >= _ANSWER_INTERVAL_S
                report = Report(self._token, peer.stream_id, peer.reports, now_s, wants_answer, tuple(peer.arrivals))
                due.append((self._paid(peer, control_bytes(report)), source))
                peer.arrivals.clear()
                peer.reports, peer.reported_s = peer.reports + 1, now_s
        return due

    def requests(self, as_of_s: float) -> list[tuple[bytes, Hashable]]:
        """As `reports`. Every packet that came before `as_of_s` must have reached whatever answers `wants`."""
        due = []
        for (source, _), peer in self._peers.items():
            if _asking_s(peer) > as_of_s:
                continue
            peer.asked_s = as_of_s
            for stream_id, stream in peer.streams.items():
                wants = self.wants(stream_id, as_of_s) if as_of_s - stream.heard_s < _GONE_S else None
                if wants and (wants.refresh or wants.runs or as_of_s - stream.asked_s >= _UNHURRIED_S):
                    data = control_bytes(Request(self._token, stream_id, as_of_s, peer.latest[0], wants))
                    # Reports come first.
                    if len(data) + self._seal_bytes + self._report_bytes(peer) <= peer.credit_bytes:
                        due.append((self._paid(peer, data), source))
                        stream.asked_s = as_of_s
        return due

    def parcels(self, now_s: float) -> list[tuple[bytes, Hashable]]:
        """As `reports`, for messages."""
        due: list[tuple[bytes, Hashable]] = []
        while self._parcel_s <= now_s and (addressee := self._addressee):
            source, peer = addressee
            if now_s - peer.latest[1] > _GONE_S:
                peer.is_gone = True
            elif pieces := self.messages.pieces(now_s, peer.round_trip_s):
                data = control_bytes(Parcel(peer.sender, next(self._parcels), self._token, pieces))
                due.append((self._sealer.seal(data), source))
                self.messages.pay(len(due[-1][0]), MESSAGE_BPS, now_s)
            else:
                break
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
        if not peer.arrivals or self._report_bytes(peer) > peer.credit_bytes:
            return math.inf
        return -math.inf if len(peer.arrivals) == MAX_ARRIVALS else peer.reported_s + control.REPORT_INTERVAL_S

    def _report_bytes(self, peer: _Peer) -> int:
        return control.report_size_bytes(len(peer.arrivals)) + self._seal_bytes

    def _paid(self, peer: _Peer, data: bytes) -> bytes:
        peer.credit_bytes -= len(data) + self._seal_bytes
        return self._sealer.seal(data)

    @property
    def _addressee(self) -> tuple[Hashable, _Peer] | None:
        """Where the run that messages go to was last heard."""
        peers = ((name[0], peer) for name, peer in reversed(self._peers.items()) if peer.sender == self.messages.peer)
        return next(peers, None)

    @property
    def _parcel_s(self) -> float:
        addressee = self._addressee
        return self.messages.deadline_s if addressee and not addressee[1].is_gone else math.inf

    def _note(self, name: tuple[Hashable, Session | None], data: bytes, now_s: float) -> _Peer:
        peer = put_last(self._peers, name, self._peers.get(name) or _Peer(), MAX_PEERS)
        peer.latest, peer.is_gone = (control.packet_mark(data), now_s), False
        peer.arrivals.append(peer.latest)
        peer.credit_bytes = min(peer.credit_bytes + REPORT_SHARE * (len(data) + self._seal_bytes), _MOST_CREDIT_BYTES)
        return peer

    def _take_control(self, data: bytes, name: tuple[Hashable, Session | None], now_s: float) -> list[bytes]:
        message, peer = control.parse_control(data), self._peers.get(name)
        if isinstance(message, Probe):
            peer = self._note(name, data, now_s)
            peer.stream_id, peer.heeds_requests = message.stream_id, True
        elif not (isinstance(message, Answer | Parcel) and message.token == self._token):
            peer = None
        elif isinstance(message, Parcel):
            is_ours = message.sender == self.messages.peer and self.messages.push(message.pieces)
            peer = self._note(name, data, now_s) if is_ours else None
        if peer is None:
            self.refusals.malformed += 1
            return []
        self.overhead_bytes += len(data) + self._seal_bytes
        return self._take_answer(message, peer, name[1], now_s) if isinstance(message, Answer) else []

    def _take_answer(self, answer: Answer, peer: _Peer, session: Session | None, now_s: float) -> list[bytes]:
        if answer.sender != peer.sender:
            peer.exchanges.clear()
        peer.answered_s = self._answered_s = now_s
        peer.sender, peer.has_news, states = answer.sender, False, dict(self.states)
        uncertainty_s, ahead_s = peer.compare_clocks(answer, now_s)
        for stream_id, origin_s in answer.origins_s[:MAX_STREAMS] or [(answer.stream_id, answer.origin_s)]:
            figures = peer.round_trip_s, answer.limit_bps, answer.loss, ahead_s, uncertainty_s, origin_s - ahead_s
            put_last(states, stream_id, LinkState(*figures), MAX_PEERS * MAX_STREAMS)
        self.states = states
        self._meet(peer, now_s)
        if self.messages.peer == peer.sender:
            self.messages.ahead_s = ahead_s
        if session is None:
            return []
        session.has_answered = True
        freed = [packet for _, sender, packet in self._held if sender is session and self._is_new(session, packet)]
        self._held = deque(held for held in self._held if held[1] is not session)
        self.overhead_bytes += self._seal_bytes * len(freed)
        return freed

    def _meet(self, peer: _Peer, now_s: float) -> None:
        """Messages go to a new run at once, and back to an earlier one only when that goes on alone."""
        addressee = self._addressee
        is_alone = addressee is None or now_s - addressee[1].latest[1] > _GONE_S
        if peer.sender and (is_alone or peer.sender not in self._senders):
            put_last(self._senders, peer.sender, None, MAX_PEERS)
            self.messages.meet(peer.sender)

    def _refuse(self, datagram: bytes) -> None:
        if datagram.startswith(SEALED_MAGIC) and len(datagram) >= SEAL_BYTES:
            self.refusals.unopened += 1
        elif self.has_key and is_intact(datagram):
            self.refusals.unsealed += 1
        else:
            self.refusals.malformed += 1


class Gatherer:
    """A receiver's two halves, joined: what the link lets in is assembled, and what is missing is asked for."""

    def __init__(self, inbound: Inbound, assembler: Assembler) -> None:
        self._inbound, self._assembler = inbound, assembler
        self._counted = self._totals()
        self.is_heard = False
        """Whether the latest packets held any of use."""
        inbound.wants = assembler.wants

    def push(self, packets: Iterable[bytes], now_s: float) -> list[CodedFrame]:
        """Take what `Inbound` gave, or nothing at a deadline, and return the frames that are due."""
        assembler, counts = self._assembler, self._assembler.counts
        assembler.round_trip_s, used_bytes = self._inbound.round_trip_s(assembler.stream_id), counts.bytes
        frames = [frame for packet in packets for frame in assembler.push(packet, now_s)] + assembler.expire(now_s)
        self.is_heard = counts.bytes != used_bytes
        self._count()
        return frames

    def flush(self) -> list[CodedFrame]:
        self._inbound.drop_held()
        self._count()
        return self._assembler.flush()

    def _totals(self) -> tuple[int, int, int]:
        return self._inbound.overhead_bytes, self._inbound.refusals.rejected, self._inbound.refusals.replayed

    def _count(self) -> None:
        counts, before, self._counted = self._assembler.counts, self._counted, self._totals()
        counts.bytes += self._counted[0] - before[0]
        counts.rejected += self._counted[1] - before[1]
        counts.late += self._counted[2] - before[2]


def _asking_s(peer: _Peer) -> float:
    is_worth_asking = peer.heeds_requests and peer.asked_s < peer.latest[1] + _ASKING_S
    return peer.asked_s + _REQUEST_INTERVAL_S if is_worth_asking else math.inf

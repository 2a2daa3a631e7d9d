"""The transmitter's end of a live link: sealing, pacing, and heeding the receiver. It owns no socket or clock."""

import itertools
import math
import statistics
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from .ceiling import Ceiling
from .feedback.congestion import PathEstimator
from .feedback.control import (
    HEARTBEAT_S,
    MAX_STREAMS,
    PROBE_BYTES,
    TOKEN_BYTES,
    Answer,
    Parcel,
    Probe,
    Report,
    Request,
    control_bytes,
    packet_mark,
    parse_control,
)
from .feedback.rate import NOISE_S
from .feedback.send_queue import Leaving, SendQueue
from .halves import HALF_HEAD_BYTES
from .messages import MESSAGE_BPS, Messenger, is_bulk
from .packets import MAX_PACKET_BYTES, BadPacketError, FrameHeader, is_end, is_refresh, packet_place, resent
from .recent import put_last
from .repair.history import History, Kept
from .repair.planning import DELAY_S
from .sealing import Direction, Opener, ReplayedError, Sealer

OUTAGE_S = 0.45
"""After a silence this long, what was sent is given up, and the next frame is a refresh."""
BLIND_INTERVAL_S, _BLIND_BPS = 1.8, 250e3
"""Only the way back may be cut, so a silent path still gets one small refresh in this long."""
ONE_WAY_S = 9.0
"""A silence this long is taken for the end of the way back, until a report comes."""
REFRESH_GAP_S = 0.3
"""The least time from one refresh to a request for another that is heeded."""
_FASTEST_PACE_BPS = 75e6
"""Much faster would overflow a default receive buffer."""
_SPREAD_SHARE, _INTERVALS = 0.8, 5
"""A frame leaves within this share of the interval between frames, which is the median of so many."""
_REPEAT_S = 0.05
"""About how often probes, answers and ends are repeated."""
_OWN_SHARE = 0.1
"""The most of the bitrate that probes take, or that is kept free for messages."""


@dataclass(frozen=True)
class Allowance:
    """What a link tells the coder before each frame. All of its streams share it."""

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
    wants_refresh_soon: bool = False
    """Whether a recording would like one, with no hurry."""
    refresh_ids: frozenset[int] = frozenset()
    soon_refresh_ids: frozenset[int] = frozenset()
    """The streams that have each of those two needs."""


@dataclass
class _Stream:
    header: FrameHeader
    """Of its latest frame."""
    intervals_s: deque[float]
    history: History = field(default_factory=History)
    wants_refresh: bool = False
    wants_refresh_soon: bool = False
    refresh_number: int = -1
    refreshed_s: float = -math.inf

    def give_up(self) -> None:
        self.history.clear()
        self.wants_refresh = True


@dataclass
class _End:
    """It is repeated until a report names it, since nothing follows that would show its loss."""

    packet: bytes
    queued_s: float
    due_s: float
    sendings: list[Kept] = field(default_factory=list)


class Outbound:
    """`session_id` must be fresh random bytes. `interval_s` serves until the frames' own times show theirs.

    `bitrate` is a ceiling on all that leaves in any second, with `header_bytes` for each datagram. The clock of
    `messages` must be the one whose times are given here.
    """

    def __init__(
        self,
        session_id: bytes,
        key: bytes | None = None,
        *,
        interval_s: float = 0.1,
        bitrate: float | None = None,
        header_bytes: int = 0,
        messages: Messenger | None = None,
    ) -> None:
        self.path, self.messages = PathEstimator(), messages or Messenger(lambda: 0.0)
        self.origin_s = 0.0
        """When capture times were 0."""
        self.origins_s: dict[int, float] = {}
        """The same, for any stream that has a time of its own."""
        self.answers = self.rejected = self.resent_packets = self.refreshes = 0
        self._token, self._interval_s = session_id[:TOKEN_BYTES], interval_s
        self._sealer, self._opener = Sealer(key, Direction.FORWARD, session_id), Opener(key, Direction.BACK)
        self._seal_bytes, self._header_bytes = self._sealer.added_bytes, header_bytes
        self._queue = SendQueue(bitrate or math.inf, self._seal_bytes + header_bytes)
        self._streams: dict[int, _Stream] = {}
        self._ends: dict[int, _End] = {}
        self._idle_id = int.from_bytes(session_id[:4], "little")
        """The stream id of probes before any frame."""
        self._numbers, self._train, self._spent_bytes = itertools.count(1), 0, 0
        self._parcel_bytes = Ceiling()
        self._answered_s = self._probed_s = self._queued_s = self._busy_s = self._parcelled_s = -math.inf
        self._started_s = math.inf

    @property
    def deadline_s(self) -> float:
        """When to call `datagrams`, if nothing comes before."""
        ends_s = (end.due_s for end in self._ends.values())
        return min(self._queue.deadline_s, self._probe_s, self._parcel_s, *ends_s)

    @property
    def settled_s(self) -> float:
        """From when it may be closed: all has left, and the receiver has had time to ask for it again."""
        if self._queue.deadline_s < math.inf or self._ends:
            return math.inf
        return self._busy_s + (self.path.round_trip_s + _REPEAT_S if self.path.reports else 0)

    def set_bitrate(self, bitrate: float) -> None:
        self._queue.bitrate = bitrate

    def allowance(self, now_s: float) -> Allowance:
        path, queue, spent_bytes, self._spent_bytes = self.path, self._queue, self._spent_bytes, 0
        self._note_outage(now_s)
        is_one_way = now_s - path.silent_since_s > ONE_WAY_S
        is_blind = now_s - path.silent_since_s > OUTAGE_S and now_s - self._queued_s >= BLIND_INTERVAL_S
        rate_bps = min(path.control.rate_bps, _BLIND_BPS if is_blind and not is_one_way else math.inf)
        if queue.reserve_bytes:
            rate_bps = min(rate_bps, queue.bitrate - 8 * queue.reserve_bytes)
            rate_bps = max(rate_bps / 2, rate_bps - 8 * (1 - self._parcel_bytes.room(now_s)))
        draining_bps = path.draining_bps(now_s, queue.late_s(now_s, self._shortest_interval_s), queue.bitrate)
        refresh_ids = frozenset(name for name, stream in self._streams.items() if stream.wants_refresh)
        soon_ids = frozenset(name for name, stream in self._streams.items() if stream.wants_refresh_soon)
        return Allowance(
            rate_bps,
            path.loss,
            self._seal_bytes,
            spent_bytes,
            queue.extra_bytes - self._seal_bytes,
            has_feedback=path.reports > 0 and not is_one_way,
            wants_refresh=bool(refresh_ids),
            burst=path.burst,
            round_trip_s=path.round_trip_s,
            draining_bps=math.inf if is_blind or is_one_way else draining_bps,
            wants_refresh_soon=bool(soon_ids),
            refresh_ids=refresh_ids,
            soon_refresh_ids=soon_ids,
        )

    def queue(self, packets: Sequence[bytes], now_s: float) -> None:
        """Take the packets of one frame of any stream, or those that end a stream."""
        if self._queue.late_s(now_s, math.inf) > 2 * OUTAGE_S:
            self._queue.clear()
            self._give_up()
        self._train, self._queued_s = self._train + (not self._queue.fresh), now_s
        for packet in packets:
            header, index = packet_place(packet)
            stream = self._stream(header)
            if is_refresh(packet):
                self.refreshes += stream.wants_refresh
                stream.wants_refresh = stream.wants_refresh_soon = False
                stream.refresh_number, stream.refreshed_s = header.number, now_s
            if is_end(packet):
                self._ends[header.stream_id] = _End(packet, now_s, now_s)
            else:
                stream.history.keep(header.number, index, kept := Kept(packet), now_s)
                self._queue.fresh.append(Leaving(math.inf, kept, self._train, is_own=False))
        if self._queue.fresh:
            self._queue.pace(self._spread_s(self._queue.fresh_bytes), now_s)

    def datagrams(self, now_s: float) -> list[bytes]:
        """Return those that are to leave now."""
        datagrams, self._started_s = [], min(self._started_s, now_s)
        self._queue_ends(now_s)
        while leaving := self._next(now_s):
            packet = resent(leaving.kept.packet, leaving.resending) if leaving.resending else leaving.kept.packet
            datagrams += self.path.halver.datagrams(whole := self._sealer.seal(packet))
            leaving.kept.sending = self.path.sent(packet_mark(packet), len(whole), leaving.train, now_s)
            self._busy_s = now_s
            self.resent_packets += leaving.resending > 0
            self._spent_bytes += leaving.is_own * len(whole)
        if self._probe_s <= now_s:
            self._probed_s = now_s
            probe = control_bytes(Probe(next(reversed(self._streams), self._idle_id), next(self._numbers)))
            if datagram := self._own(probe, now_s):
                datagrams.append(datagram)
                self.path.sent(packet_mark(probe), len(datagram), None, now_s)
        return datagrams

    def push(self, datagram: bytes, arrived_s: float, now_s: float) -> bytes | None:
        """Take what came back, and return any answer."""
        try:
            message = parse_control(self._opener.open(datagram)[1])
        except (BadPacketError, ReplayedError):
            message = None
        if isinstance(message, Parcel):
            is_ours = (message.token, message.sender) == (self._token, self.messages.peer)
            self.rejected += not (is_ours and self.messages.push(message.pieces))
        elif isinstance(message, Request) and message.stream_id in self._streams:
            self._note_outage(arrived_s)
            self._heed(message, now_s)
        elif isinstance(message, Report) and message.stream_id in (*self._streams, self._idle_id):
            self._note_outage(arrived_s)
            return self._take_report(message, arrived_s, now_s)
        else:
            self.rejected += 1
        return None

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
            "halved": path.halver.is_needed,
            "resent_packets": self.resent_packets,
            "refreshes": self.refreshes,
        }

    @property
    def _probe_s(self) -> float:
        """Often at first, when it is mostly reports that were lost. With no frames, they keep the link alive."""
        since_s = self.path.silent_since_s
        gap_s = min(max(self._probed_s - since_s, _REPEAT_S) / 2, 2 * _REPEAT_S)
        gap_s = max(gap_s, 8 * PROBE_BYTES / _OWN_SHARE / self._queue.bitrate)
        silent_s = max(since_s + _REPEAT_S, self._probed_s + gap_s, self._queue.spaced_s)
        idle_s = max(self._started_s, self._queued_s, self._probed_s) + HEARTBEAT_S
        if not self.path.reports:
            # A path may drop every packet of a frame for its size, and only a small one can show that.
            gap_s = max(BLIND_INTERVAL_S, gap_s / _OWN_SHARE)
            return min(idle_s, max(self._started_s + HEARTBEAT_S, self._probed_s + gap_s))
        return min(silent_s if silent_s < since_s + ONE_WAY_S else math.inf, idle_s)

    @property
    def _parcel_s(self) -> float:
        """A path that is out, or not yet heard, gets none."""
        if self._queue.parcels or not self.path.reports:
            return math.inf
        due_s = max(self.messages.deadline_s, self._parcelled_s)
        return due_s if max(due_s, self._probed_s) < self.path.silent_since_s + OUTAGE_S else math.inf

    @property
    def _shortest_interval_s(self) -> float:
        return min((statistics.median_low(each.intervals_s) for each in self._streams.values()), default=math.inf)

    def _stream(self, header: FrameHeader) -> _Stream:
        stream = self._streams.get(header.stream_id) or _Stream(header, deque([self._interval_s], _INTERVALS))
        if header.time_ns > stream.header.time_ns:
            stream.intervals_s.append((header.time_ns - stream.header.time_ns) / 1e9)
        stream.header = header
        return put_last(self._streams, header.stream_id, stream, MAX_STREAMS)

    def _next(self, now_s: float) -> Leaving | None:
        queue, messages = self._queue, self.messages
        if self._parcel_s <= now_s and (pieces := messages.pieces(now_s, self.path.round_trip_s + self.path.queue_s)):
            parcel = control_bytes(Parcel(messages.peer or b"", next(self._numbers), self._token, pieces))
            size_bytes, rate_bps = len(parcel) + queue.extra_bytes, min(queue.bitrate, self.path.control.rate_bps)
            messages.pay(size_bytes, MESSAGE_BPS if rate_bps == math.inf else rate_bps / 2, now_s)
            (queue.resendings if is_bulk(pieces[0]) else queue.parcels).append(Leaving(now_s, Kept(parcel)))
            for leaving in queue.fresh:
                leaving.due_s += 8 * size_bytes / self.path.control.most_bps
            self._parcel_bytes.room(now_s)
            self._parcel_bytes.spend(now_s, size_bytes)
            self._parcelled_s = now_s
        is_in_use = now_s - self._parcelled_s < ONE_WAY_S
        queue.reserve_bytes = is_in_use * min(MAX_PACKET_BYTES, _OWN_SHARE * queue.bitrate / 8)
        return queue.pop(now_s)

    def _queue_ends(self, now_s: float) -> None:
        """A receiver stops at the end, so messages get time to be confirmed first."""
        patience_s = BLIND_INTERVAL_S if self.path.reports else OUTAGE_S
        for stream_id, end in list(self._ends.items()):
            has_arrived = any(kept.sending and kept.sending.has_arrived for kept in end.sendings)
            if has_arrived or now_s - end.queued_s > patience_s:
                del self._ends[stream_id]
            elif end.due_s <= now_s:
                end.due_s = now_s + _REPEAT_S
                is_awaited = self.path.reports and self.messages.unconfirmed and now_s - end.queued_s < patience_s / 2
                is_leaving = end.sendings and not end.sendings[-1].sending
                if not (is_awaited or is_leaving):
                    self._queue.fresh.append(Leaving(now_s, kept := Kept(end.packet), is_own=bool(end.sendings)))
                    self._queue.fresh[-1].due_s = max(leaving.due_s for leaving in self._queue.fresh)
                    end.sendings.append(kept)

    def _take_report(self, report: Report, arrived_s: float, now_s: float) -> bytes | None:
        path, receivers, reports = self.path, self.path.receivers, self.path.reports
        path.control.is_cautious = self._queue.reserve_bytes > 0
        path.push(report, arrived_s)
        self._queue.policed_bps = path.control.policed_bps
        if path.halver.is_needed:
            self._queue.extra_bytes = self._seal_bytes + 2 * (self._header_bytes + HALF_HEAD_BYTES)
        if path.receivers > receivers > 0:
            self._give_up()
        if path.reports > reports:
            self.messages.meet(report.token)
        if not report.wants_answer or now_s - self._answered_s < _REPEAT_S:
            return None
        times_s = report.sent_s, arrived_s, now_s, self.origin_s
        origins_s = tuple((stream_id, self.origins_s.get(stream_id, self.origin_s)) for stream_id in self._streams)
        limit_bps = min(path.control.rate_bps, self._queue.bitrate)
        answer = Answer(report.token, report.stream_id, *times_s, self._token, limit_bps, path.loss, origins_s)
        if sealed := self._own(control_bytes(answer), now_s):
            self._answered_s, self.answers = now_s, self.answers + 1
        return sealed

    def _heed(self, request: Request, now_s: float) -> None:
        if not self.path.hear(request, now_s):
            return
        wants, stream = request.wants, self._streams[request.stream_id]
        # A refresh that the receiver has yet to decode is the answer already.
        if stream.refresh_number < wants.next_number and now_s - stream.refreshed_s >= REFRESH_GAP_S:
            stream.wants_refresh |= wants.refresh
            stream.wants_refresh_soon |= wants.refresh_soon
        due = list(stream.history.due(wants, partial(self.path.is_lost, request), now_s))
        lost = [kept.packet for kept, resending in due if resending == 1]
        frames = {packet_place(packet)[0].number for packet in lost}
        if len(frames) > 2 and 8 * sum(map(len, lost)) > DELAY_S * self._queue.bitrate:
            # So many frames would come too late, and would hold up the refresh that takes their place.
            stream.give_up()
        else:
            self._queue.resendings.extend(Leaving(now_s, kept, None, resending) for kept, resending in due)

    def _note_outage(self, now_s: float) -> None:
        if OUTAGE_S < now_s - self.path.silent_since_s <= ONE_WAY_S:
            self._give_up()

    def _give_up(self) -> None:
        for stream in self._streams.values():
            stream.give_up()

    def _spread_s(self, size_bytes: int) -> float:
        """How long the packets that wait are to take to leave."""
        control, bits, longest_s = self.path.control, 8 * size_bytes, _SPREAD_SHARE * self._shortest_interval_s
        spread_s = bits / control.pace_bps if control.pace_bps else min(longest_s / 2, _REPEAT_S)
        spread_s = min(max(spread_s, bits / _FASTEST_PACE_BPS), longest_s)
        # A message can overtake only what waits here, so then next to nothing may wait on the path.
        return max(spread_s, bits / control.most_bps - NOISE_S / 2) if self._queue.reserve_bytes else spread_s

    def _own(self, message: bytes, now_s: float) -> bytes | None:
        """An answer or a probe is of use only now, so it does not wait for room."""
        if not self._queue.admits(len(message), now_s):
            return None
        self._spent_bytes += len(message) + self._seal_bytes
        return self._sealer.seal(message)

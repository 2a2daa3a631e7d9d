"""The messages that keep a link's ends in step, to bytes and back.

Sizes in brackets are bytes, numbers are little-endian, and times are microseconds. Each message is `SC`, version (1),
type (1), a token that is random for each run of a receiver (8), the stream id (4), a body, and a CRC-32. The bodies:

1. Report, or 2 if it asks for an answer: its number (4); the time (8); for each of up to 128 packets since the last,
   its CRC-32 (4) and how long ago it came (4).
3. Answer: the report's time (8); by the transmitter's clock, when that came, when this left, and when capture times
   were 0 (8 each). From stream version 4: its own token (8), rate limit (f64), loss (f32), and each stream's id (4)
   and origin (8). One with the right token shows that a session is live.
4. Request, from stream version 3: the time (8); the latest packet's CRC-32 (4); the next frame to decode (4); 1 for a
   refresh, or 2 for one soon (1); up to 64 runs of missing packets, as frames after the next (1), first index (2) and
   count (2; 16,384 for all). A receiver that reports gets no periodic refresh.
5. Probe: its number (4), padded to 160 bytes in all. It is reported as a packet is.
6. Parcel: the token is the addressee's, and a counter takes the stream id's place. The sender's token (8); then pieces:
   kind (1), number (4), how far back the oldest unconfirmed message starts (2), the transmitter's time at `send` (8),
   the lengths of name (1) and data (2), and those.

A piece's kind adds 1 for a name outside `semlink.`, and 2 for bulk. Each of those four lanes has its own numbers. It
adds 4 for newest only, 16 if more of the message follows (only the last piece is named), or 8 for a receipt. A
receipt's number is the next one expected, and its data has a bit for each of the 256 from there that has come.

Steering uses these names. `semlink.settings` is a random revision and every change that the receiver has made, as a
JSON list under zlib. `semlink.state` is the transmitter's settings, the latest revision and any refusal, likewise.
`semlink.still` is a camera's name, or in answer a frame's number (8), nanoseconds (12), the name padded with zeros
(24) and a JPEG. `semlink.boxes.CAMERA` is a frame's seconds (f64), packet type 2 or 9 (1), a length (2) and that body.
"""

import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass

from ..packets import CHECKSUM_BYTES, FULL_PACKET_BYTES, MAX_PACKET_BYTES, BadPacketError, checksum

CONTROL_MAGIC = b"SC"
TOKEN_BYTES = 8
MARK_BYTES = 4
MAX_ARRIVALS = 128
REPORT_INTERVAL_S = 0.025
HEARTBEAT_S = 0.5
"""A transmitter that has no frame for this long sends a probe."""
MAX_RUNS = 64
MAX_STREAMS = 16
PROBE_BYTES = 160
"""Enough to earn a report, with a seal or without."""
_VERSION = 1
_REPORT, _ASKING_REPORT, _ANSWER, _REQUEST, _PROBE, _PARCEL = _KINDS = range(1, 7)
_PREFIX = struct.Struct("<2sBB8sI")
_REPORT_FIELDS = struct.Struct("<Iq")
_ARRIVAL = struct.Struct("<4sI")
_ANSWER_FIELDS = struct.Struct("<qqqq")
_PATH_FIELDS = struct.Struct("<8sdf")
_ORIGIN = struct.Struct("<Iq")
_PIECE = struct.Struct("<BIHqBH")
_REQUEST_FIELDS = struct.Struct("<q4sIB")
_RUN = struct.Struct("<BHH")
_PROBE_FIELDS = struct.Struct(f"<I{PROBE_BYTES - _PREFIX.size - 4 - CHECKSUM_BYTES}x")
_LARGEST_FIELD = 2**32 - 1
PARCEL_HEAD_BYTES = _PREFIX.size + TOKEN_BYTES + CHECKSUM_BYTES
MAX_PARCEL_BYTES = FULL_PACKET_BYTES - PARCEL_HEAD_BYTES
"""Of its pieces."""


@dataclass(frozen=True)
class Report:
    """What has arrived since the report before. Times are on the receiver's clock."""

    token: bytes
    """Random for each run of a receiver."""
    stream_id: int
    number: int
    sent_s: float
    wants_answer: bool
    arrivals: tuple[tuple[bytes, float], ...]
    """Each packet's mark, and its time."""


@dataclass(frozen=True)
class Answer:
    token: bytes
    stream_id: int
    asked_s: float
    """The report's `sent_s`. The other times are on the transmitter's clock."""
    heard_s: float
    sent_s: float
    origin_s: float
    """When the stream's capture times were 0."""
    sender: bytes = b""
    """Random for each run of a transmitter. Releases before 0.4 send neither this nor what follows."""
    limit_bps: float = math.inf
    loss: float = 0.0
    origins_s: tuple[tuple[int, float], ...] = ()
    """The id and the origin of each of its streams."""


@dataclass(frozen=True)
class Wants:
    """All that a receiver lacks, so that a request which is lost is made good by the next."""

    next_number: int
    """Earlier frames have gone to the decoder."""
    refresh: bool
    """Whether those left it without a clean picture."""
    runs: tuple[tuple[int, int, int], ...]
    """Of missing packets: how many frames after the next, the first index, and the count."""
    refresh_soon: bool = False
    """Whether a recording would like a refresh, with no hurry."""


@dataclass(frozen=True)
class Request:
    token: bytes
    stream_id: int
    as_of_s: float
    """On the receiver's clock."""
    latest_mark: bytes
    """Of the packet that came last."""
    wants: Wants


@dataclass(frozen=True)
class Probe:
    """It is reported as a packet is, and so shows that the path is open."""

    stream_id: int
    number: int
    token: bytes = bytes(TOKEN_BYTES)


@dataclass(frozen=True)
class Piece:
    """Part of a named message, or a receipt for such parts."""

    kind: int
    number: int
    behind: int
    """How far back the oldest message begins that its sender still holds."""
    sent_s: float
    name: str
    data: bytes

    @property
    def size_bytes(self) -> int:
        return _PIECE.size + len(self.name.encode()) + len(self.data)


@dataclass(frozen=True)
class Parcel:
    """It names the runs of both ends, so that no other run takes a recording of it."""

    token: bytes
    """The addressee's."""
    number: int
    sender: bytes
    pieces: tuple[Piece, ...]


Control = Report | Answer | Request | Probe | Parcel


def packet_mark(packet: bytes) -> bytes:
    """Its checksum, which tells it from its neighbours with no number of its own."""
    return packet[-MARK_BYTES:]


def packet_stream_id(packet: bytes) -> int:
    return int.from_bytes(packet[4:8], "little")


def report_size_bytes(arrivals: int) -> int:
    return _PREFIX.size + _REPORT_FIELDS.size + arrivals * _ARRIVAL.size + CHECKSUM_BYTES


def control_bytes(message: Control) -> bytes:
    if isinstance(message, Parcel):
        kind, body = _PARCEL, message.sender + b"".join(map(_piece_bytes, message.pieces))
    elif isinstance(message, Answer):
        times_s = message.asked_s, message.heard_s, message.sent_s, message.origin_s
        kind, body = _ANSWER, _ANSWER_FIELDS.pack(*map(_microseconds, times_s))
        if message.sender:
            body += _PATH_FIELDS.pack(message.sender, message.limit_bps, message.loss)
            body += b"".join(_ORIGIN.pack(stream, _microseconds(time_s)) for stream, time_s in message.origins_s)
    elif isinstance(message, Probe):
        kind, body = _PROBE, _PROBE_FIELDS.pack(message.number & _LARGEST_FIELD)
    elif isinstance(message, Request):
        wants = message.wants
        refresh = wants.refresh or 2 * wants.refresh_soon
        fields = _microseconds(message.as_of_s), message.latest_mark, wants.next_number & _LARGEST_FIELD, refresh
        kind, body = _REQUEST, _REQUEST_FIELDS.pack(*fields) + b"".join(_RUN.pack(*run) for run in wants.runs)
    else:
        kind = _ASKING_REPORT if message.wants_answer else _REPORT
        body = _REPORT_FIELDS.pack(message.number & _LARGEST_FIELD, _microseconds(message.sent_s))
        for mark, time_s in message.arrivals:
            body += _ARRIVAL.pack(mark, min(max(_microseconds(message.sent_s - time_s), 0), _LARGEST_FIELD))
    subject = message.number & _LARGEST_FIELD if isinstance(message, Parcel) else message.stream_id
    data = _PREFIX.pack(CONTROL_MAGIC, _VERSION, kind, message.token, subject) + body
    return data + checksum(data)


def parse_control(data: bytes) -> Control:
    data, claimed = data[:-CHECKSUM_BYTES], data[-CHECKSUM_BYTES:]
    if len(data) < _PREFIX.size or len(data) > MAX_PACKET_BYTES - CHECKSUM_BYTES or checksum(data) != claimed:
        raise BadPacketError("This is not a control message, or it is damaged.")
    (magic, version, kind, token, stream_id), body = _PREFIX.unpack_from(data), data[_PREFIX.size :]
    if (magic, version) != (CONTROL_MAGIC, _VERSION) or kind not in _KINDS:
        raise BadPacketError("The control message is of an unknown kind.")
    try:
        if kind == _ANSWER:
            return _parse_answer(token, stream_id, body)
        if kind == _PARCEL:
            return Parcel(token, stream_id, body[:TOKEN_BYTES], tuple(_parse_pieces(body[TOKEN_BYTES:])))
        if kind == _PROBE:
            return Probe(stream_id, *_PROBE_FIELDS.unpack(body))
        if kind == _REQUEST:
            as_of_us, mark, next_number, refresh = _REQUEST_FIELDS.unpack_from(body)
            runs = tuple(_RUN.iter_unpack(body[_REQUEST_FIELDS.size :]))[:MAX_RUNS]
            return Request(token, stream_id, as_of_us / 1e6, mark, Wants(next_number, refresh == 1, runs, refresh == 2))
        number, sent_us = _REPORT_FIELDS.unpack_from(body)
        ages = _ARRIVAL.iter_unpack(body[_REPORT_FIELDS.size :])
        arrivals = tuple((mark, (sent_us - age_us) / 1e6) for mark, age_us in ages)
    except (struct.error, ValueError) as error:
        raise BadPacketError("The control message is cut off or malformed.") from error
    return Report(token, stream_id, number, sent_us / 1e6, kind == _ASKING_REPORT, arrivals)


def _parse_answer(token: bytes, stream_id: int, body: bytes) -> Answer:
    asked_s, heard_s, sent_s, origin_s = (time_us / 1e6 for time_us in _ANSWER_FIELDS.unpack_from(body))
    if not (rest := body[_ANSWER_FIELDS.size :]):
        return Answer(token, stream_id, asked_s, heard_s, sent_s, origin_s)
    sender, limit_bps, loss = _PATH_FIELDS.unpack_from(rest)
    if not (limit_bps >= 0 and 0 <= loss <= 1):
        raise ValueError
    origins_s = tuple((stream, time_us / 1e6) for stream, time_us in _ORIGIN.iter_unpack(rest[_PATH_FIELDS.size :]))
    return Answer(token, stream_id, asked_s, heard_s, sent_s, origin_s, sender, limit_bps, loss, origins_s)


def _piece_bytes(piece: Piece) -> bytes:
    name, number = piece.name.encode(), piece.number & _LARGEST_FIELD
    head = _PIECE.pack(piece.kind, number, piece.behind, _microseconds(piece.sent_s), len(name), len(piece.data))
    return head + name + piece.data


def _parse_pieces(data: bytes) -> Iterator[Piece]:
    while data:
        kind, number, behind, sent_us, name_bytes, data_bytes = _PIECE.unpack_from(data)
        name, own = struct.unpack_from(f"{name_bytes}s{data_bytes}s", data, _PIECE.size)
        yield Piece(kind, number, behind, sent_us / 1e6, name.decode(), own)
        data = data[_PIECE.size + name_bytes + data_bytes :]


def _microseconds(time_s: float) -> int:
    return min(max(round(time_s * 1e6), -(2**63)), 2**63 - 1)

"""The messages that keep a link's ends in step, to bytes and back. docs/format.md gives the layout."""

import struct
from dataclasses import dataclass

from ..packets import CHECKSUM_BYTES, MAX_PACKET_BYTES, BadPacketError, checksum

CONTROL_MAGIC = b"SC"
TOKEN_BYTES = 8
MARK_BYTES = 4
MAX_ARRIVALS = 128
REPORT_INTERVAL_S = 0.025
MAX_RUNS = 64
PROBE_BYTES = 160
"""Enough to earn a report, with a seal or without."""
_VERSION = 1
_REPORT, _ASKING_REPORT, _ANSWER, _REQUEST, _PROBE = _KINDS = range(1, 6)
_PREFIX = struct.Struct("<2sBB8sI")
_REPORT_FIELDS = struct.Struct("<Iq")
_ARRIVAL = struct.Struct("<4sI")
_ANSWER_FIELDS = struct.Struct("<qqqq")
_REQUEST_FIELDS = struct.Struct("<q4sI?")
_RUN = struct.Struct("<BHH")
_PROBE_FIELDS = struct.Struct(f"<I{PROBE_BYTES - _PREFIX.size - 4 - CHECKSUM_BYTES}x")
_LARGEST_FIELD = 2**32 - 1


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


@dataclass(frozen=True)
class Wants:
    """All that a receiver lacks, so that a request which is lost is made good by the next."""

    next_number: int
    """Earlier frames have gone to the decoder."""
    refresh: bool
    """Whether those left it without a clean picture."""
    runs: tuple[tuple[int, int, int], ...]
    """Of missing packets: how many frames after the next, the first index, and the count."""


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


Control = Report | Answer | Request | Probe


def packet_mark(packet: bytes) -> bytes:
    """Its checksum, which tells it from its neighbours with no number of its own."""
    return packet[-MARK_BYTES:]


def packet_stream_id(packet: bytes) -> int:
    return int.from_bytes(packet[4:8], "little")


def report_size_bytes(arrivals: int) -> int:
    return _PREFIX.size + _REPORT_FIELDS.size + arrivals * _ARRIVAL.size + CHECKSUM_BYTES


def control_bytes(message: Control) -> bytes:
    if isinstance(message, Answer):
        times_s = message.asked_s, message.heard_s, message.sent_s, message.origin_s
        kind, body = _ANSWER, _ANSWER_FIELDS.pack(*map(_microseconds, times_s))
    elif isinstance(message, Probe):
        kind, body = _PROBE, _PROBE_FIELDS.pack(message.number & _LARGEST_FIELD)
    elif isinstance(message, Request):
        wants = message.wants
        fields = _microseconds(message.as_of_s), message.latest_mark, wants.next_number & _LARGEST_FIELD, wants.refresh
        kind, body = _REQUEST, _REQUEST_FIELDS.pack(*fields) + b"".join(_RUN.pack(*run) for run in wants.runs)
    else:
        kind = _ASKING_REPORT if message.wants_answer else _REPORT
        body = _REPORT_FIELDS.pack(message.number & _LARGEST_FIELD, _microseconds(message.sent_s))
        for mark, time_s in message.arrivals:
            body += _ARRIVAL.pack(mark, min(max(_microseconds(message.sent_s - time_s), 0), _LARGEST_FIELD))
    data = _PREFIX.pack(CONTROL_MAGIC, _VERSION, kind, message.token, message.stream_id) + body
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
            return Answer(token, stream_id, *(time_us / 1e6 for time_us in _ANSWER_FIELDS.unpack(body)))
        if kind == _PROBE:
            return Probe(stream_id, *_PROBE_FIELDS.unpack(body))
        if kind == _REQUEST:
            as_of_us, mark, next_number, refresh = _REQUEST_FIELDS.unpack_from(body)
            runs = tuple(_RUN.iter_unpack(body[_REQUEST_FIELDS.size :]))[:MAX_RUNS]
            return Request(token, stream_id, as_of_us / 1e6, mark, Wants(next_number, refresh, runs))
        number, sent_us = _REPORT_FIELDS.unpack_from(body)
        ages = _ARRIVAL.iter_unpack(body[_REPORT_FIELDS.size :])
        arrivals = tuple((mark, (sent_us - age_us) / 1e6) for mark, age_us in ages)
    except struct.error as error:
        raise BadPacketError("The control message is cut off.") from error
    return Report(token, stream_id, number, sent_us / 1e6, kind == _ASKING_REPORT, arrivals)


def _microseconds(time_s: float) -> int:
    return min(max(round(time_s * 1e6), -(2**63)), 2**63 - 1)

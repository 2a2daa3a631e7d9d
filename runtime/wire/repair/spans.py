"""Parity across consecutive frames. A frame of a few packets is too small to protect by itself at a fair price.

Each frame's parity covers the frames of the last quarter second, so the spans overlap and a receiver solves them
together. A loss is made good as soon as enough parity has come, and mostly by the frame's own.
"""

import struct
from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from ..erasure import MAX_DATA_ROWS, Equations, Name, parity_rows
from ..packets import (
    MAX_PACKET_BYTES,
    MAX_SLICES_BYTES,
    MAX_SPAN_FRAMES,
    STREAM_VERSION,
    Body,
    FrameHeader,
    Packet,
    SpanParity,
    body_row,
    packet_bytes,
    row_packets,
)
from ..parity import Protection, protected_packets

SPAN_S = 0.25
_STAMP, _OLD_STAMP = struct.Struct("<II"), struct.Struct("<q")
"""A row starts with the low bits of what its frame's header has of its own. The parity's header gives the rest."""
_LONGEST_ROW_BYTES = _STAMP.size + 3 + MAX_SLICES_BYTES
_QUIET_FRAMES = 64
"""After so many frames with no parity, none is waited for."""


def _stamp(header: FrameHeader, version: int = STREAM_VERSION) -> bytes:
    if version < 4:
        return _OLD_STAMP.pack(header.time_ns // 1000)
    return _STAMP.pack(header.time_ns % 2**32, header.skipped % 2**32)


def _stamped(near: FrameHeader, number: int, row: bytes, version: int = STREAM_VERSION) -> FrameHeader:
    """The header of the frame that a row belongs to, from that of another in its span."""
    if version < 4:
        return replace(near, number=number, time_ns=1000 * _OLD_STAMP.unpack_from(row)[0])
    known = zip(_STAMP.unpack_from(row), (near.time_ns, near.skipped), strict=True)
    time_ns, skipped = (whole + (low - whole + 2**31) % 2**32 - 2**31 for low, whole in known)
    return replace(near, number=number, time_ns=time_ns, skipped=skipped)


class SpanProtector:
    def __init__(self) -> None:
        self._frames: deque[tuple[FrameHeader, list[bytes]]] = deque(maxlen=MAX_SPAN_FRAMES)
        self._row, self._owed_bytes = 0, 0.0

    def packets(
        self, header: FrameHeader, bodies: Sequence[Body], share: float, room_bytes: float, extra_bytes: int
    ) -> list[bytes]:
        """A frame's packets, then parity that takes `share` of the bytes in the long run, as far as there is room.

        Each packet costs `extra_bytes` more than its length.
        """
        rows = list(map(body_row, bodies))
        packets = row_packets(header, len(rows), enumerate(rows))
        sizes_bytes = [len(packet) + extra_bytes for packet in packets]
        owed_bytes = self._owed_bytes + sum(sizes_bytes) * share / (1 - share)
        self._add(header, [_stamp(header) + row for row in rows])
        span = [row for _, own in self._frames for row in own]
        # No parity packet is longer than the longest row by more than this.
        parity_bytes = sizes_bytes[0] - len(rows[0]) + max(map(len, span or rows)) + _STAMP.size + MAX_SPAN_FRAMES
        count = int(max(0, min(owed_bytes, room_bytes - sum(sizes_bytes))) / parity_bytes)
        self._owed_bytes = owed_bytes % parity_bytes
        if not (span and count):
            return protected_packets(header, bodies, [], Protection(count)) if count else packets
        counts, first = tuple(len(own) for _, own in self._frames)[:-1], self._row
        self._row = (first + count) % MAX_DATA_ROWS
        parities = enumerate(parity_rows(span, count, first), first)
        numbered = [(0, body_row(SpanParity(counts, row % MAX_DATA_ROWS, data))) for row, data in parities]
        return packets + row_packets(header, len(rows), numbered)

    def _add(self, header: FrameHeader, rows: list[bytes]) -> None:
        """A frame that no span can hold leaves it empty."""
        frames = self._frames
        last = frames[-1][0] if frames else header
        if _stamped(header, header.number - 1, _stamp(last)) != last:
            frames.clear()
        frames.append((header, rows))
        while frames and (
            not 0 <= header.time_ns - frames[0][0].time_ns < 1e9 * SPAN_S
            or abs(header.skipped - frames[0][0].skipped) >= 2**30
            or sum(len(own) for _, own in frames) > MAX_DATA_ROWS
            or max(map(len, rows)) > _LONGEST_ROW_BYTES
        ):
            frames.popleft()


class SpanRepairer:
    """For one stream. Packets are named by their frame's number and their index."""

    def __init__(self) -> None:
        self.equations = Equations(MAX_PACKET_BYTES)
        self._rows: dict[Name, bytes] = {}
        self._counts: dict[int, int] = {}
        self._newest, self._protected = -1, -_QUIET_FRAMES - 1

    @property
    def is_active(self) -> bool:
        """Whether later frames may bring parity for earlier ones."""
        return self._newest - self._protected < _QUIET_FRAMES

    def push(self, packet: Packet) -> list[bytes]:
        """Take any packet but a frame's own parity. Return those that it brings back, which may be malformed."""
        header, body = packet.header, packet.body
        self._advance(header.number)
        if max(packet.count, packet.index + 1) > MAX_DATA_ROWS or header.number < self._oldest:
            return []
        if isinstance(body, SpanParity):
            counts = dict(enumerate((*body.earlier_counts, packet.count), header.number - len(body.earlier_counts)))
            if min(counts) < self._oldest:
                return []
            self._counts, self._protected = self._counts | counts, header.number
            group = [(number, index) for number, count in counts.items() for index in range(count)]
            solved = self.equations.add_parity(body.row, body.data, group, self._rows)
        else:
            self._rows[header.number, packet.index] = row = _stamp(header, packet.version) + packet.row
            solved = self.equations.add_data((header.number, packet.index), row)
        self._rows |= solved
        return [
            packet_bytes(_stamped(header, number, row, packet.version), index, self._counts[number], row[_STAMP.size :])
            for (number, index), row in solved.items()
        ]

    @property
    def _oldest(self) -> int:
        return self._newest - 2 * MAX_SPAN_FRAMES

    def _advance(self, number: int) -> None:
        if number > self._newest:
            self._newest = number
            self.equations.forget((oldest := self._oldest, 0))
            self._rows = {name: row for name, row in self._rows.items() if name[0] >= oldest}
            self._counts = {each: count for each, count in self._counts.items() if each >= oldest}

"""What every packet of a frame repeats, so that each is useful alone. docs/format.md gives the layout."""

import struct
from dataclasses import dataclass
from functools import lru_cache

from ..values.frames import MAX_CAMERA_BYTES, MAX_FRAME_NUMBER, MAX_TIME_NS, is_camera_name, size_is_supported

NO_WEIGHTS = 0
"""The weights id of a frame that any receiver can decode."""
MAX_SEQUENCE = 2**32 - 1
RUN_SHIFT = 8
"""The streams of one run of a transmitter differ only in so many of their ids' lowest bits."""
MAX_HEADER_BYTES = 1 + 5 + 5 + 6 + 11 + 2 + 2 + MAX_CAMERA_BYTES
_NUMBERS = 7
_OLD_FIELDS = struct.Struct("<IIIqHH")


@dataclass(frozen=True)
class Coding:
    """What a codec declares to the wire."""

    name: str
    is_predicted: bool
    """Whether a frame needs those before it. Its packets then leave in order, and its parity may span frames."""


INDEPENDENT, PREDICTED = Coding("independent", is_predicted=False), Coding("predicted", is_predicted=True)
_CODINGS = (INDEPENDENT, PREDICTED)
"""By their numbers on the wire."""


class UnknownCodingError(ValueError):
    """A later release has added it."""


@dataclass(frozen=True)
class FrameHeader:
    stream_id: int
    weights_id: int
    number: int
    """Its place among the frames that were sent, so that a gap is a loss."""
    time_ns: int
    width: int
    height: int
    coding: Coding = INDEPENDENT
    camera: str = ""
    skipped: int = 0
    """How far the source's own number is ahead."""

    @property
    def source_number(self) -> int:
        return self.number + self.skipped

    @property
    def time_s(self) -> float:
        return self.time_ns / 10**9


@lru_cache(maxsize=64)
def header_bytes(header: FrameHeader) -> bytes:
    """All but the stream's id."""
    data = bytearray()
    signed = (2 * value if value >= 0 else -2 * value - 1 for value in (header.skipped, header.time_ns))
    coding = _CODINGS.index(header.coding)
    for value in (coding, header.weights_id, header.number, *signed, header.width, header.height):
        while value > 0x7F:
            data.append(value & 0x7F | 0x80)
            value >>= 7
        data.append(value)
    return bytes(data) + header.camera.encode()


@lru_cache(maxsize=64)
def parse_header(stream_id: int, data: bytes) -> FrameHeader:
    """Raises ValueError unless every field is within its limits."""
    numbers, value, shift, rest = [], 0, 0, iter(data)
    for byte in rest:
        value, shift = value | (byte & 0x7F) << shift, shift + 7
        if byte <= 0x7F:
            numbers.append(value)
            value = shift = 0
            if len(numbers) == _NUMBERS:
                break
    coding, weights_id, number, skipped, time_ns, width, height = numbers
    if coding >= len(_CODINGS):
        raise UnknownCodingError(coding)
    skipped, time_ns = (~(value >> 1) if value & 1 else value >> 1 for value in (skipped, time_ns))
    fields = stream_id, weights_id, number, time_ns, width, height, _CODINGS[coding]
    return _checked(FrameHeader(*fields, camera=bytes(rest).decode(), skipped=skipped))


def parse_old_header(data: bytes) -> FrameHeader:
    """Before version 4, times were microseconds, and no weights meant predicted coding."""
    stream_id, weights_id, number, time_us, width, height = _OLD_FIELDS.unpack(data)
    coding = PREDICTED if weights_id == NO_WEIGHTS else INDEPENDENT
    return _checked(FrameHeader(stream_id, weights_id, number, 1000 * time_us, width, height, coding))


def _checked(header: FrameHeader) -> FrameHeader:
    if not (
        size_is_supported(header.width, header.height)
        and max(header.weights_id, header.number) <= MAX_SEQUENCE
        and 0 <= header.source_number <= MAX_FRAME_NUMBER
        and abs(header.time_ns) <= MAX_TIME_NS
        and (not header.camera or is_camera_name(header.camera))
    ):
        raise ValueError("The header is out of range.")
    return header

"""H.264's NAL units: reading enough of their headers to trust them, and writing the few that x264 cannot."""

import re
from dataclasses import dataclass

SLICE, REFRESH_SLICE, SEI, SEQUENCE_PARAMETERS, PICTURE_PARAMETERS = 1, 5, 6, 7, 8
MAX_UNIT_BYTES = 1060
_LONGEST_STORED_BYTES = 1090
"""Streams of version 3 have longer units."""
START_CODE = b"\0\0\1"
_NUMBER_BITS = 4
PICTURE_NUMBERS = 2**_NUMBER_BITS
"""H.264's `frame_num` counts pictures from the last refresh, and wraps here."""
_HIGH_PROFILE = 100
_HEADER_BYTES = 32
_FORBIDDEN_BYTES = re.compile(b"\0\0[\0-\2]")


class UnitError(ValueError):
    """A unit is not one that the encoder could have made."""


@dataclass(frozen=True)
class Unit:
    view: int
    data: bytes
    """A NAL unit, with no start code."""
    macroblocks: int = 0
    """How many a slice holds. H.264 says only where a slice starts, so without this a lost one would go unnoticed."""

    @property
    def kind(self) -> int:
        return kind_of(self.data)


@dataclass(frozen=True)
class SliceHeader:
    first_macroblock: int
    picture_number: int
    is_refresh: bool


def kind_of(data: bytes) -> int:
    return data[0] & 31 if data else 0


def slice_header(data: bytes) -> SliceHeader:
    bits = _Reader(data)
    first, slice_type, parameters = bits.golomb(), bits.golomb(), bits.golomb()
    is_refresh = kind_of(data) == REFRESH_SLICE
    header = SliceHeader(first, bits.fixed(_NUMBER_BITS), is_refresh)
    is_known = kind_of(data) in (SLICE, REFRESH_SLICE) and slice_type % 5 in (0, 2) and parameters == 0
    if not is_known or (is_refresh and header.picture_number):
        raise UnitError("This is no I or P slice.")
    return header


def check_parameters(data: bytes, macroblocks: tuple[int, int], views: int) -> None:
    """Refuse a parameter set that would have a decoder hold more or larger pictures than the stream has declared."""
    bits = _Reader(data)
    if kind_of(data) == PICTURE_PARAMETERS:
        found, expected = [bits.golomb(), bits.golomb()], [0, 0]
    else:
        found = [bits.fixed(24) >> 16, *(bits.golomb() for _ in range(4)), bits.fixed(2)]
        found += [bits.golomb(), bits.golomb(), bits.golomb(), bits.fixed(1), bits.golomb(), bits.golomb()]
        found += [bits.fixed(3) & 0b101]
        # Set 0, 4:2:0, eight bits, flat scaling; pictures in coding order; no gaps; whole frames, uncropped.
        expected = [_HIGH_PROFILE, 0, 1, 0, 0, 0]
        expected += [_NUMBER_BITS - 4, 2, views, 0, macroblocks[1] - 1, macroblocks[0] - 1, 0b100]
    if found != expected:
        raise UnitError(f"A parameter set holds {found}, where {expected} was expected.")


def repeated_picture(number: int, pictures_back: int, macroblocks: int) -> list[bytes]:
    """A picture that copies an earlier one. It brings its own picture parameters, to need no arithmetic coder."""
    zero, one = _golomb(0), _golomb(1)
    parameters = [one, zero, "00", zero, zero, zero, "000", zero, zero, zero, "000"]
    reference = _predicted_from(pictures_back)
    skipped = [zero, zero, one, f"{number:0{_NUMBER_BITS}b}", "0", *reference, "0", zero, _golomb(macroblocks)]
    return [_unit(PICTURE_PARAMETERS, "".join(parameters) + "1"), _unit(SLICE, "".join(skipped) + "1")]


def interleaved(data: bytes, view: int) -> bytes:
    """Move a slice from one view's own stream into a stream of two views in turn. Only its header changes."""
    bits, is_refresh = _Reader(data), kind_of(data) == REFRESH_SLICE
    first, slice_type, parameters = bits.golomb(), bits.golomb(), bits.golomb()
    fields = [_golomb(first), _golomb(slice_type), _golomb(parameters)]
    fields.append(f"{(2 * bits.fixed(_NUMBER_BITS) + view) % PICTURE_NUMBERS:0{_NUMBER_BITS}b}")
    if is_refresh and view == 0:
        return data
    if is_refresh:
        # A second refresh would throw the left view away, so this becomes a plain I slice.
        bits.golomb()
        bits.fixed(2)
        fields.append("0")
    else:
        bits.fixed(3)
        fields += ["0", *_predicted_from(2), "0", _golomb(bits.golomb())]
    # The quantiser, and the deblocking filter's three settings. Ones then fill the byte.
    header = "".join([*fields, *(_golomb(bits.golomb()) for _ in range(4))])
    return _unit(SLICE, header + "1" * (-len(header) % 8)) + data[1 + bits.bytes_read :]


def _predicted_from(pictures_back: int) -> list[str]:
    return ["1", _golomb(0), _golomb(pictures_back - 1), _golomb(3)]


def _golomb(value: int) -> str:
    return f"{value + 1:b}".zfill(2 * (value + 1).bit_length() - 1)


def _unit(kind: int, fields: str) -> bytes:
    """No field here has enough zeros in a row to need escaping."""
    bits = f"010{kind:05b}{fields}"
    bits += "0" * (-len(bits) % 8)
    return int(bits, 2).to_bytes(len(bits) // 8, "big")


class _Reader:
    def __init__(self, data: bytes) -> None:
        # A start code inside a unit would bring in a second one, unchecked.
        if not 1 < len(data) <= _LONGEST_STORED_BYTES or not 0x20 <= data[0] < 0x80 or _FORBIDDEN_BYTES.search(data):
            raise UnitError("This is no NAL unit of a reference picture.")
        start = data[1:_HEADER_BYTES].replace(b"\0\0\3", b"\0\0")
        self._bits, self._length, self._left = int.from_bytes(start, "big"), 8 * len(start), 8 * len(start)

    @property
    def bytes_read(self) -> int:
        return -((self._left - self._length) // 8)

    def fixed(self, count: int) -> int:
        if not 0 < count <= self._left:
            raise UnitError("A header is cut short.")
        self._left -= count
        value, self._bits = divmod(self._bits, 1 << self._left)
        return value

    def golomb(self) -> int:
        return self.fixed(2 * (self._left - self._bits.bit_length()) + 1) - 1

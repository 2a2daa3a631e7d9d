"""Packets to bytes and back. docs/format.md gives the layout."""

import math
import struct
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...common.errors import SemlinkError
from ..values.calibration import Calibration
from ..values.frames import LABELS, MAX_LABEL_BYTES, Box, StereoBoxes, size_is_codable
from ..values.grid import grid_shape, shrunk_size
from .erasure import MAX_DATA_ROWS, MAX_PARITY_ROWS
from .header import (
    INDEPENDENT,
    MAX_HEADER_BYTES,
    NO_WEIGHTS,
    PREDICTED,
    Coding,
    FrameHeader,
    UnknownCodingError,
    header_bytes,
    parse_header,
    parse_old_header,
)

__all__ = ["INDEPENDENT", "NO_WEIGHTS", "PREDICTED", "Coding", "FrameHeader"]
"""The header's names, which it passes on."""
STREAM_VERSION = 4
MAX_PACKET_BYTES = 1200
MAX_FRAME_PACKETS = 16384
MAX_VIEW_BOXES = 256
MAX_PATCH_SQUARES = 256
"""The most squares that one patch spans, counting those that it skips."""
STEP_UNIT = 16
"""Quantiser steps travel in sixteenths."""
SMALLEST_STEP, LARGEST_STEP = STEP_UNIT, 2**16 - 1

MAGIC = b"SL"
_TAG_ROOM_BYTES = 36
_PATCH, _BOXES, _END, _TILE, _SOUND, _PICKED_PATCH, _CALIBRATION, _PARITY, _NAMED_BOXES, _SLICES = range(1, 11)
_SPAN_PARITY, _FRAME_IDS = 11, 12
_TRY_SHIFT = 14
"""From stream 3 on, an index's two highest bits tell a packet's resendings from it, and from each other."""
_UNIT_FLAG = _REFRESH_FLAG = 0x80
_VIEWS_MASK, _CUTS_SHIFT, CUT_COUNTS = 3, 2, 32
_MOST_BOX_SHARE = 1 / 3
_NO_TEXT = 2**16 - 1
_LARGEST_PATCH_BLOCKS = 16
_ROW = struct.Struct("<BH")
_PARITY_FIELDS = struct.Struct("<BB")
_PICK_FIELDS = struct.Struct("<BB")
_PLACE = struct.Struct("<HH")
_PATCH_FIELDS = struct.Struct("<HHBIH")
_PICKED_ROW = struct.Struct(_ROW.format + _PATCH_FIELDS.format[1:] + _PICK_FIELDS.format[1:])
_TILE_FIELDS = struct.Struct("<BBHHHI")
_SOUND_FIELDS = struct.Struct("<IqHHH")
_SLICES_FIELDS = struct.Struct("<BB")
_UNIT = struct.Struct("<BHH")
_BOX = struct.Struct("<BBHHHH")
CHECKSUM_BYTES = 4
_START = struct.Struct("<2sBBIHHB")
"""The magic, version, type, stream id, index, count, and the length of the rest of the header."""
_PLACE_AT, _OLD_PLACE_AT, _OLD_BODY_AT = 8, 28, 32
_USUAL_START_BYTES = 28
FULL_PACKET_BYTES = MAX_PACKET_BYTES - _TAG_ROOM_BYTES
_MAX_BODY_BYTES = FULL_PACKET_BYTES - _START.size - MAX_HEADER_BYTES - CHECKSUM_BYTES - _PARITY_FIELDS.size - _ROW.size
"""So that a parity packet can hold any other."""
LONGEST_USUAL_BYTES = FULL_PACKET_BYTES - _START.size - MAX_HEADER_BYTES + _USUAL_START_BYTES
"""The longest packet, by `sent_bytes`."""
MAX_CODED_BYTES = _MAX_BODY_BYTES - _PATCH_FIELDS.size - _PICK_FIELDS.size - MAX_PATCH_SQUARES // 8
MAX_SLICES_BYTES = _MAX_BODY_BYTES - 19
"""So that parity over several frames can hold one too, with its frame's time."""
UNKNOWN_COUNT = 0
"""Stands for the count of packets in those that leave while the rest of their frame is being coded."""
MAX_SPAN_FRAMES = 12
MAX_CUE_BYTES = _MAX_BODY_BYTES - _SOUND_FIELDS.size
MAX_TILE_CELLS = (_MAX_BODY_BYTES - _TILE_FIELDS.size) // 3


class BadPacketError(SemlinkError):
    """These bytes are damaged, or were never a packet."""


class NewerStreamError(SemlinkError):
    """The packet is whole, but from a later format."""


class PictureBody:
    """Part of a frame's picture. This is all that the wire knows of any codec's."""

    views: int = 2
    is_refresh: bool = True
    """Whether its frame needs no earlier one."""

    @property
    def layout(self) -> tuple[int, ...]:
        """What all the parts of one picture must agree on."""
        return ()

    def share(self, header: FrameHeader) -> float:
        """How much of the picture it claims. A frame's shares add up to 1 at most, which bounds a decoder's work."""
        return 0

    def coded_size(self, header: FrameHeader) -> tuple[int, int]:
        """The width and height to which a view was shrunk."""
        return header.width, header.height


@dataclass(frozen=True)
class Patch(PictureBody):
    """A run of blocks in the coding order."""

    step: int
    key_step: int
    patch_blocks: int
    """The side of the squares that the coding order visits."""
    first_block: int
    block_count: int
    coded: bytes
    squares: bytes | None = None
    """A bit for each square from that of the first block on, set if the run visits it. None visits every one."""
    views: int = 2
    """1 if the stream has only a left view."""
    shrink: int = 0
    """How much the views were shrunk before they were cut into blocks. `shrunk_size` gives the result."""

    @property
    def layout(self) -> tuple[int, ...]:
        # Each size of square would cost the decoder a coding order of its own.
        return self.patch_blocks, self.shrink

    def share(self, header: FrameHeader) -> float:
        return self.block_count / 2 / math.prod(grid_shape(*self.coded_size(header)))

    def coded_size(self, header: FrameHeader) -> tuple[int, int]:
        return shrunk_size(header.width, header.height, self.shrink)


@dataclass(frozen=True)
class Tile(PictureBody):
    """A run of the `paper` preset's raw latents, row by row through a rectangle."""

    plane: int
    """0 for the global latents, 1 for the key areas'."""
    view: int
    x: int
    y: int
    width: int
    first: int
    """The place in the rectangle at which the run starts."""
    cells: bytes
    """Three bytes each."""


@dataclass(frozen=True)
class KeyAreas:
    boxes: tuple[tuple[int, Box], ...]
    """Each with its view: 0 left, 1 right."""


@dataclass(frozen=True)
class SoundCues:
    """A run of video features, from which the receiver generates sound."""

    features_id: int
    time_us: int
    """The capture time of the first."""
    text_number: int
    """Names the prompt that goes with them."""
    text: str | None
    """That prompt, in some of the packets."""
    width: int
    rows: bytes
    """Signed bytes, `width` for each frame."""


@dataclass(frozen=True)
class FrameIds:
    """The names of the left and the right view's coordinate frames."""

    names: tuple[str, str]


@dataclass(frozen=True)
class End:
    """The transmitter has finished. The header's number is its count of frames."""


@dataclass(frozen=True)
class Parity:
    """A row of the erasure code over `count` packets, from this one's index on. It is not counted among a frame's."""

    count: int
    row: int
    data: bytes


@dataclass(frozen=True)
class SpanParity:
    """A row of the erasure code over this packet's frame and those just before it. It is not counted either."""

    earlier_counts: tuple[int, ...]
    """Of those frames' packets, oldest first."""
    row: int
    data: bytes


Standing = Calibration | FrameIds
"""Each holds until the next of its kind."""
Companion = KeyAreas | SoundCues | Standing
"""What travels with a picture."""


@dataclass(frozen=True)
class Slices(PictureBody):
    """Part of a predicted frame: H.264's units, and small bodies that share their packet to spare its header."""

    halves: int
    """Twice the factor by which the views were shrunk."""
    views: int
    is_refresh: bool
    """Whether the frame needs no earlier one."""
    units: tuple[tuple[int, int, bytes], ...] = ()
    """Each with its view, its count of macroblocks, and its bytes with no start code."""
    companions: tuple[Companion, ...] = ()
    cuts: int = 0
    """How often the scene has changed at a stroke, modulo `CUT_COUNTS`. It tells of a cut in a frame that was lost."""

    def coded_size(self, header: FrameHeader) -> tuple[int, int]:
        factor = max(self.halves, 1) / 2
        return math.ceil(header.width / factor), math.ceil(header.height / factor)


Body = Patch | Tile | Slices | Companion | End | Parity | SpanParity


@dataclass(frozen=True)
class Packet:
    header: FrameHeader
    index: int
    count: int
    """The packets in this frame, of all types but parity; or `UNKNOWN_COUNT`."""
    body: Body | None
    """None for a type that this release does not know."""
    row: bytes
    """The body as parity sees it."""
    is_resent: bool = False
    version: int = STREAM_VERSION


def key_area_bodies(boxes: StereoBoxes, frame_bytes: int = 2**20) -> list[KeyAreas]:
    """The boxes must already lie on whole pixels inside the view. The last are left out if they would crowd a frame."""
    most = int(_MOST_BOX_SHARE * frame_bytes / _BOX.size / 2)
    listed = tuple((view, box) for view, view_boxes in enumerate(boxes) for box in view_boxes[:most])
    names = len(numbered_labels(box for _, box in listed)) - len(LABELS)
    name_bytes = 1 + MAX_LABEL_BYTES
    per_packet = max((_MAX_BODY_BYTES - names * name_bytes) // _BOX.size, _MAX_BODY_BYTES // (_BOX.size + name_bytes))
    return [KeyAreas(listed[start : start + per_packet]) for start in range(0, len(listed), per_packet)]


def numbered_labels(boxes: Iterable[Box]) -> list[str]:
    """The four that every receiver knows, and then these boxes' others."""
    return list(dict.fromkeys([*LABELS, *(box.label for box in boxes)]))


def label_bytes(labels: Sequence[str]) -> bytes:
    """Each name past the known four, after its length."""
    return b"".join(bytes([len(name)]) + name for name in map(str.encode, labels[len(LABELS) :]))


def parse_labels(data: bytes, count: int) -> tuple[list[str], bytes]:
    """Return `count` labels, the known four among them, and the bytes that follow."""
    labels = list(LABELS)
    for _ in range(count - len(LABELS)):
        labels.append(data[1 : 1 + data[0]].decode())
        data = data[1 + data[0] :]
    return labels, data


def packed_slices(
    empty: Slices, units: Iterable[tuple[int, int, bytes]], companions: Iterable[Companion]
) -> list[Body]:
    """Put each in the first packet that has room for it. A companion that fits none has a packet of its own."""
    packed: list[Slices] = []
    rooms_bytes: list[int] = []
    alone: list[Body] = []
    for item in (*companions, *units):
        size_bytes = _UNIT.size + len(item[2]) if isinstance(item, tuple) else len(body_row(item))
        if size_bytes > (most_bytes := MAX_SLICES_BYTES - _SLICES_FIELDS.size) and not isinstance(item, tuple):
            alone.append(item)
            continue
        place = next((place for place, room in enumerate(rooms_bytes) if room >= size_bytes), len(packed))
        if place == len(packed):
            packed.append(empty)
            rooms_bytes.append(most_bytes)
        body, rooms_bytes[place] = packed[place], rooms_bytes[place] - size_bytes
        if isinstance(item, tuple):
            packed[place] = replace(body, units=(*body.units, item))
        else:
            packed[place] = replace(body, companions=(*body.companions, item))
    return [*alone, *packed]


def contents(body: Body | None) -> tuple[Body | None, ...]:
    """The body, and any that share its packet."""
    return (body, *body.companions) if isinstance(body, Slices) else (body,)


def sent_bytes(bodies: Sequence[Body]) -> int:
    """With headers of the usual length."""
    return len(bodies) * (_USUAL_START_BYTES + CHECKSUM_BYTES) + sum(map(_body_size_bytes, bodies))


def header_extra_bytes(header: FrameHeader) -> int:
    """What each packet with this header takes beyond `sent_bytes`."""
    return _START.size + len(header_bytes(header)) - _USUAL_START_BYTES


def _body_size_bytes(body: Body) -> int:
    if isinstance(body, Patch) and body.squares is not None:
        # Rate control asks this of every patch at every try.
        return _PATCH_FIELDS.size + _PICK_FIELDS.size + len(body.squares) + len(body.coded)
    return len(body_row(body)) - _ROW.size


def frame_packets(header: FrameHeader, bodies: Sequence[Body]) -> list[bytes]:
    return row_packets(header, len(bodies), enumerate(map(body_row, bodies)))


def body_row(body: Body) -> bytes:
    """The body after its type and length."""
    if isinstance(body, Patch) and (squares := body.squares) is not None:
        # Nearly all of a frame, so it is packed in one call.
        size = _PICKED_ROW.size - _ROW.size + len(squares) + len(body.coded)
        fields = body.step, body.key_step, body.patch_blocks, body.first_block, body.block_count
        form = body.views | body.shrink << 2
        return _PICKED_ROW.pack(_PICKED_PATCH, size, *fields, form, len(squares)) + squares + body.coded
    kind, data = _body_bytes(body)
    return _ROW.pack(kind, len(data)) + data


def packet_bytes(header: FrameHeader, index: int, count: int, row: bytes) -> bytes:
    """Any padding after the row's body is left out."""
    return row_packets(header, count, [(index, row[: _ROW.size + _ROW.unpack_from(row)[1]])])[0]


def row_packets(header: FrameHeader, count: int, rows: Iterable[tuple[int, bytes]]) -> list[bytes]:
    """Each row comes with its index, and has no padding."""
    fields, stream_id, start, body = header_bytes(header), header.stream_id, _START.pack, slice(_ROW.size, None)
    packets = [
        start(MAGIC, STREAM_VERSION, row[0], stream_id, index, count, len(fields)) + fields + row[body]
        for index, row in rows
    ]
    return [packet + checksum(packet) for packet in packets]


def is_intact(data: bytes) -> bool:
    return (
        _START.size + CHECKSUM_BYTES <= len(data) <= MAX_PACKET_BYTES
        and data.startswith(MAGIC)
        and checksum(data[:-CHECKSUM_BYTES]) == data[-CHECKSUM_BYTES:]
    )


def left_early(packet: bytes) -> bool:
    return bool(_START.unpack_from(packet)[5] == UNKNOWN_COUNT)


def is_end(packet: bytes) -> bool:
    return packet[3] == _END


def can_be_resent(packet: bytes) -> bool:
    """Whether its transmitter heeds requests."""
    return packet[2] >= 3


def packet_place(packet: bytes) -> tuple[FrameHeader, int | None]:
    """The header and the index of one of our own packets, with no look at its body. Parity has no index."""
    _, _, kind, stream_id, index, _, length = _START.unpack_from(packet)
    header = parse_header(stream_id, packet[_START.size : _START.size + length])
    return header, None if kind in (_PARITY, _SPAN_PARITY) else index


def is_refresh(packet: bytes) -> bool:
    """Whether one of our own packets holds part of a picture that needs no earlier one."""
    return isinstance(body := parse_packet(packet).body, PictureBody) and body.is_refresh


def resent(packet: bytes, resendings: int) -> bytes:
    """The packet with a checksum of its own, so that a report says which of its sendings came."""
    data = bytearray(packet[:-CHECKSUM_BYTES])
    index, count = _PLACE.unpack_from(data, _PLACE_AT)
    _PLACE.pack_into(data, _PLACE_AT, index | (1 + (resendings - 1) % 3) << _TRY_SHIFT, count)
    return bytes(data) + checksum(bytes(data))


def parse_packet(data: bytes) -> Packet:
    """Every field of the result is within its limits, whatever the bytes were."""
    if not is_intact(data):
        raise BadPacketError("This is not a semlink packet, or it is damaged.")
    _, version, kind, stream_id, index, count, length = _START.unpack_from(data)
    if version > STREAM_VERSION:
        raise NewerStreamError(
            f"The stream has format {version}, and this release reads {STREAM_VERSION}. Upgrade semlink."
        )
    body_at = _START.size + length if version >= 4 else _OLD_BODY_AT
    if body_at > len(data) - CHECKSUM_BYTES:
        raise BadPacketError("The packet's header is cut off.")
    payload = data[body_at:-CHECKSUM_BYTES]
    try:
        if version >= 4:
            header = parse_header(stream_id, data[_START.size : body_at])
        else:
            header, (index, count) = parse_old_header(data[4:_OLD_PLACE_AT]), _PLACE.unpack_from(data, _OLD_PLACE_AT)
        body = _parse_body(kind, payload, header)
    except UnknownCodingError as error:
        raise NewerStreamError("The stream has a coding that this release does not know. Upgrade semlink.") from error
    except (struct.error, IndexError, ValueError, SemlinkError) as error:
        raise BadPacketError("The packet is malformed.") from error
    tries, index = divmod(index, 1 << _TRY_SHIFT) if can_be_resent(data) else (0, index)
    is_early = count == UNKNOWN_COUNT and version >= 4 and isinstance(body, Slices | Companion)
    if not index < (MAX_FRAME_PACKETS - 1 if is_early and header.coding.is_predicted else count) <= MAX_FRAME_PACKETS:
        raise BadPacketError("The packet's place is out of range.")
    if isinstance(body, Parity) and index + body.count > count:
        raise BadPacketError("The parity covers more packets than the frame has.")
    if isinstance(body, SpanParity) and count + sum(body.earlier_counts) > MAX_DATA_ROWS:
        raise BadPacketError("The parity covers more packets than its code can.")
    return Packet(header, index, count, body, _ROW.pack(kind, len(payload)) + payload, tries > 0, version)


def parse_key_areas(row: bytes) -> KeyAreas:
    """Of `body_row`."""
    try:
        if row[0] in (_BOXES, _NAMED_BOXES):
            return _parse_key_areas(row[0], row[_ROW.size :])
    except (struct.error, IndexError, ValueError) as error:
        raise BadPacketError("The boxes are malformed.") from error
    raise BadPacketError("These are not boxes.")


def checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(CHECKSUM_BYTES, "little")


def _body_bytes(body: Body) -> tuple[int, bytes]:
    if isinstance(body, Patch):
        fields = _PATCH_FIELDS.pack(body.step, body.key_step, body.patch_blocks, body.first_block, body.block_count)
        return _PATCH, fields + body.coded
    if isinstance(body, Parity):
        return _PARITY, _PARITY_FIELDS.pack(body.count, body.row) + body.data
    if isinstance(body, SpanParity):
        return _SPAN_PARITY, bytes([len(body.earlier_counts), body.row, *body.earlier_counts]) + body.data
    if isinstance(body, Calibration):
        return _CALIBRATION, np.array([body.left, body.right], "<f4").tobytes()
    if isinstance(body, FrameIds):
        left, right = (name.encode() for name in body.names)
        return _FRAME_IDS, bytes([len(left)]) + left + right
    if isinstance(body, Slices):
        fields = bytes([body.halves, body.views | body.cuts << _CUTS_SHIFT | _REFRESH_FLAG * body.is_refresh])
        units = (_UNIT.pack(_UNIT_FLAG | view, len(data), count) + data for view, count, data in body.units)
        return _SLICES, b"".join([fields, *units, *map(body_row, body.companions)])
    if isinstance(body, Tile):
        return _TILE, _TILE_FIELDS.pack(body.plane, body.view, body.x, body.y, body.width, body.first) + body.cells
    if isinstance(body, KeyAreas):
        labels = numbered_labels(box for _, box in body.boxes)
        boxes = b"".join(
            _BOX.pack(2 * labels.index(box.label) + view, round(255 * box.score), *map(int, box.corners))
            for view, box in body.boxes
        )
        names = label_bytes(labels)
        return (_NAMED_BOXES, bytes([len(labels)]) + names + boxes) if names else (_BOXES, boxes)
    if isinstance(body, SoundCues):
        text = (body.text or "").encode()
        text_bytes = _NO_TEXT if body.text is None else len(text)
        fields = _SOUND_FIELDS.pack(body.features_id, body.time_us, body.text_number, text_bytes, body.width)
        return _SOUND, fields + text + body.rows
    return _END, b""


def _parse_body(kind: int, body: bytes, header: FrameHeader) -> Body | None:
    if kind in (_PATCH, _PICKED_PATCH):
        return _parse_patch(body, header, is_picked=kind == _PICKED_PATCH)
    if kind == _PARITY:
        count, row = _PARITY_FIELDS.unpack_from(body)
        if not (1 <= count <= MAX_DATA_ROWS and row < MAX_PARITY_ROWS and len(body) >= _PARITY_FIELDS.size + _ROW.size):
            raise BadPacketError("The parity is out of range.")
        return Parity(count, row, body[_PARITY_FIELDS.size :])
    if kind == _SPAN_PARITY:
        (earlier, row), rest = _PARITY_FIELDS.unpack_from(body), body[_PARITY_FIELDS.size :]
        if not (earlier < min(MAX_SPAN_FRAMES, header.number + 1, len(rest)) and row < MAX_PARITY_ROWS):
            raise BadPacketError("The parity is out of range.")
        return SpanParity(tuple(rest[:earlier]), row, rest[earlier:])
    if kind == _CALIBRATION:
        return Calibration(*np.frombuffer(body, "<f4").reshape(2, 3, 4).tolist())
    if kind == _FRAME_IDS:
        return FrameIds((body[1 : 1 + body[0]].decode(), body[1 + body[0] :].decode()))
    if kind == _TILE:
        tile = Tile(*_TILE_FIELDS.unpack_from(body), cells=body[_TILE_FIELDS.size :])  # type: ignore[misc]
        is_whole = tile.width and tile.cells and not len(tile.cells) % 3
        if max(tile.plane, tile.view) > 1 or not (is_whole and size_is_codable(header.width, header.height)):
            raise BadPacketError("The tile is out of range.")
        return tile
    if kind in (_BOXES, _NAMED_BOXES):
        return _parse_key_areas(kind, body)
    if kind == _SLICES:
        return _parse_slices(body, header)
    if kind == _SOUND:
        return _parse_cues(body)
    return End() if kind == _END else None


def _parse_key_areas(kind: int, body: bytes) -> KeyAreas:
    labels, body = parse_labels(body[1:], body[0]) if kind == _NAMED_BOXES else (list(LABELS), body)
    boxes = []
    for code, score, x0, y0, x1, y1 in _BOX.iter_unpack(body):
        boxes.append((code % 2, Box(x0, y0, x1, y1, labels[code // 2], score / 255)))
    return KeyAreas(tuple(boxes))


def _parse_patch(body: bytes, header: FrameHeader, *, is_picked: bool) -> Patch:
    step, key_step, patch_blocks, first_block, block_count = _PATCH_FIELDS.unpack_from(body)
    coded, squares, views, shrink = body[_PATCH_FIELDS.size :], None, 2, 0
    if is_picked:
        views, length = _PICK_FIELDS.unpack_from(coded)
        squares, coded = coded[_PICK_FIELDS.size :][:length], coded[_PICK_FIELDS.size + length :]
        shrink, views = divmod(views, 4)
        if not (views in (1, 2) and len(squares) == length <= MAX_PATCH_SQUARES // 8 and squares[0] & 1):
            raise BadPacketError("The patch's squares are out of range.")
    rows, columns = grid_shape(*(size := shrunk_size(header.width, header.height, shrink)))
    if not (
        size_is_codable(*size)
        and min(step, key_step) >= SMALLEST_STEP
        and 1 <= patch_blocks <= _LARGEST_PATCH_BLOCKS
        and first_block + (1 if is_picked else block_count) <= 2 * rows * columns
    ):
        raise BadPacketError("The patch is out of range.")
    return Patch(step, key_step, patch_blocks, first_block, block_count, coded, squares, views, shrink)


def _parse_slices(body: bytes, header: FrameHeader) -> Slices:
    halves, flags = _SLICES_FIELDS.unpack_from(body)
    views, start, units, companions = flags & _VIEWS_MASK, _SLICES_FIELDS.size, [], []
    while start < len(body):
        kind, length = _ROW.unpack_from(body, start)
        first = start + (_UNIT.size if kind & _UNIT_FLAG else _ROW.size)
        item = body[first : first + length]
        if kind & _UNIT_FLAG:
            units.append((kind & ~_UNIT_FLAG, _UNIT.unpack_from(body, start)[2], item))
        elif kind != _SLICES and isinstance(inner := _parse_body(kind, item, header), Companion):
            companions.append(inner)
        start = first + length
    if start > len(body) or views not in (1, 2) or any(view >= views for view, *_ in units):
        raise BadPacketError("The slices are out of range.")
    cuts = (flags >> _CUTS_SHIFT) % CUT_COUNTS
    return Slices(halves, views, bool(flags & _REFRESH_FLAG), tuple(units), tuple(companions), cuts)


def _parse_cues(body: bytes) -> SoundCues:
    features_id, time_us, text_number, text_bytes, width = _SOUND_FIELDS.unpack_from(body)
    rows_start = _SOUND_FIELDS.size + text_bytes % _NO_TEXT
    text = None if text_bytes == _NO_TEXT else body[_SOUND_FIELDS.size : rows_start].decode(errors="replace")
    if not width or not (rows := body[rows_start:]) or len(rows) % width:
        raise BadPacketError("The sound's features are cut off.")
    return SoundCues(features_id, time_us, text_number, text, width, rows)

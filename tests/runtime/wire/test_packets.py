import zlib
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from semlink.runtime import Box, Calibration
from semlink.runtime.wire.packets import (
    FULL_PACKET_BYTES,
    MAX_CODED_BYTES,
    MAX_PACKET_BYTES,
    BadPacketError,
    End,
    FrameHeader,
    KeyAreas,
    NewerStreamError,
    Parity,
    Patch,
    frame_packets,
    key_area_bodies,
    parse_packet,
    sent_bytes,
)
from semlink.runtime.wire.parity import Protection, protected_packets

HEADER = FrameHeader(stream_id=1, weights_id=2, number=3, time_us=-4, width=640, height=480)
PATCH = Patch(step=800, key_step=400, patch_blocks=6, first_block=5, block_count=7, coded=b"abc")
PICKED = replace(PATCH, squares=b"\x05\x01", views=1)
CALIBRATION = Calibration(np.eye(3, 4), np.eye(3, 4) - np.eye(3, 4, 3) / 2)
BOXES = KeyAreas(((0, Box(1, 2, 30, 40, "cyclist", 1.0)), (1, Box(0, 0, 640, 480, "region", 0.2))))


def edited(packet, offset, replacement):
    """Change some bytes, and make the checksum good again."""
    body = packet[:offset] + replacement + packet[offset + len(replacement) : -4]
    return body + zlib.crc32(body).to_bytes(4, "little")


def test_every_type_comes_back_as_it_was_sent():
    bodies = [BOXES, PATCH, PICKED, CALIBRATION, Parity(2, 5, b"abcd"), End()]
    packets = frame_packets(HEADER, bodies)
    assert [(p.header, p.index, p.count, p.body) for p in map(parse_packet, packets)] == [
        (HEADER, index, 6, body) for index, body in enumerate(bodies)
    ]
    assert sent_bytes(bodies) == sum(map(len, packets))


def test_the_layout_is_the_documented_one():
    (packet,) = frame_packets(HEADER, [PATCH])
    assert packet[:-4] == bytes.fromhex(
        "534c 03 01 01000000 02000000 03000000 fcffffffffffffff 8002 e001 0000 0100 2003 9001 06 05000000 0700 616263"
    )
    assert frame_packets(HEADER, [PICKED])[0][32:-4] == bytes.fromhex("2003 9001 06 05000000 0700 01 02 0501 616263")


def test_the_fullest_packets_leave_room_for_a_tag():
    boxes = [Box(0, 0, 9, 9)] * 256
    bodies = [*key_area_bodies((boxes, boxes)), replace(PICKED, coded=bytes(MAX_CODED_BYTES), squares=b"\1" * 32)]
    assert max(map(len, protected_packets(HEADER, bodies, [], Protection(1)))) == FULL_PACKET_BYTES
    assert FULL_PACKET_BYTES <= MAX_PACKET_BYTES - 16


def test_every_flipped_bit_and_every_cut_is_noticed():
    (packet,) = frame_packets(HEADER, [PATCH])
    flipped = [
        (int.from_bytes(packet, "big") ^ 1 << bit).to_bytes(len(packet), "big") for bit in range(8 * len(packet))
    ]
    for damaged in flipped + [packet[:length] for length in range(len(packet))]:
        with pytest.raises(BadPacketError):
            parse_packet(damaged)


def test_a_later_type_is_skipped_and_a_later_version_is_named():
    (packet,) = frame_packets(HEADER, [PATCH])
    assert parse_packet(edited(packet, 3, b"\x77")).body is None
    with pytest.raises(NewerStreamError, match="Upgrade"):
        parse_packet(edited(packet, 2, b"\x04"))


@given(body=st.sampled_from([PATCH, BOXES]), offset=st.integers(3, 45), replacement=st.binary(min_size=1, max_size=8))
def test_whatever_parses_is_within_the_limits(body, offset, replacement):
    try:
        packet = parse_packet(edited(frame_packets(HEADER, [body])[0], offset, replacement))
    except BadPacketError:
        return
    width, height = packet.header.width, packet.header.height
    assert min(width, height) >= 64
    assert width * height <= 1920 * 1200
    assert packet.index < packet.count
    if isinstance(packet.body, Patch):
        assert packet.body.first_block + packet.body.block_count <= 2 * -(-width // 8) * -(-height // 8)

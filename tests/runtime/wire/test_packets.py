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
    PREDICTED,
    BadPacketError,
    End,
    FrameHeader,
    KeyAreas,
    NewerStreamError,
    Parity,
    Patch,
    frame_packets,
    header_extra_bytes,
    key_area_bodies,
    parse_packet,
    sent_bytes,
)
from semlink.runtime.wire.parity import Protection, protected_packets

HEADER = FrameHeader(stream_id=1, weights_id=2, number=3, time_ns=-4, width=640, height=480)
LONGEST = FrameHeader(1, 2**32 - 1, 2**32 - 1, 10**21, 640, 480, camera="x" * 24, skipped=2**39)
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
    assert sent_bytes(bodies) + 6 * header_extra_bytes(HEADER) == sum(map(len, packets))


def test_the_layout_is_the_documented_one():
    (packet,) = frame_packets(HEADER, [PATCH])
    assert packet[:-4] == bytes.fromhex(
        "534c 04 01 01000000 0000 0100 09 00 02 03 00 07 8005 e003 2003 9001 06 05000000 0700 616263"
    )
    assert frame_packets(HEADER, [PICKED])[0][22:-4] == bytes.fromhex("2003 9001 06 05000000 0700 01 02 0501 616263")


def test_the_fullest_packets_leave_room_for_a_tag():
    boxes = [Box(0, 0, 9, 9)] * 256
    bodies = [*key_area_bodies((boxes, boxes)), replace(PICKED, coded=bytes(MAX_CODED_BYTES), squares=b"\1" * 32)]
    assert max(map(len, protected_packets(LONGEST, bodies, [], Protection(1)))) == FULL_PACKET_BYTES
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
        parse_packet(edited(packet, 2, b"\x05"))
    with pytest.raises(NewerStreamError, match="Upgrade"):
        parse_packet(edited(packet, 13, b"\x02"))


@given(
    time_ns=st.integers(-(10**21), 10**21),
    number=st.integers(0, 2**32 - 1),
    source_number=st.integers(0, 2**40 - 1),
    camera=st.sampled_from(["", "rear", "Z" * 24]),
)
def test_a_header_keeps_its_numbers_time_and_camera_exactly(time_ns, number, source_number, camera):
    header = FrameHeader(9, 0, number, time_ns, 1280, 720, PREDICTED, camera, source_number - number)
    assert parse_packet(frame_packets(header, [BOXES])[0]).header == header


@pytest.mark.parametrize("camera", ["../x", "a/b", "a b", "<i>", "1st", "x" * 25, "é", "a\n"])
def test_a_camera_name_that_is_not_safe_in_a_path_is_refused(camera):
    with pytest.raises(BadPacketError):
        parse_packet(frame_packets(replace(HEADER, camera=camera), [PATCH])[0])


@given(body=st.sampled_from([PATCH, BOXES]), offset=st.integers(3, 45), replacement=st.binary(min_size=1, max_size=8))
def test_whatever_parses_is_within_the_limits(body, offset, replacement):
    try:
        packet = parse_packet(edited(frame_packets(HEADER, [body])[0], offset, replacement))
    except (BadPacketError, NewerStreamError):
        return
    width, height = packet.header.width, packet.header.height
    assert min(width, height) >= 64
    assert width * height <= 4096 * 2304
    assert packet.index < packet.count
    if isinstance(packet.body, Patch):
        assert packet.body.first_block + packet.body.block_count <= 2 * -(-width // 8) * -(-height // 8)

import math
import random
import struct

import pytest
from filler import slices
from hypothesis import given
from hypothesis import strategies as st
from semlink.runtime.wire.assembly import Assembler
from semlink.runtime.wire.erasure import parity_rows
from semlink.runtime.wire.packets import (
    LONGEST_USUAL_BYTES,
    MAX_SLICES_BYTES,
    NO_WEIGHTS,
    PREDICTED,
    FrameHeader,
    Parity,
    Slices,
    SpanParity,
    body_row,
    parse_packet,
)
from semlink.runtime.wire.repair.spans import SpanProtector


def sent(frames, share, fps=10, room_bytes=math.inf):
    protector = SpanProtector()
    headers = [
        FrameHeader(1, NO_WEIGHTS, number, round(1e9 * number / fps), 64, 64, PREDICTED, skipped=number**2)
        for number in range(len(frames))
    ]
    return [protector.packets(*frame, share, room_bytes, 0) for frame in zip(headers, frames, strict=True)]


def assembled(packets, *, timed):
    assembler, times_s = Assembler([NO_WEIGHTS]), [parse_packet(packet).header.time_s for packet in packets]
    frames = [
        f for p, time_s in zip(packets, times_s, strict=True) for f in assembler.push(p, time_s if timed else None)
    ]
    return frames + assembler.flush()


def parities(packets):
    return [body for packet in packets if isinstance(body := parse_packet(packet).body, Parity | SpanParity)]


@pytest.mark.parametrize("timed", [False, True])
def test_a_frame_that_is_lost_whole_comes_back_with_its_time_from_the_parity_of_later_ones(timed):
    bodies = [slices(2200, seed=number) for number in range(8)]
    packets = sent(bodies, 0.36)
    frames = assembled([packet for own in packets[:3] + packets[4:] for packet in own], timed=timed)
    assert [(frame.header.time_ns, frame.header.skipped, frame.all_of(Slices)) for frame in frames] == [
        (10**8 * number, number**2, own) for number, own in enumerate(bodies)
    ]


@given(seed=st.integers(0, 999), loss=st.floats(0, 0.5), timed=st.booleans())
def test_whatever_is_lost_frames_come_in_order_and_hold_only_what_was_sent(seed, loss, timed):
    draw = random.Random(seed)
    bodies = [slices(draw.randint(100, 4000), seed=number) for number in range(10)]
    frames = assembled([packet for own in sent(bodies, 0.3, 30) for packet in own if draw.random() > loss], timed=timed)
    assert (numbers := [frame.header.number for frame in frames]) == sorted(set(numbers))
    assert all(body == bodies[frame.header.number][index] for frame in frames for index, body in frame.bodies.items())


def test_the_layout_is_the_documented_one():
    bodies = [slices(2000), slices(900, seed=1)]
    packet = sent(bodies, 0.5)[1][-1]
    rows = [struct.pack("<II", 10**8 * n, n) + body_row(body) for n in (0, 1) for body in bodies[n]]
    assert (packet[3], packet[8:12] + packet[23:26]) == (11, bytes.fromhex("0000 0100 01 01 02"))
    assert packet[26:-4] == parity_rows(rows, 2)[1]


def test_the_longest_span_of_the_fullest_packets_fits_a_packet():
    fullest = Slices(2, 1, False, ((0, 1, bytes(MAX_SLICES_BYTES - 7)),))
    assert max(len(packet) for own in sent([[fullest]] * 20, 0.5, 120) for packet in own) <= LONGEST_USUAL_BYTES


@pytest.mark.parametrize("size_bytes", [300, 3000, 90_000])
def test_parity_takes_its_share_of_frames_of_any_size_and_never_more_than_the_room(size_bytes):
    packets = [packet for own in sent([slices(size_bytes)] * 30, 0.2) for packet in own]
    assert sum(len(body.data) + 40 for body in parities(packets)) / sum(map(len, packets)) == pytest.approx(
        0.2, abs=0.03
    )
    assert not any(map(parities, sent([slices(size_bytes)] * 9, 0.2, room_bytes=size_bytes + 100)))

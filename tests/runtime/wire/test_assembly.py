import math
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from semlink.runtime import Box, SemlinkError
from semlink.runtime.wire import assembly
from semlink.runtime.wire.assembly import MAX_WAITING_FRAMES, REORDER_WAIT_S, SILENCE_WAIT_S, Assembler
from semlink.runtime.wire.packets import (
    End,
    FrameHeader,
    KeyAreas,
    Parity,
    Patch,
    body_row,
    frame_packets,
    packet_bytes,
)
from semlink.runtime.wire.parity import Protection, protected_packets
from support import pushed

WEIGHTS = 0xABCD


def packets(number, stream=1, weights=WEIGHTS, bodies=None):
    patches = [Patch(800, 400, 6, first, 32, b"") for first in range(0, 128, 32)]
    return frame_packets(FrameHeader(stream, weights, number, 0, 64, 64), bodies or patches)


def summary(frames):
    return [(frame.header.number, len(frame.patches)) for frame in frames]


@pytest.fixture
def assembler():
    return Assembler([WEIGHTS])


def test_a_frame_leaves_with_its_last_packet_in_any_order(assembler):
    first, *rest = packets(70)
    assert pushed(assembler, [*reversed(rest), rest[0]]) == []
    assert summary(assembler.push(first)) == [(70, 4)]
    assert assembler.push(first) == []
    assert (assembler.counts.late, assembler.counts.lost) == (2, 0)


def test_packets_of_neighbouring_frames_may_interleave(assembler):
    mixed = [packet for both in zip(packets(0), packets(1), strict=True) for packet in both]
    assert summary(pushed(assembler, mixed)) == [(0, 4), (1, 4)]


def test_a_whole_frame_releases_the_broken_one_before_it(assembler):
    assert summary(pushed(assembler, packets(0)[1:] + packets(1))) == [(0, 3), (1, 4)]
    assert assembler.counts.lost == 1


def test_broken_frames_never_pile_up(assembler):
    frames = pushed(assembler, [packets(number)[0] for number in range(50)])
    assert summary(frames) == [(number, 1) for number in range(48)]
    assert summary(assembler.flush()) == [(48, 1), (49, 1)]


def test_the_end_of_a_stream_releases_what_waits(assembler):
    assert summary(pushed(assembler, packets(0)[1:] + packets(1, bodies=[End()]))) == [(0, 3)]
    assert assembler.ended


def test_a_restarted_transmitter_takes_over_and_stragglers_cannot_undo_that(assembler):
    frames = pushed(assembler, packets(9) + packets(0, stream=2) + packets(10) + packets(1, stream=2))
    assert summary(frames) == [(9, 4), (0, 4), (1, 4)]


def test_other_weights_are_an_error_at_first_but_cannot_stop_a_stream(assembler):
    foreign = packets(0, stream=7, weights=0x1234)
    assembler.push(foreign[0])
    with pytest.raises(SemlinkError, match=r"other weights \(00001234\).*0000abcd"):
        assembler.raise_if_foreign()
    assert summary(pushed(assembler, [*packets(0), *foreign, b"noise", *packets(1)])) == [(0, 4), (1, 4)]
    assembler.raise_if_foreign()
    assert assembler.counts.rejected == 6


def test_cameras_are_gathered_apart_and_the_link_ends_with_the_last(assembler):
    def sent(camera, number, bodies):
        return frame_packets(FrameHeader(0x100 + len(camera), WEIGHTS, number, 0, 64, 64, camera=camera), bodies)

    bodies = [Patch(800, 400, 6, 0, 1, b"")] * 2
    mixed = [each for pair in zip(sent("front", 0, bodies), sent("rear", 0, bodies), strict=True) for each in pair]
    frames = pushed(assembler, mixed + sent("front", 1, [End()]))
    assert [(frame.header.camera, frame.is_whole) for frame in frames] == [("front", True), ("rear", True)]
    assert not assembler.ended
    pushed(assembler, sent("rear", 1, [End()]))
    assert assembler.ended
    for count in range(20):
        assembler.push(sent(f"c{count}", 0, bodies)[0])
    assert len(assembler.flush()) == 8


def test_a_frame_cannot_claim_more_blocks_than_it_has(assembler):
    pushed(assembler, packets(0, bodies=[Patch(800, 400, 6, 0, 128, b"")] * 50))
    assert summary(assembler.flush()) == [(0, 1)]


def at(assembler, now_s, datagrams):
    return summary([frame for datagram in datagrams for frame in assembler.push(datagram, now_s)])


def test_given_the_time_a_frame_waits_for_a_packet_that_a_whole_frame_overtook(assembler):
    assert at(assembler, 0, packets(0)[1:] + packets(1)) == []
    assert at(assembler, 0.9 * REORDER_WAIT_S, packets(0)[:1]) == [(0, 4), (1, 4)]
    assert assembler.deadline_s == math.inf


def test_the_wait_is_bounded_and_what_comes_after_it_is_late(assembler):
    at(assembler, 0, packets(0)[1:])
    assert assembler.deadline_s == SILENCE_WAIT_S
    at(assembler, 0.1, packets(1))
    assert assembler.deadline_s == 0.1 + REORDER_WAIT_S
    assert summary(assembler.expire(assembler.deadline_s)) == [(0, 3), (1, 4)]
    assert at(assembler, 0.2, packets(0)[:1]) == []
    assert (assembler.counts.lost, assembler.counts.late) == (1, 1)


def test_noise_does_not_lengthen_the_wait(assembler):
    at(assembler, 0, packets(0)[1:])
    assert at(assembler, 0.9 * SILENCE_WAIT_S, [b"noise", packets(0)[1]]) == []
    assert at(assembler, SILENCE_WAIT_S, [b"noise"]) == [(0, 3)]


def test_a_frame_that_never_comes_is_waited_for_and_counted(assembler):
    assert at(assembler, 0, packets(0) + packets(2)) == [(0, 4)]
    assert summary(assembler.expire(REORDER_WAIT_S)) == [(2, 4)]
    assert assembler.counts.lost_frames == 1


def test_an_end_that_overtakes_the_last_frame_costs_nothing(assembler):
    assert at(assembler, 0, packets(0) + packets(2, bodies=[End()])) == [(0, 4)]
    assert not assembler.ended
    assert at(assembler, 0.01, packets(1)) == [(1, 4)]
    assert assembler.ended


def test_a_stream_comes_back_after_one_stray_packet_of_another(assembler):
    stream = packets(0) + packets(0, stream=2)[:1] + [packet for number in range(1, 5) for packet in packets(number)]
    assert summary(pushed(assembler, stream)) == [(0, 4), (0, 1), (3, 4), (4, 4)]


@given(st.randoms(use_true_random=False), st.integers(0, 2))
def test_any_order_with_repeats_and_covered_losses_gives_every_frame_whole(draw, lost):
    bodies = [Patch(800, 400, 6, first, 32, bytes([first + 1]) * first) for first in range(0, 128, 32)]
    assembler, datagrams = Assembler([WEIGHTS]), []
    for number in range(1, 4):
        sent = protected_packets(FrameHeader(1, WEIGHTS, number, 0, 64, 64), bodies, [], Protection(2))
        datagrams += draw.sample(sent, len(sent) - lost)
    datagrams += draw.choices(datagrams, k=5)
    draw.shuffle(datagrams)
    frames = [frame for datagram in packets(0, bodies=bodies) + datagrams for frame in assembler.push(datagram, 0)]
    assert [frame.header.number for frame in frames] == [0, 1, 2, 3]
    assert all(frame.bodies == dict(enumerate(bodies)) for frame in frames)


@pytest.mark.parametrize("now_s", [None, 0.0])
def test_neither_broken_nor_refused_frames_pile_up(assembler, now_s):
    too_many_blocks = Patch(800, 400, 6, 0, 999, b"", b"\1")
    for number in range(100):
        assembler.push(packets(number, bodies=[too_many_blocks] if number % 2 else None)[0], now_s)
        assert len(assembler._cameras[""]._waiting) <= MAX_WAITING_FRAMES
    assert assembler.counts.rejected == 50


def test_waiting_frames_share_one_limit_on_packets(assembler, monkeypatch):
    monkeypatch.setattr(assembly, "MAX_WAITING_PACKETS", 5)
    assert at(assembler, 0, packets(0)[1:] + packets(1)[1:]) == [(0, 3)]


def test_a_frame_holds_no_more_boxes_or_sizes_of_square_than_a_real_one(assembler):
    patch, boxes = Patch(800, 400, 6, 0, 1, b""), KeyAreas(((0, Box(0, 0, 9, 9)),) * 100)
    pushed(assembler, packets(0, bodies=[patch, replace(patch, patch_blocks=5), *[boxes] * 20]))
    (frame,) = assembler.flush()
    assert (len(frame.patches), frame.box_count, assembler.counts.rejected) == (1, 500, 16)


def test_false_parity_is_solved_once_for_each_group_and_groups_cannot_overlap(assembler, monkeypatch):
    solved, solve = [], assembly.missing_rows
    monkeypatch.setattr(assembly, "missing_rows", lambda *group: solved.append(group[0]) or solve(*group))
    header = FrameHeader(1, WEIGHTS, 0, 0, 64, 64)
    for row in range(64):
        for first, count in ((0, 2), (1, 2), (0, 3), (2, 2)):
            assembler.push(packet_bytes(header, first, 200, body_row(Parity(count, row, b"\1\1\0"))))
    assembler.flush()
    assert solved == [range(2), range(2, 4)]

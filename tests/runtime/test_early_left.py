"""A pair's left view leaves while the right is coded, and is decoded as it arrives."""

import math
import threading
from dataclasses import replace

import numpy as np
import pytest
import skimage.data
from semlink.runtime import Box, Receiver, StereoPair, Transmitter, receive, transmit
from semlink.runtime.codec.predicted.h264.decoder import Decoder
from semlink.runtime.codec.predicted.h264.x264 import X264
from semlink.runtime.codec.protocol import WHOLE, Allowed
from semlink.runtime.wire.assembly import Assembler
from semlink.runtime.wire.packets import NO_WEIGHTS, left_early, packet_bytes, parse_packet

LEFT, RIGHT, _ = skimage.data.stereo_motorcycle()
PAIRS = [StereoPair(*(view[100 + n :][:192, 2 * n :][:, :320] for view in (LEFT, RIGHT))) for n in range(8)]
SETTINGS = {"bitrate": "800k", "coding": "predicted", "detector": "none", "regions": [Box(60, 40, 200, 150)]}


def coded(expected_loss=0, send_early=lambda packets: None):
    with Transmitter(**SETTINGS, expected_loss=expected_loss) as sender:
        return [sender.code(sender.stamped(pair), sender.settings, send_early=send_early) for pair in PAIRS]


@pytest.fixture(scope="module")
def frames():
    frames = coded()
    assert [any(map(left_early, packets)) for packets in frames[-4:]] == [True] * 4
    return frames


def shown(frames, *, anticipates, allowed=WHOLE):
    found = []
    with Receiver() as receiver:
        for packet in (packet for packets in frames for packet in packets):
            found += [receiver.rebuilder.decode(frame)(allowed) for frame in receiver.assembler.push(packet)]
            if anticipates:
                receiver.rebuilder.anticipate()
        assert receiver.assembler.counts.rejected == 0
    return [(frame.left, frame.right, frame.lost_fraction) for frame in found]


def test_the_left_view_leaves_before_the_right_is_coded_but_never_of_a_refresh(monkeypatch):
    order, code = [], X264.code
    monkeypatch.setattr(X264, "code", lambda *given, **more: order.append("view") or code(*given, **more))
    first, *_, last = coded(send_early=order.append)
    assert order[-3:] == ["view", list(filter(left_early, last)), "view"]
    views = [{view for view, _, _ in parse_packet(packet).body.units} for packet in last]
    assert views == [{0} if left_early(packet) else {1} for packet in last]
    assert not any(map(left_early, first))


@pytest.mark.parametrize("allowed", [WHOLE, Allowed(10, 10), Allowed(10, 0)])
def test_starting_early_changes_no_pixel(frames, allowed):
    early = shown(frames, anticipates=True, allowed=allowed)
    assert len(early) == len(PAIRS)
    np.testing.assert_equal(early, shown(frames, anticipates=False, allowed=allowed))


@pytest.mark.parametrize("lost", [np.s_[-1:], np.s_[0:1], np.s_[1:], "right"])
def test_nor_does_it_when_packets_are_lost(frames, lost):
    holed = [list(packets) for packets in frames]
    del holed[-3][np.s_[sum(map(left_early, frames[-3])) :] if lost == "right" else lost]
    early = shown(holed, anticipates=True, allowed=Allowed(10, 10))
    assert early[-3][2] > 0
    np.testing.assert_equal(early, shown(holed, anticipates=False, allowed=Allowed(10, 10)))


def test_any_order_gives_the_frame_and_its_recording_has_the_count(frames):
    for seed in range(20):
        assembler, order = Assembler([NO_WEIGHTS]), np.random.default_rng(seed).permutation(len(frames[-1]))
        *before, (frame,) = [assembler.push(frames[-1][index]) for index in order]
        assert not any(before)
        assert {parse_packet(packet).count for packet in frame.packets()} == {len(frames[-1])}


def test_all_that_follows_the_early_packets_is_asked_for(frames):
    assembler, early = Assembler([NO_WEIGHTS]), list(filter(left_early, frames[-1]))
    assembler.round_trip_s = 0.1
    assert not any(assembler.push(packet, 0.0) for packet in early)
    runs = assembler.wants(assembler.stream_id, 0.06).runs
    asked = {index for _, first, count in runs for index in range(first, first + count) if index < len(frames[-1])}
    assert asked == set(range(len(early), len(frames[-1])))


def test_a_count_that_the_early_packets_contradict_is_refused(frames):
    assembler, second, last = Assembler([NO_WEIGHTS]), frames[-1][1], parse_packet(frames[-1][-1])
    assembler.push(second)
    assert not assembler.push(packet_bytes(last.header, 0, 1, last.row))
    assert assembler.counts.rejected == 1


def test_parity_brings_an_early_packet_back():
    frames = coded(expected_loss=0.1)
    assert left_early(frames[-3][0])
    holed = [packets[1:] if packets is frames[-3] else packets for packets in frames]
    np.testing.assert_equal(shown(holed, anticipates=True), shown(frames, anticipates=False))


def test_a_live_link_does_both(monkeypatch):
    early, decode_early, received, threads = [], Decoder.decode_early, [], []
    monkeypatch.setattr(Decoder, "decode_early", lambda self, units: early.append(1) or decode_early(self, units))

    def send(link):
        pairs = [replace(pair, time_s=number / 10) for number, pair in enumerate(PAIRS)]
        threads.append(threading.Thread(target=transmit, args=(Transmitter(**SETTINGS), pairs, link)))
        threads[0].start()

    receiver = Receiver(finish_ms=math.inf)
    receive(receiver, "udp://127.0.0.1:0", on_listening=send, on_frame=received.append)
    threads[0].join()
    assert early
    assert {frame.lost_fraction for frame in received} == {0}
    assert receiver.assembler.counts.rejected == 0

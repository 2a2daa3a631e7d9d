"""What every codec must do. A new one joins by adding a row to CODECS."""

import numpy as np
import pytest
from semlink.engines.backend import open_backend
from semlink.runtime import Box, Calibration, Receiver, Transmitter
from semlink.runtime.codec.protocol import HURRIED, WHOLE
from semlink.runtime.support.psnr import psnr_db
from semlink.runtime.wire.packets import checksum
from support import pushed, skip_without, stereo_pair

CODECS = ["independent", "predicted", pytest.param("paper", marks=pytest.mark.long)]
BOXES = (Box(20, 10, 90, 60, "vehicle", 0.8),), (Box(14, 10, 84, 60, "forklift"),)
CALIBRATION = Calibration(np.eye(3, 4), np.eye(3, 4) - np.eye(3, 4, 3) / 2)
PAIRS = [stereo_pair(157, 91, number) for number in range(4)]


@pytest.fixture(scope="module", params=CODECS)
def link(request, tmp_path_factory, int8):
    """A backend, the packets of each of four frames, and the least quality that they must have."""
    backend, coding, least_db = int8, request.param, 28
    if coding == "paper":
        skip_without("torch")
        from semlink.export.bundling import export_parts

        export_parts(folder := tmp_path_factory.mktemp("paper") / "b", (), "paper", part="link", untrained=True)
        backend, coding, least_db = open_backend(bundle=folder), "independent", 0
    transmitter = Transmitter(bitrate=4e5, coding=coding, expected_loss=0, backend=backend)
    sent = [transmitter.encode(pair.left, pair.right, boxes=BOXES, calibration=CALIBRATION) for pair in PAIRS]
    return backend, sent, least_db


def received(backend, sent):
    receiver = Receiver(backend=backend)
    return [frame for packets in sent for frame in pushed(receiver, packets)] + receiver.flush()


def test_each_frame_comes_out_with_its_last_packet_and_all_that_it_was_sent_with(link):
    backend, sent, least_db = link
    receiver = Receiver(backend=backend)
    for number, (pair, packets) in enumerate(zip(PAIRS, sent, strict=True)):
        assert max(map(len, packets)) <= 1164
        assert pushed(receiver, packets[:-1]) == []
        (frame,) = receiver.push(packets[-1])
        assert (frame.number, frame.time_s, frame.lost_fraction) == (number, number / 10, 0)
        assert (frame.boxes, frame.calibration, frame.right.shape) == (BOXES, CALIBRATION, pair.right.shape)
        assert min(psnr_db(pair.left, frame.left), psnr_db(pair.right, frame.right)) > least_db


def test_the_order_of_a_frames_packets_does_not_matter(link):
    backend, sent, _ = link
    forwards, backwards = received(backend, sent), received(backend, [packets[::-1] for packets in sent])
    np.testing.assert_array_equal(forwards[-1].right, backwards[-1].right)


def test_a_frame_that_is_decoded_and_never_finished_spoils_no_later_one(link):
    backend, sent, least_db = link
    receiver = Receiver(backend=backend)
    coded = [frame for packets in sent for packet in packets for frame in receiver.assembler.push(packet)]
    *_, hurried, last = map(receiver.rebuilder.decode, coded)
    assert psnr_db(PAIRS[-2].left, hurried(HURRIED).left) > least_db - 1
    np.testing.assert_array_equal(last(WHOLE).left, received(backend, sent)[-1].left)


def test_a_lost_packet_is_owned_up_to(link):
    backend, sent, _ = link
    frames = received(backend, [*sent[:-1], sent[-1][:-1]])
    assert [frame.lost_fraction > 0 for frame in frames] == [False, False, False, True]


def test_forged_bodies_raise_nothing_and_change_no_size(link):
    backend, sent, _ = link
    draw, receiver = np.random.default_rng(0), Receiver(backend=backend)
    for number in range(24):
        for packet in sent[number % len(sent)]:
            data = bytearray(packet[:-4])
            data[12:16] = number.to_bytes(4, "little")
            for place in draw.integers(32, min(len(data), draw.choice([64, 1200])), number // 4):
                data[place] = draw.integers(256)
            for frame in receiver.push(bytes(data) + checksum(data)):
                assert frame.left.shape == PAIRS[0].left.shape
    assert receiver.report()["packets"]["rejected"] > 0

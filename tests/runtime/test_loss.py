"""What a receiver makes of a stream that lost packets."""

import json
from functools import partial

import numpy as np
import pytest
from semlink.engines.bundle.bundle import MANIFEST
from semlink.runtime import Box, Calibration, Receiver, SemlinkError, Transmitter
from semlink.runtime.codec.concealment.blending import mended_by, plainly_mended
from semlink.runtime.codec.concealment.conceal import conceal
from semlink.runtime.support.psnr import psnr_db
from semlink.runtime.wire.packets import Parity, parse_packet
from support import pushed, stereo_pair

SIZE = 320, 192
BOXES = ((Box(96, 48, 192, 120, "vehicle"),),) * 2
CALIBRATION = Calibration(
    [[700, 0, 160, 0], [0, 700, 96, 0], [0, 0, 1, 0]], [[700, 0, 160, -350], [0, 700, 96, 0], [0, 0, 1, 0]]
)


@pytest.fixture(params=["plain", "concealer"])
def mend(request, int8):
    concealer = int8.runner(int8.bundle.stages()["concealer"])
    return plainly_mended if request.param == "plain" else partial(mended_by, concealer)


def received(receiver, packets):
    (frame,) = pushed(receiver, packets) + receiver.flush()
    return frame


def sent(backend, **settings):
    pair = stereo_pair(*SIZE)
    transmitter = Transmitter(ratio=8, backend=backend, **settings)
    return transmitter.encode(pair.left, pair.right, boxes=BOXES, calibration=CALIBRATION)


@pytest.mark.parametrize("expected_loss", [None, 0, 0.1, 0.4])
def test_parity_is_inside_the_budget(int8, expected_loss):
    packets = sent(int8, expected_loss=expected_loss)
    assert 0.9 <= sum(map(len, packets)) / (6 * SIZE[0] * SIZE[1] / 8) <= 1
    assert any(isinstance(parse_packet(packet).body, Parity) for packet in packets) == (expected_loss != 0)


def test_boxes_calibration_and_key_areas_outlive_the_loss_of_their_packets(int8):
    packets, receiver = sent(int8), Receiver(backend=int8)
    whole = received(Receiver(backend=int8), packets)
    kept = [data for data in packets if (each := parse_packet(data)).index > 2 or isinstance(each.body, Parity)]
    frame = received(receiver, kept)
    assert (frame.boxes, frame.calibration, frame.lost_fraction) == (BOXES, CALIBRATION, 0)
    np.testing.assert_array_equal(frame.left, whole.left)
    assert receiver.report()["packets"] == {"lost": 0, "recovered": 3, "late": 0, "rejected": 0}


def test_a_transmitter_that_is_told_the_loss_makes_all_of_it_good(int8):
    packets = sent(int8, expected_loss=0.3)
    frame = received(Receiver(backend=int8), [packet for number, packet in enumerate(packets) if number % 5])
    assert frame.lost_fraction == 0


def test_the_other_view_and_the_frame_before_each_improve_a_damaged_frame(int8):
    first, second = (stereo_pair(*SIZE, number) for number in range(2))
    transmitter = Transmitter(ratio=8, expected_loss=0, backend=int8)
    before, packets = (transmitter.encode(pair.left, pair.right, boxes=((), ())) for pair in (first, second))

    def quality_db(*, other_view, history):
        receiver = Receiver(backend=int8)
        receiver.rebuilder.decoder.conceals_from_other_view = other_view
        for frame in pushed(receiver, history):
            frame.left[:] = 0
        frame = received(receiver, [packet for number, packet in enumerate(packets) if number % 5])
        assert frame.lost_fraction == pytest.approx(0.2, abs=0.05)
        return psnr_db(np.stack([second.left, second.right]), np.stack([frame.left, frame.right]))

    neighbours_db = quality_db(other_view=False, history=[])
    assert neighbours_db > 21
    assert quality_db(other_view=True, history=[]) > neighbours_db + 0.5
    assert quality_db(other_view=False, history=before) > neighbours_db + 5


def test_the_concealer_beats_a_plain_blend_which_a_bundle_without_it_falls_back_on(int8, bundle_copy):
    manifest = json.loads((bundle_copy / MANIFEST).read_text())
    del manifest["has_concealer"]
    (bundle_copy / MANIFEST).write_text(json.dumps(manifest))
    receivers, pair = (Receiver(backend=int8), Receiver(bundle=bundle_copy)), stereo_pair(*SIZE)
    assert ["concealer" in each.report()["stage_precisions"] for each in receivers] == [True, False]
    qualities_db = []
    for lost in range(3):
        packets = [packet for number, packet in enumerate(sent(int8, expected_loss=0)) if number % 3 != lost]
        frames = [received(receiver, packets) for receiver in receivers]
        qualities_db.append([psnr_db(np.stack([pair.left, pair.right]), np.stack([f.left, f.right])) for f in frames])
    learnt_db, plain_db = np.mean(qualities_db, axis=0)
    assert learnt_db > plain_db + 0.2 > 20


def test_a_frame_before_from_another_scene_does_little_harm(mend):
    view, arrived = stereo_pair(*SIZE).left[None], np.random.default_rng(0).random((1, 8, 14)) > 0.2
    arrived = arrived.repeat(3, 1).repeat(3, 2)[:, :24, :40]
    holed = view * arrived.repeat(8, 1).repeat(8, 2)[..., None]
    befores = None, view[:, ::-1].copy()
    alone, misled = (psnr_db(view, conceal(holed, arrived, before, None, mend)) for before in befores)
    assert misled > alone - 0.5


@pytest.mark.parametrize("size", [(64, 64), (72, 1000), (1000, 64)])
@pytest.mark.parametrize("share", [0, 0.02, 0.9])
def test_concealment_keeps_what_arrived_and_a_flat_colour_at_any_size(size, share, mend):
    views = np.full((2, *size, 3), (10, 200, 90), np.uint8)
    arrived = np.random.default_rng(0).random((2, size[0] // 8, size[1] // 8)) < share
    holed = views * arrived.repeat(8, 1).repeat(8, 2)[..., None]
    filled = conceal(holed, arrived, views, lambda _: np.zeros((*arrived.shape, 2), np.float32), mend)
    assert np.abs(filled.astype(int) - views).max() <= 2


def test_a_camera_that_stands_still_gets_its_holes_back_as_they_were(mend):
    view = stereo_pair(*SIZE).left[None]
    arrived = (np.random.default_rng(0).random((1, 8, 14)) > 0.2).repeat(3, 1).repeat(3, 2)[:, :24, :40]
    assert psnr_db(view, conceal(view * arrived.repeat(8, 1).repeat(8, 2)[..., None], arrived, view, None, mend)) > 38


def test_one_camera_gets_one_views_budget_and_conceals_too(int8):
    left = stereo_pair(*SIZE).left
    packets = Transmitter(ratio=8, mono=True, expected_loss=0, backend=int8).encode(left, left)
    assert 0.9 <= sum(map(len, packets)) / (left.size / 8) <= 1
    whole, damaged = (received(Receiver(backend=int8), each) for each in (packets, packets[:3] + packets[4:]))
    assert (whole.right is whole.left, whole.lost_fraction) == (True, 0)
    assert psnr_db(left, whole.left) > 34
    assert 0 < damaged.lost_fraction < 0.1
    assert psnr_db(left, damaged.left) > 25


@pytest.mark.parametrize("expected_loss", [-0.1, 10, float("nan")])
def test_an_expected_loss_that_is_no_share_is_refused(int8, expected_loss):
    with pytest.raises(SemlinkError, match="share from 0 to"):
        Transmitter(expected_loss=expected_loss, backend=int8)

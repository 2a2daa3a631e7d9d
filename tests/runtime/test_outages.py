"""What a receiver shows when the scene changes while a one-way link is down, and when it only moves."""

import cv2
import numpy as np
import pytest
import skimage.data
from semlink.runtime import Receiver, Transmitter
from semlink.runtime.codec.concealment.conceal import Guide, conceal_guided
from semlink.runtime.codec.concealment.trust import CutCounter
from semlink.runtime.codec.protocol import HURRIED
from semlink.runtime.support.psnr import psnr_db

CUT = 10


@pytest.fixture(scope="module", params=[("predicted", "300k"), ("independent", "600k")], ids=lambda each: each[0])
def sent(request, int8):
    scenes = [cv2.resize(scene(), (400, 160)) for scene in (skimage.data.coffee, skimage.data.astronaut)]
    views = [scenes[number >= CUT][:, 2 * number :][:, :256].copy() for number in range(32)]
    coding, bitrate = request.param
    transmitter = Transmitter(bitrate=bitrate, coding=coding, mono=True, detector="none", backend=int8)
    return views, [transmitter.encode(view, view) for view in views]


@pytest.mark.parametrize(("first", "end"), [(0, 3), (CUT - 3, CUT + 3), (CUT, CUT + 1)])
def test_no_false_picture_is_shown_and_each_that_is_withheld_is_counted(sent, int8, first, end):
    (views, frames), receiver = sent, Receiver(backend=int8)
    came = [*frames[:first], frames[end][:1], *frames[end + 1 :]]
    coded = [each for packets in came for packet in packets for each in receiver.assembler.push(packet)]
    coded += receiver.assembler.flush()
    shown = [finish(HURRIED) for finish in map(receiver.rebuilder.decode, coded) if finish]
    assert min(psnr_db(views[frame.number], frame.left) for frame in shown) > 22
    assert shown[-1].number == len(views) - 1
    assert receiver.report()["withheld_frames"] == len(came) - len(shown) > 0


def panned(scene, count, step_px):
    wide = cv2.resize(scene(), (512, 160))
    wide = np.hstack([wide, wide[:, ::-1]] * 2)
    return [wide[:, step_px * number :][:, :256].copy() for number in range(count)]


def through_one_way(views, backend, is_lost):
    """The PSNR of each frame that is shown, and how many were withheld. `is_lost` takes a frame and a place in it."""
    transmitter = Transmitter(
        bitrate="400k", coding="predicted", expected_loss=0, mono=True, detector="none", backend=backend
    )
    receiver = Receiver(backend=backend)
    sent = [list(enumerate(transmitter.encode(view, view))) for view in views]
    came = [packet for frame, packets in enumerate(sent) for place, packet in packets if not is_lost(frame, place)]
    coded = [each for packet in came for each in receiver.assembler.push(packet)] + receiver.assembler.flush()
    shown = [finish(HURRIED) for finish in map(receiver.rebuilder.decode, coded) if finish]
    return [psnr_db(views[frame.number], frame.left) for frame in shown], receiver.report()["withheld_frames"]


@pytest.mark.parametrize("seed", [1, 2])
def test_ordinary_loss_in_a_fast_pan_withholds_nothing(int8, seed):
    views, draw = panned(skimage.data.astronaut, 30, 17), np.random.default_rng(seed)
    shown, withheld = through_one_way(views, int8, lambda frame, _: frame > 1 and draw.random() < 0.1)
    assert withheld == 0
    assert len(shown) >= 0.9 * len(views)
    frozen_db = psnr_db(views[0], views[2])
    assert frozen_db < min(shown) < shown[0] - 3


def test_a_pan_is_withheld_once_most_of_it_has_moved_into_view_unseen(int8):
    views = panned(skimage.data.astronaut, 24, 17)
    shown, withheld = through_one_way(views, int8, lambda frame, _: frame == 3)
    assert withheld > 0
    assert min(shown) > 13
    assert shown[-1] > 25


def test_a_cut_that_arrives_whole_is_shown_though_earlier_frames_were_damaged(int8):
    views = panned(skimage.data.astronaut, 8, 17) + panned(skimage.data.coffee, 4, 17)
    shown, withheld = through_one_way(views, int8, lambda frame, place: 3 < frame < 8 and place == 1)
    assert (len(shown), withheld) == (len(views), 0)


@pytest.mark.parametrize("step_px", [0, 17, 32])
def test_cuts_are_counted_and_motion_is_not(step_px):
    first, second = (panned(scene, 12, step_px) for scene in (skimage.data.astronaut, skimage.data.coffee))
    counter = CutCounter()
    counts = [counter(view[..., 1]) for view in (*first, second[0], *first[:3], *second)]
    assert counts == [0] * 12 + [1] + [2] * 3 + [3] * 12


def test_what_moves_into_a_view_that_is_wholly_lost_is_not_grey():
    before, flow = np.full((64, 96, 3), (200, 40, 20), np.uint8), np.full((8, 12, 2), (2, 0), np.float32)
    concealed = conceal_guided(np.zeros_like(before), np.zeros((8, 12), bool), Guide(before, flow), None)
    np.testing.assert_allclose(concealed, before, atol=2)

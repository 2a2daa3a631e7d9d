"""What a receiver shows when the scene changes while a one-way link is down."""

import cv2
import pytest
import skimage.data
from semlink.runtime import Receiver, Transmitter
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

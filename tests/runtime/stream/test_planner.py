"""The planner with the real encoder and decoder, on a camera that pans over a photograph with small print."""

import math
from dataclasses import dataclass, replace
from functools import cache

import av
import cv2
import numpy as np
import pytest
import skimage.data
from semlink.bench.clips import load_clip
from semlink.bench.peers import PEERS, at_size
from semlink.runtime import Box, Receiver, SemlinkError, Transmitter
from semlink.runtime.codec.predicted.pictures import Scale
from semlink.runtime.wire.outbound import Allowance
from semlink.runtime.wire.packets import is_refresh
from support import DATA, needs_data, pushed, stereo_pair

FPS, SIZE = 10, (624, 288)
TWO_WAY = Allowance(has_feedback=True, round_trip_s=0.04)
PRINT = np.s_[100:190, 200:420]


@cache
def view(place):
    """It turns and zooms as it goes, so that no motion vector predicts it exactly."""
    photograph = np.hstack([skimage.data.astronaut()[:400], skimage.data.coffee()])
    photograph[150:240, 400:620] = 235
    for row in range(7):
        cv2.putText(photograph, f"Lot {4471 * (row + 3)}, keep dry, this side up", (403, 162 + 12 * row), 0, 0.36, 20)
    move = cv2.getRotationMatrix2D((500, 200), 1.5 * math.sin(place), 1 + 0.05 * math.sin(place / 2))
    return cv2.warpAffine(photograph, move - [[0, 0, 200 + 9 * place], [0, 0, 50]], SIZE, flags=cv2.INTER_CUBIC)


@dataclass
class Shown:
    picture: np.ndarray
    psnr_db: float
    width: int
    size_bytes: int
    is_refresh: bool


def played(backend, places, bitrate, link=lambda number: TWO_WAY, boxes=lambda number: [], view=view, **settings):
    """What is shown for each frame, or None for one that is skipped."""
    settings |= {"coding": "predicted", "mono": True, "detector": "none", "backend": backend}
    transmitter, receiver, shown = Transmitter(bitrate=bitrate, fps=FPS, **settings), Receiver(backend=backend), []
    for number, source in enumerate(map(view, places)):
        transmitter.budget.follow(link(number))
        packets = transmitter.encode(source, source, boxes=boxes(number))
        facts = transmitter.report()["coded_size"], sum(map(len, packets)), any(map(is_refresh, packets))
        frames = pushed(receiver, packets)
        shown += [Shown(each.left, cv2.PSNR(source, each.left), facts[0][0], *facts[1:]) for each in frames] or [None]
    return shown


def mean_db(shown):
    return np.mean([each.psnr_db for each in shown])


def worst_drop_db(shown):
    return -np.diff([each.psnr_db for each in shown]).min()


def test_a_camera_that_stops_goes_steadily_to_full_size_and_is_sharper_than_x264_within_two_seconds(int8):
    places = [*range(-12, 0), *[0] * 21]
    shown = played(int8, places, 100e3)
    assert (shown[11].width < SIZE[0], shown[-1].width) == (True, SIZE[0])
    assert worst_drop_db(shown[FPS:]) < 3
    x264 = at_size(PEERS["x264"], list(map(view, places)), FPS, sum(each.size_bytes for each in shown)).decode()[-1]
    assert shown[-1].psnr_db > cv2.PSNR(view(0), x264)
    assert cv2.PSNR(view(0)[PRINT], shown[-1].picture[PRINT]) > cv2.PSNR(view(0)[PRINT], x264[PRINT])


@needs_data
@pytest.mark.parametrize("bitrate", [80e3, 800e3])
def test_the_size_that_it_chooses_on_a_road_is_about_the_best(int8, bitrate, monkeypatch):
    sources = [pair.left[80:368, 300:924].copy() for pair in load_clip([DATA / "video" / "road"], 6).pairs]
    chosen_db, forced_db = mean_db(played(int8, sources, bitrate, view=np.asarray)[2:]), []
    for factor in (1, 1.5, 2):
        monkeypatch.setattr(Scale, "fits", lambda scale, largest, factor=factor: scale.factor == factor)
        shown = played(int8, sources, bitrate, view=np.asarray)[2:]
        forced_db.append(mean_db(shown) if all(shown) else 0)
    assert min(forced_db) + 0.5 < chosen_db > max(forced_db) - 0.3


@pytest.mark.parametrize("weight", [1, 4])
def test_a_box_that_comes_and_goes_changes_no_size(int8, weight):
    box = Box(100, 50, 400, 250, weight=weight)
    shown = played(int8, range(-12, 12), 120e3, boxes=lambda number: [box] * (number // 6 % 2))
    assert not any(each.is_refresh for each in shown[5:])


def test_a_wavering_path_changes_no_size_and_a_collapse_is_followed_at_once(int8):
    def link(number):
        return replace(TWO_WAY, rate_bps=60e3 if number >= 20 else 400e3 * (1 + 0.15 * math.sin(number)))

    shown = played(int8, range(-12, 12), 1e6, link)
    assert not any(each.is_refresh for each in shown[5:20])
    assert 8 * sum(each.size_bytes for each in shown[20:] if each) < 1.2 * 60e3 * 4 / FPS


def test_a_key_area_of_a_third_of_the_picture_gains_and_costs_the_whole_frame_little(int8):
    area, places = np.s_[48:240, 160:480], range(-8, 0)
    plain, keyed = (
        played(int8, places, 600e3, boxes=lambda number, own=own: own) for own in ([], [Box(160, 48, 480, 240)])
    )
    x264 = at_size(PEERS["x264"], list(map(view, places)), FPS, sum(each.size_bytes for each in keyed)).decode()
    assert mean_db(keyed[4:]) > np.mean(list(map(cv2.PSNR, map(view, places), x264))[4:]) - 1
    assert mean_db(keyed[4:]) > mean_db(plain[4:]) - 1.2
    assert cv2.PSNR(view(-1)[area], keyed[-1].picture[area]) > cv2.PSNR(view(-1)[area], plain[-1].picture[area]) + 0.5


def test_a_doubtful_box_takes_fewer_bits_from_a_sure_one(int8):
    def sure_db(other_score):
        boxes = [Box(16, 48, 176, 240), Box(208, 48, 608, 240, score=other_score)]
        picture = played(int8, range(-8, 0), 600e3, boxes=lambda number: boxes)[-1].picture
        return cv2.PSNR(view(-1)[48:240, 16:176], picture[48:240, 16:176])

    assert sure_db(0.2) > sure_db(0.9) + 0.5


def test_a_refresh_that_can_wait_is_saved_up_for_and_one_that_cannot_comes_at_once(int8):
    def first_refresh(**need):
        shown = played(int8, [0] * 22, 200e3, lambda number: replace(TWO_WAY, **need) if number >= 16 else TWO_WAY)
        assert all(shown)
        return next((number, each.psnr_db) for number, each in enumerate(shown[16:]) if each.is_refresh)

    (soon, soon_db), (now, now_db) = first_refresh(wants_refresh_soon=True), first_refresh(wants_refresh=True)
    assert now <= 2 < soon < 2 * FPS
    assert soon_db > now_db


@pytest.mark.parametrize("bitrate", [16e3, 32e3, 64e3])
@pytest.mark.parametrize("link", [Allowance(), TWO_WAY], ids=["one-way", "two-way"])
def test_the_thinnest_budgets_skip_frames_and_show_no_grey_one(int8, bitrate, link):
    transmitter, receiver, frames = (
        Transmitter(bitrate=bitrate, detector="none", backend=int8),
        Receiver(backend=int8),
        [],
    )
    pairs = [stereo_pair(416, 128, abs(number % 20 - 10)) for number in range(40)]
    for pair in pairs:
        transmitter.budget.follow(link)
        frames += pushed(receiver, transmitter.encode(pair.left, pair.right))
    assert np.diff([-1, *(frame.number for frame in frames), len(pairs)]).max() <= FPS
    assert len(frames) + transmitter.report()["skipped_frames"] == len(pairs)
    for frame in frames:
        source = pairs[frame.number].right
        assert cv2.PSNR(source, frame.right) > cv2.PSNR(source, np.full_like(source, source.mean())) + 3


@pytest.mark.parametrize(
    ("size", "largest", "width"),
    [((3840, 2160), None, 1920), ((2208, 1242), None, 1472), ((1280, 720), (640, 480), 640), ((64, 64), None, 64)],
)
def test_the_coded_size_has_limits(int8, size, largest, width):
    source = cv2.resize(view(0), size)
    transmitter = Transmitter(bitrate=1e8, coding="predicted", size=largest, mono=True, detector="none", backend=int8)
    transmitter.encode(source, source)
    assert transmitter.report()["coded_size"][0] == width


@pytest.mark.parametrize("scale", [Scale(3840, 2160, 1.5), Scale(640, 480, 2.5), Scale(640, 0, 1.0)])
def test_scales_that_no_transmitter_makes_are_known(scale):
    assert not scale.is_codable


def test_a_missing_libx264_is_named(int8, monkeypatch):
    monkeypatch.setattr(av, "codecs_available", av.codecs_available - {"libx264"})
    with pytest.raises(SemlinkError, match=r"needs libx264.*--coding independent"):
        played(int8, [0], 500e3)

import cv2
import numpy as np
import pytest
import skimage.data
from semlink.runtime.codec.predicted.h264.encoder import CodedFrame
from semlink.runtime.codec.predicted.pictures import Scale
from semlink.runtime.codec.predicted.sizing import Sizer, detail_of, is_codable


def played(sizer, budgets, bytes_at_qp_40, fps=10, novelty=0.7, weight_qps=0, key_share=0.2, detail=0):
    """The factors chosen for a scene that takes these bytes unshrunk."""
    factors = []
    for budget in budgets:
        factors.append(sizer.scale(budget, fps).factor)
        qp = 40 + 5.7 * np.log2(bytes_at_qp_40 / budget) - 8 * np.log2(factors[-1])
        sizer.coded(CodedFrame([], qp, key_share, budget, novelty, weight_qps), detail)
    return factors


def test_more_bytes_never_give_a_smaller_picture():
    factors = [Sizer(1242, 375, 2).scale(size, 10).factor for size in np.geomspace(100, 100_000, 60)]
    assert factors == sorted(factors, reverse=True)
    assert (factors[0], factors[-1]) == (4, 1)


def test_an_easy_scene_soon_gets_its_full_size():
    factors = played(Sizer(1280, 720, 2), [4000] * 10, 1000, 30)
    assert factors[0] > 1
    assert set(factors[3:]) == {1}


def test_a_still_scene_gets_a_larger_refresh_up_to_a_limit():
    frames = []
    for novelty in (0.8, 0.2, 0.01):
        played(sizer := Sizer(1280, 720, 2), [4000] * 5, 3000, 30, novelty)
        frames.append(sizer.refresh_frames())
    assert frames == pytest.approx([1.5, 5, 13.5])


def test_heavy_key_areas_keep_the_picture_large():
    assert [played(Sizer(1242, 375, 2), [17000] * 40, 30000, weight_qps=qps)[-1] for qps in (0, 9)] == [1.5, 1]


def test_a_sharp_scene_is_shrunk_less_than_the_same_one_blurred():
    sharp, factors = skimage.data.stereo_motorcycle()[0], []
    for view in (sharp, cv2.GaussianBlur(sharp, (0, 0), 1.5)):
        factors.append(played(Sizer(741, 500, 2), [20000] * 60, 15000, key_share=0, detail=detail_of(view))[-1])
    assert factors == [1, 1.5]


def test_detail_that_is_well_predicted_gets_a_larger_size_at_the_start_and_keeps_it():
    sharp, soft = (played(Sizer(1242, 375, 2), [4500] * 60, 4500, novelty=0.15, detail=each) for each in (40, 0))
    assert (set(sharp[3:]), set(soft[3:])) == ({1}, {1.5})


def test_views_are_coded_apart_while_the_scene_is_still():
    sizer, choices = Sizer(1242, 375, 2), []
    for novelty in (0.7, 0.2, 0.03, 0.2, 0.7):
        played(sizer, [25000] * 80, 20000, novelty=novelty)
        choices.append(sizer.scale(25000, 10).views_apart)
    assert choices == [False, False, True, True, False]


@pytest.mark.parametrize("budget", [6000, 9000, 12000, 17000, 20000, 24000])
def test_a_wavering_budget_does_not_keep_changing_the_size(budget):
    assert len(set(played(Sizer(1242, 375, 2), budget * (1 + 0.15 * np.sin(np.arange(200) / 5)), 25000)[30:])) == 1


def test_a_collapse_is_followed_at_once_and_then_frames_must_go():
    sizer = Sizer(1242, 375, 2)
    assert played(sizer, [25000] * 5 + [3000], 25000)[-2:] == [1, 3]
    assert 1000 < sizer.fewest_frame_bytes() < 3000


@pytest.mark.parametrize(
    ("size", "largest", "factor"),
    [((3840, 2160), None, 2), ((2208, 1242), None, 1.5), ((1280, 720), (640, 480), 2), ((64, 64), None, 1)],
)
def test_the_coded_size_has_limits(size, largest, factor):
    assert Sizer(*size, 2, largest).scale(1e7, 10).factor == factor


@pytest.mark.parametrize("scale", [Scale(3840, 2160, 1.5), Scale(640, 480, 2.5), Scale(640, 0, 1.0)])
def test_scales_that_no_transmitter_makes_are_known(scale):
    assert not is_codable(scale)

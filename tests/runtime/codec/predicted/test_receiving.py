"""What the predicted decoder shows of a stream that lost slices, frames or its start."""

from functools import partial

import cv2
import numpy as np
import pytest
from predicted_clips import SCALE, clip, luma_db
from semlink.engines.parts.predicted import PREDICTED
from semlink.runtime.codec.concealment.blending import mended_by
from semlink.runtime.codec.concealment.conceal import cross_checked, spynet_flow
from semlink.runtime.codec.predicted.h264.decoder import Decoder
from semlink.runtime.codec.predicted.h264.encoder import Encoder
from semlink.runtime.codec.predicted.pictures import Planes, Scale
from semlink.runtime.codec.predicted.receiving import PredictedDecoder
from semlink.runtime.codec.protocol import HURRIED, WHOLE
from semlink.runtime.wire.assembly import CodedFrame
from semlink.runtime.wire.packets import NO_WEIGHTS, FrameHeader, Slices
from support import stereo_pair


def coded(frames, refreshes=(), scale=SCALE):
    encoder = Encoder(scale, len(frames[0]))
    return [
        encoder.encode(planes, ((), ()), 9000, refresh=number in refreshes).units
        for number, planes in enumerate(frames)
    ]


def frame(number, units, views=2, scale=SCALE):
    header = FrameHeader(1, NO_WEIGHTS, number, 100_000 * number, scale.width, scale.height)
    body = Slices(round(2 * scale.factor), views, False, tuple((u.view, u.macroblocks, u.data) for u in units))
    return CodedFrame(header, 1, {0: body})


def without_slices(units, view, *indices):
    own = [unit for unit in units if unit.view == view and unit.macroblocks]
    return [unit for unit in units if unit not in [own[index] for index in indices]]


def test_a_stream_that_lost_nothing_is_left_as_it_is():
    decoder, plain = PredictedDecoder({}), Decoder(SCALE, 2)
    for number, units in enumerate(coded(clip(4), refreshes={2})):
        decoded = decoder.decode(frame(number, units))
        for view, expected in zip(decoded.views, plain.decode(units), strict=True):
            assert np.array_equal(view.planes.luma, expected.planes.luma)
        assert (decoder.finish(decoded, HURRIED).lost_fraction, decoder.wants_refresh) == (0, False)


@pytest.mark.parametrize("views", [1, 2])
@pytest.mark.parametrize("lost", [{3}, {3, 4}])
def test_frames_after_lost_ones_are_predicted_from_where_things_had_got_to(views, lost):
    frames, decoder, plain = clip(7, views), PredictedDecoder({}), Decoder(SCALE, views)
    for number, units in enumerate(coded(frames)):
        if number not in lost:
            mended, unmended = decoder.decode(frame(number, units, views)).views, plain.decode(units)
            assert decoder.wants_refresh == (number > 3)
    for original, ours, theirs in zip(frames[-1], mended, unmended, strict=True):
        assert luma_db(original, ours) > luma_db(original, theirs) + 3


@pytest.mark.parametrize("view", [0, 1])
def test_damage_is_reported_where_it_spreads_until_a_refresh(view):
    frames, decoder, clean = clip(24, zoom=0.01), PredictedDecoder({}), Decoder(SCALE, 2)
    for number, units in enumerate(coded(frames, refreshes={23})):
        expected = clean.decode(units)
        decoded = decoder.decode(frame(number, without_slices(units, view, 1) if number == 19 else units))
        errors = [
            cv2.absdiff(one.planes.luma, two.planes.luma) for one, two in zip(decoded.views, expected, strict=True)
        ]
        errors = np.reshape(errors, (2, 24, 8, 40, 8)).mean((2, 4))
        assert decoder.wants_refresh == errors.any() == (19 <= number < 23)
        assert (errors[~np.array([own.blocks for own in decoded.damage])] > 2).mean() < 0.005
        assert decoder.finish(decoded, HURRIED).lost_fraction == pytest.approx((errors > 0).mean(), abs=0.06)


@pytest.mark.parametrize("views", [1, 2])
@pytest.mark.parametrize("resumed", [8, 11])
def test_nothing_that_goes_back_to_the_scene_before_an_outage_is_shown(views, resumed):
    """The pictures' own numbers hide a gap of 8 pairs."""
    frames, decoder = clip(1, views) * 5 + clip(1, views, name="astronaut") * 11, PredictedDecoder({})
    shown = {}
    for number, units in enumerate(coded(frames, refreshes={14})):
        if not 3 <= number < resumed and (decoded := decoder.decode(frame(number, units, views))):
            shown[number] = min(map(luma_db, frames[number], decoded.views))
    assert list(shown) == [0, 1, 2, 14, 15]
    assert min(shown.values()) > 28


@pytest.mark.parametrize(
    ("zoom", "resumed", "is_whole", "is_shown"),
    [(0.02, 5, False, True), (0.02, 20, False, False), (0.02, 20, True, True), (0, 20, False, True)],
)
def test_a_refresh_after_an_outage_is_filled_only_from_a_scene_that_has_stayed(zoom, resumed, is_whole, is_shown):
    stream, decoder = coded(clip(resumed + 3, zoom=zoom), refreshes={resumed, resumed + 2}), PredictedDecoder({})
    for number in range(3):
        decoder.decode(frame(number, stream[number]))
    units = stream[resumed] if is_whole else without_slices(stream[resumed], 0, -1, -2)
    assert (decoder.decode(frame(resumed, units)) is not None) == is_shown
    assert (decoder.decode(frame(resumed + 1, stream[resumed + 1])) is not None) == is_shown
    damaged = without_slices(stream[resumed + 2], 0, 0)
    assert decoder.decode(frame(resumed + 2, damaged)), "the viewer must not be left blind"


def test_a_late_receiver_shows_nothing_until_most_of_a_refresh_has_come_and_then_no_grey():
    frames, decoder = clip(6), PredictedDecoder({})
    stream = coded(frames, refreshes={2, 4})
    assert decoder.decode(frame(1, stream[1])) is None
    assert decoder.decode(frame(2, stream[2][:3])) is None
    assert decoder.decode(frame(3, stream[3])) is None
    left_only = [unit for unit in without_slices(stream[4], 0, 0) if unit.view == 0]
    for number, units in ((4, left_only), (5, stream[5])):
        left, right = decoder.decode(frame(number, units)).views
        hole, truth = left.planes.luma[:16], frames[number][0].luma[:16]
        assert cv2.PSNR(hole, truth) > cv2.PSNR(np.full_like(hole, 128), truth) + 3
        assert right.planes.luma.std() > frames[number][1].luma.std() / 3, "a flat field"
        assert decoder.wants_refresh


def test_a_damaged_refresh_at_a_new_size_is_filled_from_the_old_size():
    frames, half, decoder = clip(4), Scale(SCALE.width, SCALE.height, 2.0), PredictedDecoder({})
    for number, units in enumerate(coded(frames[:3])):
        decoder.decode(frame(number, units))
    small = [
        Planes(
            *(cv2.resize(plane, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA) for plane in vars(view).values())
        )
        for view in frames[3]
    ]
    (units,) = coded([small], scale=half)
    assert min(map(luma_db, small, decoder.decode(frame(3, units[:3], scale=half)).views)) > 26


@pytest.mark.parametrize("size", [(64, 64), (64, 1000), (1000, 64)])
@pytest.mark.parametrize("factor", [1.0, 12.0])
def test_any_losses_at_any_size_are_mended_by_a_refresh(size, factor):
    scale, generator, decoder = Scale(*size, factor), np.random.default_rng(0), PredictedDecoder({})
    lumas = generator.integers(0, 256, (10, 2, scale.coded_height, scale.coded_width), np.uint8)
    frames = [[Planes(luma, luma[::2].reshape(len(luma) // 2, -1, 2)) for luma in pair] for pair in lumas]
    for number, units in enumerate(coded(frames, {4, 9}, scale)):
        kept = [unit for unit in units if number in (0, 9) or generator.random() < 0.5]
        decoded = decoder.decode(frame(number, kept, scale=scale)) if kept else None
    assert (decoder.finish(decoded, HURRIED).lost_fraction, decoder.wants_refresh) == (0, False)


def test_the_other_view_improves_what_concealment_got_wrong_and_leaves_the_rest(int8):
    runners, pair = int8.runners("receiver"), stereo_pair(320, 192)
    errors, hole = np.zeros((2, 24, 40), np.float32), np.s_[64:96, 96:224]
    errors[0, 8:12, 12:28], spoiled = 20, pair.left.copy()
    spoiled[hole] = np.roll(pair.left, 6, 0)[hole]
    networks = partial(spynet_flow, runners["spynet"]), partial(mended_by, runners["concealer"])
    left, right = cross_checked([spoiled, pair.right], errors, *networks)
    assert cv2.PSNR(left[hole], pair.left[hole]) > cv2.PSNR(spoiled[hole], pair.left[hole]) + 0.4
    left[hole] = spoiled[hole]
    assert np.array_equal([left, right], [spoiled, pair.right])


@pytest.mark.parametrize(("views", "hurried", "networks_run"), [(2, False, True), (2, True, False), (1, False, False)])
def test_the_concealer_runs_on_a_damaged_pair_unless_it_is_hurried(int8, views, hurried, networks_run):
    runners = int8.runners("receiver") | int8.sibling(PREDICTED).runners("receiver")
    decoder, before_s = PredictedDecoder(runners), runners["concealer"].busy_s
    for number, units in enumerate(coded(clip(3, views))):
        assert runners["concealer"].busy_s == before_s
        decoded = decoder.decode(frame(number, without_slices(units, 0, 1) if number == 2 else units, views))
        assert decoder.finish(decoded, HURRIED if hurried else WHOLE).left.shape == (192, 320, 3)
    assert (runners["concealer"].busy_s > before_s) == networks_run

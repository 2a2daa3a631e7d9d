from dataclasses import replace

import numpy as np
import pytest
from predicted_clips import SCALE, clip, luma_db
from semlink.runtime.codec.predicted.h264 import x264
from semlink.runtime.codec.predicted.h264.decoder import Decoder
from semlink.runtime.codec.predicted.h264.encoder import Encoder
from semlink.runtime.codec.predicted.h264.units import MAX_UNIT_BYTES
from semlink.runtime.codec.predicted.h264.x264 import X264
from semlink.runtime.values.frames import Box

NO_BOXES = ((), ())


@pytest.mark.parametrize("views", [1, 2])
def test_each_frame_comes_out_at_once_in_slices_that_fit_a_packet(views):
    encoder, decoder = Encoder(SCALE, views), Decoder(SCALE, views)
    for number, planes in enumerate(clip(4, views)):
        frame = encoder.encode(planes, NO_BOXES, 6000 * views)
        assert frame.is_refresh == (number == 0)
        assert {unit.kind for unit in frame.units} == ({1} if number else {5, 7, 8} | ({1} if views == 2 else set()))
        assert max(len(unit.data) for unit in frame.units) <= MAX_UNIT_BYTES
        assert sum(unit.macroblocks for unit in frame.units) == views * 12 * 20
        for original, decoded in zip(planes, decoder.decode(frame.units), strict=True):
            assert luma_db(original, decoded) > 33
            assert np.abs(original.chroma.astype(int) - decoded.planes.chroma).mean() < 3
            assert not decoded.lost.any()


def test_views_coded_apart_make_one_stream_that_decodes_exactly_as_their_own_would(monkeypatch):
    monkeypatch.setattr(x264, "_SMALL_VIEW_PIXELS", 0)
    monkeypatch.setattr(x264, "_QUICK_SEARCH", {})
    joint, joint_decoder = X264(replace(SCALE, views_apart=True), 2), Decoder(SCALE, 2)
    alone = [(X264(SCALE, 1), Decoder(SCALE, 1)) for _ in range(2)]
    for number, planes in enumerate(clip(24)):
        qp, refresh = 20 + number, number == 3
        units = [unit for view in (0, 1) for unit in joint.code(planes[view], qp, [], refresh=refresh and not view)]
        assert max(len(unit.data) for unit in units) <= MAX_UNIT_BYTES
        for own, (coder, decoder), found in zip(planes, alone, joint_decoder.decode(units), strict=True):
            (expected,) = decoder.decode(coder.code(own, qp, [], refresh=refresh))
            assert np.array_equal(found.planes.luma, expected.planes.luma)


def test_a_new_target_is_followed_on_its_own_frame():
    encoder, targets = Encoder(SCALE, 2), [3000] * 6 + [12000] * 3 + [1500] * 3 + [5000]
    sizes = [encoder.encode(planes, NO_BOXES, size).size_bytes for planes, size in zip(clip(13), targets, strict=True)]
    shares = np.divide(sizes, targets)[4:]
    assert shares.min() > 0.55
    assert shares.max() < 1.35


def test_a_still_scene_spends_its_budget_on_growing_finer():
    encoder, decoder, (planes,) = Encoder(SCALE, 2), Decoder(SCALE, 2), clip(1)
    frames = [encoder.encode(planes, NO_BOXES, 2000) for _ in range(16)]
    qualities = [luma_db(planes[1], decoder.decode(frame.units)[1]) for frame in frames]
    assert 0.7 < np.mean([frame.size_bytes for frame in frames]) / 2000 < 1.15
    assert qualities[-1] > qualities[0] + 10


@pytest.mark.parametrize("allowance_bytes", [1100, 4000, 30000])
def test_a_refresh_keeps_to_its_allowance_and_needs_no_history(allowance_bytes):
    encoder, frames = Encoder(SCALE, 2), clip(4)
    decoders = Decoder(SCALE, 2), Decoder(SCALE, 2)
    for planes in frames[:3]:
        decoders[0].decode(encoder.encode(planes, NO_BOXES, 2000).units)
    refresh = encoder.encode(frames[3], NO_BOXES, allowance_bytes, refresh=True)
    assert 0.75 * allowance_bytes < refresh.size_bytes <= allowance_bytes
    for old, new in zip(*(decoder.decode(refresh.units) for decoder in decoders), strict=True):
        assert not new.lost.any()
        assert np.array_equal(old.planes.luma, new.planes.luma)


def test_a_refresh_passes_its_allowance_rather_than_leave_the_picture_out():
    (planes,) = clip(1)
    frame = Encoder(SCALE, 2).encode(planes, NO_BOXES, 200)
    assert luma_db(planes[0], Decoder(SCALE, 2).decode(frame.units)[0]) > 22


def test_a_still_scene_grows_finer_even_if_no_frame_can_hold_a_whole_step():
    encoder, decoder, (planes,) = Encoder(SCALE, 1), Decoder(SCALE, 1), clip(1, 1)
    frames = [encoder.encode(planes, NO_BOXES, size) for size in [6000] + [200] * 30]
    qualities = [luma_db(planes[0], decoder.decode(frame.units)[0]) for frame in frames]
    assert np.mean([frame.size_bytes for frame in frames[1:]]) < 260
    assert qualities[-1] > qualities[0] + 3


def test_key_areas_are_finer_by_their_weight():
    qualities, area = [], np.s_[64:128, 96:192]
    for boxes in ([], [Box(96, 64, 192, 128)], [Box(0, 0, 32, 32), Box(96, 64, 192, 128, weight=4)]):
        encoder, decoder = Encoder(SCALE, 1), Decoder(SCALE, 1)
        for planes in clip(6, 1):
            (decoded,) = decoder.decode(encoder.encode(planes, [boxes], 1500).units)
        qualities.append(luma_db(planes[0], decoded, area))
    assert min(np.diff(qualities)) > 2
    assert decoded.quantisers[4:8, 6:12].mean() < decoded.quantisers[9:].mean() - 8

from dataclasses import replace

import numpy as np
import pytest
from predicted_clips import SCALE, clip, luma_db
from semlink.runtime.codec.predicted.h264.decoder import Decoder
from semlink.runtime.codec.predicted.h264.encoder import Encoder
from semlink.runtime.codec.predicted.h264.units import Unit
from semlink.runtime.codec.predicted.pictures import Planes, Scale


def coded(frames, size_bytes=8000, refreshes=()):
    encoder = Encoder(SCALE, len(frames[0]))
    return [
        encoder.encode(planes, ((), ()), size_bytes, refresh=number in refreshes).units
        for number, planes in enumerate(frames)
    ]


@pytest.mark.parametrize(
    "lost", [{(3, 0)}, {(3, 1)}, {(3, 0), (3, 1)}, {(number, view) for number in range(2, 13) for view in (0, 1)}]
)
def test_views_stay_in_step_when_pictures_are_lost(lost):
    (planes,), encoder, decoder = clip(1), Encoder(SCALE, 2), Decoder(SCALE, 2)
    for number in range(18):
        units = encoder.encode(planes, ((), ()), 1000 if number else 20000).units
        views = decoder.decode(unit for unit in units if (number, unit.view) not in lost)
        assert [view.lost.all() for view in views] == [(number, view) in lost for view in (0, 1)]
        assert min(map(luma_db, planes, views)) > 33
    assert decoder.rejected_units == 0


def test_a_lost_slice_is_marked_exactly_and_a_refresh_mends_it():
    stream, whole, lossy = coded(clip(5, zoom=0.1), refreshes={4}), Decoder(SCALE, 2), Decoder(SCALE, 2)
    for number, units in enumerate(stream):
        clean, views = whole.decode(units), lossy.decode(units[:1] + units[2:] if number == 2 else reversed(units))
        if number == 2:
            start = units[0].macroblocks
            assert np.flatnonzero(views[0].lost).tolist() == list(range(start, start + units[1].macroblocks))
            assert not views[1].lost.any()
        assert np.array_equal(clean[0].planes.luma, views[0].planes.luma) == (number not in (2, 3))


def test_a_late_decoder_waits_for_a_refresh():
    frames, decoder = clip(4), Decoder(SCALE, 2)
    for number, units in enumerate(coded(frames, refreshes={3})[1:], 1):
        views = decoder.decode(units)
        assert decoder.has_picture == (not views[0].lost.all()) == (number == 3)
    assert luma_db(frames[3][1], views[1]) > 30


@pytest.mark.parametrize(("scale", "views"), [(Scale(1920, 1200, 1.0), 2), (Scale(160, 192, 1.0), 2), (SCALE, 1)])
def test_a_stream_of_another_size_or_depth_never_reaches_ffmpeg(scale, views):
    luma = np.zeros((scale.coded_height, scale.coded_width), np.uint8)
    planes = Planes(luma, luma[::2].reshape(len(luma) // 2, -1, 2))
    units = Encoder(scale, views).encode([planes] * views, ((), ()), 9000).units
    (good,) = coded(clip(1))
    smuggled = [replace(good[1], data=good[1].data + b"\0\0\1" + units[0].data), good[0], *good[2:]]
    for forged in (units, smuggled):
        decoder = Decoder(SCALE, 2)
        assert all(view.lost.all() for view in decoder.decode(forged))
        assert decoder.rejected_units
        assert not decoder.has_picture


@pytest.mark.parametrize("views", [1, 2])
def test_nothing_that_is_done_to_a_stream_raises_or_outlasts_a_refresh(views):
    generator, stream = np.random.default_rng(views), coded(clip(4, views), 3000)
    decoder, clean = Decoder(SCALE, views), Decoder(SCALE, views).decode(stream[0])

    def spoiled(unit):
        data = bytearray(unit.data[: generator.integers(len(unit.data) * 4)])
        for _ in range(generator.integers(3) if data else 0):
            data[min(len(data) - 1, int(generator.exponential(8)))] ^= 1 << generator.integers(8)
        return Unit(
            unit.view + (generator.random() < 0.05), bytes(data), unit.macroblocks + (generator.random() < 0.05)
        )

    for _ in range(40):
        for index in generator.integers(len(stream), size=6):
            for view in decoder.decode([spoiled(unit) if generator.random() < 0.5 else unit for unit in stream[index]]):
                assert view.planes.luma.shape == (192, 320)
        for expected, view in zip(clean, decoder.decode(stream[0]), strict=True):
            assert np.array_equal(expected.planes.luma, view.planes.luma)
    assert decoder.rejected_units > 100


@pytest.mark.parametrize("lost", [0, 1, 8])
def test_later_pictures_are_predicted_from_a_replaced_reference(lost):
    (planes,), encoder, decoder = clip(1), Encoder(SCALE, 2), Decoder(SCALE, 2)
    stream = [encoder.encode(planes, ((), ()), 200 if number else 30000).units for number in range(lost + 2)]
    decoder.decode(stream[0])
    darker = [Planes(np.maximum(view.luma, 40) - 40, view.chroma) for view in planes]
    for view, own in enumerate(darker):
        decoder.replace_reference(view, own)
    assert max(map(luma_db, planes, views := decoder.decode(stream[-1]))) < 20
    assert min(map(luma_db, darker, views)) > 25

import cv2
import numpy as np
import pytest
import skimage.data
from semlink.engines.backend import open_backend
from semlink.engines.parts.predicted import PREDICTED, RATIOS
from semlink.runtime.codec.predicted.h264.decoder import DecodedView, Decoder
from semlink.runtime.codec.predicted.h264.x264 import X264
from semlink.runtime.codec.predicted.pictures import FACTORS, Scale
from semlink.runtime.codec.predicted.restoring import enlarge, restore
from semlink.runtime.codec.predicted.shrinking import shrink
from semlink.runtime.support.psnr import psnr_db


@pytest.fixture(scope="module")
def runners():
    backend = open_backend(part=PREDICTED)
    return backend.runners("transmitter") | backend.runners("receiver")


def uncoded(planes, scale):
    return [
        DecodedView(own, np.full(scale.macroblocks, 20, np.uint8), np.zeros(scale.macroblocks, bool)) for own in planes
    ]


@pytest.mark.parametrize("ratio", RATIOS)
@pytest.mark.parametrize(
    ("colour", "samples"),
    [((0, 0, 0), (0, 128, 128)), ((255, 255, 255), (255, 128, 128)), ((200, 40, 90), (94, 126, 204))],
)
def test_colour_is_bt601_in_full_range_and_comes_back(runners, ratio, colour, samples):
    scale, view = Scale(70, 66, ratio), np.full((66, 70, 3), colour, np.uint8)
    (planes,) = shrink(runners, [view], scale)
    assert (planes.luma == samples[0]).all()
    assert (planes.chroma == samples[1:]).all()
    assert np.abs(enlarge(uncoded([planes], scale), scale)[0].astype(int) - view).max() <= 1


@pytest.mark.parametrize("factor", FACTORS)
def test_every_factor_gives_back_the_source_size_in_its_place(runners, factor):
    noise = np.random.default_rng(0).integers(256, size=(2, 4, 7, 3), dtype=np.uint8)
    views = [cv2.resize(own, (611, 307), interpolation=cv2.INTER_CUBIC) for own in noise]
    scale = Scale(611, 307, factor)
    decoded = uncoded(shrink(runners, views, scale), scale)
    for images in (enlarge(decoded, scale), restore(runners, decoded, ((), ()), scale)):
        for view, image in zip(views, images, strict=True):
            moved = [np.roll(view, step, axis) for axis in (0, 1) for step in (-1, 1)]
            assert psnr_db(view, image) > max(33, *(psnr_db(each, image) for each in moved))


@pytest.mark.parametrize("ratio", RATIOS)
def test_the_shipped_restorer_improves_a_picture_that_it_never_saw(runners, ratio):
    view = np.ascontiguousarray(skimage.data.stereo_motorcycle()[0][100:356, 200:584])
    scale = Scale(384, 256, ratio)
    decoded = Decoder(scale, 1).decode(X264(scale, 1).code(shrink(runners, [view], scale)[0], 38, []))
    assert psnr_db(view, restore(runners, decoded, [()], scale)[0]) > psnr_db(view, enlarge(decoded, scale)[0]) + 0.1

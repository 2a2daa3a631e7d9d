import numpy as np
import pytest
import scipy.fft
import skimage.data
from semlink.runtime.codec.predicted.h264.rate import ViewModel
from semlink.runtime.codec.predicted.pictures import FACTORS
from semlink.runtime.codec.predicted.spectrum import spectrum_of

VIEW = skimage.data.stereo_motorcycle()[0][100:340, 200:440]


@pytest.mark.parametrize("view", [VIEW, VIEW[::-1, ::-1], np.uint8(255) * (VIEW > 100)])
def test_a_spectrum_counts_cosine_coefficients_by_frequency_and_size(view):
    luma = (view @ [0.299, 0.587, 0.114]).round()
    planes = np.array([luma, 0.713 * (view[..., 0] - luma), 0.564 * (view[..., 2] - luma)]).round()
    sizes = np.abs(scipy.fft.dctn(planes.reshape(3, 10, 24, 10, 24), axes=(2, 4), norm="ortho"))
    expected = np.zeros((len(FACTORS) + 1, 42))
    for plane, down, across in np.ndindex(3, 24, 24):
        row = sum(factor * (max(down, across) + 1) * (2 if plane else 1) <= 24 for factor in FACTORS)
        places = (3 * np.log2(2 * sizes[plane, :, down, :, across].clip(0.5))).round().astype(int)
        np.add.at(expected[row], places[places > 0], bool(down or across) / luma.size)
    assert np.abs(spectrum_of(view) - expected).sum() < 0.01 * expected.sum()


def test_only_the_macroblocks_that_have_detail_or_have_changed_cost_bytes():
    model, qps, luma = ViewModel(), np.full((3, 4), 30, np.float32), np.full((48, 64), 90, np.uint8)
    luma[16:32, 33:47:2] = luma[32:48:2, 2:14] = 200
    model.look(luma)
    fresh = model.fresh_map(qps)
    assert np.argwhere(fresh > fresh.min()).tolist() == [[1, 2], [2, 0]]
    model.refreshed(qps)
    luma[16:32, 33:47:2] = 10
    model.look(luma)
    changed = model.costs(qps)[0]
    assert np.argwhere(changed > changed.min()).tolist() == [[1, 2]]

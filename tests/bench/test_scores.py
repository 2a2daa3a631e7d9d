import numpy as np
import pytest
from semlink.bench.clips import load_clip, score, ssim_map, stacked
from semlink.runtime import Box
from semlink.runtime.support.psnr import psnr_db
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from support import label_line, stereo_pair, write_labels


def test_psnr_and_ssim_agree_with_scikit_image():
    original = stereo_pair().left
    noisy = (original + np.random.default_rng(0).normal(0, 9, original.shape)).clip(0, 255).astype(np.uint8)
    expected = structural_similarity(
        original, noisy, channel_axis=2, gaussian_weights=True, use_sample_covariance=False
    )
    assert ssim_map(original, noisy)[5:-5, 5:-5].mean() == pytest.approx(expected, abs=1e-4)
    assert psnr_db(original, noisy) == pytest.approx(peak_signal_noise_ratio(original, noisy))


def test_the_key_figure_is_the_left_views_boxes_alone():
    original = stacked(stereo_pair()) // 2
    rebuilt = original + 10
    rebuilt[20:40, 30:60] -= 9
    scored = score([original] * 2, [rebuilt] * 2, [[Box(30, 20, 60, 40)], []])
    assert scored.key_psnr_db == pytest.approx(20 * np.log10(255))
    assert scored.psnr_db == pytest.approx(20 * np.log10(25.5), abs=0.1)


def test_vehicles_are_cars_vans_and_trucks_at_most_half_cut_off(source):
    kinds = (("Car", 0.5), ("Van", 0), ("Truck", 0), ("Car", 0.6), ("Tram", 0), ("Pedestrian", 0), ("DontCare", -1))
    write_labels(source, 4, "".join(label_line(kind, x0, 0, 50, 50, cut) for x0, (kind, cut) in enumerate(kinds)))
    assert [box.x0 for box in load_clip([source], 2).vehicles[1]] == [0, 1, 2]

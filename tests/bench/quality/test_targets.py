"""The quality that the shipped bundle must keep, on frames that it was not trained on."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from semlink.bench import clips
from semlink.bench.peers import PEERS, at_size
from semlink.bench.quality.ablation import ablate
from semlink.bench.quality.rates import compare_quality
from semlink.bench.rate import Rate
from semlink.engines.backend import open_backend
from support import DATA, KITTI, needs_data, semlink_json

pytestmark = needs_data
RATIOS = (30, 50)
CLIP_BYTES = 12 * 2 * 1242 * 375 * 3
X265_CRF = {30: 30.39, 50: 33.557}
"""Where the search for equal bytes ends, so that it takes one try. If the codec's bytes change, it takes more."""
SAMPLING_STEP = 4
"""Each pair is coded alone, and the next is much like it, so a few tell two precisions apart."""


@pytest.fixture(autouse=True)
def _without_ssim(monkeypatch):
    """No target here is in SSIM, which takes longer than the link does."""
    monkeypatch.setattr(clips, "ssim_map", lambda original, rebuilt: np.zeros(original.shape[:2], np.float32))


@cache
def clip(step=1):
    whole = clips.load_clip([KITTI / "clip"], 12)
    return replace(whole, pairs=whole.pairs[::step], vehicles=whole.vehicles[::step])


@cache
def rows(backend, precision, step=SAMPLING_STEP):
    return compare_quality(
        clip(step),
        open_backend(backend, None, precision),
        [Rate(ratio, coding="independent") for ratio in RATIOS],
        peers=(),
    )


def psnrs_db(found):
    return np.array([(row.score.psnr_db, row.score.key_psnr_db) for row in found])


@pytest.mark.parametrize("ratio", RATIOS)
@pytest.mark.long
def test_vehicles_beat_x265_and_the_rest_stays_near_it(ratio):
    ours, originals = rows("onnxruntime", "int8", 1)[RATIOS.index(ratio)], clip().stacked()
    coded = at_size(
        replace(PEERS["x265"], first_guess=lambda _: X265_CRF[ratio]), originals, clip().fps, ours.size_bytes
    )
    x265 = clips.score(originals, coded.decode(), clip().vehicles)
    assert 0.9 <= ours.size_bytes / (CLIP_BYTES / ratio) <= 1.02
    assert coded.size_bytes == pytest.approx(ours.size_bytes, rel=0.015)
    assert ours.score.key_psnr_db >= x265.key_psnr_db + 1.5
    assert ours.score.psnr_db >= x265.psnr_db - 2.5


@pytest.mark.parametrize(
    ("backend", "precision", "limit_db"),
    [("onnxruntime", "int8", 0.3), ("tensorrt-on-cpu", "int8", 0.3), ("tensorrt-on-cpu", "fp16", 0.1)],
)
def test_fewer_bits_cost_little(backend, precision, limit_db):
    assert (psnrs_db(rows("onnxruntime", "fp32")) - psnrs_db(rows(backend, precision))).max() <= limit_db


@pytest.mark.long
def test_the_networks_earn_their_place(int8):
    """The linear path gets entropy tables of its own, which are trained on the whole clip."""
    linear = ablate(clip(), int8, RATIOS, ["untrained linear path"])
    assert (psnrs_db(rows("onnxruntime", "int8", 1)) - psnrs_db(linear)).min() >= 0.7


def test_the_flow_is_real():
    warp = semlink_json("eval", "flow", KITTI / "val")
    assert warp["unwarped_db"] == pytest.approx(14.6, abs=0.1)
    assert warp["warped_db"] >= 21
    left, right, truth = (DATA / "formats/middlebury-cones" / f"{name}.png" for name in ("im2", "im6", "disp2"))
    assert (
        semlink_json("eval", "flow", left, right, "--disparity", truth, "--disparity-scale", 4)["end_point_error_px"]
        < 4
    )


@pytest.mark.parametrize("folder", ["val", "val-left"])
def test_the_detector_covers_vehicles_and_little_else(folder):
    coverage = semlink_json("eval", "detector", KITTI / folder)
    assert coverage["covered"]["vehicle"] >= 0.9
    assert coverage["marked_area"] <= 2

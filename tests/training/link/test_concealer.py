from functools import partial

import cv2
import numpy as np
import pytest
import torch
from semlink.engines.parts.link import EDGE_STAGES
from semlink.export.exporter import TorchRunner
from semlink.models.link.concealer import Concealer
from semlink.runtime.codec.concealment.blending import Choices, Source, blended, mended_by, plainly_mended, thumbnail_of
from semlink.runtime.support.psnr import psnr_db
from semlink.training.link.concealer import detail_error, detail_products, synthetic_drive
from support import stereo_pair, stereo_pairs, write_folder

TRUTH = cv2.cvtColor(stereo_pair().left[..., 1], cv2.COLOR_GRAY2RGB)
BEFORE, OTHER = np.roll(TRUTH, 1, 0), np.roll(TRUTH, 2, 1)


def choices(known):
    trust = partial(np.random.default_rng(0).random, known.shape, np.float32)
    moved = (Source(thumbnail_of(pixels), trust(), pixels) for pixels in (BEFORE, OTHER))
    return Choices(known.astype(np.float32), Source(thumbnail_of(TRUTH), trust()), *moved)


def test_an_untrained_concealer_is_the_plain_blend():
    views = [choices(np.random.default_rng(1).random((24, 40)) > 0.5)]
    untrained = mended_by(TorchRunner(EDGE_STAGES["concealer"], Concealer()), views)
    for found, expected in zip(untrained, plainly_mended(views), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-3)


@pytest.mark.parametrize("shares", [(0, 0), (1, 0), (0.5, 0.2), (0.1, 0.9)])
def test_the_loss_is_the_error_of_the_picture_that_a_receiver_would_make(shares):
    everywhere = np.full((24, 40, 2), shares, np.float32)
    picture = blended(0 * TRUTH, choices(np.zeros((24, 40))), thumbnail_of(TRUTH), everywhere)
    error = detail_error(torch.from_numpy(everywhere), torch.from_numpy(detail_products(BEFORE, OTHER, TRUTH)))
    assert 10 * np.log10(255**2 / error.mean().item()) == pytest.approx(psnr_db(TRUTH, picture), abs=0.1)


def test_a_drive_moves_and_has_one_size_whatever_the_pairs(tmp_path):
    folder = write_folder(tmp_path, stereo_pairs(1, 131, 77))
    frames = np.array(synthetic_drive((*folder.glob("left/*"), *folder.glob("right/*")), np.random.default_rng(1)))
    assert (frames.shape, frames.dtype) == ((3, 2, 192, 512, 3), np.uint8)
    assert psnr_db(frames[0], frames[2]) < psnr_db(frames[1], frames[2]) < 40

"""Real pairs with holes in them, on which the concealer is calibrated. A clean link never runs it."""

from collections.abc import Sequence

import cv2
import numpy as np

from ...engines.runner import Runner
from ...runtime.codec.concealment.blending import Choices, blended, mended_by, plainly_mended
from ...runtime.codec.concealment.conceal import conceal
from ...runtime.codec.concealment.warping import Plane
from ...runtime.codec.independent.entropy import PATCH_BLOCKS
from ...runtime.support.psnr import psnr_db
from ...runtime.values.frames import StereoPair, padded_views
from ...runtime.values.grid import BLOCK_PX

_LOST_SHARE = 0.2


class HoledPair:
    """Where it has a frame before, that is its own picture out of focus."""

    def __init__(self, pair: StereoPair, spynet: Runner, *, has_before: bool) -> None:
        self._views = padded_views(pair.left, pair.right, BLOCK_PX)
        rows, columns = (side_px // BLOCK_PX for side_px in self._views.shape[1:3])
        squares = np.random.default_rng(0).random((2, rows, columns)) > _LOST_SHARE
        arrived = squares.repeat(PATCH_BLOCKS, 1)[:, :rows].repeat(PATCH_BLOCKS, 2)[..., :columns]
        holed = self._views * arrived.repeat(BLOCK_PX, 1).repeat(BLOCK_PX, 2)[..., None]
        before = np.stack([cv2.blur(view, (7, 7)) for view in self._views]) if has_before else None
        conceal(holed, arrived, before, lambda thumbnails: spynet({"thumbnails": thumbnails})["flow_px"], self._keep)

    def quality_db(self, concealer: Runner) -> float:
        filled = map(blended, self._views, self._choices, *mended_by(concealer, self._choices))
        return psnr_db(self._views, np.stack(list(filled)))

    def _keep(self, choices: Sequence[Choices]) -> tuple[Plane, Plane]:
        self._choices = choices
        return plainly_mended(choices)


def holed_pairs(pairs: Sequence[StereoPair], spynet: Runner) -> list[HoledPair]:
    """The first with no frame before, and the last with one."""
    return [HoledPair(pairs[0], spynet, has_before=False), HoledPair(pairs[-1], spynet, has_before=True)]

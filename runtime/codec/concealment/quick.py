"""Concealment for a receiver that is behind: whole blocks from the frame before, or else their neighbours' colours."""

import cv2
import numpy as np
from numpy.typing import NDArray

from ...values.frames import Image
from ...values.grid import BLOCK_PX
from .warping import Plane, grey_of, resized, rough_motion, sampled, shrunk, spread

_MID_GREY = 128
_REACH_BLOCKS = (7, 7)


def conceal_quickly(view: Image, arrived: NDArray[np.bool_], before: Image | None) -> None:
    """Fill the padded view's holes in place. All that is worked out has one value for each block."""
    known, lost = arrived.astype(np.float32), np.nonzero(~arrived)
    smooth = spread(_block_means(view) - _MID_GREY, known) + _MID_GREY
    fill = _blocks(resized(np.clip(smooth, 0, 255).round().astype(np.uint8), view))[lost]
    if before is not None:
        now, then = grey_of(smooth), grey_of(_block_means(before))
        flow = spread(rough_motion(now, then, 1), np.maximum(known, 1e-3))
        errors = (
            cv2.blur(known * (now - guess) ** 2, _REACH_BLOCKS)
            for guess in (sampled(then, flow), cv2.blur(now, (5, 5)))
        )
        is_better = np.less_equal(*errors)[lost]
        corners = (BLOCK_PX * (np.transpose(lost) + flow[lost][:, ::-1])).round().astype(int)
        tops, lefts = corners[is_better].clip(0, np.subtract(view.shape[:2], BLOCK_PX)).T
        fill[is_better] = np.lib.stride_tricks.sliding_window_view(before, (BLOCK_PX, BLOCK_PX, 3))[tops, lefts, 0]
    _blocks(view)[lost] = fill


def _block_means(view: Image) -> Plane:
    return shrunk(shrunk(shrunk(view, 2), 2), 2).astype(np.float32)


def _blocks(view: Image) -> Image:
    return view.reshape(len(view) // BLOCK_PX, BLOCK_PX, -1, BLOCK_PX, 3).swapaxes(1, 2)

"""How true SpyNet's flow is: by warping one view onto the other, and against known disparity."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from ...common.errors import SemlinkError
from ...engines.runner import Runner
from ...runtime.inputs.images import open_image
from ...runtime.support.psnr import psnr_db
from ...runtime.values.frames import Image, StereoPair

_THUMBNAIL_SHRINK = 4


@dataclass(frozen=True)
class WarpScore:
    pairs: int
    unwarped_db: float
    warped_db: float


def measure_warp(spynet: Runner, pairs: Iterable[StereoPair]) -> WarpScore:
    """The mean PSNR of the left view against the right one, at quarter size, over every pixel."""
    scores = []
    for pair in pairs:
        left, right = _thumbnail(pair.left), _thumbnail(pair.right)
        rows, columns = np.indices(left.shape[:2], np.float32)
        flow_px = _left_flow_px(spynet, left, right)
        warped = cv2.remap(
            right, columns + flow_px[..., 0], rows + flow_px[..., 1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
        )
        scores.append((psnr_db(left, right), psnr_db(left, np.asarray(warped, np.uint8))))
    return WarpScore(len(scores), *np.mean(scores, 0).tolist())


def end_point_error_px(spynet: Runner, pair: StereoPair, disparity_file: Path, disparity_scale: float) -> float:
    """The mean error in full-size pixels. The file holds the left view's disparity times the scale, 0 where unknown."""
    image = open_image(disparity_file)
    stored = np.asarray(image if image.mode[0] in "IF" else image.convert("L"), np.float32)
    if stored.shape != pair.left.shape[:2] or not stored.any() or not np.isfinite(stored).all():
        raise SemlinkError(f"{disparity_file} must be an image of finite disparities, of the left view's size.")
    small = _left_flow_px(spynet, _thumbnail(pair.left), _thumbnail(pair.right))
    flow_px = cv2.resize(small, stored.shape[::-1]) * np.divide(stored.shape, small.shape[:2])[::-1]
    return float(np.hypot(flow_px[..., 0] + stored / disparity_scale, flow_px[..., 1])[stored > 0].mean())


def _thumbnail(view: Image) -> Image:
    size = view.shape[1] // _THUMBNAIL_SHRINK, view.shape[0] // _THUMBNAIL_SHRINK
    return np.asarray(cv2.resize(view, size, interpolation=cv2.INTER_AREA), np.uint8)


def _left_flow_px(spynet: Runner, left: Image, right: Image) -> NDArray[np.float32]:
    height, width = left.shape[:2]
    thumbnails = np.pad(np.stack([left, right]), ((0, 0), (0, height % 2), (0, width % 2), (0, 0)), "edge")
    halved = spynet({"thumbnails": thumbnails.astype(np.float32)})["flow_px"][0]
    return np.asarray(2 * cv2.resize(halved, None, fx=2, fy=2)[:height, :width], np.float32)

"""Depth by dense alignment: the depth at which an object's surface looks the same in both views.

Each box is sampled on a grid. Its size and heading say how much nearer than its centre each sample lies, so one
unknown, the centre's depth, places every sample in the right view. Hundreds of samples then fix it far below a pixel.
"""

from dataclasses import dataclass
from typing import TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray

from ..detection.overlap import Boxes
from ..values.calibration import Calibration
from ..values.frames import Image

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
_Float = TypeVar("_Float", np.float32, np.float64)

_ROWS, _COLUMNS = 12, 32
_DOWN = np.linspace(0.25, 0.9, _ROWS)
_IN_CABIN = _DOWN[:, None] < 0.35
_BODY, _CABIN = (0.95, 0.95), (0.6, 0.8)
"""Their length and width, as shares of the box's."""
_WEIGHTS = np.where(_IN_CABIN, 0.5, 1) * np.sin(np.linspace(0.2, np.pi - 0.2, _COLUMNS)) ** 0.5
"""Less for windows and edges, which show what lies behind."""
_VEHICLE_SPAN, _PERSON_SPAN, _WIDEST_PERSON_M = 0.88, 0.5, 1.2
"""The sampled share of a box's width. Much of a person's box is background."""
_HIDDEN_WEIGHT, _HIDING_SCORE = 0.03, 0.3

_LOG_RATIOS = np.linspace(-0.3, 0.3, 31)
"""The depths that are tried, against the one that the object's apparent size suggests."""
_PRIOR = -1.2 * _LOG_RATIOS**2
_SHARPNESS = 30.0
_GUESS_DEVIATION, _DISPARITY_DEVIATION_PX = 0.09, 0.2
_NEAREST_M = 0.5

_SLOPE_KERNEL, _ROW_KERNEL = np.array([-1, -3.2, 0, 3.2, 1]) / 15, np.array([1, 4, 6, 4, 1]) / 16
_MARGIN_PX = 4


def disparities_px(calibration: Calibration, depths_m: NDArray[_Float]) -> NDArray[_Float]:
    """How far to the left a point moves from the left view to the right one."""
    at_infinity_px = float(calibration.left[0, 2] - calibration.right[0, 2])
    return np.asarray(at_infinity_px + calibration.focal_px * calibration.baseline_m / depths_m)


@dataclass(frozen=True)
class Solids:
    """Each centre lies on its ray through the left view, at a depth that alignment then corrects."""

    calibration: Calibration
    centres_px: Floats
    depths_m: Floats
    sizes_m: Floats
    """Height, width, length."""
    seen_at_rad: Floats
    """KITTI's alpha: the heading, less the direction in which the object lies."""

    @property
    def centres_m(self) -> Floats:
        rays = np.column_stack([self.centres_px, np.ones_like(self.depths_m)]) * self.depths_m[:, None]
        return np.asarray(np.linalg.solve(self.calibration.left[:, :3], (rays - self.calibration.left[:, 3]).T).T)

    @property
    def headings_rad(self) -> Floats:
        return np.asarray(self.seen_at_rad + np.arctan(self.slopes(self.centres_px[:, 0])))

    def slopes(self, columns_px: Floats) -> Floats:
        """Metres to the right for each metre ahead."""
        return np.asarray((columns_px - self.calibration.left[0, 2]) / self.calibration.focal_px)

    def surface_offsets_m(self, columns_px: Floats, shares: tuple[float, float] = (1, 1)) -> Floats:
        """How far beyond its centre each column of the view [N, columns] meets an object, seen from above.

        The outline is its box's, times `shares` along and across. A column that misses takes its nearest corner.
        """
        headings, slopes, depths_m = self.headings_rad[:, None], self.slopes(columns_px), self.depths_m[:, None]
        centre_slopes = self.slopes(self.centres_px[:, :1])
        cosines, sines, halves_m = np.cos(headings), np.sin(headings), self.sizes_m[:, :0:-1] * shares / 2
        entries, exits = [], []
        for half_m, right, ahead in ((halves_m[:, :1], cosines, -sines), (halves_m[:, 1:], sines, cosines)):
            rates = slopes * right + ahead
            rates = np.copysign(np.maximum(np.abs(rates), 1e-6), rates)
            middles_m, spans_m = depths_m * (centre_slopes * right + ahead) / rates, half_m / np.abs(rates)
            entries.append(middles_m - spans_m)
            exits.append(middles_m + spans_m)
        reach_m = np.abs(sines) * halves_m[:, :1] + np.abs(cosines) * halves_m[:, 1:]
        entry_m, exit_m = np.maximum(*entries), np.minimum(*exits)
        offsets_m = np.clip(entry_m - depths_m, -reach_m, reach_m)
        hits = entry_m <= exit_m
        nearest = np.where(hits[:, None], np.abs(columns_px[:, :, None] - columns_px[:, None]), np.inf).argmin(2)
        return np.where(hits.any(1, keepdims=True), np.take_along_axis(offsets_m, nearest, 1), -reach_m / 2)


def aligned_depths_m(left: Image, right: Image, boxes: Boxes, scores: Floats, solids: Solids) -> Floats:
    """`solids` stand at the depths that their apparent sizes suggest."""
    spans = np.where(solids.sizes_m[:, 1:2] < _WIDEST_PERSON_M, _PERSON_SPAN, _VEHICLE_SPAN)
    columns = boxes[:, :1] + (0.5 + spans * np.linspace(-0.5, 0.5, _COLUMNS)) * (boxes[:, 2:3] - boxes[:, :1])
    rows = boxes[:, 1:2] + _DOWN * (boxes[:, 3:] - boxes[:, 1:2])
    first, last = max(0, int(rows.min()) - _MARGIN_PX), int(rows.max()) + _MARGIN_PX
    body, cabin = (solids.surface_offsets_m(columns, shares)[:, None] for shares in (_BODY, _CABIN))
    xs, ys, offsets_m, weights = (
        np.broadcast_to(grid, (len(boxes), _ROWS, _COLUMNS)).reshape(len(boxes), 1, -1).astype(np.float32)
        for grid in (
            columns[:, None],
            rows[:, :, None] - first,
            np.where(_IN_CABIN, cabin, body),
            _WEIGHTS * _visible(columns, rows, boxes, scores),
        )
    )
    calibration = solids.calibration
    depths_m = (solids.depths_m[:, None] * np.exp(_LOG_RATIOS)).astype(np.float32)[..., None] + offsets_m
    right_xs = xs - disparities_px(calibration, np.maximum(depths_m, _NEAREST_M))
    seen, tried = _sampled(left[first:last], xs, ys), _sampled(right[first:last], right_xs, ys)
    merits = _agreement(seen, tried, weights) + _PRIOR
    # A mean over the peak lies between the tried depths, and moves smoothly where two peaks compete.
    chances = np.exp(_SHARPNESS * (merits - merits.max(1, keepdims=True)))
    log_ratios = chances @ _LOG_RATIOS / chances.sum(1)
    # Far enough away, apparent size says more than disparity.
    deviations = _DISPARITY_DEVIATION_PX * solids.depths_m / (calibration.focal_px * calibration.baseline_m)
    return np.asarray(solids.depths_m * np.exp(log_ratios / (1 + (deviations / _GUESS_DEVIATION) ** 2)))


def _sampled(view: Image, xs: Singles, ys: Singles) -> Singles:
    """The slope of brightness along rows, squashed so that neither exposure nor a glint has much say. Zero outside."""
    slopes = cv2.sepFilter2D(cv2.cvtColor(view, cv2.COLOR_RGB2GRAY), cv2.CV_32F, _SLOPE_KERNEL, _ROW_KERNEL)
    np.divide(slopes, 1 + np.abs(slopes), out=slopes)
    across, down = (np.broadcast_to(each, xs.shape).reshape(-1, xs.shape[-1]) for each in (xs, ys))
    return np.asarray(cv2.remap(slopes, across, down, cv2.INTER_LINEAR), np.float32).reshape(xs.shape)


def _agreement(seen: Singles, tried: Singles, weights: Singles) -> Floats:
    """[N, 1, samples] and [N, depths, samples] to [N, depths]: 1 where they are equal, and 0 where unrelated."""

    def summed(one: Singles, other: Singles) -> Floats:
        return np.asarray(np.einsum("nds,nds->nd", one, other), np.float64)

    floor = 2e-3 * weights.sum(2)
    return 2 * summed(tried, seen * weights) / (summed(tried**2, weights) + summed(seen**2, weights) + floor)


def _visible(columns: Floats, rows: Floats, boxes: Boxes, scores: Floats) -> Floats:
    """[N, rows, columns]: next to nothing where another box stands in front, which on a road is one that ends lower."""
    in_front = (boxes[:, 3] > boxes[:, 3:]) & (scores > _HIDING_SCORE)
    across = (boxes[:, 0, None] < columns[:, None]) & (columns[:, None] < boxes[:, 2, None]) & in_front[..., None]
    down = (boxes[:, 1] < rows[..., None]) & (rows[..., None] < boxes[:, 3])
    return np.where(down @ across, _HIDDEN_WEIGHT, 1.0)

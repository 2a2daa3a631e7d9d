"""Objects as boxes in space, all of a frame's at once."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from ..values.calibration import Calibration

Floats = NDArray[np.float64]
_Float = TypeVar("_Float", np.float32, np.float64)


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

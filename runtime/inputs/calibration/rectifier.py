"""Views to rectified pairs, with the calibration checked against what they show."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from ....common.errors import SemlinkError
from ...support.events import Warnings
from ...values.calibration import Calibration
from ...values.frames import Image
from .entries import Matrix
from .rigs import Rectification, Rig, Size

WORKING_WIDTH_PX = 1000
_FEWEST_MATCHES = 30
_CLEAR_LEAD = 0.7
"""A match counts if its distance is below this share of the next best one's."""
_PATCH, _MOST_LIKENESS = (21, 21), 0.85
"""A corner is repeated if its surroundings correlate this well with another's."""
_ROW_TOLERANCE_PX = 1.5
_USELESS_TOLERANCES = 3
_CHECKED_FRAMES = range(0, 300, 10)
"""Until one has enough detail: a camera's first frames are often dark."""


@dataclass(frozen=True)
class _Trial:
    swapped: bool
    row_error_px: float
    disparity_px: float
    """That of the nearer points. It is below 0 only if the views are in the wrong order."""


class Rectifier:
    """For one source. Where the calibration was `found` and not asked for, a fault in it is only a warning.

    `why_not_scaled` refuses a calibration of another size, and says why.
    """

    def __init__(self, *, found: bool, why_not_scaled: str = "") -> None:
        self._found, self._why_not_scaled = found, why_not_scaled
        self._frames = 0
        self._checked = self._rectified_already = self._misfits = self._reversed = False
        self._swapped: bool | None = None
        self._latest: tuple[tuple[Rig, Size, bool, bool], Rectification] | None = None
        self._warn = Warnings(once=True)
        """Once, though each frame may have a file of its own."""

    def apply(self, views: Sequence[Image], read_rig: Callable[[], Rig]) -> tuple[Sequence[Image], Calibration | None]:
        """Take one view or two, and return them rectified."""
        try:
            rig, size = read_rig(), (views[0].shape[1], views[0].shape[0])
            for number, note in enumerate(rig.notes):
                self._warn(f"note_{number}", note)
            if len(views) == 2 and not self._checked and self._frames in _CHECKED_FRAMES:
                self._check(views, rig, size)
            rectification = self._rectification(rig, size)
        except (SemlinkError, OSError) as error:
            if not self._found:
                raise
            self._warn("fault", f"{error} The views go on as they are, without calibration.")
            return views, None
        finally:
            self._frames += 1
        if doubt := rig.size_doubt(size):
            self._warn("size", doubt)
        if stated := rectification.scaled_from:
            made = f"{rig.name} was made at {stated[0]}x{stated[1]}"
            if self._why_not_scaled:
                raise SemlinkError(f"{made}, and the views are {size[0]}x{size[1]}. {self._why_not_scaled}")
            self._warn("scaling", f"{made}, and is scaled to the views. That is wrong if they were cropped.")
        swapped = rig.right_first if self._swapped is None else self._swapped
        rectified = rectification.views(views[::-1] if swapped else views)
        return rectified, None if self._misfits else rectification.calibration

    def _rectification(self, rig: Rig, size: Size) -> Rectification:
        key = rig, size, rig.takes_raw(size) and not self._rectified_already, self._reversed
        if self._latest is None or self._latest[0] != key:
            rig = rig.reversed() if self._reversed else rig
            self._latest = key, rig.for_raw(size) if key[2] else rig.for_rectified(size)
        return self._latest[1]

    def _check(self, views: Sequence[Image], rig: Rig, size: Size) -> None:
        rectification = self._rectification(rig, size)
        if (points := matched_points(views)) is None:
            return
        tolerance_px = _ROW_TOLERANCE_PX * max(1, size[0] / WORKING_WIDTH_PX)
        untouched_px = float(np.median(np.abs(points[0][:, 1] - points[1][:, 1])))
        trial = _best_order(rectification, points, rig.right_first, tolerance_px)
        if rectification.cameras and 2 * untouched_px < min(tolerance_px, trial.row_error_px) > tolerance_px / 2:
            self._rectified_already = True
            trial = _best_order(self._rectification(rig, size), points, rig.right_first, tolerance_px)
            self._warn("raw", f"The views are rectified already, so only the projections in {rig.name} are used.")
        if rig.either_order and not self._reversed and (trial.swapped or trial.disparity_px < -tolerance_px):
            self._reversed = True
            trial = _best_order(self._rectification(rig, size), points, True, tolerance_px)
        self._swapped = trial.swapped
        if trial.swapped and not rig.right_first:
            self._warn("order", "By what they show, the right view came first, so the two are swapped.")
        # A misfit is judged again, since one jolt between two cameras that run free looks the same.
        self._checked = trial.row_error_px <= tolerance_px
        self._misfits = trial.row_error_px > _USELESS_TOLERANCES * tolerance_px
        if not self._checked:
            outcome = "no depth is taken from it" if self._misfits else "depth will be less exact"
            self._warn(
                "misfit",
                f"{rig.name} does not fit these views: the same points lie {trial.row_error_px:.1f} rows apart in "
                f"them, so {outcome}. It may be for other cameras, another size or "
                f"{'cropped' if rectification.cameras else 'rectified'} views.",
            )


def _best_order(rectification: Rectification, points: Sequence[Matrix], swapped: bool, tolerance_px: float) -> _Trial:
    """The expected order of the views, unless it fails where the other one holds."""
    far_px = rectification.calibration.left[0, 2] - rectification.calibration.right[0, 2]
    trials = []
    for order in (swapped, not swapped):
        left, right = rectification.points(points[::-1] if order else points)
        across, down = (left - right).T
        trials.append(_Trial(order, float(np.median(np.abs(down))), float(np.percentile(across, 80) - far_px)))
    holding = (each for each in trials if each.row_error_px <= tolerance_px and each.disparity_px > -tolerance_px)
    return next(holding, trials[0])


def matched_points(views: Sequence[Image]) -> list[Matrix] | None:
    """Return [count, 2] pixels in each of two views, or None if they share too little."""
    scale = min(1.0, WORKING_WIDTH_PX / views[0].shape[1])
    greys = [
        cv2.resize(cv2.cvtColor(view, cv2.COLOR_RGB2GRAY), None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        for view in views
    ]
    finder = cv2.ORB.create(800, nlevels=2, edgeThreshold=16, fastThreshold=10)
    (left, left_marks), (right, right_marks) = (finder.detectAndCompute(grey, None) for grey in greys)
    if min(len(left), len(right)) < _FEWEST_MATCHES:
        return None
    nearest = cv2.BFMatcher(cv2.NORM_HAMMING).knnMatch(left_marks, right_marks, 2)
    clear = [best for best, second in nearest if best.distance < _CLEAR_LEAD * second.distance]
    clear = _unrepeated(clear, np.array([point.pt for point in left], np.float32), greys[0])
    if len(clear) < _FEWEST_MATCHES:
        return None
    starts = np.array([left[match.queryIdx].pt for match in clear], np.float32)
    ends = np.array([right[match.trainIdx].pt for match in clear], np.float32)
    # Corners are found only to whole pixels.
    refined, _, _ = cv2.calcOpticalFlowPyrLK(
        greys[0], greys[1], starts, ends, winSize=(11, 11), maxLevel=0, flags=cv2.OPTFLOW_USE_INITIAL_FLOW
    )
    return [(np.asarray(points, np.float64) + 0.5) / scale - 0.5 for points in (starts, refined)]


def _unrepeated(matches: Sequence[cv2.DMatch], corners: Matrix, grey: cv2.typing.MatLike) -> list[cv2.DMatch]:
    """On a chessboard, a fence or a tiled floor, noise alone decides which of many like corners matches best."""
    patches = np.array([cv2.getRectSubPix(grey, _PATCH, tuple(corner)).ravel() for corner in corners.tolist()], float)
    patches -= patches.mean(1, keepdims=True)
    patches /= np.linalg.norm(patches, axis=1, keepdims=True) + 1e-9
    own = [match.queryIdx for match in matches]
    is_elsewhere = np.abs(corners[own, None] - corners).max(2) > _PATCH[0] / 2
    likeness = (patches[own] @ patches.T * is_elsewhere).max(1)
    return [match for match, most in zip(matches, likeness, strict=True) if most < _MOST_LIKENESS]

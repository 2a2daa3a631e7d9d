"""Points that both views show, by which a calibration is checked against real pictures."""

from collections.abc import Sequence

import cv2
import numpy as np

from ...values.frames import Image
from .entries import Matrix

WORKING_WIDTH_PX = 1000
_FEWEST_MATCHES = 30
_CLEAR_LEAD = 0.7
"""A match counts if its distance is below this share of the next best one's."""
_PATCH, _MOST_LIKENESS = (21, 21), 0.85
"""A corner is repeated if its surroundings correlate this well with another's."""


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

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
    if len(clear) < _FEWEST_MATCHES:
        return None
    starts = np.array([left[match.queryIdx].pt for match in clear], np.float32)
    ends = np.array([right[match.trainIdx].pt for match in clear], np.float32)
    # Corners are found only to whole pixels.
    refined, _, _ = cv2.calcOpticalFlowPyrLK(
        greys[0], greys[1], starts, ends, winSize=(11, 11), maxLevel=0, flags=cv2.OPTFLOW_USE_INITIAL_FLOW
    )
    return [(np.asarray(points, np.float64) + 0.5) / scale - 0.5 for points in (starts, refined)]

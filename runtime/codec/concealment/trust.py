"""When concealment would make a false picture, so that the frame is withheld."""

from collections import deque

import cv2
import numpy as np
from numpy.typing import NDArray

from ...values.frames import Image
from .warping import Plane, rough_motion, sampled

MOST_MADE_UP = 0.5
"""The share of a picture that may be guessed with no earlier one to go by."""
OUTAGE_S = 0.45
"""After frames have been lost for this long, the picture before them may show another scene."""
MOST_STALE = 0.05
"""The share of a picture that may come from such a one."""
_SAME_SCENE_LEVELS, _CUT_LEVELS = 6, 20
_WATCHED, _THUMBNAIL = (128, 64), (16, 8)
"""The sizes at which motion is found, and at which pictures are compared."""


def is_same_scene(now: Image, before: Image, arrived: NDArray[np.bool_]) -> bool:
    """Whether the blocks that arrived show what the earlier picture did. With none, nobody can tell."""
    small = [cv2.resize(view, arrived.shape[::-1], interpolation=cv2.INTER_AREA) for view in (now, before)]
    change = cv2.absdiff(*small)[arrived].astype(np.float32)
    return bool(change.size and np.sqrt(np.mean(change**2)) <= _SAME_SCENE_LEVELS)


class CutCounter:
    """Counts the frames that are suddenly so unlike the one before that, even moved, it could not stand in for them."""

    def __init__(self) -> None:
        self._past: deque[Plane] = deque(maxlen=2)
        self._cuts = 0

    def __call__(self, luma: NDArray[np.uint8]) -> int:
        now, past = cv2.resize(luma[::2, ::2], _WATCHED, interpolation=cv2.INTER_AREA), self._past
        # Most frames are alike as they are, and need no search.
        if past and _change_levels(now, past[-1]) > _CUT_LEVELS:
            # Fast motion leaves something unexplained in every frame. A cut just before must not hide this one.
            usual_levels = min(_unexplained_levels(past[-1], past[0]), _CUT_LEVELS)
            self._cuts += _unexplained_levels(now, past[-1]) > usual_levels + _CUT_LEVELS
        past.append(now)
        return self._cuts


def _unexplained_levels(now: Plane, before: Plane) -> float:
    """Concealment follows motion, so only the rest of a change can make it false."""
    return _change_levels(now, sampled(before, rough_motion(now, before, _WATCHED[0] // _THUMBNAIL[0])))


def _change_levels(now: Plane, before: Plane) -> float:
    change = cv2.resize(now.astype(np.float32) - before, _THUMBNAIL, interpolation=cv2.INTER_AREA)
    return float(np.sqrt(np.mean(change**2)))

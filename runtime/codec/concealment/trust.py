"""When concealment would make a false picture, so that the frame is withheld."""

import cv2
import numpy as np
from numpy.typing import NDArray

from ...values.frames import Image

MOST_MADE_UP = 0.5
"""The share of a picture that may be guessed with no earlier one to go by."""
OUTAGE_S = 0.45
"""After frames have been lost for this long, the picture before them may show another scene."""
MOST_STALE = 0.05
"""The share of a picture that may come from such a one."""
_SAME_SCENE_LEVELS, _CUT_LEVELS = 6, 20
_THUMBNAIL = (16, 8)


def is_same_scene(now: Image, before: Image, arrived: NDArray[np.bool_]) -> bool:
    """Whether the blocks that arrived show what the earlier picture did. With none, nobody can tell."""
    small = [cv2.resize(view, arrived.shape[::-1], interpolation=cv2.INTER_AREA) for view in (now, before)]
    change = cv2.absdiff(*small)[arrived].astype(np.float32)
    return bool(change.size and np.sqrt(np.mean(change**2)) <= _SAME_SCENE_LEVELS)


class CutCounter:
    """Counts the frames that are so unlike the one before that it could not stand in for them."""

    def __init__(self) -> None:
        self._before: NDArray[np.float32] | None = None
        self._cuts = 0

    def __call__(self, luma: NDArray[np.uint8]) -> int:
        now = cv2.resize(luma[::2, ::2], _THUMBNAIL, interpolation=cv2.INTER_AREA).astype(np.float32)
        self._cuts += self._before is not None and bool(np.sqrt(np.mean((now - self._before) ** 2)) > _CUT_LEVELS)
        self._before = now
        return self._cuts

"""Whether a frame carries on from the one before, so that what was found in that one still holds."""

import cv2
import numpy as np
from numpy.typing import NDArray

from ..values.frames import Image

_LONGEST_GAP_S = 1.1
_THUMBNAIL = (16, 8)
_SAMPLES = (128, 64)
_CUT_CHANGE = 0.5
"""As a share of the pictures' contrast."""
_LEAST_CONTRAST = 4.0
"""In grey levels. Without it, the noise of a dark or blank picture would look like a cut."""


class Scene:
    def __init__(self) -> None:
        self._last: tuple[tuple[int, ...], float, NDArray[np.float32]] | None = None

    def forget(self) -> None:
        self._last = None

    def step_s(self, view: Image, time_s: float) -> float | None:
        """Take each frame in turn. Return the time since the last, or None after a new size, a cut or a jump."""
        last, thumbnail = self._last, _thumbnail(view)
        self._last = view.shape, time_s, thumbnail
        if last is None or last[0] != view.shape or not 0 < time_s - last[1] <= _LONGEST_GAP_S:
            return None
        return time_s - last[1] if _change(last[2], thumbnail) < _CUT_CHANGE else None


def _thumbnail(view: Image) -> NDArray[np.float32]:
    """Less its mean, so that a change of exposure is no cut."""
    rows, columns = (max(1, side // count) for side, count in zip(view.shape[:2], _SAMPLES[::-1], strict=True))
    small = cv2.resize(view[::rows, ::columns, 1].astype(np.float32), _THUMBNAIL, interpolation=cv2.INTER_AREA)
    return np.asarray(small - small.mean(), np.float32)


def _change(before: NDArray[np.float32], after: NDArray[np.float32]) -> float:
    contrast = (np.abs(before).mean() + np.abs(after).mean()) / 2
    return float(np.abs(after - before).mean() / (contrast + _LEAST_CONTRAST))

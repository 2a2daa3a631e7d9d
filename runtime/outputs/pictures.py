"""A received frame as the pictures that outputs show."""

import numpy as np

from ..objects.drawing import drawn
from ..values.frames import Image, ReceivedFrame


def views(frame: ReceivedFrame) -> list[Image]:
    return [frame.left] if frame.right is frame.left else [frame.left, frame.right]


def side_by_side(frame: ReceivedFrame) -> Image:
    """With its objects drawn."""
    if not frame.objects:
        return np.hstack(views(frame))
    return np.hstack(
        [drawn(view, frame.objects, frame.calibration, right=side == 1) for side, view in enumerate(views(frame))]
    )

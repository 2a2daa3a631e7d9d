"""What every output takes, and a received frame as the pictures that it shows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..objects.drawing import drawn
from ..values.frames import Image, ReceivedFrame


@dataclass(frozen=True)
class Sink:
    frame: Callable[[ReceivedFrame], object] = lambda frame: None
    sound: Callable[[NDArray[np.float32], float], object] = lambda samples, time_s: None
    """Takes samples, and their time after the first frame."""
    statistics: Callable[[Callable[[], Mapping[str, object]]], object] = lambda report: None
    """Takes, after a frame, what gives the link's figures. An output that keeps them asks about once a second."""


@dataclass(frozen=True)
class Contents:
    """What a run has for its outputs besides pictures, and how it wants videos coded."""

    sound: bool = False
    objects: bool = False
    chroma: int = 420


def views(frame: ReceivedFrame) -> list[Image]:
    return [frame.left] if frame.right is frame.left else [frame.left, frame.right]


def side_by_side(frame: ReceivedFrame) -> Image:
    """With its objects drawn."""
    if not frame.objects:
        return np.hstack(views(frame))
    return np.hstack(
        [drawn(view, frame.objects, frame.calibration, right=side == 1) for side, view in enumerate(views(frame))]
    )

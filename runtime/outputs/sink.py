"""What every output takes, and a received frame as the pictures that it shows."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..objects.drawing import DRAWN_SCORE, drawn
from ..values.frames import Image, ReceivedFrame
from ..values.object3d import Metres, Object3D


@dataclass(frozen=True)
class Sink:
    frame: Callable[[ReceivedFrame], object] = lambda frame: None
    """Returns False if it could not take the frame."""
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


def side_by_side(frame: ReceivedFrame) -> Image:
    """With its objects drawn."""
    if not frame.objects:
        return np.hstack(frame.views)
    return np.hstack(
        [drawn(view, frame.objects, frame.calibration, right=side == 1) for side, view in enumerate(frame.views)]
    )


def solids(frame: ReceivedFrame) -> Iterator[tuple[Object3D, Metres, Metres, tuple[float, float, float, float]]]:
    """The 3D boxes worth showing, as viewers take them: with a centre, a size along x, y and z, and a quaternion."""
    for found in frame.objects or ():
        if found.score >= DRAWN_SCORE and found.centre_m and found.size_m and found.heading_rad is not None:
            (height_m, width_m, length_m), half_rad = found.size_m, found.heading_rad / 2
            yield found, found.centre_m, (length_m, height_m, width_m), (0, math.sin(half_rad), 0, math.cos(half_rad))

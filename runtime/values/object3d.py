"""An object that was found, and what finds them."""

import math
import numbers
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ...common.errors import SemlinkError
from .calibration import Calibration

Corners = tuple[float, float, float, float]
"""x0, y0, x1, y1 in pixels."""
Metres = tuple[float, float, float]

EDGES = ((0, 1), (1, 2), (2, 3), (3, 0), (4, 5), (5, 6), (6, 7), (7, 4), (0, 4), (1, 5), (2, 6), (3, 7))
"""The pairs of `Object3D.corners_m()` that an edge joins."""
_LENGTHS = {"left_box": 4, "right_box": 4, "centre_m": 3, "size_m": 3, "heading_rad": 0, "velocity_m_s": 3}
_SIGNS = np.array([(along, down, across) for down in (1, -1) for along, across in ((1, 1), (1, -1), (-1, -1), (-1, 1))])


@dataclass(frozen=True)
class Object3D:
    """Metres are in the calibration's frame, as KITTI's labels are: x to the right, y down and z ahead.

    `centre_m`, `size_m` and `heading_rad` come together, or are all None for an object that is known only in 2D.
    """

    kind: str
    """One word. The shipped finder gives KITTI's Car, Van, Truck, Pedestrian and Cyclist."""
    score: float
    left_box: Corners
    right_box: Corners | None = None
    centre_m: Metres | None = None
    """The middle of the box. KITTI's files hold `bottom_centre_m` instead."""
    size_m: Metres | None = None
    """Height, width, length."""
    heading_rad: float | None = None
    """KITTI's rotation_y: 0 faces right, and -pi/2 faces away from the camera."""
    id: int | None = field(default=None, compare=False)
    """A receiver gives each object one, and keeps it from frame to frame."""
    velocity_m_s: Metres | None = field(default=None, compare=False)
    """Of `centre_m`, so relative to the camera. A receiver gives it from the second sighting on."""

    def __post_init__(self) -> None:
        if not (isinstance(self.kind, str) and self.kind.isprintable() and self.kind.split() == [self.kind]):
            raise SemlinkError(f"An object's kind must be one word, such as Car or Traffic_cone; got {self.kind!r}.")
        if self.id is not None:
            if not isinstance(self.id, numbers.Integral):
                raise SemlinkError(f"An object's id must be a whole number; got {self.id!r}.")
            object.__setattr__(self, "id", int(self.id))
        for name, count in _LENGTHS.items():
            if name == "left_box" or getattr(self, name) is not None:
                self._make_plain(name, count)
        self._make_plain("score", 0)
        for box in filter(None, (self.left_box, self.right_box)):
            if not (box[0] < box[2] and box[1] < box[3]):
                raise SemlinkError(f"An object's box needs x0 < x1 and y0 < y1; got {box}.")
        if len({each is None for each in (self.centre_m, self.size_m, self.heading_rad)}) > 1:
            raise SemlinkError("An object needs centre_m, size_m and heading_rad together, or none of them.")
        if self.size_m and min(self.size_m) <= 0:
            raise SemlinkError(f"An object's size_m must be above 0; got {self.size_m}.")

    def _make_plain(self, name: str, count: int) -> None:
        """Python's own floats compare, hash and go into JSON, which a detector's arrays do not."""
        given: Any = getattr(self, name)
        try:
            values = np.asarray(given, np.float64)
        except (TypeError, ValueError):
            values = np.array(np.nan)
        if values.shape != ((count,) if count else ()) or not np.isfinite(values).all():
            wanted = f"{count} finite numbers" if count else "a finite number"
            raise SemlinkError(f"An object's {name} must be {wanted}; got {given!r}.")
        object.__setattr__(self, name, tuple(values.tolist()) if count else float(values))

    @property
    def bottom_centre_m(self) -> Metres | None:
        if self.centre_m is None or self.size_m is None:
            return None
        return self.centre_m[0], self.centre_m[1] + self.size_m[0] / 2, self.centre_m[2]

    def corners_m(self) -> NDArray[np.float64]:
        """[8, 3]: the bottom's front left, front right, back right and back left, then the top's in that order."""
        if self.centre_m is None or self.size_m is None or self.heading_rad is None:
            raise SemlinkError(f"This {self.kind} is known only in 2D, so it has no corners in metres.")
        height, width, length = self.size_m
        return np.asarray((_SIGNS * (length, height, width) / 2) @ rotation(self.heading_rad).T + self.centre_m)


class Finder(Protocol):
    def __call__(
        self, left: NDArray[np.uint8], right: NDArray[np.uint8], calibration: Calibration | None = None, /
    ) -> list[Object3D]:
        """Find the objects in two rectified uint8 RGB views [height, width, 3]."""


def rotation(heading_rad: float) -> NDArray[np.float64]:
    """From an object's own axes (ahead, down, left) to the camera's."""
    cosine, sine = math.cos(heading_rad), math.sin(heading_rad)
    return np.array([[cosine, 0, sine], [0, 1, 0], [-sine, 0, cosine]])


def projected(points_m: NDArray[np.float64], projection: NDArray[np.float64]) -> NDArray[np.float64]:
    """Points [..., 3] in front of a camera to its pixels [..., 2]."""
    rays = points_m @ projection[:, :3].T + projection[:, 3]
    return np.asarray(rays[..., :2] / rays[..., 2:])


def wrapped(angle_rad: float) -> float:
    return math.remainder(angle_rad, math.tau)

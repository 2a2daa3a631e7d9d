"""Where the two views of a rectified pair look."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...common.errors import SemlinkError

_LARGEST_ENTRY = 1e9


@dataclass(frozen=True, eq=False, init=False)
class Calibration:
    """The 3x4 matrices that project a point, in metres, to each rectified view's pixels, as KITTI's P2 and P3 do."""

    left: NDArray[np.float64]
    right: NDArray[np.float64]

    def __init__(self, left: ArrayLike, right: ArrayLike) -> None:
        for name, given in (("left", left), ("right", right)):
            matrix = np.array(given, np.float64)
            if matrix.shape != (3, 4) or not (np.abs(matrix) < _LARGEST_ENTRY).all() or matrix.diagonal().min() <= 0:
                raise SemlinkError(f"The {name} projection must be a finite 3x4 matrix with focal lengths above 0.")
            matrix.flags.writeable = False
            object.__setattr__(self, name, matrix)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Calibration) and np.array_equal([self.left, self.right], [other.left, other.right])

    @property
    def focal_px(self) -> float:
        return float(self.left[0, 0])

    @property
    def baseline_m(self) -> float:
        """How far the right camera stands to the right of the left one; 0 for one camera alone."""
        return float(self.left[0, 3] / self.left[0, 0] - self.right[0, 3] / self.right[0, 0])

    def ros_projection(self, *, right: bool) -> NDArray[np.float64]:
        """As ROS has it, only the right view's projection has a shift: the baseline."""
        lens = (self.right if right else self.left)[:, :3]
        return np.column_stack([lens, (-lens[0, 0] * self.baseline_m if right else 0.0, 0, 0)])

"""Finding objects in 3D in a rectified pair."""

from .found import Finder, Object3D
from .results import kitti_line, kitti_text

__all__ = ["Finder", "Object3D", "kitti_line", "kitti_text"]

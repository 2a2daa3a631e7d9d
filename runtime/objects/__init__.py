"""Finding objects in 3D in a rectified pair."""

from ..values.object3d import Finder, Object3D
from .results import kitti_line, kitti_text

__all__ = ["Finder", "Object3D", "kitti_line", "kitti_text"]

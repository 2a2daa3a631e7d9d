"""How much boxes overlap: in the picture, seen from above, and in space."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ....runtime.detection.overlap import Boxes, areas, overlaps, shared_areas
from ....runtime.inputs.datasets.labels import LabelledObject

Overlaps = NDArray[np.float64]
_Point = tuple[float, float]
_TINY = 1e-12


def picture_iou(first: Sequence[LabelledObject], second: Sequence[LabelledObject]) -> Overlaps:
    """Intersection over union of each [first, second] pair of 2D boxes."""
    return overlaps(_corners(first), _corners(second))


def share_inside(regions: Sequence[LabelledObject], objects: Sequence[LabelledObject]) -> Overlaps:
    """For each [region, object], the share of the object's 2D box that lies in the region."""
    return shared_areas(_corners(regions), _corners(objects)) / np.maximum(areas(_corners(objects)), _TINY)


def spatial_ious(first: Sequence[LabelledObject], second: Sequence[LabelledObject]) -> tuple[Overlaps, Overlaps]:
    """Intersection over union of each [first, second] pair, seen from above and in 3D. Zero without a 3D box."""
    from_above, in_space = np.zeros((2, len(first), len(second)))
    solids = [(column, other, _radius_m(other)) for column, other in enumerate(second) if other.is_3d]
    for row, one in enumerate(first):
        (x, y, z), (height, width, length), radius_m = one.position_m, one.size_m, _radius_m(one)
        for column, other, other_radius_m in solids if one.is_3d else ():
            (other_x, other_y, other_z), (other_height, other_width, other_length) = other.position_m, other.size_m
            if math.hypot(x - other_x, z - other_z) < radius_m + other_radius_m:
                floor = _shared_area(footprint(one), footprint(other))
                volume = floor * max(0.0, min(y, other_y) - max(y - height, other_y - other_height))
                floors = width * length, other_width * other_length
                from_above[row, column] = floor / max(sum(floors) - floor, _TINY)
                in_space[row, column] = volume / max(floors[0] * height + floors[1] * other_height - volume, _TINY)
    return from_above, in_space


def footprint(solid: LabelledObject) -> list[_Point]:
    """The (x, z) corners of a box's floor, anticlockwise."""
    (x, _, z), (_, width, length) = solid.position_m, solid.size_m
    cos, sin = math.cos(solid.yaw_rad), math.sin(solid.yaw_rad)
    halves = [(along * length / 2, across * width / 2) for along, across in ((1, 1), (-1, 1), (-1, -1), (1, -1))]
    return [(x + cos * along + sin * across, z - sin * along + cos * across) for along, across in halves]


def _corners(objects: Sequence[LabelledObject]) -> Boxes:
    return np.array([each.corners for each in objects], float).reshape(-1, 4)


def _radius_m(solid: LabelledObject) -> float:
    return math.hypot(*solid.size_m[1:]) / 2


def _shared_area(polygon: list[_Point], window: list[_Point]) -> float:
    """Cut one convex polygon by each edge of the other. OpenCV's routines for this work in single precision."""
    for (x0, z0), (x1, z1) in _edges(window):
        depths = [(x1 - x0) * (z - z0) - (z1 - z0) * (x - x0) for x, z in polygon]
        kept = []
        for index, ((x, z), (next_x, next_z)) in enumerate(_edges(polygon)):
            depth, next_depth = depths[index], depths[(index + 1) % len(depths)]
            if depth >= 0:
                kept.append((x, z))
            if (depth >= 0) != (next_depth >= 0):
                share = depth / (depth - next_depth)
                kept.append((x + share * (next_x - x), z + share * (next_z - z)))
        polygon = kept
    return abs(sum(x0 * z1 - x1 * z0 for (x0, z0), (x1, z1) in _edges(polygon))) / 2


def _edges(polygon: list[_Point]) -> list[tuple[_Point, _Point]]:
    return list(zip(polygon, polygon[1:] + polygon[:1], strict=True))

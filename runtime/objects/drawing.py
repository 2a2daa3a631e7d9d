"""Objects drawn on their views."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from ..values.calibration import Calibration
from ..values.frames import Image
from ..values.object3d import EDGES, Corners, Object3D, projected

DRAWN_SCORE = 0.4
"""Fainter objects help a ranking such as AP, and only clutter a picture."""
_COLOURS = {"Pedestrian": (255, 96, 96), "Cyclist": (255, 200, 40)}
_VEHICLE_COLOUR = (60, 255, 120)
_FRONT_CROSS = ((0, 5), (1, 4))
_NEAREST_M = 0.1
_FARTHEST_PX = 1e5
_LETTER_SCALE = 0.4


def drawn(view: Image, objects: Sequence[Object3D], calibration: Calibration | None, *, right: bool = False) -> Image:
    """A copy of the left view or the `right` one. A 3D box has a cross on its front."""
    canvas = view.copy()
    for found in sorted((each for each in objects if each.score >= DRAWN_SCORE), key=lambda each: each.score):
        colour = _COLOURS.get(found.kind, _VEHICLE_COLOUR)
        cv2.polylines(canvas, list(_whole(edges_px(found, calibration, right=right))), False, colour, 1, cv2.LINE_AA)
        if not right:
            text, (x, y) = title_of(found), _whole(np.array(found.left_box[:2])).tolist()
            for ink, thickness in (((0, 0, 0), 3), (colour, 1)):
                place = max(x, 0), max(y - 5, 10)
                cv2.putText(canvas, text, place, cv2.FONT_HERSHEY_SIMPLEX, _LETTER_SCALE, ink, thickness, cv2.LINE_AA)
    return canvas


def title_of(found: Object3D) -> str:
    name = found.kind if found.id is None else f"{found.kind} #{found.id}"
    return f"{name} {found.centre_m[2]:.1f} m" if found.centre_m else name


def edges_px(found: Object3D, calibration: Calibration | None, *, right: bool = False) -> NDArray[np.float64]:
    """[edges, 2 ends, 2]: of its box in 3D where that is known, and otherwise in 2D."""
    if calibration and found.centre_m:
        return projected(_edges_ahead(found.corners_m()), calibration.right if right else calibration.left)
    box = found.right_box if right else found.left_box
    return _outline(box) if box else np.zeros((0, 2, 2))


def _edges_ahead(corners_m: NDArray[np.float64]) -> NDArray[np.float64]:
    """[edges, 2, 3], cut where they pass behind the camera, since there they would project mirrored."""
    edges = corners_m[np.array(EDGES + _FRONT_CROSS)]
    edges = np.take_along_axis(edges, np.argsort(edges[..., 2:], axis=1), 1)
    near, far = edges[edges[:, 1, 2] > _NEAREST_M].transpose(1, 0, 2)
    shares = np.maximum(_NEAREST_M - near[:, 2:], 0) / np.maximum(far[:, 2:] - near[:, 2:], 1e-9)
    return np.stack([near + shares * (far - near), far], 1)


def _outline(box: Corners) -> NDArray[np.float64]:
    x0, y0, x1, y1 = box
    corners = np.array([(x0, y0), (x1, y0), (x1, y1), (x0, y1)])
    return np.stack([corners, np.roll(corners, -1, 0)], 1)


def _whole(pixels: NDArray[np.float64]) -> NDArray[np.int32]:
    return np.asarray(np.rint(np.clip(pixels, -_FARTHEST_PX, _FARTHEST_PX)), np.int32)

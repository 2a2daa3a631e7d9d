"""Objects as text: KITTI's result format, and JSON Lines."""

import json
import math
from collections.abc import Iterable
from dataclasses import asdict

from ..values.frames import ReceivedFrame, exact_time_ns
from ..values.object3d import Object3D, wrapped

_UNKNOWN_ANGLE = -10.0
_UNKNOWN_SOLID = (-1.0, -1.0, -1.0, -1000.0, -1000.0, -1000.0, _UNKNOWN_ANGLE)
"""As KITTI's own files mark a size, place and heading that are not known."""


def kitti_line(found: Object3D) -> str:
    """Sixteen fields. Truncation and occlusion are -1, as the format asks of results."""
    alpha_rad, solid = _UNKNOWN_ANGLE, _UNKNOWN_SOLID
    if (place := found.bottom_centre_m) and found.size_m and found.heading_rad is not None:
        alpha_rad = wrapped(found.heading_rad - math.atan2(place[0], place[2]))
        solid = (*found.size_m, *place, wrapped(found.heading_rad))
    numbers = " ".join(f"{value:.3f}" for value in (alpha_rad, *found.left_box, *solid))
    return f"{found.kind} -1 -1 {numbers} {found.score:.4f}"


def kitti_text(objects: Iterable[Object3D]) -> str:
    """One frame's result file, which is empty where nothing was found."""
    return "".join(kitti_line(found) + "\n" for found in objects)


def frame_facts(frame: ReceivedFrame) -> dict[str, object]:
    """What ties a frame to its source."""
    camera = {"camera": frame.camera} if frame.camera else {}
    return {**camera, "frame": frame.number, "time_s": frame.time_s, "time_ns": stamp_ns(frame)}


def stamp_ns(frame: ReceivedFrame) -> int:
    return exact_time_ns(frame.time_s, frame.time_ns)


def json_line(frame: ReceivedFrame) -> str:
    objects = [{name: _rounded(value) for name, value in asdict(found).items()} for found in frame.objects or ()]
    return json.dumps({**frame_facts(frame), "lost_fraction": round(frame.lost_fraction, 4), "objects": objects}) + "\n"


def _rounded(value: object) -> object:
    if isinstance(value, tuple):
        return list(map(_rounded, value))
    return round(value, 4) if isinstance(value, float) else value

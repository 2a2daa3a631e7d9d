"""Received frames as ROS 2 topics: each view with its camera_info, and objects as markers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ...support.ros_node import Node, message_class
from ...values.frames import Image, ReceivedFrame
from ..sink import solids

_SIDES = ("left", "right")
_COLOUR = {"r": 0.24, "g": 1.0, "b": 0.47}
_LETTER_M, _MARKER_LIFE_S = 0.4, 1
"""A marker ends by itself, so that a lost link leaves none standing."""


@contextmanager
def ros_publisher(prefix: str) -> Iterator[Callable[[ReceivedFrame], None]]:
    with Node("output") as node:

        def send(frame: ReceivedFrame) -> None:
            ids = frame.frame_ids or [f"{frame.camera}_{side}".lstrip("_") for side in _SIDES]
            # A stamp has no times below 0, and counts seconds in 31 bits.
            seconds, nanoseconds = divmod(max(0, frame.time_ns or 0), 10**9)
            stamp = _new("builtin_interfaces/Time", sec=seconds % 2**31, nanosec=nanoseconds)
            headers = [_new("std_msgs/Header", stamp=stamp, frame_id=each) for each in ids]
            for side, view, header in zip(_SIDES, frame.views, headers, strict=False):
                node.publish(f"{prefix}/{side}/camera_info", _camera_info(frame, side, header))
                node.publish(f"{prefix}/{side}/image_rect", _image(view, header))
            if frame.objects is not None:
                node.publish(f"{prefix}/objects", _markers(frame, headers[0]))

        yield send


def _new(name: str, /, **fields: Any) -> Any:
    return message_class(name.replace("/", "/msg/"))(**fields)


def _image(view: Image, header: Any) -> Any:
    height, width = view.shape[:2]
    image = _new("sensor_msgs/Image", header=header, height=height, width=width, encoding="rgb8", step=3 * width)
    image.data.frombytes(np.ascontiguousarray(view).data.cast("B"))  # Setting it may check it byte by byte.
    return image


def _camera_info(frame: ReceivedFrame, side: str, header: Any) -> Any:
    """Matrices of zeros are how ROS says that a camera is not calibrated."""
    info = _new("sensor_msgs/CameraInfo", header=header, height=frame.left.shape[0], width=frame.left.shape[1])
    if frame.calibration:
        projection = frame.calibration.ros_projection(right=side == "right")
        info.distortion_model, info.d, info.r = "plumb_bob", [0.0] * 5, np.eye(3).ravel().tolist()
        info.k, info.p = projection[:, :3].ravel().tolist(), projection.ravel().tolist()
    return info


def _markers(frame: ReceivedFrame, header: Any) -> Any:
    """In the left view's optical frame, which need not be the calibration's origin."""
    kind = message_class("visualization_msgs/msg/Marker")
    left = frame.calibration.left if frame.calibration else np.eye(3, 4)
    shift_m = np.linalg.solve(left[:, :3], left[:, 3])
    markers = [kind(header=header, action=kind.DELETEALL)]
    for number, (found, centre_m, box_m, quaternion) in enumerate(solids(frame)):
        for space, shape, size_m, opacity in (
            ("boxes", kind.CUBE, box_m, 0.4),
            ("kinds", kind.TEXT_VIEW_FACING, (0.0, 0.0, _LETTER_M), 1.0),
        ):
            marker = kind(header=header, ns=space, id=number if found.id is None else found.id, type=shape)
            marker.text, marker.color = found.kind, _new("std_msgs/ColorRGBA", **_COLOUR, a=opacity)
            place, turn = marker.pose.position, marker.pose.orientation
            place.x, place.y, place.z = (shift_m + centre_m).tolist()
            turn.x, turn.y, turn.z, turn.w = map(float, quaternion)
            marker.scale.x, marker.scale.y, marker.scale.z = size_m
            marker.lifetime.sec = _MARKER_LIFE_S
            markers.append(marker)
    return _new("visualization_msgs/MarkerArray", markers=markers)

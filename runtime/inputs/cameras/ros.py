"""A ROS 2 topic of pictures as a camera, with the camera_info beside it."""

import os
import time
from collections import deque
from collections.abc import Generator, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any

from ....common.errors import SemlinkError
from ...support.ros_node import Node
from ...values.frames import Image
from ..bags.messages import (
    CALIBRATION_KINDS,
    PICTURE_KINDS,
    Picture,
    info_entries,
    info_rig,
    info_topic,
    message_kind,
    message_pictures,
    stamp_of,
)
from ..calibration.entries import Entries
from ..calibration.rigs import Rig, Size
from ..images import SampleDepth
from .feeds import SILENCE_S, Shot

_POLL_S, _INFO_WAIT_S, _MOST_LISTED = 0.05, 1.5, 12


class RosCamera:
    def __init__(self, topic: str, settings: Mapping[str, str]) -> None:
        """`settings` are those of its calibration."""
        self.topic, self.settings = topic, settings
        self.info: Entries | None = None
        self._depth = SampleDepth()

    def shots(self, closed: Event) -> Generator[Shot, None, None]:
        with Node("camera") as node:
            for count, picture in enumerate(message_pictures(self.topic, self._messages(node, closed))):
                if not count:
                    picture.samples()  # An encoding that is no view is the topic's fault, and not one message's.
                stamp_ns = picture.stamp_ns or None
                yield Shot(partial(self._image, picture), stamp_ns and stamp_ns / 1e9, None, stamp_ns, picture.frame_id)

    def _image(self, picture: Picture) -> Image:
        return self._depth.to_8_bits([picture.samples()])[0]

    def _messages(self, node: Node, closed: Event) -> Iterator[tuple[Any, int]]:
        waiting: deque[Any] = deque()
        heard_s, first_s, info = time.monotonic(), None, None
        while not closed.is_set():
            if node.is_time_to_match():
                info = self._subscribe(node, waiting)
            node.spin(_POLL_S)
            if waiting:
                message, heard_s = waiting.popleft(), time.monotonic()
                first_s = first_s or heard_s
                # Pictures that came before their calibration would go out raw.
                if self.info or not info or heard_s - first_s > _INFO_WAIT_S:
                    yield message, stamp_of(message)
            elif time.monotonic() - heard_s > SILENCE_S:
                raise SemlinkError(self._why_silent(node))

    def _subscribe(self, node: Node, waiting: deque[Any]) -> str | None:
        """Return the topic of its calibration."""
        kinds = {name: message_kind(type_name) for name, type_name in node.topics().items()}
        if kinds.get(self.topic, "Image") not in PICTURE_KINDS:
            raise SemlinkError(f"it carries {kinds[self.topic]}, and no pictures. {_picture_topics(node)}")
        node.subscribe(self.topic, lambda message: waiting.append(message), latched=False)
        if info := info_topic([name for name, kind in kinds.items() if kind in CALIBRATION_KINDS], self.topic):
            node.subscribe(info, lambda message: setattr(self, "info", info_entries(info, message, self.settings)))
        return info

    def _why_silent(self, node: Node) -> str:
        if not (publishers := node.publishers(self.topic)):
            return (
                f"nobody publishes it in ROS domain {os.environ.get('ROS_DOMAIN_ID') or 0}. {_picture_topics(node)} "
                "Both nodes need the same ROS_DOMAIN_ID and RMW_IMPLEMENTATION."
            )
        return (
            f"the node {publishers[0].node_name} offers it, but nothing came in {SILENCE_S:g} s. Check it with: ros2 "
            f"topic hz {self.topic}. Large raw pictures need larger DDS buffers: see docs/ros.md."
        )


class RosRig:
    """The calibration that the cameras publish, which may change."""

    def __init__(self, cameras: Sequence[RosCamera]) -> None:
        self._cameras = cameras
        self._latest: tuple[list[Entries], Rig] | None = None

    def __call__(self, picture: str | Path, size: Size) -> Rig:
        if lacking := [camera.topic for camera in self._cameras if camera.info is None]:
            raise SemlinkError(f"No camera_info has come beside {lacking[0]}.")
        infos = [camera.info for camera in self._cameras if camera.info]
        if self._latest is None or self._latest[0] != infos:
            self._latest = infos, info_rig(infos, self._cameras[0].topic)
        return self._latest[1]


def _picture_topics(node: Node) -> str:
    names = sorted(name for name, type_name in node.topics().items() if message_kind(type_name) in PICTURE_KINDS)
    return f"The topics with pictures are: {', '.join(names[:_MOST_LISTED]) or 'none'}."

"""An MCAP file in Foxglove's own schemas: views, calibration, boxes, sound and the link's figures."""

import io
import json
import math
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import foxglove
import numpy as np
from foxglove import messages as fox
from numpy.typing import NDArray

from ...common.files import GrowingFile
from ...engines.parts.sound import SAMPLE_RATE_HZ
from ..inputs.images import encode_jpeg
from ..objects.drawing import DRAWN_SCORE
from ..objects.results import frame_facts, json_line
from ..support.clock import StampClock
from ..values.calibration import Calibration
from ..values.frames import Image, ReceivedFrame
from ..values.object3d import Corners
from .sink import Contents, Sink, solids

_SIDES = ("left", "right")
_BASE_FRAME, _CAMERA_FRAME = "base_link", "camera"
"""The first has x ahead and z up, as viewers expect. The second is the calibration's, with y down and z ahead."""
_AXES_TURN = fox.Quaternion(x=-0.5, y=0.5, z=-0.5, w=0.5)
_JPEG_QUALITY = 95
_ENDING = struct.pack("<BQI", 0x0F, 4, 0) + struct.pack("<BQQQI", 0x02, 20, 0, 0, 0) + b"\x89MCAP0\r\n"
"""MCAP's record for the end of the data, a footer that points to no summary, and the closing magic."""
_END_OF_STAMPS_NS = (2**32 - 2**26) * 10**9
"""A stamp counts whole seconds in 32 bits."""
_STATISTICS_INTERVAL_S = 1.0
_KEY_AREA_COLOUR, _OBJECT_COLOUR = fox.Color(r=1, g=0.84, b=0, a=1), fox.Color(r=0.24, g=1, b=0.47, a=1)
_SOLID_COLOUR = fox.Color(r=0.24, g=1, b=0.47, a=0.4)
_LETTER_PX = 12
_SCREEN_TEXT: dict[str, Any] = {"billboard": True, "font_size": _LETTER_PX, "scale_invariant": True}


@contextmanager
def open_mcap_sink(path: Path, _contents: Contents) -> Iterator[Sink]:
    """After each frame the file is a whole one with no index, so that a kill or a full disk leaves it readable."""
    context, pending = foxglove.Context(), _Pending()
    with GrowingFile(path) as file:
        with foxglove.open_mcap(pending, context=context) as writer:
            log = _Log(context)

            def frame(frame: ReceivedFrame) -> None:
                log.frame(frame)
                writer.flush()
                file.add(pending.take(), _ENDING)

            yield Sink(frame, log.sound, log.statistics)
        if file.tell() == pending.taken_bytes:
            file.add(pending.take())


class _Pending(io.BytesIO):
    """The end of the file that the SDK believes it writes. It seeks only within what it has yet to flush."""

    taken_bytes = 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self.taken_bytes + super().seek(offset - self.taken_bytes * (whence == io.SEEK_SET), whence)

    def tell(self) -> int:
        return self.taken_bytes + super().tell()

    def take(self) -> bytes:
        data = self.getvalue()
        self.taken_bytes += len(data)
        self.truncate(super().seek(0))
        return data


class _Log:
    def __init__(self, context: foxglove.Context) -> None:
        self._context, self._channels = context, dict[str, foxglove.Channel]()
        self._clock, self._reported_ns = StampClock(), -math.inf
        self._first_ns: int | None = None
        self._last_ns = self._shift_ns = 0

    def frame(self, frame: ReceivedFrame) -> None:
        time_ns = self._clock.tick(frame)
        if not 0 <= time_ns + self._shift_ns < _END_OF_STAMPS_NS:
            self._shift_ns = self._last_ns + (self._first_ns is not None) - time_ns
        self._last_ns = time_ns = time_ns + self._shift_ns
        self._first_ns = time_ns if self._first_ns is None else self._first_ns
        names = frame.frame_ids or _SIDES
        stamp, objects = _stamp(time_ns), [each for each in frame.objects or () if each.score >= DRAWN_SCORE]
        for side, name, view, key_areas in zip(_SIDES, names, frame.views, frame.boxes, strict=False):
            jpeg = encode_jpeg(view, _JPEG_QUALITY)
            image = fox.CompressedImage(timestamp=stamp, frame_id=name, data=jpeg, format="jpeg")
            self._put(f"/{side}/image", image, time_ns)
            boxes = [(box.corners, box.label) for box in key_areas]
            self._put(f"/{side}/key_areas", _annotations(boxes, _KEY_AREA_COLOUR, stamp), time_ns)
            if frame.calibration:
                self._put(f"/{side}/camera_info", _camera(frame.calibration, side, name, view, stamp), time_ns)
            if frame.objects is not None:
                boxes = [(box, each.kind) for each in objects if (box := getattr(each, f"{side}_box"))]
                self._put(f"/{side}/objects", _annotations(boxes, _OBJECT_COLOUR, stamp), time_ns)
        if frame.calibration:
            self._put("/tf", _transforms(frame.calibration, names, stamp), time_ns)
        if frame.objects is not None:
            self._put("/objects/scene", _scene(frame, stamp), time_ns)
            self._put("/objects", json.loads(json_line(frame)), time_ns)
        self._put("/link/frame", {**frame_facts(frame), "lost_fraction": frame.lost_fraction}, time_ns)

    def sound(self, samples: NDArray[np.float32], time_s: float) -> None:
        time_ns = (self._first_ns or 0) + round(1e9 * time_s)
        pcm = np.rint(np.clip(samples, -1, 1) * (2**15 - 1)).astype("<i2").tobytes()
        audio = fox.RawAudio(
            timestamp=_stamp(time_ns), data=pcm, format="pcm-s16", sample_rate=SAMPLE_RATE_HZ, number_of_channels=1
        )
        self._put("/generated_sound", audio, time_ns)

    def statistics(self, report: Callable[[], Mapping[str, object]]) -> None:
        if abs(self._last_ns - self._reported_ns) >= 1e9 * (_STATISTICS_INTERVAL_S - 1e-3):
            self._reported_ns = self._last_ns
            self._put("/link/statistics", json.loads(json.dumps(report(), default=str)), self._last_ns)

    def _put(self, topic: str, message: Any, time_ns: int) -> None:
        """A dict goes as JSON, and anything else is one of Foxglove's messages."""
        is_json = isinstance(message, dict)
        if topic not in self._channels:
            title, encoding = "semlink" + topic.replace("/", "."), "json" if is_json else "protobuf"
            schema = {"title": title, **_schema_of(message)} if is_json else message.get_schema()
            channel = foxglove.Channel(topic, schema=schema, message_encoding=encoding, context=self._context)
            self._channels[topic] = channel
        self._channels[topic].log(message if is_json else message.encode(), log_time=time_ns)


def _stamp(time_ns: int) -> fox.Timestamp:
    return fox.Timestamp(*divmod(time_ns, 10**9))


def _schema_of(value: object) -> dict[str, Any]:
    """Foxglove plots only the fields that a schema names. A figure that is not known yet is null."""
    if isinstance(value, dict):
        return {"type": "object", "properties": {name: _schema_of(each) for name, each in value.items()}}
    if isinstance(value, list):
        return {"type": "array", "items": _schema_of(value[0] if value else {})}
    return {"type": {str: "string", bool: "boolean"}.get(type(value), "number")}


def _annotations(boxes: Sequence[tuple[Corners, str]], colour: fox.Color, stamp: fox.Timestamp) -> fox.ImageAnnotations:
    outline = partial(fox.PointsAnnotation, timestamp=stamp, type=fox.PointsAnnotationType.LineLoop, thickness=2)
    title = partial(fox.TextAnnotation, timestamp=stamp, font_size=_LETTER_PX, text_color=colour)
    outlines, texts = [], []
    for (x0, y0, x1, y1), text in boxes:
        corners = [fox.Point2(x=x, y=y) for x, y in ((x0, y0), (x1, y0), (x1, y1), (x0, y1))]
        outlines.append(outline(points=corners, outline_color=colour))
        texts.append(title(position=corners[0], text=text))
    return fox.ImageAnnotations(timestamp=stamp, points=outlines, texts=texts)


def _camera(calibration: Calibration, side: str, name: str, view: Image, stamp: fox.Timestamp) -> fox.CameraCalibration:
    projection = calibration.ros_projection(right=side == "right")
    return fox.CameraCalibration(
        timestamp=stamp,
        frame_id=name,
        width=view.shape[1],
        height=view.shape[0],
        distortion_model="plumb_bob",
        D=[0.0] * 5,
        K=projection[:, :3].ravel().tolist(),
        R=np.eye(3).ravel().tolist(),
        P=projection.ravel().tolist(),
    )


def _transforms(calibration: Calibration, names: Sequence[str], stamp: fox.Timestamp) -> fox.FrameTransforms:
    link = partial(fox.FrameTransform, timestamp=stamp, parent_frame_id=_CAMERA_FRAME, rotation=fox.Quaternion(w=1))
    origin = _vector((0, 0, 0))
    links = [link(parent_frame_id=_BASE_FRAME, child_frame_id=_CAMERA_FRAME, translation=origin, rotation=_AXES_TURN)]
    # In ROS both views of a pair often have the left one's frame.
    for name, projection in reversed({names[1]: calibration.right, names[0]: calibration.left}.items()):
        if name not in (_BASE_FRAME, _CAMERA_FRAME):
            place_m = -np.linalg.pinv(projection[:, :3]) @ projection[:, 3]
            links.append(link(child_frame_id=name, translation=_vector(place_m.tolist())))
    return fox.FrameTransforms(transforms=links)


def _scene(frame: ReceivedFrame, stamp: fox.Timestamp) -> fox.SceneUpdate:
    """One entity, which each frame's takes the place of."""
    cubes, texts = [], []
    for found, centre_m, size_m, (x, y, z, w) in solids(frame):
        pose = fox.Pose(position=_vector(centre_m), orientation=fox.Quaternion(x=x, y=y, z=z, w=w))
        cubes.append(fox.CubePrimitive(pose=pose, size=_vector(size_m), color=_SOLID_COLOUR))
        texts.append(fox.TextPrimitive(pose=pose, text=found.kind, color=_OBJECT_COLOUR, **_SCREEN_TEXT))
    entity = fox.SceneEntity(timestamp=stamp, frame_id=_CAMERA_FRAME, id="objects", cubes=cubes, texts=texts)
    return fox.SceneUpdate(entities=[entity])


def _vector(values: Sequence[float]) -> fox.Vector3:
    return fox.Vector3(x=values[0], y=values[1], z=values[2])

"""An MCAP file in Foxglove's own schemas: views, calibration, boxes, sound and the link's figures."""

import io
import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cv2
import foxglove
import numpy as np
from foxglove import messages as fox
from numpy.typing import NDArray

from ...engines.parts.sound import SAMPLE_RATE_HZ
from ..objects.drawing import DRAWN_SCORE
from ..objects.results import json_line
from ..support.clock import OutputClock
from ..values.calibration import Calibration
from ..values.frames import Image, ReceivedFrame
from ..values.object3d import Corners, Object3D
from .pictures import views
from .sink import Contents, Sink

_SIDES = ("left", "right")
_BASE_FRAME, _CAMERA_FRAME = "base_link", "camera"
"""The first has x ahead and z up, as viewers expect. The second is the calibration's, with y down and z ahead."""
_CAMERA_IN_BASE = fox.Quaternion(x=-0.5, y=0.5, z=-0.5, w=0.5)
_JPEG = (cv2.IMWRITE_JPEG_QUALITY, 95)
_LATEST_START_S = 2**32 - 2**26
"""A stamp counts whole seconds in 32 bits."""
_STATISTICS_INTERVAL_S = 1.0
_KEY_AREA_COLOUR, _OBJECT_COLOUR = fox.Color(r=1, g=0.84, b=0, a=1), fox.Color(r=0.24, g=1, b=0.47, a=1)
_SOLID_COLOUR = fox.Color(r=0.24, g=1, b=0.47, a=0.4)
_LETTER_PX = 12


@contextmanager
def open_mcap_sink(path: Path, _contents: Contents) -> Iterator[Sink]:
    context = foxglove.Context()
    with _File(path, "w") as file:
        with foxglove.open_mcap(file, context=context) as writer:
            log = _Log(context)

            def frame(frame: ReceivedFrame) -> None:
                log.frame(frame)
                writer.flush()
                file.check()

            yield Sink(frame, log.sound, log.statistics)
        file.check()


class _File(io.FileIO):
    """The SDK would log a failed write and go on, so it is kept to be raised."""

    _error: OSError | None = None

    def write(self, data: Any) -> int:
        unwritten = memoryview(data)
        try:
            while unwritten and not self._error:
                unwritten = unwritten[super().write(unwritten) :]
        except OSError as error:
            self._error = error
        self.seek(len(unwritten), io.SEEK_CUR)
        return len(data)

    def check(self) -> None:
        if self._error:
            raise self._error


class _Log:
    """Its times are the capture times, mended where they would run backwards."""

    def __init__(self, context: foxglove.Context) -> None:
        self._context, self._channels = context, dict[str, foxglove.Channel]()
        self._clock, self._start_s, self._reported_s = OutputClock(), 0.0, -math.inf

    def frame(self, frame: ReceivedFrame) -> None:
        if not self._clock.has_started and 0 <= frame.time_s < _LATEST_START_S:
            self._start_s = frame.time_s
        time_s = self._clock.tick(frame.time_s)
        stamp, objects = self._stamp(time_s), [each for each in frame.objects or () if each.score >= DRAWN_SCORE]
        for side, view, key_areas in zip(_SIDES, views(frame), frame.boxes, strict=False):
            jpeg = cv2.imencode(".jpg", cv2.cvtColor(view, cv2.COLOR_RGB2BGR), _JPEG)[1].tobytes()
            image = fox.CompressedImage(timestamp=stamp, frame_id=side, data=jpeg, format="jpeg")
            self._put(f"/{side}/image", image, time_s)
            boxes = [(box.corners, box.label) for box in key_areas]
            self._put(f"/{side}/key_areas", _annotations(boxes, _KEY_AREA_COLOUR, stamp), time_s)
            if frame.calibration:
                self._put(f"/{side}/camera_info", _camera(frame.calibration, side, view, stamp), time_s)
            if frame.objects is not None:
                boxes = [(box, each.kind) for each in objects if (box := getattr(each, f"{side}_box"))]
                self._put(f"/{side}/objects", _annotations(boxes, _OBJECT_COLOUR, stamp), time_s)
        if frame.calibration:
            self._put("/tf", _transforms(frame.calibration, stamp), time_s)
        if frame.objects is not None:
            self._put("/objects/scene", _scene(objects, stamp), time_s)
            self._put_json("/objects", json.loads(json_line(frame, frame.number)), time_s)
        self._put_json("/link/frame", {"frame": frame.number, "lost_fraction": frame.lost_fraction}, time_s)

    def sound(self, samples: NDArray[np.float32], time_s: float) -> None:
        pcm = np.rint(np.clip(samples, -1, 1) * (2**15 - 1)).astype("<i2").tobytes()
        audio = fox.RawAudio(
            timestamp=self._stamp(time_s), data=pcm, format="pcm-s16", sample_rate=SAMPLE_RATE_HZ, number_of_channels=1
        )
        self._put("/generated_sound", audio, time_s)

    def statistics(self, report: Callable[[], Mapping[str, object]]) -> None:
        if self._clock.last_s - self._reported_s >= _STATISTICS_INTERVAL_S - 1e-3:
            self._reported_s = self._clock.last_s
            self._put_json("/link/statistics", json.loads(json.dumps(report(), default=str)), self._reported_s)

    def _put(self, topic: str, message: Any, time_s: float) -> None:
        if topic not in self._channels:
            self._channels[topic] = foxglove.Channel(
                topic, schema=message.get_schema(), message_encoding="protobuf", context=self._context
            )
        self._channels[topic].log(message.encode(), log_time=self._time_ns(time_s))

    def _put_json(self, topic: str, message: dict[str, Any], time_s: float) -> None:
        if topic not in self._channels:
            schema = {"title": "semlink" + topic.replace("/", "."), **_schema_of(message)}
            self._channels[topic] = foxglove.Channel(topic, schema=schema, context=self._context)
        self._channels[topic].log(message, log_time=self._time_ns(time_s))

    def _time_ns(self, time_s: float) -> int:
        return 1000 * round(1e6 * (self._start_s + time_s))

    def _stamp(self, time_s: float) -> fox.Timestamp:
        return fox.Timestamp(*divmod(self._time_ns(time_s), 10**9))


def _schema_of(value: object) -> dict[str, Any]:
    """Foxglove plots only the fields that a schema names. A figure that is not known yet is null."""
    if isinstance(value, dict):
        return {"type": "object", "properties": {name: _schema_of(each) for name, each in value.items()}}
    if isinstance(value, list):
        return {"type": "array", "items": _schema_of(value[0] if value else {})}
    return {"type": {str: "string", bool: "boolean"}.get(type(value), "number")}


def _annotations(boxes: Sequence[tuple[Corners, str]], colour: fox.Color, stamp: fox.Timestamp) -> fox.ImageAnnotations:
    outlines, texts = [], []
    for (x0, y0, x1, y1), text in boxes:
        corners = [fox.Point2(x=x, y=y) for x, y in ((x0, y0), (x1, y0), (x1, y1), (x0, y1))]
        loop = fox.PointsAnnotationType.LineLoop
        outlines.append(
            fox.PointsAnnotation(timestamp=stamp, type=loop, points=corners, outline_color=colour, thickness=2)
        )
        texts.append(
            fox.TextAnnotation(timestamp=stamp, position=corners[0], text=text, font_size=_LETTER_PX, text_color=colour)
        )
    return fox.ImageAnnotations(timestamp=stamp, points=outlines, texts=texts)


def _camera(calibration: Calibration, side: str, view: Image, stamp: fox.Timestamp) -> fox.CameraCalibration:
    """As ROS has it, only the right view's projection has a shift: the baseline."""
    intrinsics = getattr(calibration, side)[:, :3]
    shift = -intrinsics[0, 0] * calibration.baseline_m if side == "right" else 0.0
    return fox.CameraCalibration(
        timestamp=stamp,
        frame_id=side,
        width=view.shape[1],
        height=view.shape[0],
        distortion_model="plumb_bob",
        D=[0.0] * 5,
        K=intrinsics.ravel().tolist(),
        R=np.eye(3).ravel().tolist(),
        P=np.column_stack([intrinsics, (shift, 0, 0)]).ravel().tolist(),
    )


def _transforms(calibration: Calibration, stamp: fox.Timestamp) -> fox.FrameTransforms:
    def link(parent: str, child: str, place_m: Sequence[float], rotation: fox.Quaternion) -> fox.FrameTransform:
        return fox.FrameTransform(
            timestamp=stamp,
            parent_frame_id=parent,
            child_frame_id=child,
            translation=_vector(place_m),
            rotation=rotation,
        )

    links = [link(_BASE_FRAME, _CAMERA_FRAME, (0, 0, 0), _CAMERA_IN_BASE)]
    for side, projection in zip(_SIDES, (calibration.left, calibration.right), strict=True):
        place_m = -np.linalg.pinv(projection[:, :3]) @ projection[:, 3]
        links.append(link(_CAMERA_FRAME, side, place_m.tolist(), fox.Quaternion(w=1)))
    return fox.FrameTransforms(transforms=links)


def _scene(objects: Sequence[Object3D], stamp: fox.Timestamp) -> fox.SceneUpdate:
    """One entity, which each frame's takes the place of."""
    cubes, texts = [], []
    for found in objects:
        if found.centre_m and found.size_m and found.heading_rad is not None:
            height_m, width_m, length_m = found.size_m
            turn = fox.Quaternion(y=math.sin(found.heading_rad / 2), w=math.cos(found.heading_rad / 2))
            pose = fox.Pose(position=_vector(found.centre_m), orientation=turn)
            cubes.append(fox.CubePrimitive(pose=pose, size=_vector((length_m, height_m, width_m)), color=_SOLID_COLOUR))
            texts.append(
                fox.TextPrimitive(
                    pose=pose,
                    billboard=True,
                    font_size=_LETTER_PX,
                    scale_invariant=True,
                    color=_OBJECT_COLOUR,
                    text=found.kind,
                )
            )
    entity = fox.SceneEntity(timestamp=stamp, frame_id=_CAMERA_FRAME, id="objects", cubes=cubes, texts=texts)
    return fox.SceneUpdate(entities=[entity])


def _vector(values: Sequence[float]) -> fox.Vector3:
    return fox.Vector3(x=values[0], y=values[1], z=values[2])

"""Showing what a receiver rebuilds in Rerun: both views, key areas, flow, objects, bitrate, loss and latency."""

import logging
import math
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
import rerun as rr
import rerun.blueprint as rrb
from numpy.typing import NDArray

from ...common.errors import SemlinkError
from ...common.output_rule import OutputRule
from ..detection.overlap import corners_of
from ..inputs.images import encode_jpeg
from ..objects.drawing import drawn
from ..objects.results import stamp_ns
from ..support.clock import EARLIEST_DATE_NS, OutputClock
from ..values.frames import ReceivedFrame
from .sink import solids

_JPEG = (95, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444)
"""Raw KITTI pairs would fill a gigabyte in 36 seconds."""
_KEY_COLOUR, _OBJECT_COLOUR = (255, 215, 0), (60, 255, 120)
_FLOW_RANGE = 1 / 12
"""The share of a view's width at which the flow's colours end."""
_SERIES = {
    "bitrate/received": "Mbit/s",
    "loss/concealed": "Picture concealed (%)",
    "loss/packets": "Packets never received (%)",
    "loss/frames": "Frames missing before",
    "latency/capture_to_output": "Capture to output",
    "latency/rebuilding": "Rebuilding",
}
_LOOPBACK = "127.0.0.1"
_START_S = 30.0
_LAST_DATA_S = 10.0
_log = logging.getLogger(__name__)


@contextmanager
def open_stream(file: Path | None, rule: OutputRule | None = None) -> Iterator[rr.RecordingStream]:
    """Without a `file`, a window opens, and stays open afterwards."""
    # Rerun's only switch for the usage analytics of one process. Its own command would change the user's settings.
    os.environ.setdefault("CI", "1")
    stream = rr.RecordingStream("semlink")
    if file:
        with (rule or OutputRule()).file(file) as place:
            stream.save(place)
            try:
                yield stream
                if not _delivered(stream, math.inf):
                    raise SemlinkError(f"Cannot write {file}. Make room, or choose another disk.")
            finally:
                stream.disconnect()
        return
    stream.connect_grpc(f"rerun+http://{_LOOPBACK}:{_open_window()}/relay")
    yield stream
    if not _delivered(stream, _LAST_DATA_S):
        _log.warning("The viewer was closed, or fell behind, before the last frame.")
    stream.disconnect()


def _delivered(stream: rr.RecordingStream, timeout_s: float) -> bool:
    try:
        stream.flush(timeout_sec=timeout_s)
    except RuntimeError:
        return False
    return True


def _open_window() -> int:
    """Return its port. Rerun's own way would send to whatever holds its usual port, and share our standard output."""
    with socket.create_server((_LOOPBACK, 0)) as placeholder:
        port = int(placeholder.getsockname()[1])
    options = "--bind", _LOOPBACK, "--port", str(port), "--hide-welcome-screen", "--memory-limit", "25%"
    with tempfile.TemporaryFile() as said:
        viewer = subprocess.Popen(
            [sys.executable, "-m", "rerun_cli", *options],
            stdin=subprocess.DEVNULL,
            stdout=said,
            stderr=said,
            start_new_session=True,
        )
        deadline_s = time.monotonic() + _START_S
        while viewer.poll() is None and time.monotonic() < deadline_s:
            time.sleep(0.5)
            with socket.socket() as probe:
                if probe.connect_ex((_LOOPBACK, port)) == 0 and viewer.poll() is None:
                    return port
        said.seek(0)
        cause = (said.read().decode(errors="replace").strip().splitlines() or ["it did not answer"])[-1]
    raise SemlinkError(f"Rerun's viewer did not open: {cause.strip()[:200]}. Save the view with --view-file FILE.rrd.")


class Viewer:
    """Give `show` every frame, in order. A radio's have no flow, bitrate or latency. A rig's cameras get a tab each."""

    def __init__(self, stream: rr.RecordingStream) -> None:
        self._stream, self._cameras = stream, dict[str, _CameraView]()

    def show(self, frame: ReceivedFrame) -> None:
        if frame.camera not in self._cameras:
            start_s = max((each.time_s for each in self._cameras.values()), default=0.0)
            self._cameras[frame.camera] = _CameraView(self._stream, frame, start_s)
            layouts = [each.layout for each in self._cameras.values()]
            layout = rrb.Tabs(*layouts) if frame.camera or len(layouts) > 1 else layouts[0]
            self._stream.send_blueprint(rrb.Blueprint(layout, rrb.TimePanel(state="collapsed"), collapse_panels=True))
        self._cameras[frame.camera].show(frame)


class _CameraView:
    def __init__(self, stream: rr.RecordingStream, first: ReceivedFrame, start_s: float) -> None:
        self._stream, self._root = stream, f"{first.camera}/" if first.camera else ""
        self._clock, self._start_s, self.time_s = OutputClock(), start_s, start_s
        self._last: ReceivedFrame | None = None
        self.layout = self._laid_out(first)

    def show(self, frame: ReceivedFrame) -> None:
        last, self._last = self._last, frame
        self.time_s = self._start_s + self._clock.tick(frame.time_s)
        self._stream.reset_time()
        self._stream.set_time("time", duration=self.time_s)
        self._stream.set_time("frame", sequence=frame.number)
        if EARLIEST_DATE_NS <= stamp_ns(frame) < 2**63:
            self._stream.set_time("captured", timestamp=np.datetime64(stamp_ns(frame), "ns"))
        self._show_views(frame)
        if frame.objects is not None:
            self._show_space(frame)
        figures = {"loss/concealed": 100 * frame.lost_fraction, "loss/frames": 0.0}
        link, last_link = frame.link, last and last.link
        if last and not (link and last_link and link.stream_id != last_link.stream_id):
            steps = link.sequence - last_link.sequence if link and last_link else frame.number - last.number
            figures["loss/frames"] = max(0, steps - 1)
            if link and last_link and (gap_s := frame.time_s - last.time_s) > 0:
                figures["bitrate/received"] = 8e-6 * (link.received_bytes - last_link.received_bytes) / gap_s
        if link:
            figures |= {"loss/packets": 100 * link.missing_share, "latency/rebuilding": 1e3 * link.rebuilding_s}
            if link.flow_px is not None:
                self._show_flow(link.flow_px, frame.left.shape[1])
            if link.latency_s is not None:
                figures["latency/capture_to_output"] = 1e3 * link.latency_s
        for path, value in figures.items():
            self._log(path, rr.Scalars(value))

    def _log(self, path: str, what: rr.AsComponents, *, static: bool = False) -> None:
        self._stream.log(self._root + path, what, static=static)

    def _laid_out(self, first: ReceivedFrame) -> rrb.Vertical:
        self._log("space", rr.ViewCoordinates.RDF, static=True)
        for path, name in _SERIES.items():
            self._log(path, rr.SeriesLines(names=name), static=True)
        root, names = self._root, ["Left"] if first.right is first.left else ["Left", "Right", "Flow"]
        pictures = rrb.Vertical(*(rrb.Spatial2DView(name=name, origin=root + name.lower()) for name in names))
        eye = rrb.EyeControls3D(position=(0, -14, -12), look_target=(0, 0, 18), eye_up=(0, -1, 0))
        space = rrb.Spatial3DView(name="Objects", origin=f"{root}space", eye_controls=eye)
        titles = {"bitrate": "Bitrate (Mbit/s)", "loss": "Loss", "latency": "Latency (ms)"}
        plots = rrb.Horizontal(*(rrb.TimeSeriesView(name=title, origin=root + path) for path, title in titles.items()))
        scene = rrb.Horizontal(pictures, *([] if first.objects is None else [space]))
        return rrb.Vertical(scene, plots, row_shares=[3, 1], name=first.camera or None)

    def _show_views(self, frame: ReceivedFrame) -> None:
        for name, view, boxes in zip(("left", "right"), frame.views, frame.boxes, strict=False):
            jpeg = encode_jpeg(drawn(view, frame.objects or (), frame.calibration, right=name == "right"), *_JPEG)
            self._log(f"{name}/picture", rr.EncodedImage(contents=jpeg, media_type="image/jpeg"))
            corners = corners_of(boxes)
            outlines = rr.Boxes2D(
                array=corners,
                array_format=rr.Box2DFormat.XYXY,
                colors=_KEY_COLOUR,
                radii=rr.Radius.ui_points(0.6),
                labels=[box.label for box in boxes],
                show_labels=False,
            )
            self._log(f"{name}/key_areas", outlines)

    def _show_flow(self, flow_px: NDArray[np.float32], width_px: int) -> None:
        """As the length of each vector from the left view to the right, in the view's pixels."""
        lengths_px = np.linalg.norm(flow_px[0], axis=2) * round(width_px / flow_px.shape[2])
        self._log("flow", rr.DepthImage(lengths_px, colormap="turbo", depth_range=(0, _FLOW_RANGE * width_px)))

    def _show_space(self, frame: ReceivedFrame) -> None:
        found, centres_m, sizes_m, turns = list(zip(*solids(frame), strict=True)) or [()] * 4
        boxes = rr.Boxes3D(
            centers=np.reshape(centres_m, (-1, 3)),
            sizes=np.reshape(sizes_m, (-1, 3)),
            quaternions=np.reshape(turns, (-1, 4)),
            labels=[f"{each.kind} {each.centre_m[2]:.1f} m" for each in found],
            colors=_OBJECT_COLOUR,
            show_labels=True,
        )
        self._log("space/objects", boxes)
        if frame.calibration:
            lens, size = frame.calibration.left[:, :3], frame.left.shape[1::-1]
            self._log("space/camera", rr.Pinhole(image_from_camera=lens, resolution=size, image_plane_distance=2))

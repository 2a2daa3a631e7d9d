"""What one link shows over HTTP, and to whom. The receive loop hands it each frame, and never waits for it."""

import asyncio
import itertools
import json
import math
import struct
import threading
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from aiohttp import WSMsgType, web
from pydantic import BaseModel, ValidationError

from ..receiver import Receiver
from ..support.clock import steady_time_s
from ..transport.udp import UdpListener
from ..values.frames import MAX_CAMERAS, ReceivedFrame
from ..wire.assembly import CodedFrame
from ..wire.packets import Slices
from ..wire.recent import put_last
from .pictures import Finished, Stamp, access_units

SAMPLE_INTERVAL_S = 0.5
_HISTORY_SAMPLES = 120
_WINDOW_S = 2.0
"""The figures are means over this long."""
_KEPT_S = 600.0
"""A server with hundreds of streams must not hold each one's last picture for good."""
_REFRESH_GAP_S = 2.0
"""However many browsers come and go, they ask for no more refreshes than one in this long."""
_MOST_UNTAKEN_S = 2.0
"""A browser that is this far behind with H.264 gets finished pictures, of which any can be left out."""
_MOST_UNTAKEN_FINISHED = 3
_LEAST_UNTAKEN_CODED = 4
"""A hardware decoder may hold a few pictures back, however slowly they come."""
_FIRST_WAIT_S, _LONGEST_WAIT_S = 2.0, 120.0
"""A refresh costs the link bytes, so a browser that falls behind again and again waits ever longer to ask for one."""
_POLLED_S, _FIRST_PICTURE_S = 5.0, 1.0
"""A program that asks for a picture counts as watching for the first, and waits up to the second for a new one."""
_MOST_QUEUED = 64
"""Of messages that the socket has had no room for."""


@dataclass(frozen=True)
class _Arrival:
    time_s: float
    size_bytes: int
    packets: int
    delay_s: float | None


@dataclass
class _Camera:
    arrivals: deque[_Arrival] = field(default_factory=lambda: deque(maxlen=1024))
    about: dict[str, Any] = field(default_factory=dict)
    stamp: Stamp | None = None
    finished: Finished | None = None
    asked_s: float = -math.inf
    polled_s: float = -math.inf


class Monitor:
    def __init__(self, receiver: Receiver, listener: UdpListener, name: str | None = None) -> None:
        self.receiver, self.name, self._listener = receiver, name, listener
        self.viewers: frozenset[Viewer] = frozenset()
        self.history: deque[dict[str, float | None]] = deque(maxlen=_HISTORY_SAMPLES)
        self._cameras: dict[str, _Camera] = {}
        self._totals = deque([self._total()], maxlen=round(_WINDOW_S / SAMPLE_INTERVAL_S))
        self._lock = threading.Lock()
        receiver.rebuilder.tap = self

    @property
    def camera_names(self) -> list[str]:
        return sorted(self._cameras)

    def latest(self, camera: str) -> Finished | None:
        return self._cameras.get(camera, _Camera()).finished

    def is_watched(self, name: str) -> bool:
        """Whether anyone sees that camera's finished pictures, or what is found in them. Its H.264 needs none."""
        is_polled = steady_time_s() - self._cameras.get(name, _Camera()).polled_s < _POLLED_S
        shows_objects = self.receiver.rebuilder.watcher.finds_objects
        return is_polled or any(shows_objects or not viewer.is_chained(name) for viewer in self.viewers)

    async def poll(self, name: str) -> Finished | None:
        """The latest. While nobody watched, they may have been finished with no network, so a later one is awaited."""
        camera, was_watched = self._cameras.get(name, _Camera()), self.is_watched(name)
        camera.polled_s = asked_s = steady_time_s()
        while not was_watched and steady_time_s() - asked_s < _FIRST_PICTURE_S:
            if camera.finished and (link := camera.finished.frame.link) and link.arrived_s > asked_s:
                break
            await asyncio.sleep(_FIRST_PICTURE_S / 100)
        return camera.finished

    def saw_coded(self, coded: CodedFrame, is_exact: bool) -> None:
        header, now_s = coded.header, steady_time_s()
        stamp = self._stamp(header.camera, header.stream_id, header.source_number, header.time_s, coded.last_s)
        delay_s = max(0, now_s - stamp.captured_s) if stamp.is_timed else None
        with self._lock:
            camera = put_last(self._cameras, header.camera, self._cameras.get(header.camera, _Camera()), MAX_CAMERAS)
            camera.arrivals.append(_Arrival(now_s, sum(map(len, coded.rows.values())), coded.packet_count, delay_s))
            if coded.picture:
                camera.stamp = stamp
                camera.about = {"size": (header.width, header.height), "views": 1 if coded.is_mono else 2}
        is_h264 = is_exact and isinstance(coded.picture, Slices)
        self._to_viewers(lambda viewer: viewer.offer_coded(coded, stamp, is_h264))

    def saw_finished(self, frame: ReceivedFrame) -> None:
        assert frame.link
        stamp = self._stamp(frame.camera, frame.link.stream_id, frame.number, frame.time_s, frame.link.arrived_s)
        finished = self._cameras.get(frame.camera, _Camera()).finished = Finished(frame, stamp)
        self._to_viewers(lambda viewer: viewer.offer_finished(finished))

    def ask_for_refresh(self, name: str) -> None:
        camera, now_s = self._cameras.get(name), steady_time_s()
        if camera and now_s - camera.asked_s >= _REFRESH_GAP_S:
            camera.asked_s = now_s
            self.receiver.assembler.ask_for_refresh(name)

    def sample(self) -> None:
        """Add to the history, and tell the viewers."""
        first, last = self._totals[0], self._total()
        self._totals.append(last)
        span_s, size_bytes, missing, lost_frames = (now - then for now, then in zip(last, first, strict=True))
        arrivals = [each for name in self.camera_names for each in self._arrivals(name, first[0])]
        delays_s = [each.delay_s for each in arrivals if each.delay_s is not None]
        loss = None
        if packets := sum(each.packets for each in arrivals):
            unseen = lost_frames * packets / len(arrivals)
            loss = min(1, (missing + unseen) / (packets + unseen))
        delay_s = sum(delays_s) / len(delays_s) if delays_s else None
        self.history.append(
            {"time_s": last[0], "bitrate": round(8 * size_bytes / span_s), "loss": loss, "delay_s": delay_s}
        )
        for camera in self._cameras.copy().values():
            if (finished := camera.finished) and last[0] - finished.stamp.captured_s > _KEPT_S:
                camera.finished = None
        state = self.state() if self.viewers else {}
        for viewer in self.viewers:
            viewer.tell("state", state)

    def state(self) -> dict[str, Any]:
        now_s, cameras, steering = steady_time_s(), {}, self.receiver.remote.state()
        settings = steering.pop("cameras")
        # A transmitter that answers names even those that are paused or have failed, and none of an earlier run's.
        for name in sorted(settings if steering["connected"] else {*settings, *self.camera_names}):
            camera, arrivals = self._cameras.get(name, _Camera()), self._arrivals(name, now_s - _WINDOW_S)
            span_s = arrivals[-1].time_s - arrivals[0].time_s if arrivals else 0
            cameras[name] = {
                "size": settings.get(name, {}).get("source_size"),
                **camera.about,
                "fps": round((len(arrivals) - 1) / span_s, 1) if span_s else 0,
                "bitrate": round(8 * sum(each.size_bytes for each in arrivals[1:]) / span_s) if span_s else 0,
                "number": camera.stamp and camera.stamp.number,
                "age_s": camera.stamp and now_s - camera.stamp.captured_s,
                "settings": settings.get(name, {}),
            }
        return {
            "name": self.name,
            "address": self._listener.name,
            "link": self.history[-1] if self.history else {"bitrate": 0, "loss": None, "delay_s": None},
            "cameras": cameras,
            "steering": steering,
            "finds_objects": self.receiver.rebuilder.watcher.finds_objects,
        }

    def _total(self) -> tuple[float, int, int, int]:
        counts = self.receiver.assembler.counts
        return steady_time_s(), counts.bytes, counts.lost + counts.recovered + counts.resent, counts.lost_frames

    def _arrivals(self, camera: str, since_s: float) -> list[_Arrival]:
        with self._lock:
            return [each for each in self._cameras.get(camera, _Camera()).arrivals if each.time_s > since_s]

    def _stamp(self, camera: str, stream_id: int, number: int, time_s: float, arrived_s: float) -> Stamp:
        offset = self._listener.inbound.states.get(stream_id)
        # A source that runs ahead of the clock must not make an old picture look new.
        captured_s = arrived_s - max(0, offset.latency_s(time_s, arrived_s)) if offset else arrived_s
        return Stamp(camera, stream_id, number, captured_s, offset is not None)

    def _to_viewers(self, act: Callable[["Viewer"], None]) -> None:
        for viewer in self.viewers:
            with suppress(RuntimeError):  # The HTTP server has just closed.
                viewer.loop.call_soon_threadsafe(act, viewer)


class _Said(BaseModel):
    type: Literal["watch", "clock", "taken", "broken"]
    h264: bool = False
    view: Literal[0, 1] = 0
    sent_s: float = 0.0
    camera: str = ""
    id: int = 0


@dataclass
class _Flow:
    """One camera's pictures to this browser."""

    is_chained: bool = False
    """Whether it has been sent every frame since a refresh."""
    coded: dict[int, float] = field(default_factory=dict)
    finished: dict[int, float] = field(default_factory=dict)
    """Of each kind, the pictures that it has not yet taken: when each was sent, by its id."""
    latest: tuple[int, int] = (-1, -1)
    """The stream's id and the frame's number."""
    retry_s: float = -math.inf
    wait_s: float = _FIRST_WAIT_S
    is_coding: bool = False


class Viewer:
    """One browser's WebSocket, used in its event loop. It is sent pictures only as fast as it takes them."""

    def __init__(self, socket: web.WebSocketResponse, monitor: Monitor) -> None:
        self._socket, self._monitor, self.loop = socket, monitor, asyncio.get_running_loop()
        self._queue: asyncio.Queue[str | bytes] = asyncio.Queue()
        self._flows: dict[str, _Flow] = defaultdict(_Flow)
        self._wish, self._ids = _Said(type="watch"), itertools.count(1)

    async def run(self) -> None:
        sending = asyncio.create_task(self._send_queued())
        try:
            async for message in self._socket:
                if message.type != WSMsgType.TEXT:
                    break
                self._obey(_Said.model_validate_json(message.data))
        except ValidationError:
            await self._socket.close(code=1007)
        finally:
            self._monitor.viewers -= {self}
            sending.cancel()

    def is_chained(self, camera: str) -> bool:
        """Any thread may ask."""
        return self._flows.get(camera, _Flow()).is_chained

    def tell(self, kind: str, facts: dict[str, Any]) -> None:
        if self._queue.qsize() < _MOST_QUEUED:
            self._queue.put_nowait(json.dumps({"type": kind, **facts}))

    def offer_coded(self, coded: CodedFrame, stamp: Stamp, is_exact: bool) -> None:
        flow, now_s = self._flows[stamp.camera], steady_time_s()
        is_behind = len(flow.coded) > _LEAST_UNTAKEN_CODED and now_s - min(flow.coded.values()) > _MOST_UNTAKEN_S
        if is_behind or self._queue.qsize() >= _MOST_QUEUED:
            self._give_up(flow)
        elif not (is_exact and self._wish.h264):
            flow.is_chained = False
        elif flow.is_chained or coded.is_predicted_refresh:
            flow.is_chained = True
            self._send_picture(flow, stamp, *access_units(coded, stamp, self._wish.view))
        elif now_s >= flow.retry_s and len(flow.finished) < _MOST_UNTAKEN_FINISHED:
            self._monitor.ask_for_refresh(stamp.camera)

    def offer_finished(self, finished: Finished) -> None:
        flow = self._flows[finished.stamp.camera]
        if finished.frame.objects is not None:
            self.tell("objects", finished.objects(self._wish.view))
        if self._wants(flow, finished.stamp) and not flow.is_coding:
            flow.is_coding = True
            coding = self.loop.run_in_executor(None, finished.picture, self._wish.view)
            coding.add_done_callback(lambda done: self._send_finished(flow, finished.stamp, *done.result()))

    def _wants(self, flow: _Flow, stamp: Stamp) -> bool:
        is_new = stamp.stream_id != flow.latest[0] or stamp.number > flow.latest[1]
        has_room = len(flow.finished) < _MOST_UNTAKEN_FINISHED and self._queue.qsize() < _MOST_QUEUED
        return is_new and has_room and not flow.is_chained

    def _send_finished(self, flow: _Flow, stamp: Stamp, about: dict[str, Any], jpeg: bytes) -> None:
        flow.is_coding = False
        if self._wants(flow, stamp):
            self._send_picture(flow, stamp, about, jpeg)
        self._offer_latest(stamp.camera)

    def _offer_latest(self, camera: str) -> None:
        """So the last picture before an outage is shown, even if it came while the browser was busy."""
        if (finished := self._monitor.latest(camera)) and self._wants(self._flows[camera], finished.stamp):
            self.offer_finished(finished)

    def _send_picture(self, flow: _Flow, stamp: Stamp, about: dict[str, Any], data: bytes) -> None:
        text = json.dumps(about | {"id": (picture_id := next(self._ids))}).encode()
        untaken = flow.coded if "parts" in about else flow.finished
        untaken[picture_id], flow.latest = steady_time_s(), (stamp.stream_id, stamp.number)
        self._queue.put_nowait(struct.pack("<I", len(text)) + text + data)

    def _obey(self, said: _Said) -> None:
        if said.type == "clock":
            self.tell("clock", {"sent_s": said.sent_s, "now_s": steady_time_s()})
        elif said.type == "watch":
            if self not in self._monitor.viewers:
                self._monitor.viewers |= {self}
                self.tell("state", self._monitor.state() | {"history": list(self._monitor.history)})
            self._wish = said
            for camera in self._monitor.camera_names:
                flow = self._flows[camera]
                flow.is_chained, flow.latest = flow.is_chained and said.h264, (-1, -1)
                self._offer_latest(camera)
        elif known := self._flows.get(said.camera):
            if said.type == "broken":
                self._give_up(known)
            # A later picture stands for any that a decoder has failed on, or still holds.
            for untaken in (known.coded, known.finished):
                for picture_id in [each for each in untaken if each <= said.id]:
                    del untaken[picture_id]
            self._offer_latest(said.camera)

    def _give_up(self, flow: _Flow) -> None:
        if flow.is_chained:
            is_again = (now_s := steady_time_s()) - flow.retry_s < _LONGEST_WAIT_S
            flow.wait_s = min(2 * flow.wait_s, _LONGEST_WAIT_S) if is_again else _FIRST_WAIT_S
            flow.is_chained, flow.retry_s = False, now_s + flow.wait_s

    async def _send_queued(self) -> None:
        with suppress(ConnectionError):
            while True:
                message = await self._queue.get()
                await (self._socket.send_str(message) if isinstance(message, str) else self._socket.send_bytes(message))

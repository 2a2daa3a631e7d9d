"""One browser's WebSocket. It is sent pictures only as fast as it takes them, so nothing ever waits for it."""

import asyncio
import itertools
import json
import math
import struct
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from aiohttp import WSMsgType, web
from pydantic import BaseModel, ValidationError

from ..support.clock import steady_time_s
from ..wire.assembly import CodedFrame
from .monitor import Monitor
from .pictures import Finished, Stamp, access_units

_MOST_UNTAKEN_S = 2.0
"""A browser that is this far behind with H.264 gets finished pictures, of which any can be left out."""
_MOST_UNTAKEN_FINISHED = 3
_LEAST_UNTAKEN_CODED = 4
"""A hardware decoder may hold a few pictures back, however slowly they come."""
_FIRST_WAIT_S, _LONGEST_WAIT_S = 2.0, 120.0
"""A refresh costs the link bytes, so a browser that falls behind again and again waits ever longer to ask for one."""
_MOST_QUEUED = 64
"""Of messages that the socket has had no room for."""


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

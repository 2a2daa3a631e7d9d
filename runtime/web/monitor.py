"""What one link shows over HTTP. The receive loop hands it each frame, and never waits for it."""

import asyncio
import math
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Protocol

from ..receiver import Receiver
from ..support.clock import steady_time_s
from ..transport.udp import UdpListener
from ..values.frames import MAX_CAMERAS, ReceivedFrame
from ..wire.assembly import CodedFrame
from ..wire.packets import Slices
from .pictures import Finished, Stamp

SAMPLE_INTERVAL_S = 0.5
_HISTORY_SAMPLES = 120
_WINDOW_S = 2.0
"""The figures are means over this long."""
_KEPT_S = 600.0
"""A server with hundreds of streams must not hold each one's last picture for good."""
_REFRESH_GAP_S = 2.0
"""However many browsers come and go, they ask for no more refreshes than one in this long."""


class Audience(Protocol):
    """It is called in its own event loop."""

    loop: asyncio.AbstractEventLoop

    def tell(self, kind: str, facts: dict[str, Any]) -> None: ...

    def offer_coded(self, coded: CodedFrame, stamp: Stamp, is_exact: bool) -> None: ...

    def offer_finished(self, finished: Finished) -> None: ...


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


class Monitor:
    def __init__(self, receiver: Receiver, listener: UdpListener, name: str | None = None) -> None:
        self.receiver, self.name, self._listener = receiver, name, listener
        self.viewers: frozenset[Audience] = frozenset()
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

    def saw_coded(self, coded: CodedFrame, is_exact: bool) -> None:
        header, now_s = coded.header, steady_time_s()
        stamp = self._stamp(header.camera, header.stream_id, header.source_number, header.time_s, coded.last_s)
        delay_s = max(0, now_s - stamp.captured_s) if stamp.is_timed else None
        with self._lock:
            camera = self._cameras[header.camera] = self._cameras.pop(header.camera, _Camera())
            camera.arrivals.append(_Arrival(now_s, sum(map(len, coded.rows.values())), coded.packet_count, delay_s))
            if len(self._cameras) > MAX_CAMERAS:
                del self._cameras[next(iter(self._cameras))]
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
        offset = self._listener.inbound.offsets.get(stream_id)
        # A source that runs ahead of the clock must not make an old picture look new.
        captured_s = arrived_s - max(0, offset.latency_s(time_s, arrived_s)) if offset else arrived_s
        return Stamp(camera, stream_id, number, captured_s, offset is not None)

    def _to_viewers(self, act: Callable[[Audience], None]) -> None:
        for viewer in self.viewers:
            with suppress(RuntimeError):  # The HTTP server has just closed.
                viewer.loop.call_soon_threadsafe(act, viewer)

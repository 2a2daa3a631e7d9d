"""One transmitter's place in a server: its own socket, key, state, threads and files."""

import logging
import math
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from ...common.errors import SemlinkError
from ...common.output_rule import OutputRule
from ...common.plurals import counted
from ...engines.backend import Backend
from ..codec.protocol import Allowed
from ..objects.user_finders import open_finder
from ..outputs.sinks import MOST_CAMERAS
from ..pipeline.receive_loop import Finish, Wanted
from ..pipeline.session import Session
from ..receiver import Receiver
from ..support.clock import steady_time_s
from ..support.events import Warnings, current_stream, log_event
from ..support.threads import started
from ..transport.sockets import with_port
from ..transport.udp import UdpListener
from ..values.frames import ReceivedFrame
from ..web.monitor import Monitor
from ..wire.assembly import CodedFrame
from ..wire.inbound import LinkState
from ..wire.messages import Messenger
from ..wire.packets import FrameHeader
from .limits import Places, RateLimit
from .settings import StreamSettings

_DECODED_FPS_FACTOR = 4
"""Frames past `max_fps` are still decoded, since later ones are predicted from them; but not without limit."""
_NOISE_WEIGHT = 5
"""Anyone can send noise, with no key, so less of it is read."""
_SHORTEST_PAUSE_S = 0.01
"""A flood is read in short runs, since waking for each datagram would cost more than reading it."""


class _PacedListener(UdpListener):
    """Past its rate it stops reading, and the kernel drops the rest of a flood at no cost to other streams."""

    def __init__(self, link: str, key: bytes | None, settings: StreamSettings, messages: Messenger) -> None:
        super().__init__(link, key, one_way=settings.one_way, messages=messages)
        self.paused_s = 0.0
        self._per_s = settings.max_packets_per_s
        self._limit, self._warn = RateLimit(self._per_s), Warnings()

    def read(self, deadline_s: float) -> tuple[list[bytes], float]:
        if wait_s := self._limit.wait_s(time.monotonic()):
            self._warn("flooded", f"Datagrams past its max_packets_per_s, {self._per_s}, go unread.")
            time.sleep(wait_s + _SHORTEST_PAUSE_S)
            self.paused_s += wait_s + _SHORTEST_PAUSE_S
        datagrams, rejected = self.datagrams, self.inbound.refusals.rejected
        packets, now_s = super().read(deadline_s)
        weight = 1 if self.inbound.refusals.rejected == rejected else _NOISE_WEIGHT
        self._limit.spend(time.monotonic(), weight * (self.datagrams - datagrams))
        return packets, now_s


@dataclass
class _Camera:
    showing: RateLimit
    decoding: RateLimit
    coded_size: tuple[int, int]


class Stream(Session):
    """A session that runs in a thread of its own, within limits, and outlives the failure of any frame."""

    listener: _PacedListener
    monitor: Monitor

    def __init__(
        self,
        settings: StreamSettings,
        key: bytes | None,
        backend: Backend,
        places: Places,
        on_written: Callable[[float, float | None], None],
    ) -> None:
        """`on_written` is given the seconds that each frame took here, and those since its capture, if known."""
        receiver = Receiver(
            objects=open_finder(settings.finder, backend=backend) if settings.finder else settings.boxes,
            steer=settings.steer,
            finish_ms=settings.finish_ms,
            backend=backend,
            admits=self._admits,
        )
        super().__init__(receiver, OutputRule(live=True), settings.out, settings.record, settings.chroma)
        self.name, self.settings, self.key, self.counts = settings.name, settings, key, receiver.assembler.counts
        self.frames = 0
        self.refused = dict.fromkeys(("server_full", "too_large", "foreign"), 0)
        self._dropped = {"too_fast": 0, "failed": 0}
        self.cameras: dict[str, _Camera] = {}
        self._places, self._on_written = places, on_written
        self.thread: threading.Thread | None = None
        self._is_decoding, self._was_live, self._behind = True, False, 0
        self._closing = ExitStack()
        self.link_state: LinkState | None = None

    @property
    def dropped(self) -> dict[str, int]:
        reception = self.receiver.reception
        own = {"behind": reception.dropped_frames, "unwritten": reception.unwritten_frames}
        return self._dropped | own | {"withheld": self.counts.withheld_frames}

    @property
    def is_running(self) -> bool:
        return bool(self.thread and self.thread.is_alive())

    @property
    def is_live(self) -> bool:
        return self._places.holds(self.name, time.monotonic())

    @property
    def state(self) -> str:
        if not self.is_running:
            return "stopped"
        if self.cannot_write or (self.is_live and not self._is_decoding):
            return "failing"
        return "live" if self.is_live else "idle"

    def listen(self, host: str) -> None:
        link, messages = f"udp://{with_port(host, self.settings.port)}", self.receiver.remote.messages
        self.listener = self._closing.enter_context(_PacedListener(link, self.key, self.settings, messages))
        self.monitor = Monitor(self.receiver, self.listener, self.name)
        if not (self.settings.out or self.settings.steer):
            self.is_used = self.monitor.is_watched

    def close(self) -> None:
        with self._closing, self.receiver:
            super().close()

    def start(self) -> None:
        self.thread = started(self._serve)

    def stop(self) -> None:
        self._rule.stop.set()

    def report(self) -> dict[str, object]:
        counts = self.counts
        return {
            "frames": self.frames,
            "bytes": counts.bytes,
            "packets": counts.fates(),
            "refused_packets": dict(self.refused),
            "lost_frames": counts.lost_frames,
            "dropped_frames": self.dropped,
            "hurried_frames": self.receiver.reception.hurried_frames,
        }

    def _admits(self, header: FrameHeader) -> bool:
        (width, height), was_live = self.settings.max_size, self.is_live
        if header.width > width or header.height > height:
            size = f"{header.width}x{header.height}"
            self._refuse("too_large", f"Views of {size} are over its max_size, {width}x{height}.")
            return False
        if not self._places.claim(self.name, time.monotonic()):
            live = counted(self._places.count, "stream is", "streams are")
            self._refuse("server_full", f"{live} live, which is all that --max-streams allows.")
            return False
        if not was_live:
            log_event(logging.INFO, "live", f"Views of {header.width}x{header.height} are coming.")
        return True

    def _refuse(self, reason: str, message: str) -> None:
        self.refused[reason] += 1
        self._warn(reason, message)

    def _serve(self) -> None:
        current_stream.set(self.name)
        try:
            self.run(self.listener, idle_timeout_s=math.inf)
        except Exception as error:
            log_event(logging.ERROR, "crashed", "This stream has stopped, until the next reload.", error=error)
        finally:
            self.close()

    def _between_reads(self, wanted: Wanted) -> bool:
        assembler, is_live = self.receiver.assembler, self.is_live
        if self._was_live and not is_live:
            log_event(logging.INFO, "idle", "Its packets have stopped.", frames=self.frames)
        self._was_live = is_live
        self.link_state = self.listener.inbound.states.get(assembler.stream_id) if is_live else None
        for refusal in assembler.take_refusals():
            self._refuse("foreign", str(refusal))
        if self._behind != (behind := self.receiver.reception.dropped_frames):
            self._behind = behind
            self._warn("behind", "Frames are dropped to keep up. The server is overloaded, or the disk is slow.")
        return super()._between_reads(wanted)

    def _decode(self, coded: CodedFrame, is_recorded: bool) -> Finish | None:
        if (picture := coded.picture) is None:
            return None
        header, most_fps = coded.header, self.settings.max_fps
        if (camera := self.cameras.get(header.camera)) is None:
            if len(self.cameras) == MOST_CAMERAS:
                self.cameras.popitem()
            limits = RateLimit(most_fps), RateLimit(_DECODED_FPS_FACTOR * most_fps)
            camera = self.cameras[header.camera] = _Camera(*limits, (0, 0))
        camera.coded_size = picture.coded_size(header)
        if not self.settings.out and is_recorded:
            self._count(header.stream_id, header.time_s, coded.last_s)
        if not (self.is_used(header.camera) or self.monitor.viewers):
            self.receiver.assembler.note_decoded(coded, wants_refresh=False)
            self.monitor.saw_coded(coded, is_exact=False)
            return None
        # By its arrival, so that frames which queued while this process was held up still pass.
        is_decoded = camera.decoding.allows(coded.first_s)
        finish = super()._decode(coded, is_recorded) if is_decoded else None
        if not (is_decoded and camera.showing.allows(coded.first_s)):
            self._dropped["too_fast"] += 1
            self._warn("too_fast", f"Frames past its max_fps, {most_fps:g}, are dropped.")
            return None
        return finish and partial(self._finished, finish)

    def _finished(self, finish: Finish, allowed: Allowed) -> ReceivedFrame | None:
        try:
            frame = finish(allowed)
        except Exception as error:  # The next frame may well succeed.
            self._dropped["failed"] += 1
            self._is_decoding = False
            unexpected = None if isinstance(error, SemlinkError) else error
            self._warn("failed", f"A frame was not rebuilt. {error}", unexpected)
            return None
        self._is_decoding = True
        return frame

    def _delivered(self, frame: ReceivedFrame, is_written: bool) -> None:
        assert frame.link
        if is_written:
            self._count(frame.link.stream_id, frame.time_s, frame.link.arrived_s)

    def _count(self, stream_id: int, captured_s: float, arrived_s: float) -> None:
        self.frames += 1
        self._on_written(steady_time_s() - arrived_s, self._latency_s(stream_id, captured_s))

"""One transmitter's place in a server: its own socket, key, state, threads and files."""

import logging
import math
import threading
import time
from collections import Counter
from collections.abc import Callable
from functools import partial

from ...common.errors import SemlinkError
from ...common.plurals import counted
from ...engines.backend import Backend
from ..codec.protocol import Allowed
from ..outputs.streams.sinks import is_stream
from ..pipeline.backlog import Decoded
from ..pipeline.gathering import live_frames
from ..pipeline.receive_loop import Wanted, run_receive_loop
from ..receiver import Receiver
from ..stream.rebuilder import Unfinished
from ..support.clock import steady_time_s
from ..transport.recorder import frame_recorder
from ..transport.udp import UdpListener
from ..values.frames import ReceivedFrame
from ..wire.assembly import CodedFrame
from ..wire.packets import FrameHeader
from .limits import Places, RateLimit
from .logs import current_stream, log_event
from .outputs import Output, picture_writer
from .settings import StreamSettings

DROP_REASONS = ("too_fast", "behind", "failed", "unwritten")
REFUSAL_REASONS = ("server_full", "too_large", "foreign")
_DECODED_FPS_FACTOR = 4
"""Frames past `max_fps` are still decoded, since later ones are predicted from them; but not without limit."""
_REPEAT_WARNING_S = 60.0
_NOISE_WEIGHT = 5
"""Anyone can send noise, with no key, so less of it is read."""
_SHORTEST_PAUSE_S = 0.01
"""A flood is read in short runs, since waking for each datagram would cost more than reading it."""


class _PacedListener(UdpListener):
    """Past its rate it stops reading, and the kernel drops the rest of a flood at no cost to other streams."""

    def __init__(self, link: str, key: bytes | None, settings: StreamSettings, on_pause: Callable[[], None]) -> None:
        super().__init__(link, key, one_way=settings.one_way)
        self.paused_s = 0.0
        self._limit, self._on_pause = RateLimit(settings.max_packets_per_s), on_pause

    def read(self, deadline_s: float) -> tuple[list[bytes], float]:
        if wait_s := self._limit.wait_s(time.monotonic()):
            self._on_pause()
            time.sleep(wait_s + _SHORTEST_PAUSE_S)
            self.paused_s += wait_s + _SHORTEST_PAUSE_S
        datagrams, rejected = self.datagrams, self.inbound.refusals.rejected
        packets, now_s = super().read(deadline_s)
        weight = 1 if self.inbound.refusals.rejected == rejected else _NOISE_WEIGHT
        self._limit.spend(time.monotonic(), weight * (self.datagrams - datagrams))
        return packets, now_s


class Stream:
    """It has a receive loop of its own, so a slow output holds up no other stream, nor its own recording."""

    def __init__(
        self, settings: StreamSettings, link: str, key: bytes | None, backend: Backend, places: Places
    ) -> None:
        self.name, self.settings = settings.name, settings
        self.on_frame: Callable[[float, float | None], None] = lambda frame_s, latency_s: None
        """It is given the seconds that each frame took here, and those since its capture if they are known."""
        self.frames = 0
        self.refused: Counter[str] = Counter()
        self._dropped: Counter[str] = Counter()
        self._places, self._receiver = places, Receiver(objects=settings.boxes, backend=backend, admits=self._admits)
        self.counts = self._receiver.assembler.counts
        self._frame_limit = RateLimit(settings.max_fps)
        self._decoding_limit = RateLimit(_DECODED_FPS_FACTOR * settings.max_fps)
        self._warned_s: dict[str, float] = {}
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        record, told = settings.record, (self._opened, self._write_failed)
        writer = partial(picture_writer, objects=settings.boxes, chroma=settings.chroma, report=self.report)
        # Files are closed first, since a stalled consumer takes seconds to give up on.
        self._pictures = [Output(out, writer, *told) for out in sorted(settings.out, key=is_stream)]
        self._recording = Output(record, frame_recorder, *told) if record else None
        self._is_decoding = True
        self.listener = _PacedListener(link, key, settings, self._flooded)

    @property
    def dropped(self) -> dict[str, int]:
        counts = {reason: self._dropped[reason] for reason in DROP_REASONS}
        return counts | {"behind": self._receiver.reception.dropped_frames}

    @property
    def hurried_frames(self) -> int:
        return self._receiver.reception.hurried_frames

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    @property
    def is_live(self) -> bool:
        return self._places.holds(self.name, time.monotonic())

    @property
    def state(self) -> str:
        cannot_write = any(output and output.is_failing for output in (*self._pictures, self._recording))
        if not self.is_running:
            return "stopped"
        if cannot_write or (self.is_live and not self._is_decoding):
            return "failing"
        return "live" if self.is_live else "idle"

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stop.set()

    def join(self, deadline_s: float) -> None:
        if self.is_running:
            self._thread.join(max(0, deadline_s - time.monotonic()))

    def report(self) -> dict[str, object]:
        counts = self.counts
        return {
            "frames": self.frames,
            "bytes": counts.bytes,
            "packets": counts.fates(),
            "refused_packets": {reason: self.refused[reason] for reason in REFUSAL_REASONS},
            "lost_frames": counts.lost_frames,
            "dropped_frames": self.dropped,
            "hurried_frames": self.hurried_frames,
        }

    def _admits(self, header: FrameHeader) -> bool:
        (width, height), was_live = self.settings.max_size, self.is_live
        if header.width > width or header.height > height:
            self._refuse(
                "too_large", f"Views of {header.width}x{header.height} are over its max_size, {width}x{height}."
            )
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
            run_receive_loop(self._decoded, self._deliver, live=self._receiver.reception, stop=self._stop)
        except Exception as error:
            log_event(logging.ERROR, "crashed", "This stream has stopped for good.", error=error)
        finally:
            for output in self._pictures:
                output.close()

    def _decoded(self, wanted: Wanted) -> Decoded:
        was_live, behind = False, 0

        def still_wanted() -> bool:
            nonlocal was_live
            if was_live and not self.is_live:
                log_event(logging.INFO, "idle", "Its packets have stopped.", frames=self.frames)
            was_live = self.is_live
            for refusal in self._receiver.assembler.take_refusals():
                self._refuse("foreign", str(refusal))
            return wanted()

        try:
            for frame in live_frames(self.listener, self._receiver.assembler, math.inf, still_wanted):
                if self._recording:
                    self._record(frame)
                if not (self._pictures and frame.picture):
                    continue
                # By its arrival, so that frames which queued while this process was held up still pass.
                is_decoded = self._decoding_limit.allows(frame.first_s)
                finish = self._receiver.rebuilder.decode(frame) if is_decoded else None
                if not (is_decoded and self._frame_limit.allows(frame.first_s)):
                    self._dropped["too_fast"] += 1
                    self._warn("too_fast", f"Frames past its max_fps, {self.settings.max_fps:g}, are dropped.")
                elif finish:
                    yield partial(self._finished, finish)
                if behind != (behind := self.dropped["behind"]):
                    self._warn(
                        "behind", "Frames are dropped to keep up. The server is overloaded, or the disk is slow."
                    )
        finally:
            if self._recording:
                self._recording.close()

    def _record(self, frame: CodedFrame) -> None:
        assert self._recording
        is_written = self._recording.write(frame)
        if frame.picture and not self._pictures:
            self._count(is_written, frame.header.stream_id, frame.header.time_s, frame.last_s)

    def _finished(self, finish: Unfinished, allowed: Allowed) -> ReceivedFrame | None:
        try:
            frame = finish(allowed)
        except Exception as error:  # The next frame may well succeed.
            self._dropped["failed"] += 1
            self._is_decoding = False
            self._warn(
                "failed", f"A frame was not rebuilt. {error}", None if isinstance(error, SemlinkError) else error
            )
            return None
        self._is_decoding = True
        return frame

    def _deliver(self, frame: ReceivedFrame) -> None:
        assert frame.link
        are_written = [output.write(frame) for output in self._pictures]
        self._count(any(are_written), frame.link.stream_id, frame.time_s, frame.link.arrived_s)

    def _count(self, is_written: bool, stream_id: int, captured_s: float, arrived_s: float) -> None:
        if not is_written:
            self._dropped["unwritten"] += 1
            return
        self.frames += 1
        now_s, offset = steady_time_s(), self.listener.inbound.offsets.get(stream_id)
        self.on_frame(now_s - arrived_s, offset.latency_s(captured_s, now_s) if offset else None)

    def _opened(self, path: str) -> None:
        log_event(logging.INFO, "writing", f"Writing {path}.", path=path)

    def _write_failed(self, path: str, error: Exception) -> None:
        cause = str(error) if isinstance(error, SemlinkError) else f"Cannot write {path}: {error}."
        self._warn("unwritten", cause)

    def _flooded(self) -> None:
        self._warn("flooded", f"Datagrams past its max_packets_per_s, {self.settings.max_packets_per_s}, go unread.")

    def _warn(self, event: str, message: str, error: Exception | None = None) -> None:
        """A stream must not be able to fill the log either."""
        if (now_s := time.monotonic()) - self._warned_s.get(event, -math.inf) >= _REPEAT_WARNING_S:
            self._warned_s[event] = now_s
            log_event(logging.WARNING, event, message, error=error)

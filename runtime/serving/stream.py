"""One transmitter's place in a server: its own socket, key, state, threads and files."""

import logging
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from ...common.errors import SemlinkError
from ...common.plurals import counted
from ...engines.backend import Backend
from ..pipeline.receive import _live
from ..receiver import Receiver
from ..support.clock import steady_time_s
from ..support.read_ahead import Ahead
from ..transport.recorder import frame_recorder
from ..transport.udp import UdpListener
from ..wire.assembly import Assembler, CodedFrame
from ..wire.packets import Packet, Patch, Tile
from .limits import Places, RateLimit
from .logs import current_stream, log_event
from .outputs import Output, picture_writer
from .settings import StreamSettings

DROP_REASONS = ("too_fast", "behind", "failed", "unwritten")
REFUSAL_REASONS = ("server_full", "too_large", "foreign")
_BACKLOG_FRAMES = 4
_REPEAT_WARNING_S = 60.0
_NOISE_WEIGHT = 5
"""Anyone can send noise, with no key, so less of it is read."""
_SHORTEST_PAUSE_S = 0.01
"""A flood is read in short runs, since waking for each datagram would cost more than reading it."""


class _PacedListener(UdpListener):
    """Past its rate it stops reading, and the kernel drops the rest of a flood at no cost to other streams."""

    def __init__(self, link: str, key: bytes | None, settings: StreamSettings, on_pause: Callable[[], None]) -> None:
        super().__init__(link, key, two_way=settings.two_way)
        self.paused_s = 0.0
        self._limit, self._on_pause = RateLimit(settings.max_packets_per_s), on_pause

    def read(self, deadline_s: float) -> tuple[list[bytes], float]:
        if wait_s := self._limit.wait_s(time.monotonic()):
            self._on_pause()
            time.sleep(wait_s + _SHORTEST_PAUSE_S)
            self.paused_s += wait_s + _SHORTEST_PAUSE_S
        rejected = self.inbound.refusals.rejected
        packets, now_s = super().read(deadline_s)
        self._limit.spend(time.monotonic(), 1 if self.inbound.refusals.rejected == rejected else _NOISE_WEIGHT)
        return packets, now_s


class _Gate(Assembler):
    """It holds nothing of a packet that its stream refuses."""

    def __init__(self, stream: "Stream", backend: Backend) -> None:
        super().__init__(backend.bundle.weights_id, Tile if backend.bundle.preset.paper_ratio else Patch)
        self._stream = stream

    def _usable(self, data: bytes) -> Packet | None:
        try:
            packet = super()._usable(data)
        except SemlinkError as error:
            self._stream.refuse("foreign", str(error))
            return None
        return packet if packet and self._stream.admits(packet) else None


class _Receiver(Receiver):
    def _count_frame(self, started: tuple[float, float]) -> None:
        """The metrics hold the times, in a fixed space."""


class Stream:
    """One thread drains its socket and records. Another rebuilds and writes, so a slow output holds up only that."""

    def __init__(
        self, settings: StreamSettings, link: str, key: bytes | None, backend: Backend, places: Places
    ) -> None:
        self.name, self.settings = settings.name, settings
        self.on_frame: Callable[[float, float | None], None] = lambda frame_s, latency_s: None
        """It is given the seconds that each frame took here, and those since its capture if they are known."""
        self.frames = 0
        self.refused: Counter[str] = Counter()
        self._dropped: Counter[str] = Counter()
        self._places, self._has_key = places, key is not None
        self._receiver, self._assembler = _Receiver(backend=backend), _Gate(self, backend)
        self.counts = self._assembler.counts
        self._frame_limit = RateLimit(settings.max_fps)
        self._warned_s: dict[str, float] = {}
        self._coded: Ahead[CodedFrame] | None = None
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        out, record, told = settings.out, settings.record, (self._opened, self._write_failed)
        self._pictures = Output(out, picture_writer, *told) if out else None
        self._recording = Output(record, frame_recorder, *told) if record else None
        self._is_recorded = self._is_decoding = True
        if self._recording:
            self._assembler.on_release = self._record
        self.listener = _PacedListener(link, key, settings, self._flooded)

    @property
    def dropped(self) -> dict[str, int]:
        counts = {reason: self._dropped[reason] for reason in DROP_REASONS}
        return counts | {"behind": self._coded.dropped if self._coded else 0}

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    @property
    def is_live(self) -> bool:
        return self._places.holds(self.name, time.monotonic())

    @property
    def state(self) -> str:
        cannot_write = any(output and output.is_failing for output in (self._pictures, self._recording))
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
        }

    def admits(self, packet: Packet) -> bool:
        header, (width, height), was_live = packet.header, self.settings.max_size, self.is_live
        if header.width > width or header.height > height:
            self.refuse(
                "too_large", f"Views of {header.width}x{header.height} are over its max_size, {width}x{height}."
            )
            return False
        if not self._places.claim(self.name, time.monotonic()):
            live = counted(self._places.count, "stream is", "streams are")
            self.refuse("server_full", f"{live} live, which is all that --max-streams allows.")
            return False
        if not was_live:
            log_event(logging.INFO, "live", f"Views of {header.width}x{header.height} are coming.")
        return True

    def refuse(self, reason: str, message: str) -> None:
        self.refused[reason] += 1
        self._warn(reason, message)

    def _serve(self) -> None:
        current_stream.set(self.name)
        try:
            with Ahead(self._gathered(), _BACKLOG_FRAMES, live=True) as self._coded:
                try:
                    for frame in self._coded:
                        self._deliver(frame)
                finally:
                    self.stop()
        except Exception as error:
            log_event(logging.ERROR, "crashed", "This stream has stopped for good.", error=error)
        finally:
            if self._pictures:
                self._pictures.close()

    def _gathered(self) -> Iterator[CodedFrame]:
        current_stream.set(self.name)
        was_live, behind = False, 0

        def wanted() -> bool:
            nonlocal was_live
            if was_live and not self.is_live:
                log_event(logging.INFO, "idle", "Its packets have stopped.", frames=self.frames)
            was_live = self.is_live
            return not self._stop.is_set()

        try:
            for frame in _live(self.listener, self._assembler, math.inf, wanted, has_key=self._has_key):
                if not self._pictures:
                    self._count(frame, self._is_recorded)
                # By its arrival, so that frames which queued while this process was held up still pass.
                elif self._frame_limit.allows(frame.first_s):
                    yield frame
                else:
                    self._dropped["too_fast"] += 1
                    self._warn("too_fast", f"Frames past its max_fps, {self.settings.max_fps:g}, are dropped.")
                if behind != (behind := self.dropped["behind"]):
                    self._warn(
                        "behind", "Frames are dropped to keep up. The server is overloaded, or the disk is slow."
                    )
        finally:
            if self._recording:
                self._recording.close()

    def _record(self, frame: CodedFrame) -> None:
        assert self._recording
        self._is_recorded = self._recording.write(frame)

    def _deliver(self, frame: CodedFrame) -> None:
        assert self._pictures
        try:
            rebuilt = self._receiver._rebuild(frame)
        except Exception as error:  # The next frame stands alone, and may well succeed.
            self._dropped["failed"] += 1
            self._is_decoding = False
            self._warn(
                "failed", f"A frame was not rebuilt. {error}", None if isinstance(error, SemlinkError) else error
            )
        else:
            self._is_decoding = True
            self._count(frame, self._pictures.write(rebuilt))

    def _count(self, frame: CodedFrame, is_written: bool) -> None:
        if not is_written:
            self._dropped["unwritten"] += 1
            return
        self.frames += 1
        now_s, offset = steady_time_s(), self.listener.inbound.offsets.get(frame.header.stream_id)
        latency_s = now_s - offset.origin_s - frame.header.time_us / 1e6 if offset else None
        self.on_frame(now_s - frame.last_s, latency_s)

    def _opened(self, path: Path) -> None:
        log_event(logging.INFO, "writing", f"Writing {path}.", path=path)

    def _write_failed(self, path: Path, error: Exception) -> None:
        cause = str(error) if isinstance(error, SemlinkError) else f"Cannot write {path}: {error}."
        self._warn("unwritten", cause)

    def _flooded(self) -> None:
        self._warn("flooded", f"Datagrams past its max_packets_per_s, {self.settings.max_packets_per_s}, go unread.")

    def _warn(self, event: str, message: str, error: Exception | None = None) -> None:
        """A stream must not be able to fill the log either."""
        if (now_s := time.monotonic()) - self._warned_s.get(event, -math.inf) >= _REPEAT_WARNING_S:
            self._warned_s[event] = now_s
            log_event(logging.WARNING, event, message, error=error)

"""The receiver: packets in, rebuilt pairs out."""

import os
from collections import deque
from collections.abc import Callable
from typing import Any

from ..common.errors import SemlinkError
from ..engines.backend import DEFAULT_BACKEND, Backend, open_backend
from .codec.choice import decoder_for
from .inputs.calibration.files import Paths
from .objects import Finder
from .sound.generation.joining import Sound
from .sound.listening import SoundListener
from .sound.settings import SoundSettings
from .stream.networks import _REMEMBERED_FRAMES, LinkEnd, _percentiles_ms
from .stream.watching import Watcher
from .values.calibration import Calibration
from .values.frames import ReceivedFrame
from .wire.assembly import Assembler, CodedFrame
from .wire.feedback.clock_offset import ClockOffset
from .wire.packets import Patch, Tile


class Receiver(LinkEnd):
    """Decodes a stream, which it may join at any frame. Use it from one thread at a time.

    With `sound`, True or settings, it also generates a soundtrack in the background. With `objects`, True or a
    finder, it finds those in each frame. `calib`, a calibration or its files, takes the place of the stream's.
    """

    def __init__(
        self,
        *,
        sound: bool | SoundSettings = False,
        objects: bool | Finder = False,
        calib: Calibration | Paths | None = None,
        bundle: str | os.PathLike[str] | None = None,
        backend: str | Backend = DEFAULT_BACKEND,
        precision: str = "auto",
    ) -> None:
        super().__init__(open_backend(backend, bundle, precision), "receiver")
        opened = self._backend.bundle
        self._assembler = Assembler(opened.weights_id, Tile if opened.preset.paper_ratio else Patch)
        self._decoder = decoder_for(opened, self._runners)
        self._watcher = Watcher(objects, calib, lambda: self._load_finder(backend, precision))
        self._dropped_frames = 0
        self._latencies_s: deque[float] = deque(maxlen=_REMEMBERED_FRAMES)
        self._offset: ClockOffset | None = None
        self._link_report: dict[str, object] = {}
        self._on_rebuilt: Callable[[CodedFrame, Any], None] = lambda frame, flow_px: None
        self._sound = None
        if sound:
            settings = sound if isinstance(sound, SoundSettings) else SoundSettings()
            self._sound = SoundListener(self._sound_backend(backend, precision), settings)

    def push(self, packet: bytes) -> list[ReceivedFrame]:
        """Take one packet, in any order, and return the frames that it finishes. Damaged packets are only counted."""
        return [self._rebuild(frame) for frame in self._assembler.push(bytes(packet))]

    def flush(self) -> list[ReceivedFrame]:
        """Stop waiting for lost packets, and return the frames that lack them."""
        return [self._rebuild(frame) for frame in self._assembler.flush()]

    def take_sound(self, *, finish: bool = False) -> list[Sound]:
        """Return the sound that is ready, without waiting. With `finish`, wait for all, up to the last frame's end."""
        if self._sound is None:
            raise SemlinkError("This receiver makes no sound. Make it with sound=True.")
        if finish:
            self._sound.finish(self._assembler.cues)
        return self._sound.take(wait=finish)

    def close(self) -> None:
        if self._sound:
            self._sound.close()
        super().close()

    def report(self) -> dict[str, object]:
        counts, offset = self._assembler.counts, self._offset
        return {
            **super().report(),
            "bytes": counts.bytes,
            "packets": counts.fates(),
            "lost_frames": counts.lost_frames,
            "dropped_frames": self._dropped_frames,
            "latency_ms": _percentiles_ms(list(self._latencies_s)),
            "clock_offset_ms": offset and round(1e3 * offset.ahead_s, 2),
            "clock_uncertainty_ms": offset and round(1e3 * offset.uncertainty_s, 2),
            **self._link_report,
            **self._watcher.report(),
            **({"sound": self._sound.report()} if self._sound else {}),
        }

    def _note_output(self, frame: ReceivedFrame, offset: ClockOffset, now_s: float) -> None:
        self._offset = offset
        self._latencies_s.append(now_s - offset.origin_s - frame.time_s)

    def _rebuild(self, frame: CodedFrame) -> ReceivedFrame:
        with self._timed_frame():
            rebuilt = self._watcher(self._decoder.decode(frame))
        self._on_rebuilt(frame, self._decoder.flow_px)
        if self._sound:
            self._sound.saw(rebuilt.time_s, frame.cues)
        return rebuilt

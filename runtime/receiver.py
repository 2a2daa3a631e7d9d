"""The receiver: packets in, rebuilt pairs out. Its finder of objects also serves on its own."""

import os
from collections.abc import Callable, Iterable

import numpy as np

from ..common.errors import SemlinkError
from ..engines.backend import DEFAULT_BACKEND, Backend, open_backend
from ..engines.parts.objects import OBJECTS
from ..engines.parts.sound import SOUND
from .codec.protocol import WHOLE
from .inputs.names import Paths
from .objects import Finder
from .sound.generation.joining import Sound
from .sound.listening import SoundListener
from .sound.settings import SoundSettings
from .steering.remote import Remote
from .stream.networks import Endpoint, Networks
from .stream.rebuilder import Rebuilder
from .stream.reception import DEFAULT_FINISH_MS, Reception
from .stream.watching import Watcher
from .values.calibration import Calibration
from .values.frames import Image, ReceivedFrame, check_calibration, check_views
from .values.object3d import Object3D
from .wire.assembly import CodedFrame
from .wire.packets import FrameHeader


class Receiver(Endpoint):
    """Decodes a stream, which it may join at any frame. Use it from one thread at a time.

    With `sound`, True or settings, it also generates a soundtrack in the background. With `objects`, True or a
    finder, it finds those in each frame. `calib`, a calibration or its files, takes the place of the stream's.
    With `steer`, True or a finder, what it finds becomes key areas at the transmitter. `remote` steers in other ways.

    On a CPU, a live frame's key areas are restored first, and the rest for what they leave of `finish_ms`. With
    `math.inf`, or through `push`, every frame is restored whole.
    `admits` may refuse any packet by its header.
    """

    def __init__(
        self,
        *,
        sound: bool | SoundSettings = False,
        objects: bool | Finder = False,
        calib: Calibration | Paths | None = None,
        steer: bool | Finder = False,
        finish_ms: float = DEFAULT_FINISH_MS,
        bundle: str | os.PathLike[str] | None = None,
        backend: str | Backend = DEFAULT_BACKEND,
        precision: str = "auto",
        admits: Callable[[FrameHeader], bool] | None = None,
    ) -> None:
        if steer and calib and not isinstance(calib, Calibration):
            raise SemlinkError("With --steer, both ends must see the same pixels. Give --calib to the transmitter.")
        self.networks = networks = Networks(open_backend(backend, bundle, precision), "receiver")
        self.remote, finder = Remote(), steer if objects is False or callable(steer) else objects
        self.steers, send_back = bool(steer), self.remote.show if steer else None
        watcher = Watcher(finder, calib, networks.object_finder, steer=send_back, shows=objects is not False)
        settings = sound if isinstance(sound, SoundSettings) else SoundSettings()
        listener = SoundListener(networks.backend.sibling(SOUND), settings) if sound else None
        self.rebuilder = Rebuilder(networks, watcher, listener, admits)
        self.assembler = self.rebuilder.assembler
        self.reception = Reception(self.assembler.counts, finish_ms)

    def push(self, packet: bytes) -> list[ReceivedFrame]:
        """Take one packet, in any order, and return the frames that it finishes. Damaged packets are only counted."""
        if not isinstance(packet, bytes | bytearray | memoryview | np.ndarray):
            raise SemlinkError(f"push takes one packet, as bytes; got {type(packet).__name__}.")
        frames = self.assembler.push(bytes(packet))
        self.assembler.raise_if_foreign()
        return self._rebuilt(frames)

    def flush(self) -> list[ReceivedFrame]:
        """Stop waiting for lost packets, and return the frames that lack them."""
        return self._rebuilt(self.assembler.flush())

    def take_sound(self, *, finish: bool = False) -> list[Sound]:
        """Return the sound that is ready, without waiting. With `finish`, wait for all, up to the last frame's end."""
        if (sound := self.rebuilder.sound) is None:
            raise SemlinkError("This receiver makes no sound. Make it with sound=True.")
        if finish:
            sound.finish(self.assembler.cues)
        return sound.take(wait=finish)

    def close(self) -> None:
        if self.rebuilder.sound:
            self.rebuilder.sound.close()
        super().close()

    def report(self) -> dict[str, object]:
        sound = {"sound": self.rebuilder.sound.report()} if self.rebuilder.sound else {}
        return {**super().report(), **self.reception.report(), **self.rebuilder.watcher.report(), **sound}

    def _rebuilt(self, frames: Iterable[CodedFrame]) -> list[ReceivedFrame]:
        return [finish(WHOLE) for finish in map(self.rebuilder.decode, frames) if finish]


class StereoFinder(Endpoint):
    """Finds cars, vans, trucks, pedestrians and cyclists from pixels alone. It keeps nothing from pair to pair."""

    def __init__(
        self,
        *,
        bundle: str | os.PathLike[str] | None = None,
        backend: str | Backend = DEFAULT_BACKEND,
        precision: str = "auto",
    ) -> None:
        self.networks = Networks(open_backend(backend, bundle, precision, OBJECTS), "receiver")
        self._find = self.networks.object_finder()

    def __call__(self, left: Image, right: Image, calibration: Calibration | None = None) -> list[Object3D]:
        """The surest first. They are only 2D where `why_only_2d` gives a reason."""
        check_views(left, right)
        check_calibration(calibration)
        done = self.networks.start_frame()
        objects = self._find(left, right, calibration)
        done()
        return objects

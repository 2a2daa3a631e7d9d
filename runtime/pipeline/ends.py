"""The two loops on threads of their own, for a program that must not wait for them."""

import math
import threading
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, TypeVar

from ...common.errors import SemlinkError
from ..inputs.sources import LiveSource
from ..receiver import Receiver
from ..rig import Rig
from ..steering.remote import Messaging
from ..support.clock import steady_time_s
from ..support.threads import Tray, started
from ..transmitter import Transmitter
from ..transport.links import Link, is_udp
from ..values.frames import Image, ReceivedFrame, StereoPair
from .session import receive
from .transmit import transmit
from .transmit_loop import copied

_WAITING_FRAMES = 16
_Self = TypeVar("_Self", bound="_End")


class _End(Messaging):
    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    def close(self) -> None:
        """Wait for the loop's end, and raise any error of its own that has not been raised."""
        self._close_trays()
        self._thread.join()
        self._raise_error()

    def _start(self, run: Callable[[], None], trays: Iterable[Tray[Any]], is_up: threading.Event | None) -> None:
        """With `is_up`, wait until the loop has set that, or raise what stopped it first."""

        def guarded() -> None:
            try:
                run()
            except Exception as error:  # It is raised in the program's thread.
                self._errors.append(error)
            finally:
                self._close_trays()
                if is_up:
                    is_up.set()

        self._errors, self._closed_with = list[Exception](), trays
        self._thread = started(guarded)
        if is_up and is_up.wait():
            self._raise_error()

    def _close_trays(self) -> None:
        for tray in self._closed_with:
            tray.close()

    def _raise_error(self) -> None:
        if self._errors:
            raise self._errors.pop(0)


class Sender(_End):
    """Sends the frames that it is given, until it is closed. Any thread may use it. The keywords are `transmit`'s."""

    def __init__(self, transmitter: Transmitter | Rig, link: Link, **options: Any) -> None:
        self._transmitter, self._rig, self._start_s = transmitter, Rig.of(transmitter), steady_time_s()
        self.messages, self.change, self.state = self._rig.messages, self._rig.change, self._rig.state
        live, is_up = is_udp(link), threading.Event()
        self._trays = {name: Tray[StereoPair](1 if live else _WAITING_FRAMES, live=live) for name in self._rig.cameras}
        sources = {
            name: LiveSource(tray.__iter__, self._rig.cameras[name].fps, None, on_close=tray.close)
            for name, tray in self._trays.items()
        }

        def opened() -> None:
            # A program may fill a recording faster than the clock runs, so there each camera keeps to its own share.
            self._rig.keeps_ceiling = False
            is_up.set()

        self._start(
            partial(transmit, self._rig, sources, link, on_opened=opened, **options), self._trays.values(), is_up
        )

    def push(self, left: Image, right: Image | None = None, *, camera: str | None = None, **about: Any) -> None:
        """Take a copy of a frame. On a live link it replaces any of that camera's that is still waiting.

        `about` is as for `Transmitter.encode`. The time defaults to now, counted from the sender's start.
        """
        names = list(self._rig.cameras)
        own = self._rig.camera(names[0] if camera is None and len(names) == 1 else camera or "")
        if right is None and not own.mono:
            raise SemlinkError("This camera has two views. Give both, or make it with mono=True.")
        if self._trays[own.camera].closed.is_set():
            self._raise_error()
            raise SemlinkError("The sender is closed, or this camera has failed.")
        about = {"time_s": steady_time_s() - self._start_s} | about
        pair = own.stamped(StereoPair(left, left if right is None else right, **about))
        self._trays[own.camera].put(copied(pair))

    def report(self) -> dict[str, object]:
        return self._transmitter.report() | {"late_frames": sum(tray.dropped for tray in self._trays.values())}


class Listener(_End):
    """Receives until it is closed, whoever comes and goes. Any thread may use it. The keywords are `receive`'s."""

    def __init__(
        self, receiver: Receiver, link: Link, out: Link | Sequence[Link] | None = None, **options: Any
    ) -> None:
        self.address: str | None = None
        """Where it listens, so that port 0 works."""
        self._receiver, self._stop, is_up = receiver, threading.Event(), threading.Event()
        self.messages, self._tray = receiver.remote.messages, Tray[ReceivedFrame](_WAITING_FRAMES, live=is_udp(link))
        self.change, self.still, self.state = receiver.remote.change, receiver.remote.still, receiver.remote.state

        def listening(address: str) -> None:
            self.address = address
            is_up.set()

        options.setdefault("idle_timeout_s", math.inf)
        options.setdefault("on_frame", self._tray.put)
        run = partial(receive, receiver, link, out, stop=self._stop, on_listening=listening, **options)
        self._start(run, [self._tray], is_up if is_udp(link) else None)

    def frames(self, timeout_s: float = 0.0) -> list[ReceivedFrame]:
        """Return those that have come, or wait this long for one. A live link keeps the newest 16."""
        if not (frames := self._tray.take(timeout_s)):
            self._raise_error()
        return frames

    def report(self) -> dict[str, object]:
        return self._receiver.report() | {"untaken_frames": self._tray.dropped}

    def close(self) -> None:
        self._stop.set()
        super().close()

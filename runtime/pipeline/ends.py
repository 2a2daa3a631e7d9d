"""The two loops on threads of their own, for a program that must not wait for them."""

import math
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar

from ...common.errors import SemlinkError
from ..inputs.sources import Source
from ..receiver import Receiver
from ..rig import Rig
from ..steering.remote import Messaging
from ..steering.stills import Still
from ..support.clock import steady_time_s
from ..transmitter import Transmitter
from ..transport.keys import KeyFile
from ..transport.links import Link, is_udp
from ..values.frames import Image, ReceivedFrame, StereoPair
from .receive import receive
from .transmit import opened_link
from .transmit_loop import copied

_WAITING_FRAMES = 16
_Item = TypeVar("_Item")
_Self = TypeVar("_Self", bound="_End")


class _Tray(Generic[_Item]):
    """Between a program and a loop. When it is full, a live one drops its oldest item, and any other waits."""

    def __init__(self, depth: int, *, live: bool) -> None:
        self.dropped = 0
        self._items, self._live = deque[_Item](maxlen=depth), live
        self._changed, self._is_closed = threading.Condition(), False

    def put(self, item: _Item) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._live or self._is_closed or len(self._items) != self._items.maxlen)
            self.dropped += len(self._items) == self._items.maxlen
            self._items.append(item)
            self._changed.notify_all()

    def take(self, timeout_s: float | None) -> list[_Item]:
        with self._changed:
            self._changed.wait_for(lambda: self._items or self._is_closed, timeout_s)
            self._changed.notify_all()
            return [self._items.popleft() for _ in range(len(self._items))]

    def __iter__(self) -> Iterator[_Item]:
        while items := self.take(None):
            yield from items

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()


@dataclass(frozen=True)
class _Pushed(Source):
    tray: _Tray[StereoPair] = field(kw_only=True)
    live: ClassVar[bool] = True

    def close(self) -> None:
        super().close()
        self.tray.close()

    @property
    def is_closed(self) -> bool:
        return self._closed.is_set()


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
        self._thread.join()
        self._raise_error()

    def _start(self, run: Callable[[], None], then: Callable[[], None]) -> None:
        def guarded() -> None:
            try:
                run()
            except Exception as error:  # It is raised in the program's thread.
                self._errors.append(error)
            finally:
                then()

        self._errors: list[Exception] = []
        self._thread = threading.Thread(target=guarded, daemon=True)
        self._thread.start()

    def _raise_error(self) -> None:
        if self._errors:
            raise self._errors.pop(0)


class Sender(_End):
    """Sends the frames that it is given, until it is closed. Any thread may use it. The keywords are `transmit`'s."""

    def __init__(
        self,
        transmitter: Transmitter | Rig,
        link: Link,
        *,
        key_file: KeyFile | None = None,
        insecure: bool = False,
        overwrite: bool = False,
        steering: bool = True,
    ) -> None:
        self._transmitter, self._rig, self._start_s = transmitter, Rig.of(transmitter), steady_time_s()
        self.messages, live = self._rig.messages, is_udp(link)
        self._sources: dict[str, _Pushed] = {}
        for name, camera in self._rig.cameras.items():
            tray = _Tray[StereoPair](1 if live else _WAITING_FRAMES, live=live)
            self._sources[name] = _Pushed(tray.__iter__, camera.fps, None, tray=tray)
        stack, options = ExitStack(), {"insecure": insecure, "overwrite": overwrite, "steering": steering}
        opened = stack.enter_context(opened_link(self._rig, self._sources, link, key_file, stop=None, **options))
        # A program may fill a recording faster than the clock runs, so there each camera keeps to its own share.
        self._rig.keeps_ceiling = False

        def run() -> None:
            with stack:
                opened.send_all()

        self._start(run, self._end_pushing)

    def push(self, left: Image, right: Image | None = None, *, camera: str | None = None, **about: Any) -> None:
        """Take a copy of a frame. On a live link it replaces any of that camera's that is still waiting.

        `about` is as for `Transmitter.encode`. The time defaults to now, counted from the sender's start.
        """
        names = list(self._rig.cameras)
        own = self._rig.camera(names[0] if camera is None and len(names) == 1 else camera or "")
        if right is None and not own.mono:
            raise SemlinkError("This camera has two views. Give both, or make it with mono=True.")
        if self._sources[own.camera].is_closed:
            self._raise_error()
            raise SemlinkError("The sender is closed, or this camera has failed.")
        about = {"time_s": steady_time_s() - self._start_s} | about
        pair = own.stamped(StereoPair(left, left if right is None else right, **about))
        self._sources[own.camera].tray.put(copied(pair))

    def change(self, settings: Mapping[str, Any]) -> None:
        self._rig.change(settings)

    def state(self) -> dict[str, Any]:
        return self._rig.state()

    def report(self) -> dict[str, object]:
        return self._transmitter.report() | {"late_frames": sum(each.tray.dropped for each in self._sources.values())}

    def close(self) -> None:
        """Send what waits, and then the stream's end."""
        for source in self._sources.values():
            source.tray.close()
        super().close()

    def _end_pushing(self) -> None:
        for source in self._sources.values():
            source.close()


class Listener(_End):
    """Receives until it is closed, whoever comes and goes. Any thread may use it. The keywords are `receive`'s."""

    def __init__(
        self, receiver: Receiver, link: Link, out: Link | Sequence[Link] | None = None, **options: Any
    ) -> None:
        self.address: str | None = None
        """Where it listens, so that port 0 works."""
        self._receiver, self._stop, started = receiver, threading.Event(), threading.Event()
        self.messages, self._tray = receiver.remote.messages, _Tray[ReceivedFrame](_WAITING_FRAMES, live=is_udp(link))

        def listening(address: str) -> None:
            self.address = address
            started.set()

        def ended() -> None:
            self._tray.close()
            started.set()

        options.setdefault("idle_timeout_s", math.inf)
        options.setdefault("on_frame", self._tray.put)
        self._start(lambda: receive(receiver, link, out, stop=self._stop, on_listening=listening, **options), ended)
        if is_udp(link):
            started.wait()
            self._raise_error()

    def frames(self, timeout_s: float = 0.0) -> list[ReceivedFrame]:
        """Return those that have come, or wait this long for one. A live link keeps the newest 16."""
        if not (frames := self._tray.take(timeout_s)):
            self._raise_error()
        return frames

    def change(self, settings: Mapping[str, Any]) -> "Future[dict[str, Any]]":
        return self._receiver.remote.change(settings)

    def still(self, camera: str = "") -> "Future[Still]":
        return self._receiver.remote.still(camera)

    def state(self) -> dict[str, Any]:
        return self._receiver.remote.state()

    def report(self) -> dict[str, object]:
        return self._receiver.report() | {"untaken_frames": self._tray.dropped}

    def close(self) -> None:
        self._stop.set()
        self._tray.close()
        super().close()

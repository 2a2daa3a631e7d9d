"""The transmitter, as its receiver steers it."""

import logging
import secrets
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from ...common.errors import SemlinkError
from ..support.clock import steady_time_s
from ..values.frames import MAX_CAMERAS, ReceivedFrame, check_camera_name
from ..wire.messages import NEW_PEER, Message, Messenger, check_user_name
from .hints import HINTS, hint_bytes
from .settings import SETTINGS, STATE, STILL, Changes, State, merged, packed, parse_changes, patch_of, unpacked
from .stills import Still, parse_still

_MAX_PENDING = 256
_log = logging.getLogger(__name__)


class Messaging:
    """A program's own messages, at either end. Any thread may use them."""

    messages: Messenger

    def send(self, name: str, data: bytes, *, reliable: bool = True) -> None:
        """A reliable message arrives once and in order. Of any others with one name, only the newest counts."""
        check_user_name(name)
        self.messages.send(name, data, reliable=reliable)

    def take(self, timeout_s: float = 0.0) -> list[Message]:
        """Return the messages that have come, or wait this long for one."""
        return self.messages.take(timeout_s)


@dataclass
class _Pending:
    changes: Changes
    future: "Future[dict[str, Any]]"
    revision: int | None = None
    """Of the latest message that it was the last change in."""


class Remote(Messaging):
    """Any thread may use it, and nothing waits. Its changes last while it runs, across restarts of the transmitter."""

    def __init__(self, clock: Callable[[], float] = steady_time_s) -> None:
        self.messages = Messenger(clock)
        self.stills: dict[str, Still] = {}
        """Each camera's latest. It is replaced whole."""
        self.malformed = 0
        self._lock = threading.RLock()
        self._state: State | None = None
        self._confirmed: Changes = {}
        self._pending: list[_Pending] = []
        self._asked: dict[str, Future[Still]] = {}

    def change(self, settings: Mapping[str, Any]) -> "Future[dict[str, Any]]":
        """The result is `state()`, once the transmitter has confirmed. What is known to be wrong raises at once."""
        pending = _Pending(parse_changes(settings), Future())
        with self._lock:
            if len(self._pending) >= _MAX_PENDING:
                raise SemlinkError("Too many changes wait for the transmitter. Try again once it has answered.")
            if self._state:
                self._state.check_steerable()
                self._state.check(pending.changes)
                self._send([*self._pending, pending])
            self._pending.append(pending)
        return pending.future

    def still(self, camera: str = "") -> "Future[Still]":
        """Ask for the camera's next left view, sharp and at its full size."""
        with self._lock:
            if camera not in self._asked or self._asked[camera].cancelled():
                if self._state:
                    self._ask(camera, self._state)
                elif camera:
                    check_camera_name(camera)
                    if len(self._asked) >= MAX_CAMERAS:
                        raise SemlinkError(f"Stills of {MAX_CAMERAS} cameras are awaited already.")
                self._asked[camera] = Future()
            return self._asked[camera]

    def state(self) -> dict[str, Any]:
        """What the transmitter last confirmed, as JSON."""
        with self._lock:
            said = (self._state or State()).public()
            return {"connected": self._state is not None, "pending": bool(self._pending), **said}

    def show(self, frame: ReceivedFrame) -> None:
        """Make the frame's objects key areas at the transmitter."""
        if (state := self._state) and state.steerable and frame.camera in state.cameras:
            self.messages.send(HINTS + frame.camera, hint_bytes(frame), reliable=False)

    def poll(self) -> None:
        """Heed what the link has brought. The receive loop calls it."""
        for message in self.messages.take(reserved=True):
            with self._lock:
                try:
                    self._heed(message)
                except (SemlinkError, ValidationError):
                    self.malformed += 1

    def close(self) -> None:
        """Whoever waits for the transmitter is told that the link has ended."""
        with self._lock:
            futures: list[Future[Any]] = [*(each.future for each in self._pending), *self._asked.values()]
            self._state, self._pending, self._asked = None, [], {}
        for future in futures:
            _settle(future, SemlinkError("The link ended before the transmitter answered."))

    def _heed(self, message: Message) -> None:
        if message.name == NEW_PEER:
            self._state = None
        elif message.name == STILL:
            still = parse_still(message.data)
            if still.camera in self._asked:
                self.stills = self.stills | {still.camera: still}
                _settle(self._asked.pop(still.camera), still)
        elif message.name == STATE:
            before, self._state = self._state, (state := State.model_validate(unpacked(message.data)))
            # A transmitter that has served another receiver meanwhile has forgotten this one.
            if before is None or (state.revision is None and before.revision is not None):
                self._start_over(state)
            elif state.revision is not None and state.revision in (revisions := [p.revision for p in self._pending]):
                count = revisions.index(state.revision) + 1
                answered, self._pending = self._pending[:count], self._pending[count:]
                for each in answered:
                    self._confirmed = self._confirmed if state.refusal else merged(self._confirmed, each.changes)
                    _settle(each.future, SemlinkError(state.refusal) if state.refusal else self.state())
                if state.refusal and self._pending:
                    self._send(self._pending)

    def _start_over(self, state: State) -> None:
        """A transmitter that has just been met gets all that it can use."""
        for place, value in list(self._confirmed.items()):
            if refusal := _refusal({place: value}, state):
                _log.warning("The new transmitter cannot keep its %s. %s", place[1], refusal)
                del self._confirmed[place]
        for each in list(self._pending):
            if refusal := _refusal(each.changes, state):
                self._pending.remove(each)
                _settle(each.future, refusal)
        if self._confirmed or self._pending:
            self._pending = self._pending or [_Pending({}, Future())]
            self._send(self._pending)
        for camera in list(self._asked):
            try:
                self._ask(camera, state)
            except SemlinkError as error:
                _settle(self._asked.pop(camera), error)

    def _send(self, pending: list[_Pending]) -> None:
        """Each message holds every change so far, so the transmitter needs no earlier one."""
        wanted, revision = self._confirmed, secrets.randbits(48)
        for each in pending:
            wanted = merged(wanted, each.changes)
        self.messages.send(SETTINGS, packed([revision, patch_of(wanted)]))
        pending[-1].revision = revision

    def _ask(self, camera: str, state: State) -> None:
        state.check_steerable()
        state.camera(camera)
        self.messages.send(STILL, camera.encode())


def _refusal(changes: Changes, state: State) -> SemlinkError | None:
    try:
        state.check_steerable()
        state.check(changes)
    except SemlinkError as error:
        return error
    return None


def _settle(future: "Future[Any]", result: object) -> None:
    with suppress(InvalidStateError):  # Whoever waited has given up.
        future.set_exception(result) if isinstance(result, Exception) else future.set_result(result)

"""Feeding a consumer from a thread of its own, so that a slow or absent one never stalls the link."""

import contextvars
import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager

from ....common.errors import SemlinkError
from ....common.plurals import counted
from ...support.clock import OutputClock
from ...values.frames import ReceivedFrame

Connect = Callable[[], AbstractContextManager[Callable[[ReceivedFrame], object]]]
RETRY_S = 1.0
_SETTLED_S = 10.0
"""A connection that lasts this long has worked, so its failure is news."""
_CLOSING_S = 5.0
_LONGEST_PAUSE_S = 1.0
_log = logging.getLogger(__name__)


class Feed:
    """It drops its oldest frames when it falls behind. After a failure it drops all for a while, and connects again.

    `paced` holds the caller to the frames' own times, for a file that is played to live viewers.
    """

    def __init__(self, name: str, connect: Connect, *, backlog_frames: int, paced: bool) -> None:
        self._name, self._connect, self._paced = name, connect, paced
        self._waiting: deque[ReceivedFrame] = deque(maxlen=backlog_frames)
        self._changed, self._closed = threading.Condition(), threading.Event()
        self._paces: dict[str, tuple[OutputClock, float]] = {}
        """By camera, with the time at which its latest frame was due."""
        self._given = self._sent = 0
        self._failure: str | None = None
        # The context tells a server's log whose stream this is.
        self._thread = threading.Thread(target=contextvars.copy_context().run, args=(self._serve,), daemon=True)

    def __enter__(self) -> "Feed":
        self._thread.start()
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        with self._changed:
            self._closed.set()
            self._changed.notify()
        self._thread.join(_CLOSING_S)
        if self._paced and self._failure and kind is None:
            raise SemlinkError(f"Cannot send to {self._name}: {self._failure}.")
        if unsent := self._given - self._sent:
            _log.warning("%s was slow or absent, and missed at least %s.", self._name, counted(unsent, "frame"))

    def write(self, frame: ReceivedFrame) -> None:
        if self._paced:
            clock, due_s = self._paces.get(frame.camera) or (OutputClock(), 0.0)
            clock.tick(frame.time_s)
            due_s = max(time.monotonic(), due_s + min(clock.interval_s, _LONGEST_PAUSE_S))
            self._paces[frame.camera] = clock, due_s
            time.sleep(max(0.0, due_s - time.monotonic()))
        with self._changed:
            self._given += 1
            self._waiting.append(frame)
            self._changed.notify()

    def _serve(self) -> None:
        told = None
        while self._has_frame():
            began_s = time.monotonic()
            try:
                with self._connect() as send:
                    while self._has_frame():
                        send(self._waiting.popleft())
                        self._sent += 1
                self._failure = None
            except Exception as error:  # FFmpeg's errors and the system's share no narrower base.
                self._failure = getattr(error, "strerror", None) or str(error)
                if self._closed.is_set():
                    return
                if self._failure != told or time.monotonic() - began_s > _SETTLED_S:
                    _log.warning("Cannot send to %s: %s. It will be tried again.", self._name, self._failure)
                told = self._failure
                self._closed.wait(RETRY_S)
                self._waiting.clear()

    def _has_frame(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closed.is_set())
            return bool(self._waiting)

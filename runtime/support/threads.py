"""Threads that live as long as a loop, the bounded queue between two of them, and spare ones for a frame's work."""

import contextvars
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from ...common.cores import thread_count

Item = TypeVar("Item")


def started(work: Callable[..., object], *arguments: Any) -> threading.Thread:
    """It keeps its starter's context, which tells a server's log whose stream this is."""
    thread = threading.Thread(target=contextvars.copy_context().run, args=(work, *arguments), daemon=True)
    thread.start()
    return thread


def join_all(threads: Iterable[threading.Thread | None], wait_s: float) -> None:
    """Wait this long for all of them together."""
    deadline_s = time.monotonic() + wait_s
    for thread in threads:
        if thread and thread is not threading.current_thread():
            thread.join(max(0, deadline_s - time.monotonic()))


class Tray(Generic[Item]):
    """When it is full, a `live` one drops its oldest item, and any other waits. Closing it ends every wait."""

    def __init__(self, depth: int, *, live: bool = False) -> None:
        self.dropped, self.closed = 0, threading.Event()
        self._items, self._live, self._changed = deque[Item](maxlen=depth), live, threading.Condition()

    @property
    def waiting(self) -> int:
        return len(self._items)

    def put(self, item: Item) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._live or self.closed.is_set() or self.waiting != self._items.maxlen)
            self.dropped += self.waiting == self._items.maxlen
            self._items.append(item)
            self._changed.notify_all()

    def wait(self, timeout_s: float | None = None) -> bool:
        """Return whether an item has come."""
        with self._changed:
            self._changed.wait_for(lambda: self._items or self.closed.is_set(), timeout_s)
            return bool(self._items)

    def take(self, timeout_s: float | None, most: int | None = None) -> list[Item]:
        with self._changed:
            self.wait(timeout_s)
            self._changed.notify_all()
            return [self._items.popleft() for _ in range(self.waiting)[:most]]

    def __iter__(self) -> Iterator[Item]:
        while items := self.take(None, 1):
            yield items[0]

    def close(self) -> None:
        with self._changed:
            self.closed.set()
            self._changed.notify_all()


class Ahead(Tray[Item]):
    """While entered, a thread draws up to `depth` items ahead of its reader, who also gets any error, in order."""

    def __init__(self, items: Iterable[Item], depth: int, *, live: bool = False) -> None:
        super().__init__(depth, live=live)
        self._undrawn = items
        self._error: BaseException | None = None

    def __enter__(self) -> "Ahead[Item]":
        self._thread = started(self._fill)
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
        self._thread.join()

    def __iter__(self) -> Iterator[Item]:
        yield from super().__iter__()
        if self._error:
            raise self._error

    def _fill(self) -> None:
        try:
            for item in self._undrawn:
                self.put(item)
                if self.closed.is_set():
                    break
        except BaseException as error:
            self._error = error
        self.close()


class Aside(Generic[Item]):
    """Work that starts on a spare thread. Whoever wants its result before one is free does the work itself.

    It pays beside work that releases the interpreter's lock.
    An executor would make the caller wait instead, costs more a job, and refuses work once the main thread has ended.
    """

    def __init__(self, work: Callable[[], Item]) -> None:
        self._untaken, self._unfinished = [work], threading.Lock()
        self._unfinished.acquire()
        self._error: BaseException | None = None
        if thread_count() > 1:
            _waiting().put(self)

    def result(self) -> Item:
        self.take()
        with self._unfinished:
            if self._error:
                raise self._error
            return self._result

    def take(self) -> None:
        """Do the work, unless another thread has begun it."""
        try:
            work = self._untaken.pop()
        except IndexError:
            return
        try:
            self._result = work()
        except Exception as error:
            self._error = error
        finally:
            self._unfinished.release()


def results(jobs: Sequence[Aside[Item]]) -> list[Item]:
    """Help with all that are not begun, before waiting for any."""
    for job in jobs:
        job.take()
    return [job.result() for job in jobs]


def side_by_side(work: Callable[..., Item], *arguments: Iterable[Any]) -> list[Item]:
    """As `map`, over the cores."""
    return results([Aside(partial(work, *own)) for own in zip(*arguments, strict=True)])


@cache
def _waiting() -> "SimpleQueue[Aside[Any]]":
    jobs: SimpleQueue[Aside[Any]] = SimpleQueue()

    def serve() -> None:
        while True:
            jobs.get().take()

    for _ in range(thread_count() - 1):
        threading.Thread(target=serve, name="semlink-aside", daemon=True).start()
    return jobs


os.register_at_fork(after_in_child=_waiting.cache_clear)

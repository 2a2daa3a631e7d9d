"""Running one stage of a loop in its own thread, behind a bounded queue."""

import contextvars
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, TypeVar

Item = TypeVar("Item")


class Ahead(Generic[Item]):
    """While entered, it draws up to `depth` items ahead of its reader, who also gets any error, in order.

    When it is full, a `live` one drops its oldest item and says so to `on_drop`; any other waits.
    """

    def __init__(
        self, items: Iterable[Item], depth: int, *, live: bool = False, on_drop: Callable[[], None] = lambda: None
    ) -> None:
        self._depth, self._live, self._on_drop = depth, live, on_drop
        self._queue: deque[Item] = deque()
        self._changed = threading.Condition()
        self._finished = self._abandoned = False
        self._error: BaseException | None = None
        self._thread = threading.Thread(target=contextvars.copy_context().run, args=(self._fill, items), daemon=True)

    def __enter__(self) -> "Ahead[Item]":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._abandoned = True
            self._changed.notify_all()
        self._thread.join()

    @property
    def waiting(self) -> int:
        return len(self._queue)

    def __iter__(self) -> Iterator[Item]:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queue or self._finished)
                if not self._queue:
                    break
                item = self._queue.popleft()
                self._changed.notify_all()
            yield item
        if self._error:
            raise self._error

    def _fill(self, items: Iterable[Item]) -> None:
        try:
            for item in items:
                with self._changed:
                    self._changed.wait_for(lambda: self._abandoned or self._live or len(self._queue) < self._depth)
                    if self._abandoned:
                        return
                    if len(self._queue) == self._depth:
                        self._queue.popleft()
                        self._on_drop()
                    self._queue.append(item)
                    self._changed.notify_all()
        except BaseException as error:
            self._error = error
        finally:
            with self._changed:
                self._finished = True
                self._changed.notify_all()

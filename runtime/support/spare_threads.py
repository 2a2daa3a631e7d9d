"""Spreading one frame's work over the cores. It pays beside work that releases the interpreter's lock."""

import os
import threading
from collections.abc import Callable, Sequence
from functools import cache
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from ...common.cores import thread_count

Result = TypeVar("Result")


class Aside(Generic[Result]):
    """Work that starts on a spare thread. Whoever wants its result before one is free does the work itself.

    An executor would make the caller wait instead, costs more a job, and refuses work once the main thread has ended.
    """

    def __init__(self, work: Callable[[], Result]) -> None:
        self._untaken, self._unfinished = [work], threading.Lock()
        self._unfinished.acquire()
        self._error: BaseException | None = None
        if thread_count() > 1:
            _waiting().put(self)

    def result(self) -> Result:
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


def results(jobs: Sequence[Aside[Result]]) -> list[Result]:
    """Help with all that are not begun, before waiting for any."""
    for job in jobs:
        job.take()
    return [job.result() for job in jobs]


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

"""One run of a detector on a thread of its own, so that it holds up no live picture."""

import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from ...common.cores import give_way

Result = TypeVar("Result")


class Beside(Generic[Result]):
    def __init__(self, work: Callable[[], Result]) -> None:
        self.took_s = 0.0
        self._error: Exception | None = None
        # Not a daemon: Python must not exit in the middle of a network.
        self._thread = threading.Thread(target=self._do, args=(work,), name="semlink-detector", daemon=False)
        self._thread.start()

    def is_done(self, within_s: float | None = 0) -> bool:
        self._thread.join(within_s)
        return not self._thread.is_alive()

    def result(self) -> Result:
        self._thread.join()
        if self._error:
            raise self._error
        return self._result

    def _do(self, work: Callable[[], Result]) -> None:
        started_s = time.perf_counter()
        give_way()
        try:
            self._result = work()
        except Exception as error:
            self._error = error
        self.took_s = time.perf_counter() - started_s

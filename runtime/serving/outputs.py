"""A stream's outputs: a server overwrites none, and outlives the failure of any."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Generic, TypeVar

from ...common.addresses import printable_address
from ...common.output_rule import OutputRule
from ..outputs.sinks import Out, open_sink
from ..values.frames import ReceivedFrame

Name = TypeVar("Name", bound=Out)
Item = TypeVar("Item")
RETRY_S, _LONGEST_RETRY_S = 5.0, 300.0
"""It doubles while failures go on, or a full disk would be strewn with empty files."""


@contextmanager
def picture_writer(
    out: Out | Sequence[Out],
    rule: OutputRule | None = None,
    *,
    objects: bool = False,
    chroma: int = 420,
    report: Callable[[], Mapping[str, object]] = dict,
) -> Iterator[Callable[[ReceivedFrame], None]]:
    with open_sink(out, objects=objects, chroma=chroma, rule=rule or OutputRule(live=True)) as sink:

        def write(frame: ReceivedFrame) -> None:
            if not sink.frame(frame):
                raise OSError
            sink.statistics(report)

        yield write


class Output(Generic[Name, Item]):
    """It opens with its first item. After a failure it drops items for a while, and then begins a new file."""

    def __init__(
        self,
        out: Name,
        writer: Callable[[Name, OutputRule], AbstractContextManager[Callable[[Item], None]]],
        on_open: Callable[[str], None],
        on_failure: Callable[[str, Exception], None],
    ) -> None:
        self.is_failing = False
        self._out, self._shown = out, printable_address(out)
        self._writer, self._on_open, self._on_failure = writer, on_open, on_failure
        self._write: Callable[[Item], None] | None = None
        self._open = ExitStack()
        self._retry_s, self._wait_s = -math.inf, RETRY_S

    def write(self, item: Item) -> bool:
        if time.monotonic() < self._retry_s:
            return False
        try:
            if self._write is None:
                rule = OutputRule(live=True)
                self._write = self._open.enter_context(self._writer(self._out, rule))
                self._write(item)
                self._shown = printable_address(next(iter(rule.written.values()), self._out))
                self._on_open(self._shown)
            else:
                self._write(item)
        except Exception as error:  # FFmpeg's errors, the system's and our own share no narrower base.
            # Closing after a failed write is likely to fail too, and has nothing to add.
            with suppress(Exception):
                self._open.close()
            self._fail(error)
            return False
        self.is_failing = False
        return True

    def close(self) -> None:
        try:
            self._open.close()
        except Exception as error:
            self._fail(error)

    def _fail(self, error: Exception) -> None:
        now_s = time.monotonic()
        is_again = now_s - self._retry_s < _LONGEST_RETRY_S
        self._wait_s = min(2 * self._wait_s, _LONGEST_RETRY_S) if is_again else RETRY_S
        self._write, self.is_failing, self._retry_s = None, True, now_s + self._wait_s
        self._on_failure(self._shown, error)

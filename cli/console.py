"""Printing: results on standard output, progress and messages on standard error. Nothing is read as markup."""

import json
import re
import resource
import signal
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import asdict, is_dataclass
from typing import Any

import typer
from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn
from rich.table import Table

from ..common.addresses import without_secrets
from ..common.progress import listening
from ..engines.backend import Backend
from ..engines.parts.table import PARTS

INTERRUPTED = 130
_LOG_INTERVAL_S = 5.0
Cells = Sequence[str | float | None]
"""A table's line. A whole number is shown whole, any other with two decimals, and None as a dash."""
wants_json = ContextVar("wants_json", default=False)
"""A command gives its result both as text and as JSON, and only the one that is wanted is printed."""


def printable(text: str) -> str:
    """A file's name may hold control characters, which a terminal would obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda found: ascii(found[0])[1:-1], text)


def say(text: str) -> None:
    with suppress(OSError):  # A log on a full disk, or a terminal that has gone, must not end the run.
        print(printable(without_secrets(text)), file=sys.stderr, flush=True)


def say_listening(address: str) -> None:
    say(f"Listening on {address}")


def show(text: str = "") -> None:
    if not wants_json.get():
        status.hide()
        print(printable(text))


def show_json(result: object) -> None:
    def plain(value: Any) -> object:
        return asdict(value) if is_dataclass(type(value)) else str(value)

    if wants_json.get():
        status.hide()
        print(json.dumps(result, default=plain, allow_nan=False))


def show_table(headings: Sequence[str], rows: Iterable[Cells]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column, heading in enumerate(headings):
        table.add_column(heading, justify="right" if column else "left", overflow="fold")
    for row in rows:
        table.add_row(*(cell if isinstance(cell, str) else figure(cell, 2 * isinstance(cell, float)) for cell in row))
    status.hide()
    width = None if sys.stdout.isatty() else 160
    Console(markup=False, highlight=False, width=width, quiet=wants_json.get()).print(table)


def show_filled(headings: Sequence[str], rows: Sequence[Cells]) -> None:
    """A table without the columns in which no row has anything."""
    filled = sorted({column for row in rows for column, cell in enumerate(row) if cell not in ("", "-", None)})
    show_table([headings[at] for at in filled], [[row[at] for at in filled if at < len(row)] for row in rows])


def figure(value: float | None, decimals: int = 2) -> str:
    return "-" if value is None else f"{value:,.{decimals}f}"


def provenance(backend: Backend) -> dict[str, object]:
    """What a report's figures were measured on."""
    return {"backend": backend.name, "precision": backend.precision, "untrained": backend.bundle.manifest.untrained}


def ran_on(backend: Backend) -> str:
    return f"{backend.name} {backend.precision}" + ", with untrained weights" * backend.bundle.manifest.untrained


def joined(results: Mapping[str, Mapping[str, object]]) -> dict[str, object]:
    """One report for all parts: the outer one's keys at the top, and each other part's under its name."""
    report: dict[str, object] = {}
    for name, result in results.items():
        report |= result if PARTS[name].is_outer else {name: result}
    return report


def peak_memory_mb() -> int:
    return round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6)


class _Status:
    """A live line on a terminal, and a plain one every few seconds in a log."""

    def __init__(self) -> None:
        self.is_silent = False
        self._bar: Progress | None = None
        self._logged_s: float | None = None

    def update(self, work: str, done: int, total: int | None) -> None:
        if self.is_silent:
            return
        if not (self._bar or sys.stderr.isatty()):
            self._logged_s = self._logged_s or time.monotonic()
            if time.monotonic() - self._logged_s >= _LOG_INTERVAL_S:
                self._logged_s = time.monotonic()
                say(f"{work} ({done}/{total})" if total else work)
            return
        if not self._bar or self._bar.tasks[0].total != total:
            self.hide()
            columns = TextColumn("{task.description}", markup=False), BarColumn(20), TimeElapsedColumn()
            style: dict[str, Any] = {"transient": True, "redirect_stdout": False, "refresh_per_second": 5}
            self._bar = Progress(*columns, TimeRemainingColumn(), console=Console(stderr=True), **style)
            self._bar.add_task(printable(work), total=total)
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], description=printable(work), completed=done)

    def hide(self) -> None:
        if self._bar:
            self._bar.stop()
        self._bar = self._logged_s = None


status = _Status()


@contextmanager
def printing(*, as_json: bool) -> Iterator[None]:
    """For the length of a command: its progress is shown, and its result in one form."""
    before, status.is_silent = wants_json.set(as_json), False
    try:
        with listening(status.update):
            yield
    finally:
        status.hide()
        wants_json.reset(before)


@contextmanager
def stopped_by_signal() -> Iterator[threading.Event]:
    """The first Ctrl-C, SIGTERM or hang-up sets the event, so that outputs are closed; a second acts as usual."""
    stop = threading.Event()
    before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    # `nohup` and a server have their own use for it.
    if signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:
        before[signal.SIGHUP] = signal.SIG_DFL

    def restore() -> None:
        for number, handler in before.items():
            signal.signal(number, handler)

    def request_stop(*_: object) -> None:
        stop.set()
        restore()

    for number in before:
        signal.signal(number, request_stop)
    try:
        yield stop
    finally:
        restore()
    if stop.is_set():
        raise typer.Exit(INTERRUPTED)

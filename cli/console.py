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
from dataclasses import asdict, is_dataclass
from typing import Any

import typer
from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn
from rich.table import Table

from ..common.addresses import without_secrets
from ..engines.backend import Backend
from ..engines.parts.table import PARTS

INTERRUPTED = 130
_LOG_INTERVAL_S = 5.0
Cells = Sequence[str | float | None]
"""A table's line. A whole number is shown whole, any other with two decimals, and None as a dash."""


def printable(text: str) -> str:
    """A file's name may hold control characters, which a terminal would obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda found: ascii(found[0])[1:-1], text)


def say(text: str) -> None:
    with suppress(OSError):  # A log on a full disk, or a terminal that has gone, must not end the run.
        print(printable(without_secrets(text)), file=sys.stderr, flush=True)


def say_listening(address: str) -> None:
    say(f"Listening on {address}")


def show(text: str) -> None:
    print(printable(text))


def show_json(result: object) -> None:
    def plain(value: Any) -> object:
        return asdict(value) if is_dataclass(type(value)) else str(value)

    print(json.dumps(result, default=plain, allow_nan=False))


def show_table(headings: Sequence[str], rows: Iterable[Cells]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column, heading in enumerate(headings):
        table.add_column(heading, justify="right" if column else "left", overflow="fold")
    for row in rows:
        table.add_row(*(cell if isinstance(cell, str) else figure(cell, 2 * isinstance(cell, float)) for cell in row))
    Console(markup=False, highlight=False, width=None if sys.stdout.isatty() else 160).print(table)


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


class Status:
    """A live line on a terminal, and a plain one every few seconds in a log."""

    def __init__(self, total: int | None = None) -> None:
        self._total, self._done = total, 0
        self._logged_s = time.monotonic()
        self._bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(20),
            TimeElapsedColumn(),
            TimeRemainingColumn(),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            refresh_per_second=5,
            disable=not sys.stderr.isatty(),
        )
        self._task = self._bar.add_task("Starting", total=total)

    def __enter__(self) -> "Status":
        self._bar.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.__exit__(None, None, None)

    def update(self, text: str, done: int | None = None, total: int | None = None) -> None:
        self._done, self._total = self._done + 1 if done is None else done, total or self._total
        self._bar.update(self._task, description=printable(text), completed=self._done, total=self._total)
        if self._bar.disable and time.monotonic() - self._logged_s >= _LOG_INTERVAL_S:
            self._logged_s = time.monotonic()
            say(f"{text} ({self._done}/{self._total})" if self._total else text)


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

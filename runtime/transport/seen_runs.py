"""How far each sealed run has been received on this machine, so that a restarted receiver refuses its replay."""

import logging
import math
import sqlite3
import time

from platformdirs import user_state_path

from ...common.errors import SemlinkError

_SCHEMA = """
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    CREATE TABLE IF NOT EXISTS runs (session BLOB PRIMARY KEY, counter INTEGER NOT NULL);
"""
_NOTE = "INSERT INTO runs VALUES (?, ?) ON CONFLICT (session) DO UPDATE SET counter = max(counter, excluded.counter)"
_RETRY_S = 1.0
_log = logging.getLogger(__name__)


class SeenRuns:
    """Every note outlasts a kill, unless the disk is full: then it waits in memory.

    Any one thread may use it at a time, and any number of processes.
    """

    def __init__(self) -> None:
        self._unwritten: dict[bytes, int] = {}
        self._failed_s = -math.inf
        self._path = path = user_state_path("semlink") / "seen-runs.sqlite"
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._runs = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
            self._runs.executescript(_SCHEMA)
        except (OSError, sqlite3.Error) as error:
            raise SemlinkError(
                f"A one-way link must remember the runs that it has received, and cannot keep {path}: {error}. "
                "Set XDG_STATE_HOME to a folder that lasts."
            ) from error

    def highest(self, session_id: bytes) -> int:
        (counter,) = self._runs.execute("SELECT max(counter) FROM runs WHERE session = ?", (session_id,)).fetchone()
        return max(-1 if counter is None else int(counter), self._unwritten.get(session_id, -1))

    def note(self, session_id: bytes, counter: int) -> None:
        self._unwritten[session_id] = max(counter, self._unwritten.get(session_id, -1))
        if time.monotonic() - self._failed_s >= _RETRY_S:
            self._write()

    def close(self) -> None:
        self._write()
        self._runs.close()

    def _write(self) -> None:
        try:
            self._runs.executemany(_NOTE, self._unwritten.items())
        except sqlite3.Error as error:
            if self._failed_s == -math.inf:
                _log.warning("Cannot write %s: %s. What is received is noted once there is room.", self._path, error)
            self._failed_s = time.monotonic()
        else:
            self._unwritten.clear()
            self._failed_s = -math.inf

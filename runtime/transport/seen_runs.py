"""How far each sealed run has been received on this machine, so that a restarted receiver refuses its replay."""

import sqlite3

from platformdirs import user_state_path

from ...common.errors import SemlinkError

_SCHEMA = """
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    CREATE TABLE IF NOT EXISTS runs (session BLOB PRIMARY KEY, counter INTEGER NOT NULL);
"""
_NOTE = "INSERT INTO runs VALUES (?, ?) ON CONFLICT (session) DO UPDATE SET counter = max(counter, excluded.counter)"


class SeenRuns:
    """Every note outlasts a kill. Any one thread may use it at a time, and any number of processes."""

    def __init__(self) -> None:
        path = user_state_path("semlink") / "seen-runs.sqlite"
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
        return -1 if counter is None else int(counter)

    def note(self, session_id: bytes, counter: int) -> None:
        self._runs.execute(_NOTE, (session_id, counter))

    def close(self) -> None:
        self._runs.close()

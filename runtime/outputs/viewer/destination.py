"""Where a view goes: a recording, or a window of Rerun's viewer."""

import logging
import math
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import rerun as rr

from ....common.errors import SemlinkError
from ....common.output_rule import OutputRule

_LOOPBACK = "127.0.0.1"
_START_S = 30.0
_LAST_DATA_S = 10.0
_log = logging.getLogger(__name__)


@contextmanager
def open_stream(file: Path | None, rule: OutputRule | None = None) -> Iterator[rr.RecordingStream]:
    """Without a `file`, a window opens, and stays open afterwards."""
    # Rerun's only switch for the usage analytics of one process. Its own command would change the user's settings.
    os.environ.setdefault("CI", "1")
    stream = rr.RecordingStream("semlink")
    if file:
        with (rule or OutputRule()).file(file) as place:
            stream.save(place)
            try:
                yield stream
                if not _delivered(stream, math.inf):
                    raise SemlinkError(f"Cannot write {file}. Make room, or choose another disk.")
            finally:
                stream.disconnect()
        return
    stream.connect_grpc(f"rerun+http://{_LOOPBACK}:{_open_window()}/relay")
    yield stream
    if not _delivered(stream, _LAST_DATA_S):
        _log.warning("The viewer was closed, or fell behind, before the last frame.")
    stream.disconnect()


def _delivered(stream: rr.RecordingStream, timeout_s: float) -> bool:
    try:
        stream.flush(timeout_sec=timeout_s)
    except RuntimeError:
        return False
    return True


def _open_window() -> int:
    """Return its port. Rerun's own way would send to whatever holds its usual port, and share our standard output."""
    with socket.create_server((_LOOPBACK, 0)) as placeholder:
        port = int(placeholder.getsockname()[1])
    options = "--bind", _LOOPBACK, "--port", str(port), "--hide-welcome-screen", "--memory-limit", "25%"
    with tempfile.TemporaryFile() as said:
        viewer = subprocess.Popen(
            [sys.executable, "-m", "rerun_cli", *options],
            stdin=subprocess.DEVNULL,
            stdout=said,
            stderr=said,
            start_new_session=True,
        )
        deadline_s = time.monotonic() + _START_S
        while viewer.poll() is None and time.monotonic() < deadline_s:
            time.sleep(0.5)
            with socket.socket() as probe:
                if probe.connect_ex((_LOOPBACK, port)) == 0 and viewer.poll() is None:
                    return port
        said.seek(0)
        cause = (said.read().decode(errors="replace").strip().splitlines() or ["it did not answer"])[-1]
    raise SemlinkError(f"Rerun's viewer did not open: {cause.strip()[:200]}. Save the view with --view-file FILE.rrd.")

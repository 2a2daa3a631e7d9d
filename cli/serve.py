"""`serve`."""

import json
import logging
import signal
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from ..common.errors import SemlinkError, needs_extra
from ..runtime.serving.settings import ServerOptions, StreamSettings, read_streams
from ..runtime.support.events import JsonLines, log_event
from . import options
from .console import peak_memory_mb, status, stopped_by_signal, wants_json

_POLL_S = 0.1
"""The signal may reach another thread, and then wakes no wait in this one."""
BatchOption = Annotated[int, Option(help="The most pairs, each from another stream, that run together.")]
DelayOption = Annotated[float, Option(help="The longest that a frame waits for others to share its batch.")]
WorkersOption = Annotated[int, Option(help="Batches that run at once, each on its own copy of the networks.")]


def serve(
    running: options.Running,
    streams: Annotated[Path, Argument(metavar="FILE.yaml", help="Each stream's name, port, key and output.")],
    host: Annotated[str, Option(help="The address that the streams' ports are on.")] = ServerOptions.host,
    http: Annotated[str, Option(metavar="HOST:PORT", help="The page, /metrics and /health.")] = ServerOptions.http,
    insecure: options.Insecure = False,
    max_streams: Annotated[
        int, Option(help="Streams that may be live at once. The next is refused.")
    ] = ServerOptions.max_streams,
    batch: BatchOption = ServerOptions.batch,
    max_delay_ms: DelayOption = ServerOptions.max_delay_ms,
    workers: WorkersOption = ServerOptions.workers,
    finder: options.Finder = None,
) -> None:
    """Receive many transmitters at once, until SIGTERM or Ctrl-C. SIGHUP reads the file again."""
    reloading = threading.Event()
    signal.signal(signal.SIGHUP, lambda *_: reloading.set())

    def listed() -> list[StreamSettings]:
        return [each.model_copy(update={"finder": each.finder or finder}) for each in read_streams(streams)]

    with needs_extra("serve", "Serving"):
        from ..runtime.serving.server import Server
    limits = ServerOptions(host, http, insecure, max_streams, batch, max_delay_ms, workers)
    first = listed()
    handler, log = logging.StreamHandler(), logging.getLogger("semlink")
    handler.setFormatter(JsonLines())
    log.handlers = [handler]
    log.setLevel(logging.INFO)
    status.is_silent = True  # The progress of a missing engine's build would be plain lines among the log's JSON.
    server = Server(first, running.open(), limits)
    # A signal is how a server is meant to end, so it is no failure.
    with suppress(Exit), stopped_by_signal() as stop, server:
        # The address may hold the token, so it stays out of the log. With --json it opens the report's object.
        print(f'{{"page": {json.dumps(server.page)},' if wants_json.get() else f"Watch at {server.page}", flush=True)
        while not stop.is_set():
            time.sleep(_POLL_S)
            if reloading.is_set():
                reloading.clear()
                try:
                    server.reload(listed())
                except (SemlinkError, OSError) as error:
                    log_event(logging.ERROR, "not_reloaded", f"{error} The streams go on as they were.")
    if wants_json.get():
        print(json.dumps({**server.report(), "peak_memory_mb": peak_memory_mb()}).removeprefix("{"))
    if server.unfinished:
        raise Exit(1)

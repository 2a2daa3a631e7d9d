"""One receiver for many transmitters."""

import logging
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from aiohttp import web
from prometheus_client.aiohttp import make_aiohttp_handler

from ...common.errors import SemlinkError
from ...common.plurals import counted
from ...engines.backend import Backend
from ..support.events import log_event
from ..support.threads import join_all
from ..transport.keys import read_key
from ..transport.sockets import is_loopback, resolve, with_port
from ..web.api import Api
from ..web.server import served
from .batching import BatchingBackend
from .limits import Places
from .metrics import Metrics
from .settings import ServerOptions, StreamSettings, check_distinct
from .stream import Stream

_DRAIN_S, _CLOSING_S = 3.0, 4.0
"""Together they are within the ten seconds that Docker allows."""


class Server:
    """It serves while it is entered. Leaving finishes the frames in hand, and closes every file."""

    def __init__(self, listed: Sequence[StreamSettings], backend: Backend, options: ServerOptions) -> None:
        keys = _keys(listed, options)
        self._options, self._places, self._is_stopping = options, Places(options.max_streams), False
        self.streams: list[Stream] = []
        self._gone: list[Stream] = []
        """Those that a reload stopped, and whose outputs hang."""
        with ExitStack() as stack:
            self._backend = BatchingBackend(backend, options.batch, options.max_delay_ms / 1e3, options.workers)
            stack.enter_context(self._backend)
            self._metrics = Metrics(lambda: self.streams, self._backend, self._places)
            self.streams = self._prepared(listed, keys)
            stack.callback(self._close_idle)
            probes = {"/metrics": make_aiohttp_handler(self._metrics.registry), "/health": self._answer_health}
            api = Api(lambda: [stream.monitor for stream in self.streams], self._states)
            site = stack.enter_context(served(options.http, api.app, probes, insecure=options.insecure))
            self.url, self.page = site.url, site.page
            self._opened = stack.pop_all()
        self._backend.on_batch = self._metrics.saw_batch
        self._backend.live_streams = lambda: self._places.taken(time.monotonic())

    def __enter__(self) -> "Server":
        for stream in self.streams:
            stream.start()
        self._announce("ready", page=self.page.partition("#")[0])  # Logs are collected, and get no token.
        return self

    def reload(self, listed: Sequence[StreamSettings]) -> None:
        """Start, stop and restart the streams whose settings or key differ. A mistake raises, and changes nothing."""
        keys = _keys(listed, self._options)
        kept = {each.name: each for each in self.streams if each.is_running and each.settings in listed}
        kept = {name: stream for name, stream in kept.items() if stream.key == keys[name]}
        leaving = [stream for stream in self.streams if stream.name not in kept]
        ports = {stream.settings.port for stream in leaving} - {0}
        fresh = self._prepared([settings for settings in listed if settings.name not in kept], keys, ports)
        # They leave the list first, or the server would seem unhealthy while they close their files.
        self.streams = list(kept.values())
        for stream in leaving:
            stream.stop()
        join_all((stream.thread for stream in leaving), _DRAIN_S + _CLOSING_S)
        self._gone = [stream for stream in (*self._gone, *leaving) if stream.is_running]
        for stream in fresh:
            try:
                if stream.settings.port in ports:
                    stream.listen(self._options.host)
            except SemlinkError as error:
                stream.close()
                log_event(logging.ERROR, "not_started", str(error), stream=stream.name)
            else:
                stream.start()
                kept[stream.name] = stream
        self.streams = [kept[settings.name] for settings in listed if settings.name in kept]
        self._metrics.forget({stream.name for stream in leaving} - kept.keys())
        self._announce("reloaded", stopped=[each.name for each in leaving], started=[each.name for each in fresh])

    def __exit__(self, *_: object) -> None:
        self._is_stopping = True
        log_event(logging.INFO, "stopping", "Finishing the frames in hand.")
        with self._opened:
            for stream in self.streams:
                stream.stop()
            join_all((stream.thread for stream in self.streams), _DRAIN_S)
            # A backend that does not answer must not keep a video from being closed.
            self._backend.close()
            join_all((stream.thread for stream in self.streams), _CLOSING_S)
        for name in self.unfinished:
            log_event(logging.ERROR, "unfinished", "Its output hangs, and may be cut off.", stream=name)
        log_event(logging.INFO, "stopped", "Stopped.", frames=sum(stream.frames for stream in self.streams))

    @property
    def unfinished(self) -> list[str]:
        """After leaving, the streams whose files could not be closed in time."""
        return [stream.name for stream in (*self.streams, *self._gone) if stream.is_running]

    def health(self) -> dict[str, object]:
        """What a transmitter sends, or fails to, never makes the server unhealthy."""
        states = self._states()
        fault = self._backend.fault or ("A stream's threads are not running." if "stopped" in states.values() else None)
        status = "stopping" if self._is_stopping else "failing" if fault else "ok"
        return {"status": status, "cause": fault if status == "failing" else None, "streams": states}

    def report(self) -> dict[str, object]:
        return {
            "frames": sum(stream.frames for stream in self.streams),
            "bytes": sum(stream.counts.bytes for stream in self.streams),
            "backend": self._backend.name,
            "precision": self._backend.precision,
            "untrained": self._backend.bundle.manifest.untrained,
            "streams": {stream.name: stream.report() for stream in self.streams},
        }

    def _states(self) -> dict[str, str]:
        return {stream.name: stream.state for stream in self.streams}

    async def _answer_health(self, _: web.Request) -> web.Response:
        found = self.health()
        return web.json_response(found, status=200 if found["status"] == "ok" else 503)

    def _prepared(
        self, listed: Sequence[StreamSettings], keys: Mapping[str, bytes | None], busy_ports: Collection[int] = ()
    ) -> list[Stream]:
        """All of them, listening unless their port has yet to be given up, or none."""
        streams = []
        with ExitStack() as undoing:
            for settings in listed:
                on_frame = partial(self._metrics.saw_frame, settings.name)
                streams.append(Stream(settings, keys[settings.name], self._backend, self._places, on_frame))
                undoing.callback(streams[-1].close)
                if settings.port not in busy_ports:
                    streams[-1].listen(self._options.host)
            undoing.pop_all()
        return streams

    def _close_idle(self) -> None:
        for stream in self.streams:
            if not stream.is_running:
                stream.close()

    def _announce(self, event: str, **facts: Any) -> None:
        links = {stream.name: stream.listener.name for stream in self.streams}
        message = f"Listening for {counted(len(links), 'stream')}, on {self._backend.name} {self._backend.precision}."
        log_event(logging.INFO, event, message, http=self.url, links=links, **facts)


def _keys(listed: Sequence[StreamSettings], options: ServerOptions) -> dict[str, bytes | None]:
    keys = {settings.name: read_key(settings.key_file) for settings in listed}
    # Either could then pass for the other, and anyone could replay one's packets to the other's port.
    check_distinct(listed, "key. Make one for each with `semlink keygen`", lambda settings: [keys[settings.name]])
    try:
        address = resolve(f"//{with_port(options.host, 0)}", lowest_port=0)[1]
    except SemlinkError as error:
        raise SemlinkError(f"--host must be an address of this machine, with no port; got {options.host!r}.") from error
    keyless = [name for name, key in keys.items() if key is None]
    if keyless and not (is_loopback(address) or options.insecure):
        raise SemlinkError(
            f"Other machines could send anything to the stream {keyless[0]!r}. Give it a key_file, or add --insecure."
        )
    return keys

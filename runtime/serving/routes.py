"""/metrics and /health, over HTTP."""

import json
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler

from prometheus_client import CollectorRegistry, make_wsgi_app
from prometheus_client.exposition import ThreadingWSGIServer

from ...common.errors import SemlinkError
from ..transport.sockets import is_loopback, resolve
from .settings import ServerOptions

_POLL_S = 0.1


class _Handler(WSGIRequestHandler):
    timeout = 5

    def log_message(self, *_: Any) -> None:
        """A scrape is no event."""


@contextmanager
def served_routes(
    options: ServerOptions, registry: CollectorRegistry, health: Callable[[], Mapping[str, object]]
) -> Iterator[str]:
    """Yield the URL."""
    address, metrics = options.http, make_wsgi_app(registry)
    try:
        family, bound = resolve(f"//{address.removeprefix('http://')}", lowest_port=0)
    except SemlinkError:
        raise SemlinkError(
            f"--http must be HOST:PORT on this machine, such as 127.0.0.1:9600; got {address!r}."
        ) from None
    if not (is_loopback(bound) or options.insecure):
        raise SemlinkError(
            f"--http {address} would show other machines the streams' names and figures, with no password. "
            "Keep it on loopback, or add --insecure."
        )

    def routes(request: dict[str, Any], respond: Callable[..., Any]) -> Iterable[bytes]:
        is_head, body = request["REQUEST_METHOD"] == "HEAD", [b"The routes are /metrics and /health.\n"]
        if request["PATH_INFO"] == "/metrics":
            body = metrics(request | {"REQUEST_METHOD": "GET"} if is_head else request, respond)
        elif request["PATH_INFO"] == "/health":
            body = [json.dumps(found := health()).encode() + b"\n"]
            status = "200 OK" if found["status"] == "ok" else "503 Service Unavailable"
            respond(status, [("Content-Type", "application/json"), ("X-Content-Type-Options", "nosniff")])
        else:
            respond("404 Not Found", [("Content-Type", "text/plain")])
        return [] if is_head else body

    class Listener(ThreadingWSGIServer):
        address_family = family

        def handle_error(self, *_: Any) -> None:
            """A client that stalls or hangs up is no event either."""

    try:
        listener = Listener(bound, _Handler)
    except OSError as error:
        raise SemlinkError(f"Cannot listen on {address}: {error.strerror}. Give --http a free port.") from error
    listener.set_app(routes)
    with listener:
        threading.Thread(target=listener.serve_forever, args=(_POLL_S,), daemon=True).start()
        try:
            yield f"http://{with_port(*listener.socket.getsockname()[:2])}"
        finally:
            listener.shutdown()


def with_port(host: str, port: int) -> str:
    return f"[{host.strip('[]')}]:{port}" if ":" in host else f"{host}:{port}"

"""/metrics and /health, over HTTP."""

import json
import socketserver
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

from ...common.errors import SemlinkError
from ..transport.sockets import resolve

_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_POLL_S = 0.1


@contextmanager
def served_routes(
    address: str, metrics: Callable[[], bytes], health: Callable[[], Mapping[str, object]]
) -> Iterator[str]:
    """Yield the URL. `address` is HOST:PORT."""
    try:
        family, bound = resolve(f"//{address.removeprefix('http://')}", lowest_port=0)
    except SemlinkError as error:
        raise SemlinkError(
            f"--http must be HOST:PORT on this machine, such as 127.0.0.1:9600; got {address!r}."
        ) from error

    class Handler(BaseHTTPRequestHandler):
        timeout = 5

        def do_GET(self) -> None:
            route = self.path.partition("?")[0]
            if route == "/metrics":
                self._reply(HTTPStatus.OK, _METRICS_TYPE, metrics())
            elif route == "/health":
                found = health()
                status = HTTPStatus.OK if found["status"] == "ok" else HTTPStatus.SERVICE_UNAVAILABLE
                self._reply(status, "application/json", json.dumps(found).encode() + b"\n")
            else:
                self._reply(HTTPStatus.NOT_FOUND, "text/plain", b"The routes are /metrics and /health.\n")

        def do_HEAD(self) -> None:
            self.do_GET()

        def log_message(self, *_: Any) -> None:
            """A scrape is no event."""

        def _reply(self, status: HTTPStatus, content_type: str, body: bytes) -> None:
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("X-Content-Type-Options", "nosniff")
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        def handle(self) -> None:
            with suppress(ConnectionError):
                super().handle()

    class Listener(socketserver.ThreadingTCPServer):
        address_family = family
        allow_reuse_address = daemon_threads = True

    try:
        listener = Listener(bound, Handler)
    except OSError as error:
        raise SemlinkError(f"Cannot listen on {address}: {error.strerror}. Give --http a free port.") from error
    with listener:
        threading.Thread(target=listener.serve_forever, args=(_POLL_S,), daemon=True).start()
        try:
            yield f"http://{with_port(*listener.socket.getsockname()[:2])}"
        finally:
            listener.shutdown()


def with_port(host: str, port: int) -> str:
    return f"[{host.strip('[]')}]:{port}" if ":" in host else f"{host}:{port}"

"""An HTTP server in a thread of its own, so that no client can hold up a link."""

import asyncio
import logging
import os
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from aiohttp import hdrs, web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from ...common.errors import SemlinkError
from ..support.threads import started
from ..transport.sockets import is_loopback, resolve, with_port
from .access import Access

MAX_REQUEST_BYTES = 2**16
_CLOSING_S = 0.5
_PAGE = Path(__file__).with_name("page")
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
"""A system's own table may be wrong about scripts, and a browser would then not run them."""
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_ERROR_HEADERS = (hdrs.ALLOW, hdrs.WWW_AUTHENTICATE)
_log = logging.getLogger(__name__)
# A client that sends rubbish is no event.
_log.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError)))


@dataclass(frozen=True)
class Site:
    url: str
    page: str
    """The address to open in a browser. It holds the token, unless that is the user's own."""


@contextmanager
def served(
    address: str, api: web.Application, probes: Mapping[str, Handler] = {}, *, insecure: bool = False
) -> Iterator[Site]:
    """Serve `api` under /api to whoever has the token, and the page and a monitoring system's `probes` to anyone."""
    with _listening(address, insecure) as listener:
        access = Access(urlsplit(f"//{address.removeprefix('http://')}").hostname or "")
        # Beyond loopback a monitoring system may know this machine by any name, and the user has agreed to that.
        unchecked = () if is_loopback(listener.getsockname()) else tuple(probes)

        @web.middleware
        async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
            try:
                if request.path not in unchecked:
                    access.check_site(request)
                if api in request.match_info.apps:
                    access.check_token(request)
                return await handler(request)
            except SemlinkError as error:
                return web.json_response({"error": str(error)}, status=400)
            except web.HTTPError as error:
                kept = {name: error.headers[name] for name in _ERROR_HEADERS if name in error.headers}
                return web.json_response({"error": error.text}, status=error.status, headers=kept)

        app = web.Application(middlewares=[guard], client_max_size=MAX_REQUEST_BYTES)
        app.on_response_prepare.append(_add_headers)
        app.add_subapp("/api", api)
        app.add_routes([web.get("/", _page_file), web.get("/page/{name}", _page_file)])
        app.add_routes([web.get(path, probe) for path, probe in probes.items()])
        with _running(app, listener):
            host, port = listener.getsockname()[:2]
            url = f"http://{with_port(host, port)}"
            here = f"http://localhost:{port}" if host in ("0.0.0.0", "::") else url
            yield Site(url, f"{here}/" if access.is_token_given else f"{here}/#token={access.token}")


def _listening(address: str, insecure: bool) -> socket.socket:
    try:
        family, bound = resolve(f"//{address.removeprefix('http://')}", lowest_port=0)
    except SemlinkError:
        raise SemlinkError(
            f"--http must be HOST:PORT on this machine, such as 127.0.0.1:9600; got {address!r}."
        ) from None
    if not (is_loopback(bound) or insecure):
        raise SemlinkError(
            f"--http {address} would send pictures and the token unencrypted, and a server's figures with no password. "
            "Keep it on loopback and reach it with `ssh -L`, or add --insecure."
        )
    try:
        return socket.create_server(bound, family=family, dualstack_ipv6=bound[0] == "::")
    except OSError as error:
        raise SemlinkError(
            f"Cannot listen on {address}: {os.strerror(error.errno or 0)}. Give --http a free port."
        ) from error


@contextmanager
def _running(app: web.Application, listener: socket.socket) -> Iterator[None]:
    loop = asyncio.new_event_loop()
    runner = web.AppRunner(app, access_log=None, logger=_log, shutdown_timeout=_CLOSING_S, handler_cancellation=True)

    async def start() -> None:
        await runner.setup()
        await web.SockSite(runner, listener).start()

    thread = started(loop.run_forever)
    try:
        asyncio.run_coroutine_threadsafe(start(), loop).result()
        yield
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


async def _page_file(request: web.Request) -> web.Response:
    name = request.match_info.get("name", "index.html")
    path = next((each for each in _PAGE.iterdir() if each.name == name), None)
    if not (path and path.suffix in _TYPES):
        raise web.HTTPNotFound
    return web.Response(body=path.read_bytes(), content_type=_TYPES[path.suffix], charset="utf-8")


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)

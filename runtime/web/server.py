"""An HTTP server in a thread of its own, so that no client can hold up a link."""

import asyncio
import hmac
import ipaddress
import logging
import os
import re
import secrets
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
TOKEN_VARIABLE, HOSTS_VARIABLE = "SEMLINK_HTTP_TOKEN", "SEMLINK_HTTP_HOSTS"
_TOKEN_PROTOCOL = "token."
"""A browser can give a WebSocket no header but its protocols, so the token comes as one of those, in hexadecimal."""
_HOST = re.compile(r"\[([^\]]*)\](?::\d*)?|([^:]*)(?::\d*)?")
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
        access = _Access(urlsplit(f"//{address.removeprefix('http://')}").hostname or "")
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


class _Access:
    """Who may ask for what: the token, and the checks that keep other sites' pages out."""

    def __init__(self, host: str) -> None:
        """`host` is the name or address on which the server listens."""
        given = os.environ.get(TOKEN_VARIABLE, "").strip()
        if not re.fullmatch(r"[!-~]{0,256}", given):
            raise SemlinkError(f"{TOKEN_VARIABLE} must be at most 256 ASCII letters, digits or marks, with no space.")
        self.token, self.is_token_given = given or secrets.token_urlsafe(18), bool(given)
        self._proxies = {_name(each) for each in os.environ.get(HOSTS_VARIABLE, "").replace(",", " ").split()}
        self._names = {"localhost", _name(host), _name(socket.gethostname()), *self._proxies}

    def check_site(self, request: web.Request) -> None:
        """A page elsewhere shows in `Origin`, or in `Host` if it has had its own name pointed at this machine."""
        host, origin = request.headers.get(hdrs.HOST, "localhost"), request.headers.get(hdrs.ORIGIN)
        if not (_name(host) in self._names or _is_address(_name(host))):
            raise web.HTTPForbidden(text=f"This server does not go by that name. List it in {HOSTS_VARIABLE}.")
        if origin is not None:
            scheme, _, site = origin.lower().partition("://")
            # A proxy that holds the certificate may rewrite Host.
            if not (site == host.lower() or (scheme == "https" and site in self._proxies)):
                raise web.HTTPForbidden(text="Another site's page may not use this server.")

    def check_token(self, request: web.Request) -> None:
        scheme, _, bearer = request.headers.get(hdrs.AUTHORIZATION, "").partition(" ")
        offers = [(bearer.strip(), self.token)] if scheme.lower() == "bearer" else []
        for protocol in request.headers.get(hdrs.SEC_WEBSOCKET_PROTOCOL, "").split(",")[:2]:
            offers.append((protocol.strip(), _TOKEN_PROTOCOL + self.token.encode().hex()))
        if not any(offer.isascii() and hmac.compare_digest(offer, right) for offer, right in offers):
            raise web.HTTPUnauthorized(
                text=f"Send the header `Authorization: Bearer TOKEN`. The token is {TOKEN_VARIABLE}, or else in the "
                "address that was printed at the start.",
                headers={hdrs.WWW_AUTHENTICATE: "Bearer"},
            )


def _name(host: str) -> str:
    """Without any port."""
    found = _HOST.fullmatch(host.lower())
    return (found[1] or found[2] or "").rstrip(".") if found else host


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True

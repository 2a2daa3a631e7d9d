"""Who may ask for what over HTTP: the token, and the checks that keep other sites' pages out."""

import hmac
import ipaddress
import os
import re
import secrets
import socket

from aiohttp import hdrs, web

from ...common.errors import SemlinkError

TOKEN_VARIABLE, HOSTS_VARIABLE = "SEMLINK_HTTP_TOKEN", "SEMLINK_HTTP_HOSTS"
_TOKEN_PROTOCOL = "token."
"""A browser can give a WebSocket no header but its protocols, so the token comes as one of those, in hexadecimal."""
_HOST = re.compile(r"\[([^\]]*)\](?::\d*)?|([^:]*)(?::\d*)?")


class Access:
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

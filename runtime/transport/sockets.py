"""UDP sockets: addresses, binding, and reading with the time of arrival."""

import ipaddress
import select
import socket
import struct
import sys
import time
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ...common.addresses import printable_address
from ...common.errors import SemlinkError
from ..support.clock import steady_time_s
from ..wire.packets import MAX_PACKET_BYTES

_BUFFER_BYTES = 8 * 2**20
_SO_TIMESTAMP = 29
"""Linux's, which Python does not name."""
_TIMEVAL = struct.Struct("@ll")
_LONGEST_WAIT_S = 10.0


def resolve(link: str, *, lowest_port: int) -> tuple[socket.AddressFamily, Any]:
    try:
        parts = urlsplit(link)
        if (
            not parts.hostname
            or parts.port is None
            or parts.port < lowest_port
            or parts.path.strip("/")
            or parts.query
            or "@" in parts.netloc
        ):
            raise ValueError
        addresses = socket.getaddrinfo(parts.hostname, parts.port, type=socket.SOCK_DGRAM)
    except ValueError:
        raise SemlinkError(
            f"{printable_address(link)} is not a UDP link. Give udp://HOST:PORT, with a port from 1 to 65535."
        ) from None
    except socket.gaierror as error:
        raise SemlinkError(f"The host in {link} was not found: {error.strerror}.") from error
    # IPv4 first, so that both ends take a name with two addresses, such as localhost, for the same one.
    family, *_, address = min(addresses, key=lambda found: found[0] != socket.AF_INET)
    return family, address


def is_loopback(address: Any) -> bool:
    host = ipaddress.ip_address(address[0])
    return (getattr(host, "ipv4_mapped", None) or host).is_loopback


def is_vacant(address: Any) -> bool:
    """Whether it is on loopback, and Linux lists sockets but none on its port. Sending would disturb a listener."""
    tables = Path("/proc/net").glob("udp*") if is_loopback(address) else ()
    rows = (row for table in tables for row in table.read_text().splitlines()[1:])
    ports = {int(row.split()[1].rpartition(":")[2], 16) for row in rows}
    return bool(ports) and address[1] not in ports


def listening_socket(link: str) -> socket.socket:
    family, address = resolve(link, lowest_port=0)
    opened = _socket(family)
    try:
        opened.bind(address)
    except OSError as error:
        opened.close()
        raise SemlinkError(
            f"Cannot listen on {link}: {error.strerror}. Give an address of this machine and a free port."
        ) from error
    return opened


def calling_socket(link: str) -> tuple[socket.socket, Any]:
    """Return it, and the address to send to. Unconnected, it outlives a change of this machine's own address."""
    family, address = resolve(link, lowest_port=1)
    opened = _socket(family)
    opened.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
    opened.bind((address[0] if is_loopback(address) else "", 0))
    return opened, address


def socket_link(opened: socket.socket) -> str:
    return f"udp://{with_port(*opened.getsockname()[:2])}"


def with_port(host: str, port: int) -> str:
    return f"[{host.strip('[]')}]:{port}" if ":" in host else f"{host}:{port}"


def read_datagram(
    opened: socket.socket, timeout_s: float, bell: socket.socket | None = None
) -> tuple[bytes, Any, float] | None:
    """Return the bytes, their source and their time. The kernel's time keeps a busy reader from passing for a queue.

    Anything that comes to the `bell` ends the wait.
    """
    waiting = select.poll()
    for each in filter(None, (opened, bell)):
        waiting.register(each, select.POLLIN)
    ready = dict(waiting.poll(1e3 * max(timeout_s, 0)))
    if bell and bell.fileno() in ready:
        bell.recv(4096)
    if opened.fileno() not in ready:
        return None
    try:
        # One byte more, so that a longer datagram is seen to be too long.
        data, stamps, _, source = opened.recvmsg(
            MAX_PACKET_BYTES + 1, socket.CMSG_SPACE(_TIMEVAL.size), socket.MSG_DONTWAIT
        )
    except BlockingIOError:
        return None  # Linux checks a datagram's own checksum only now.
    waited_s = 0.0
    for _, _, stamp in stamps:
        seconds, microseconds = _TIMEVAL.unpack(stamp)
        waited_s = time.time() - seconds - microseconds / 1e6
    # The stamp is by the wall clock, which may just have been set.
    return data, source, steady_time_s() - (waited_s if 0 < waited_s < _LONGEST_WAIT_S else 0)


def _socket(family: socket.AddressFamily) -> socket.socket:
    opened = socket.socket(family, socket.SOCK_DGRAM)
    opened.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER_BYTES)
    if sys.platform == "linux":
        opened.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMP, 1)
    return opened

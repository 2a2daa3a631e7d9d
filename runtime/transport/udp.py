"""Packets over UDP, with reports coming back."""

import logging
import math
import secrets
import socket
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ...common.errors import SemlinkError
from ..support.clock import steady_time_s
from ..wire.inbound import Inbound
from ..wire.outbound import Allowance, Outbound
from ..wire.sealing import SESSION_BYTES
from .seen_runs import SeenRuns
from .sockets import calling_socket, listening_socket, read_datagram, socket_link

_HEADER_BYTES = {socket.AF_INET: 28, socket.AF_INET6: 48}
"""Of IP and UDP."""
_POLL_S = 0.05
_SHORTEST_SLEEP_S = 0.001
_FIRST_ANSWER_S = 0.5
_log = logging.getLogger(__name__)


class UdpSender:
    live = True

    def __init__(self, link: str, frame_interval_s: float, key: bytes | None = None) -> None:
        self._socket, self._address = calling_socket(link)
        self._link, self._frame_interval_s, self._is_sealed = link, frame_interval_s, key is not None
        self._outbound = Outbound(secrets.token_bytes(SESSION_BYTES), key)
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._listening = threading.Thread(target=self._listen, daemon=True)
        self._first_sent_s: float | None = None
        self._is_down = False

    def __enter__(self) -> "UdpSender":
        self._listening.start()
        return self

    def __exit__(self, *_: object) -> None:
        # A receiver may be holding a short sealed stream until it is answered.
        deadline_s = self._first_sent_s + _FIRST_ANSWER_S if self._is_sealed and self._first_sent_s else 0
        while not self._outbound.answers and steady_time_s() < deadline_s:
            time.sleep(_POLL_S)
        self._closing.set()
        self._listening.join()
        self._socket.close()

    def allowance(self) -> Allowance:
        with self._lock:
            return replace(self._outbound.allowance(), header_bytes=_HEADER_BYTES[self._socket.family])

    def set_origin(self, origin_s: float) -> None:
        self._outbound.origin_s = origin_s

    def report(self) -> dict[str, object]:
        with self._lock:
            path = self._outbound.path
            feedback = {
                "reports": path.reports,
                "rejected": self._outbound.rejected,
                "loss": round(path.loss, 3),
                "queue_ms": round(1e3 * path.queue_s, 1),
                "limit_bps": round(path.rate_bps) if path.rate_bps < math.inf else None,
            }
        return {"encrypted": self._is_sealed, "feedback": feedback}

    def send(self, packets: Sequence[bytes]) -> None:
        size_bytes, due_s = sum(map(len, packets)), steady_time_s()
        with self._lock:
            byte_s = self._outbound.start_frame(size_bytes, self._frame_interval_s) / size_bytes
        for packet in packets:
            if (wait_s := due_s - steady_time_s()) >= _SHORTEST_SLEEP_S:
                time.sleep(wait_s)
            due_s += byte_s * len(packet)
            with self._lock:
                datagram = self._outbound.datagram(packet, steady_time_s())
            self._send(datagram)

    def _send(self, datagram: bytes) -> None:
        """A fault is an error at the start. Later it is a radio that has lost its network, and the packet is lost."""
        try:
            self._socket.sendto(datagram, self._address)
        except OSError as error:
            if self._first_sent_s is None:
                raise SemlinkError(f"Cannot send to {self._link}: {error.strerror}.") from error
            if not self._is_down:
                _log.warning("Cannot send to %s, and frames are lost until that ends: %s.", self._link, error.strerror)
            self._is_down = True
        else:
            self._first_sent_s, self._is_down = self._first_sent_s or steady_time_s(), False

    def _listen(self) -> None:
        while not self._closing.is_set():
            if arrival := read_datagram(self._socket, _POLL_S):
                with self._lock:
                    answer = self._outbound.push(arrival[0], arrival[2], steady_time_s())
                if answer:
                    with suppress(OSError):
                        self._socket.sendto(answer, self._address)


class UdpListener:
    def __init__(self, link: str, key: bytes | None = None, *, one_way: bool = False) -> None:
        self._memory = None
        # Only a one-way link depends on it. Any other keeps it in case the next receiver is one-way.
        with suppress(*(() if one_way else (SemlinkError,))):
            self._memory = SeenRuns() if key else None
        self._socket = listening_socket(link)
        self.name, self.datagrams = socket_link(self._socket), 0
        self.buffer_bytes = self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF)
        """What the system granted."""
        self.inbound = Inbound(secrets.token_bytes(SESSION_BYTES), key, one_way=one_way, memory=self._memory)

    def __enter__(self) -> "UdpListener":
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.close()
        if self._memory:
            self._memory.close()

    def read(self, deadline_s: float) -> tuple[list[bytes], float]:
        """Wait for a datagram, for a moment at most and not past the deadline. Return its packets, and the time."""
        # Taken first, so that whatever arrived before this time has been read.
        now_s = steady_time_s()
        packets = []
        if arrival := read_datagram(self._socket, min(min(deadline_s, self.inbound.deadline_s) - now_s, _POLL_S)):
            datagram, source, now_s = arrival
            self.datagrams += 1
            packets = self.inbound.push(datagram, source, now_s)
        address: Any
        for report, address in self.inbound.reports(steady_time_s()):
            with suppress(OSError):  # The link is one-way.
                self._socket.sendto(report, socket.MSG_DONTWAIT, address)
        return packets, now_s

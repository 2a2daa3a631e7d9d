"""Packets over UDP, with reports coming back."""

import logging
import math
import secrets
import socket
import threading
import time
from collections.abc import Hashable, Sequence
from contextlib import ExitStack, suppress
from typing import Any

from ...common.errors import SemlinkError
from ..support.clock import steady_time_s
from ..support.events import Warnings
from ..support.threads import started
from ..wire.inbound import Inbound
from ..wire.messages import Messenger
from ..wire.outbound import BLIND_INTERVAL_S, ONE_WAY_S, Allowance, Outbound
from ..wire.sealing import SESSION_BYTES
from .seen_runs import SeenRuns
from .sockets import calling_socket, is_vacant, listening_socket, read_datagram, socket_link

HEADER_BYTES = {socket.AF_INET: 28, socket.AF_INET6: 48}
"""Of IP and UDP."""
_POLL_S = 0.05
_CLOSING_S, _WARNING_GAP_S = 3.0, 5.0
_FIRST_ANSWER_S, _LONGEST_START_S = 0.5, 10.0
_log = logging.getLogger(__name__)


class _End(ExitStack):
    """A socket, and a bell with which any thread wakes the one that waits for a datagram."""

    def __init__(self, opened: socket.socket, messages: Messenger | None) -> None:
        super().__init__()
        self._socket, self._ear, self._ringer = map(self.enter_context, (opened, *socket.socketpair()))
        self.messages = messages or Messenger(steady_time_s)
        self.messages.wake = self._ring

    def _ring(self) -> None:
        with suppress(OSError):  # It is ringing already, or closed.
            self._ringer.send(b"\0", socket.MSG_DONTWAIT)

    def _read(self, timeout_s: float) -> tuple[bytes, Any, float] | None:
        return read_datagram(self._socket, min(timeout_s, _POLL_S), bell=self._ear)


class UdpSender(_End):
    """A thread of its own sends what is due, and takes what comes back."""

    def __init__(
        self,
        link: str,
        frame_interval_s: float,
        key: bytes | None = None,
        bitrate: float | None = None,
        messages: Messenger | None = None,
    ) -> None:
        opened, self._address = calling_socket(link)
        super().__init__(opened, messages)
        self._link, self._is_sealed = link, key is not None
        self._outbound = Outbound(
            secrets.token_bytes(SESSION_BYTES),
            key,
            interval_s=frame_interval_s,
            bitrate=bitrate,
            header_bytes=HEADER_BYTES[self._socket.family],
            messages=self.messages,
        )
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._first_sent_s: float | None = None
        self._is_silent, self._failed_s, self._warn_once = False, -math.inf, Warnings(once=True)
        self._serving = started(self._serve)
        self.push(self._leave)

    def _leave(self, kind: object, *_: object) -> None:
        deadline_s = steady_time_s() + _CLOSING_S
        while kind is None and steady_time_s() < deadline_s and not self._is_settled():
            time.sleep(_POLL_S / 5)
        self._closing.set()
        self._ring()
        self._serving.join()
        if kind is None and self._first_sent_s:
            self._note_unheard()

    def wait_for_receiver(self, stop: threading.Event) -> None:
        """One that was started here along with the transmitter has more to load, and would miss the first frames."""
        deadline_s = steady_time_s() + _LONGEST_START_S
        if is_vacant(self._address):
            _log.warning("Nothing listens on %s yet. Waiting up to %g s for a receiver.", self._link, _LONGEST_START_S)
        while is_vacant(self._address) and steady_time_s() < deadline_s and not stop.is_set():
            stop.wait(_POLL_S)

    def allowance(self) -> Allowance:
        with self._lock:
            now_s = steady_time_s()
            was_silent, self._is_silent = self._is_silent, now_s - self._outbound.path.silent_since_s > BLIND_INTERVAL_S
            if self._is_silent and not was_silent:
                _log.warning(
                    f"{self._link} has stopped reporting. It gets one small picture in 2 s, and after {ONE_WAY_S:g} s "
                    "the video of a one-way link, until it reports again."
                )
            if self._outbound.path.halver.is_needed:
                halved = f"The path to {self._link} drops large datagrams. Each now goes in two halves."
                self._warn_once("halved", halved)
            if now_s - (self._first_sent_s or now_s) > _WARNING_GAP_S:
                self._note_unheard()
            return self._outbound.allowance(now_s)

    def set_origin(self, origin_s: float, stream_id: int | None = None) -> None:
        if stream_id is None:
            self._outbound.origin_s = origin_s
        else:
            self._outbound.origins_s[stream_id] = origin_s

    def set_bitrate(self, bitrate: float) -> None:
        with self._lock:
            self._outbound.set_bitrate(bitrate)

    def report(self) -> dict[str, object]:
        with self._lock:
            return {"encrypted": self._is_sealed, "feedback": self._outbound.report()}

    def send(self, packets: Sequence[bytes]) -> None:
        with self._lock:
            self._outbound.queue(packets, steady_time_s())
            for datagram in self._outbound.datagrams(steady_time_s()):
                self._send(datagram, is_callers=True)
        self._ring()

    def _note_unheard(self) -> None:
        """A receiver tells nothing to those without its key, so the causes cannot be told apart here."""
        if not self._outbound.path.reports:
            advice = "check that one listens there, and that both ends have the same --key-file."
            fault = f"No receiver has reported from {self._link}."
            self._warn_once("unheard", f"{fault} Unless the link is one-way, {advice}")

    def _is_settled(self) -> bool:
        with self._lock:
            now_s, outbound = steady_time_s(), self._outbound
            # A receiver may be holding a short sealed stream until it is answered.
            is_held = self._is_sealed and not outbound.answers and now_s < (self._first_sent_s or 0) + _FIRST_ANSWER_S
            return now_s >= outbound.settled_s and not is_held

    def _send(self, datagram: bytes, *, is_callers: bool = False) -> None:
        """A fault is an error at the start. Later it is a radio that has lost its network, and the packet is lost."""
        try:
            self._socket.sendto(datagram, socket.MSG_DONTWAIT, self._address)
        except BlockingIOError:
            pass  # This machine's own queue is full, as any other on the path may be.
        except OSError as error:
            if self._first_sent_s is None and is_callers:
                raise SemlinkError(f"Cannot send to {self._link}: {error.strerror}.") from error
            if steady_time_s() - self._failed_s > _WARNING_GAP_S:
                _log.warning("Cannot send to %s, and frames are lost until that ends: %s.", self._link, error.strerror)
            self._failed_s = steady_time_s()
        else:
            self._first_sent_s = self._first_sent_s or steady_time_s()

    def _serve(self) -> None:
        wait_s = 0.0
        while not self._closing.is_set():
            arrival = self._read(wait_s)
            with self._lock:
                if arrival and (answer := self._outbound.push(arrival[0], arrival[2], steady_time_s())):
                    self._send(answer)
                for datagram in self._outbound.datagrams(steady_time_s()):
                    self._send(datagram)
                wait_s = self._outbound.deadline_s - steady_time_s()


class UdpListener(_End):
    """It sends and takes messages while `read` is being called."""

    def __init__(
        self, link: str, key: bytes | None = None, *, one_way: bool = False, messages: Messenger | None = None
    ) -> None:
        memory = None
        # Only a one-way link depends on it. Any other keeps it in case the next receiver is one-way.
        with suppress(*(() if one_way else (SemlinkError,))):
            memory = SeenRuns() if key else None
        super().__init__(listening_socket(link), messages)
        if memory:
            self.callback(memory.close)
        self.name, self.datagrams = socket_link(self._socket), 0
        self.buffer_bytes = self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF)
        """What the system granted."""
        session_id = secrets.token_bytes(SESSION_BYTES)
        self.inbound = Inbound(session_id, key, one_way=one_way, memory=memory, messages=self.messages)
        self._read_s = -math.inf

    def read(self, deadline_s: float) -> tuple[list[bytes], float]:
        """Wait for a datagram, for a moment at most and not past the deadline. Return its packets, and the time."""
        # Only now has the caller used the packets that it was given last.
        self._send(self.inbound.requests(self._read_s))
        # Taken first, so that whatever arrived before this time has been read.
        now_s = steady_time_s()
        packets = []
        if arrival := self._read(min(deadline_s, self.inbound.deadline_s) - now_s):
            datagram, source, now_s = arrival
            self.datagrams += 1
            packets = self.inbound.push(datagram, source, now_s)
        self._send(self.inbound.reports(steady_time_s()) + self.inbound.parcels(steady_time_s()))
        self._read_s = now_s
        return packets, now_s

    def _send(self, datagrams: list[tuple[bytes, Hashable]]) -> None:
        address: Any
        for datagram, address in datagrams:
            with suppress(OSError):  # The link is one-way.
                self._socket.sendto(datagram, socket.MSG_DONTWAIT, address)

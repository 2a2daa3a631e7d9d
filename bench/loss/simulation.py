"""Both ends of a live link and a bad network between them, in memory, on a clock that jumps from event to event."""

import math
import socket
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from ...runtime.transport.impairment import Channel, Impairments
from ...runtime.transport.udp import HEADER_BYTES
from ...runtime.wire.assembly import Assembler, CodedFrame
from ...runtime.wire.inbound import Gatherer, Inbound
from ...runtime.wire.messages import Messenger
from ...runtime.wire.outbound import Allowance, Outbound
from ...runtime.wire.sealing import SESSION_BYTES

CODING_S = DECODING_S = 0.03
"""What each end is taken to spend on a frame, or less at high frame rates, so that it keeps up and can catch up."""
Coder = Callable[[int, Allowance], list[bytes]]
"""Given a pair's number and what the link allows, it returns the packets, or none for a pair that it skips."""


@dataclass(frozen=True)
class Delivery:
    frame: CodedFrame
    captured_s: float
    shown_s: float

    @property
    def delay_s(self) -> float:
        return self.shown_s - self.captured_s


class SimulatedLink:
    """Start both ends, and `run` it. `now_s` is the receiver's clock. The transmitter's is `ahead_s` ahead, and drifts.

    What comes back is impaired alike, but has no limit on capacity.
    """

    def __init__(
        self,
        impairments: Impairments,
        fps: float,
        *,
        bitrate: float | None = None,
        key: bytes | None = None,
        one_way: bool = False,
        seed: int = 0,
        ahead_s: float = 0.0,
        drift: float = 0.0,
    ) -> None:
        self.forward = Channel(impairments, seed)
        self.back = Channel(Impairments(loss=1) if one_way else impairments.way_back, seed + 2**32)
        self.now_s, self.fps = 0.0, fps
        self.on_sent: Callable[[bytes], None] = lambda datagram: None
        self.on_returned: Callable[[bytes], None] = lambda datagram: None
        self._bitrate, self._key, self._one_way, self._ahead_s, self._drift = bitrate, key, one_way, ahead_s, drift
        self._runs, self._shown_s = 0, -math.inf

    def start_transmitter(
        self, code: Coder, pairs: float = math.inf, finish: Callable[[], bytes] | None = None
    ) -> None:
        """It captures that many pairs, from now on, and then sends the end that `finish` gives."""
        self.outbound = Outbound(
            self._session_id(),
            self._key,
            header_bytes=HEADER_BYTES[socket.AF_INET],
            interval_s=1 / self.fps,
            bitrate=self._bitrate,
            messages=Messenger(lambda: self.far_s(self.now_s)),
        )
        self.outbound.origin_s = self.far_s(self.now_s)
        self._code, self._pairs, self._number, self._start_s = code, pairs, 0, self.now_s
        self._finish = finish
        self._coding: deque[tuple[float, list[bytes]]] = deque()

    def start_receiver(self, assembler: Assembler) -> None:
        messages, self.assembler = Messenger(lambda: self.now_s), assembler
        self.inbound = Inbound(self._session_id(), self._key, one_way=self._one_way, messages=messages)
        self._gatherer = Gatherer(self.inbound, assembler)

    def far_s(self, time_s: float) -> float:
        return self._ahead_s + time_s * (1 + self._drift)

    def run(self, duration_s: float, deliver: Callable[[Delivery], None]) -> None:
        end_s = self.now_s + duration_s
        while self.now_s < end_s:
            self._transmit()
            for frame in self._receive():
                self._shown_s = max(self._shown_s, self.now_s) + min(DECODING_S, 0.5 / self.fps)
                deliver(Delivery(frame, self._start_s + frame.header.time_s, self._shown_s))
            inbound, now_s = self.inbound, self.now_s
            for datagram, _ in inbound.reports(now_s) + inbound.requests(now_s) + inbound.parcels(now_s):
                self.on_returned(datagram)
                self.back.push(datagram, self.now_s)
            # A clock far from 0 is coarse, so its deadlines are overshot a little.
            leaving_s = (self.outbound.deadline_s - self._ahead_s) / (1 + self._drift) + 1e-6
            coded_s = self._coding[0][0] if self._coding else math.inf
            deadlines_s = (part.deadline_s for part in (self.forward, self.back, self.inbound, self.assembler))
            self.now_s = max(self.now_s, min(end_s, self._capture_s, coded_s, leaving_s, *deadlines_s))

    @property
    def _capture_s(self) -> float:
        return self._start_s + self._number / self.fps if self._number < self._pairs else math.inf

    def _session_id(self) -> bytes:
        self._runs += 1
        return self._runs.to_bytes(SESSION_BYTES, "little")

    def _transmit(self) -> None:
        now_s, far_s, outbound = self.now_s, self.far_s(self.now_s), self.outbound
        answers = [outbound.push(datagram, far_s, far_s) for datagram in self.back.arrived(now_s)]
        while self._coding and self._coding[0][0] <= now_s:
            outbound.queue(self._coding.popleft()[1], far_s)
        for datagram in [*filter(None, answers), *outbound.datagrams(far_s)]:
            self.on_sent(datagram)
            self.forward.push(datagram, now_s)
        if self._capture_s <= now_s:
            coded_s = now_s + min(CODING_S, 0.9 / self.fps)
            if packets := self._code(self._number, outbound.allowance(far_s)):
                self._coding.append((coded_s, packets))
            self._number += 1
            if self._finish and self._number == self._pairs:
                self._coding.append((coded_s, [self._finish()]))

    def _receive(self) -> list[CodedFrame]:
        arrived = self.forward.arrived(self.now_s)
        packets = [packet for datagram in arrived for packet in self.inbound.push(datagram, "transmitter", self.now_s)]
        return self._gatherer.push(packets, self.now_s)

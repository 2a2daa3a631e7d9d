"""Both ends of a live link and a bad network between them, in memory, with time advanced by hand."""

import math
from collections import deque
from dataclasses import dataclass, replace

from semlink.runtime.transport.impairment import Channel, Impairments
from semlink.runtime.wire.assembly import Assembler
from semlink.runtime.wire.inbound import Inbound
from semlink.runtime.wire.outbound import Outbound
from semlink.runtime.wire.packets import FrameHeader, Patch, frame_packets

WEIGHTS = 0xABCD
CODING_S = 0.03


def filler(number, size_bytes, stream=1, time_s=0.0):
    """A frame's packets, with no picture worth decoding."""
    count = math.ceil(size_bytes / 1150)
    bodies = [Patch(800, 400, 6, 0, 0, bytes(max(0, size_bytes // count - 47)))] * count
    return frame_packets(FrameHeader(stream, WEIGHTS, number, round(time_s * 1e6), 64, 64), bodies)


@dataclass
class Delivery:
    captured_s: float
    delay_s: float
    size_bytes: int
    is_whole: bool


class SimulatedLink:
    """`now_s` is the receiver's clock, and the transmitter's is `ahead_s` ahead and gains `drift`."""

    def __init__(self, *, budget_bps=4e6, fps=10, key=None, ahead_s=0.0, drift=0.0, seed=0, **impairments):
        self.budget_bps, self.fps, self.key, self.ahead_s, self.drift = budget_bps, fps, key, ahead_s, drift
        settings = Impairments(**impairments)
        self.forward, self.back = Channel(settings, seed), Channel(replace(settings, capacity_bps=math.inf), seed + 1)
        self.now_s, self.deliveries, self.sent, self.returned = 0.0, [], [], []
        self._runs = 0
        self.start_transmitter()
        self.start_receiver()

    def start_transmitter(self):
        self._runs += 1
        self.outbound, self.stream = Outbound(bytes([self._runs]) * 12, self.key), self._runs
        self._number, self._start_s, self._leaving = 0, self.now_s, deque()

    def start_receiver(self, **options):
        self._runs += 1
        self.inbound, self.assembler = Inbound(bytes([self._runs]) * 12, self.key, **options), Assembler([WEIGHTS])

    def far_s(self, time_s):
        return self.ahead_s + time_s * (1 + self.drift)

    def run(self, duration_s):
        """Return the frames that were delivered meanwhile."""
        end_s, before = self.now_s + duration_s, len(self.deliveries)
        while self.now_s < end_s:
            if self._capture_s <= self.now_s:
                self._capture()
            self._carry()
            parts = self.forward, self.back, self.inbound, self.assembler
            leaving_s = self._leaving[0][0] if self._leaving else math.inf
            self.now_s = max(self.now_s, min(end_s, self._capture_s, leaving_s, *(part.deadline_s for part in parts)))
        return self.deliveries[before:]

    @property
    def _capture_s(self):
        return self._start_s + self._number / self.fps

    def _capture(self):
        time_s = self._number / self.fps
        size_bytes = max(200, int(min(self.budget_bps, self.outbound.allowance().rate_bps) / 8 / self.fps))
        packets = filler(self._number, size_bytes, self.stream, time_s)
        spread_s = self.outbound.start_frame(size_bytes, 1 / self.fps)
        self.outbound.origin_s = self.far_s(self.now_s) - time_s
        start_s = self.now_s + min(CODING_S, 0.1 / self.fps)
        self._leaving += [(start_s + spread_s * place / len(packets), packet) for place, packet in enumerate(packets)]
        self._number += 1

    def _carry(self):
        now_s, far_s, frames = self.now_s, self.far_s(self.now_s), []
        leaving = [self.outbound.push(datagram, far_s, far_s) for datagram in self.back.arrived(now_s)]
        while self._leaving and self._leaving[0][0] <= now_s:
            leaving.append(self.outbound.datagram(self._leaving.popleft()[1], far_s))
        for datagram in filter(None, leaving):
            self.sent.append(datagram)
            self.forward.push(datagram, now_s)
        for datagram in self.forward.arrived(now_s):
            for packet in self.inbound.push(datagram, "transmitter", now_s):
                frames += self.assembler.push(packet, now_s)
        for report, _ in self.inbound.reports(now_s):
            self.returned.append(report)
            self.back.push(report, now_s)
        for frame in frames + self.assembler.expire(now_s):
            captured_s = self._start_s + frame.header.time_us / 1e6
            size_bytes = frame.packet_count * (47 + len(frame.patches[0].coded))
            self.deliveries.append(Delivery(captured_s, now_s - captured_s, size_bytes, frame.is_whole))

"""The real budget, controller and repair on a simulated link, with pictures that cost nothing to code."""

import math
import random
from dataclasses import dataclass, replace

import numpy as np
from semlink.bench.loss.simulation import SimulatedLink
from semlink.runtime.codec.plans import QPS, Option, Scene
from semlink.runtime.codec.protocol import Picture, Shot
from semlink.runtime.stream.budget import Budget
from semlink.runtime.stream.controller import PREDICTED, Controller
from semlink.runtime.transport.impairment import Impairments
from semlink.runtime.wire import header
from semlink.runtime.wire.assembly import Assembler
from semlink.runtime.wire.packets import NO_WEIGHTS, FrameHeader, Patch, Slices, frame_packets
from semlink.runtime.wire.repair.spans import SpanProtector

WEIGHTS = 0xABCD
_LEAST_BYTES, _VIEW = 1250, np.zeros((64, 64, 3), np.uint8)


def patch_packets(number, size_bytes, stream=1, time_s=0.0):
    count = math.ceil(size_bytes / 1120)
    bodies = [Patch(800, 400, 6, 0, 0, bytes(max(0, size_bytes // count - 43)))] * count
    return frame_packets(FrameHeader(stream, WEIGHTS, number, round(time_s * 1e9), 64, 64), bodies)


def slices(size_bytes, is_refresh=False, extra_bytes=0, seed=0):
    count, draw = math.ceil(size_bytes / (1090 + extra_bytes)), random.Random(seed)
    unit_bytes = max(1, int(size_bytes) // count - 39 - extra_bytes)
    return [Slices(2, 1, is_refresh, ((0, 1, draw.randbytes(unit_bytes)),)) for _ in range(count)]


@dataclass
class FillerEncoder:
    """Its scene is new in every frame, and has one size."""

    fill: float
    least_bytes: int

    def scene(self, view, largest, fps):
        sizes = self.least_bytes * 2 ** ((46 - QPS) / 6)
        option = Option((64, 64), sizes, sizes, 2 ** (QPS / 6), 0)
        return Scene(0, [option], option, 46)

    def encode(self, shot, plan):
        size_bytes = plan.share_bytes * (1 if plan.refresh else self.fill)
        bodies = slices((1 - plan.parity_share) * size_bytes, plan.refresh, plan.packet_extra_bytes)
        return Picture(bodies, [], None, (64, 64))


class FillerCoder:
    is_paused = False

    def __init__(self, stream, bitrate, fps, expected_loss, fill):
        self.budget, self._fps, self._spans = Budget(None, bitrate, fps, expected_loss), fps, SpanProtector()
        self._controller = Controller({PREDICTED: FillerEncoder(fill, _LEAST_BYTES * 10 // fps)}, 1, None)
        self._header = FrameHeader(stream, NO_WEIGHTS, 0, 0, 64, 64, header.PREDICTED)

    def __call__(self, number, allowance):
        self.budget.follow(allowance)
        plan = None if self.is_paused else self._controller.plan(_VIEW, self.budget.tick(number / self._fps, 10**8))
        if not (picture := plan and self._controller.encode(Shot(_VIEW, _VIEW, None, None), plan)):
            return []
        header = replace(self._header, time_ns=round(1e9 * number / self._fps))
        limits = plan.parity_share, plan.room_bytes, plan.packet_extra_bytes
        packets = self._spans.packets(header, picture.key, *limits)
        self.budget.spend(packets)
        self._header = replace(header, number=header.number + 1)
        return packets


class FillerLink(SimulatedLink):
    """It keeps every datagram with its time, and knows which frames a decoder would show with no damage.

    Frames take `fill` of their budget, by default as the predicted encoder's do.
    """

    def __init__(
        self, *, bitrate=1e6, fps=10, expected_loss=None, fill=0.99, key=None, one_way=False, seed=0, clock=(), **path
    ):
        super().__init__(Impairments(**path), fps, bitrate=bitrate, key=key, one_way=one_way, seed=seed, **dict(clock))
        self.stream, self.sent, self.returned, self.clean = 0, [], [], []
        self._settings = bitrate, fps, expected_loss, fill
        self.on_sent = lambda datagram: self.sent.append((self.now_s, datagram))
        self.on_returned = self.returned.append
        self.restart_transmitter()
        self.restart_receiver()

    def restart_transmitter(self):
        self.stream += 1
        self.coder = FillerCoder(self.stream, *self._settings)
        self.start_transmitter(self.coder)

    def restart_receiver(self):
        self._follows = None
        self.start_receiver(Assembler([NO_WEIGHTS]))

    def play(self, duration_s):
        """Return the frames that were shown clean meanwhile."""
        before = len(self.clean)
        self.run(duration_s, self._deliver)
        return self.clean[before:]

    def _deliver(self, delivery):
        frame, header = delivery.frame, delivery.frame.header
        if frame.is_whole and (frame.is_predicted_refresh or self._follows == (header.stream_id, header.number)):
            self._follows = header.stream_id, header.number + 1
            self.clean.append(delivery)


def fullest_second_bits(link):
    times_s, bits = np.transpose([(time_s, 8 * (len(datagram) + 28)) for time_s, datagram in link.sent])
    totals = np.concatenate([[0], np.cumsum(bits)])
    return (totals[np.searchsorted(times_s, times_s + 1)] - totals[:-1]).max()


def picture_bps(link, deliveries):
    """What the pictures themselves got."""
    bits = 8 * sum(len(unit[2]) for each in deliveries for body in each.frame.all_of(Slices) for unit in body.units)
    return bits / (deliveries[-1].captured_s - deliveries[0].captured_s + 1 / link.fps)

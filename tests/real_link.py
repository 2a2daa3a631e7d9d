"""The real transmitter and both ends of the wire on a simulated link, with pictures so small that they cost little."""

from functools import cache

import numpy as np
from semlink.bench.loss.simulation import SimulatedLink
from semlink.engines.backend import open_backend
from semlink.runtime import Transmitter
from semlink.runtime.transport.impairment import Impairments
from semlink.runtime.wire.assembly import Assembler
from semlink.runtime.wire.packets import NO_WEIGHTS, Slices
from support import stereo_pair


@cache
def _backend():
    return open_backend(precision="int8")


@cache
def _view(width, number):
    """Grainy, so that it can use any rate up to about five bits a pixel."""
    picture = stereo_pair(width, width // 2, number).left
    return np.clip(picture + np.random.default_rng(number).normal(0, 6, picture.shape), 0, 255).astype(np.uint8)


class RealCoder:
    is_paused = False

    def __init__(self, bitrate, fps, expected_loss=None):
        options = {"coding": "predicted", "detector": "none", "mono": True, "backend": _backend()}
        self.transmitter = Transmitter(bitrate=bitrate, fps=fps, expected_loss=expected_loss, **options)
        self._width = 32 * max(4, int(np.ceil(np.sqrt(bitrate / fps / 2) / 32)))

    def __call__(self, number, allowance):
        self.transmitter.budget.follow(allowance)
        picture = _view(self._width, abs((number + 9) % 18 - 9))
        return [] if self.is_paused else self.transmitter.encode(picture, picture, number=number)


class RealLink(SimulatedLink):
    """It keeps every datagram with its time, and knows which frames a decoder would show with no damage."""

    def __init__(
        self,
        *,
        bitrate=1e6,
        fps=10,
        expected_loss=None,
        pairs=np.inf,
        key=None,
        one_way=False,
        seed=0,
        clock=(),
        **path,
    ):
        super().__init__(Impairments(**path), fps, bitrate=bitrate, key=key, one_way=one_way, seed=seed, **dict(clock))
        self.sent, self.returned, self.clean = [], [], []
        self._settings = bitrate, fps, expected_loss
        self.on_sent = lambda datagram: self.sent.append((self.now_s, datagram))
        self.on_returned = self.returned.append
        self.restart_transmitter(pairs)
        self.restart_receiver()

    def restart_transmitter(self, pairs=np.inf):
        self.coder = RealCoder(*self._settings)
        self.stream = self.coder.transmitter.stream_id
        self.start_transmitter(self.coder, pairs, self.coder.transmitter.finish)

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

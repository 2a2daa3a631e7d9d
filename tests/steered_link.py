"""A real rig and a real remote, at the ends of a simulated link."""

from dataclasses import replace

from semlink.bench.loss.simulation import SimulatedLink
from semlink.runtime.steering.remote import Remote
from semlink.runtime.transport.impairment import Impairments
from semlink.runtime.wire.assembly import Assembler
from semlink.runtime.wire.packets import NO_WEIGHTS


class SteeredLink(SimulatedLink):
    """Its cameras take turns, each at `fps`. `pair_of(camera, number)` gives a pair, or None while one has failed."""

    def __init__(self, rig, pair_of, *, fps=10, key=None, seed=0, **path):
        super().__init__(Impairments(**path), fps * len(rig.cameras), bitrate=rig.bitrate, key=key, seed=seed)
        self.pair_of, self.deliveries, self.sent, self.returned = pair_of, [], [], []
        self.on_sent = lambda datagram: self.sent.append((self.now_s, len(datagram)))
        self.on_returned = self.returned.append
        self.start_rig(rig)
        self.start_remote()

    def start_rig(self, rig):
        def code(turn, allowance):
            name, number = list(rig.cameras)[turn % len(rig.cameras)], turn // len(rig.cameras)
            if (pair := self.pair_of(name, number)) is None:
                return []
            return rig.encode(replace(pair, camera=name, number=number, time_s=turn / self.fps), allowance, self.now_s)

        self.start_transmitter(code)
        self.rig, rig.messages, rig.keeps_ceiling = rig, self.outbound.messages, False

    def start_remote(self, assembler=None):
        self.start_receiver(assembler or Assembler([NO_WEIGHTS]))
        self.remote = Remote()
        self.remote.messages = self.inbound.messages

    def play(self, duration_s):
        """Return the frames that came meanwhile."""
        before = len(self.deliveries)
        for _ in range(round(duration_s / 0.005)):
            self.run(0.005, self.deliveries.append)
            self.rig.poll()
            self.remote.poll()
        return [each.frame for each in self.deliveries[before:]]

    def until(self, condition, most_s=5):
        """Return how long that took."""
        start_s = self.now_s
        while not condition():
            assert self.now_s - start_s < most_s
            self.play(0.005)
        return self.now_s - start_s


def bytes_of(frames, camera):
    return sum(len(packet) for frame in frames if frame.header.camera == camera for packet in frame.packets())

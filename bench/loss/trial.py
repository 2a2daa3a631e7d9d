"""What is shown over a bad network, by semlink and by conventional codecs at the same bytes."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from ...common.errors import SemlinkError, chosen
from ...common.progress import progress, tracked
from ...engines.backend import Backend
from ...runtime import Box, Receiver
from ...runtime.codec.choice import require_block_codec
from ...runtime.codec.independent.decoder import BlockDecoder
from ...runtime.codec.predicted.h264.units import START_CODE
from ...runtime.codec.protocol import WHOLE
from ...runtime.transport.impairment import Channel, Impairments, Trace
from ...runtime.wire.erasure import MAX_DATA_ROWS
from ...runtime.wire.outbound import Allowance
from ...runtime.wire.packets import FULL_PACKET_BYTES
from ...runtime.wire.parity import MAX_LOSS, Protection
from ...runtime.wire.repair.planning import parity_share
from ..clips import Clip, stacked, through_link
from ..peers import PEERS, VideoDecoder, VideoEncoder, at_size, live_x264
from ..rate import Rate
from .scoring import LossRow, Programme, Viewing
from .simulation import CODING_S, DECODING_S, Delivery, SimulatedLink

_TOLD = "told the loss"
RICH_CODERS = ("semlink", f"semlink, {_TOLD}", "x265", f"x265 with parity, {_TOLD}")
THIN_CODERS = ("semlink", f"semlink, {_TOLD}", "x264", f"x264 with parity, {_TOLD}")
WITHOUT_PREDECESSOR = ("semlink, no frame before", "semlink, no frame before and no SpyNet")
MAX_SECONDS = 3600
_SETTLING_S = 2.0
"""After the last pair, for what is still on its way."""
_SLICE_BYTES = 1100


@dataclass(frozen=True, kw_only=True)
class Network:
    losses: Sequence[float]
    bursts: Sequence[int] = (1,)
    seeds: int = 1
    round_trip_s: float = 0.04
    one_way: bool = False
    trace: Trace | None = None

    def __post_init__(self) -> None:
        for loss in self.losses:
            if not 0 <= loss <= MAX_LOSS:
                raise SemlinkError(f"A loss must be a share from 0 to {MAX_LOSS:g}, such as 0.1; got {loss:g}.")
        self.impairments(0, 1)

    def impairments(self, loss: float, burst: int) -> Impairments:
        return Impairments(loss=loss, burst=burst, delay_s=self.round_trip_s / 2, trace=self.trace)


def compare_under_loss(
    clip: Clip, backend: Backend, rate: Rate, network: Network, coders: Sequence[str], seconds: float | None = None
) -> Iterator[tuple[LossRow, Viewing]]:
    """Yield each row with its first seed's viewing. The clip plays once, or forth and back for `seconds`."""
    _check(clip, backend, seconds)
    coders = chosen("coder", coders, RICH_CODERS + THIN_CODERS + WITHOUT_PREDECESSOR)

    @cache
    def unimpaired() -> tuple[list[Sequence[Box]], int]:
        frames, size_bytes = through_link(rate.transmitter(backend, clip.fps), Receiver(backend=backend), clip)
        return [frame.boxes[0] for frame in frames], size_bytes

    @cache
    def rival(name: str, told: float) -> Rival:
        bitrate = rate.bitrate or 8 * unimpaired()[1] * clip.fps / len(clip.pairs)
        if name == "x264":
            return _x264(programme, bitrate, told)
        return _x265(programme, round(bitrate / 8 * programme.frames / clip.fps), told)

    @cache
    def viewing(coder: str, loss: float, burst: int, seed: int) -> Viewing:
        told, impairments = loss if coder.endswith(_TOLD) else None, network.impairments(loss, burst)
        if not coder.startswith("semlink"):
            return rival(coder.split()[0], told or 0).play(programme, impairments, seed)
        link = SimulatedLink(impairments, clip.fps, bitrate=rate.bitrate, one_way=network.one_way, seed=seed)
        settings = rate if told is None else replace(rate, expected_loss=told)
        return _semlink(programme, backend, settings, link, coder)

    frames = len(clip.pairs) if seconds is None else math.ceil(seconds * clip.fps)
    programme = Programme(clip, clip.vehicles or unimpaired()[0], frames)
    cases = list(itertools.product(coders, network.losses, network.bursts))
    for done, (coder, loss, burst) in enumerate(cases):
        progress(f"{coder}, {loss:.0%} lost", done, len(cases))
        viewings = list(map(partial(viewing, coder, loss, burst if loss else 1), range(network.seeds if loss else 1)))
        yield LossRow.of(coder, loss, burst, viewings), viewings[0]
        if loss:
            viewing.cache_clear()


def _check(clip: Clip, backend: Backend, seconds: float | None) -> None:
    require_block_codec(backend.bundle, "the concealment")
    if len({pair.left.shape for pair in clip.pairs}) > 1:
        raise SemlinkError("Loss is measured on a video, but these frames differ in size.")
    if seconds is not None and not 0 < seconds <= MAX_SECONDS:
        raise SemlinkError(f"A trial lasts above 0 and up to {MAX_SECONDS} seconds; got {seconds:g}.")


def _semlink(programme: Programme, backend: Backend, rate: Rate, link: SimulatedLink, coder: str) -> Viewing:
    viewing = Viewing(programme)
    with rate.transmitter(backend, link.fps) as transmitter, Receiver(backend=backend) as receiver:
        rebuilder = receiver.rebuilder

        def code(number: int, allowance: Allowance) -> list[bytes]:
            transmitter.budget.follow(allowance)
            pair = programme.pair(number)
            return transmitter.encode(pair.left, pair.right, time_s=number / link.fps)

        def show(delivery: Delivery) -> None:
            if coder in WITHOUT_PREDECESSOR:
                rebuilder.start_afresh()
                assert isinstance(rebuilder.decoder, BlockDecoder)
                rebuilder.decoder.conceals_from_other_view = not coder.endswith("no SpyNet")
            if finish := rebuilder.decode(delivery.frame):
                viewing.show(round(delivery.captured_s * link.fps), stacked(finish(WHOLE)), delivery.delay_s)

        link.start_transmitter(code, programme.frames, transmitter.finish)
        link.start_receiver(receiver.assembler)
        for _ in tracked(f"Seconds of {coder}", range(math.ceil(programme.frames / link.fps + _SETTLING_S))):
            link.run(1, show)
        return viewing.finish(transmitter.budget.bytes)


@dataclass(frozen=True, eq=False)
class Rival:
    """A conventional codec. It pays for no headers but IP's and UDP's, and hears nothing back.

    Its parity is counted, and not computed: a group is whole once as many packets have come as it has data.
    """

    decoder: str
    frames: Sequence[Sequence[bytes]]
    """Each one's packets."""
    parity_for: Callable[[int], int]
    """From a group's count of packets."""
    has_slices: bool
    """Whether a packet is of use after a gap."""

    def play(self, programme: Programme, impairments: Impairments, seed: int) -> Viewing:
        channel, decoder, viewing = Channel(impairments, seed), VideoDecoder(self.decoder), Viewing(programme)
        (height, width, _), fps, size_bytes = stacked(programme.pair(0)).shape, programme.clip.fps, 0
        for number, packets in enumerate(self.frames):
            arrivals_s: list[float] = []
            for group in _groups(packets):
                sent = [*group, *[max(group, key=len)] * self.parity_for(len(group))]
                own_s = [_arrival_s(channel, packet, number / fps + CODING_S) for packet in sent]
                arrivals_s += [min(time_s, sorted(own_s)[len(group) - 1]) for time_s in own_s[: len(group)]]
                size_bytes += sum(map(len, sent))
            came = [each for each in zip(arrivals_s, packets, strict=True) if each[0] < math.inf]
            if usable := came if self.has_slices else came[: [*arrivals_s, math.inf].index(math.inf)]:
                delay_s = max(usable)[0] + DECODING_S - number / fps
                for own, picture in decoder.decode(number, b"".join(data for _, data in usable)).items():
                    if own >= len(viewing.delays_s):
                        viewing.show(own, picture[:height, :width], delay_s)
        return viewing.finish(size_bytes)


def _x264(programme: Programme, bitrate: float, told: float) -> Rival:
    """Slices that fit packets, a key frame each second, and the share of parity that semlink sends when `told`."""
    clip, shape = programme.clip, stacked(programme.pair(0)).shape
    share = parity_share(told, 1, bitrate / 8 / FULL_PACKET_BYTES)
    codec = live_x264(**{"x264-params": f"slice-max-size={_SLICE_BYTES}:keyint={max(1, round(clip.fps))}"})
    encoder = VideoEncoder(
        codec, shape, clip.fps, math.log(8 * clip.raw_bytes_per_s / bitrate / (1 - share)), threads=1
    )
    coded = (b"".join(encoder.encode(stacked(programme.pair(number)))) for number in range(programme.frames))
    return Rival("h264", list(map(_packed, coded)), lambda count: round(count * share / (1 - share)), has_slices=True)


def _x265(programme: Programme, size_bytes: int, told: float) -> Rival:
    """Its parity is what independent coding gives key areas."""

    def parity(packets: int) -> int:
        return Protection.against(told, packets, 0).key if told else 0

    data_share = MAX_DATA_ROWS / (MAX_DATA_ROWS + parity(MAX_DATA_ROWS))
    originals = programme.clip.stacked()
    images = [originals[programme.place(number)] for number in range(programme.frames)]
    coded = at_size(PEERS["x265"], images, programme.clip.fps, round(size_bytes * data_share))
    return Rival("hevc", [list(_cut(data)) for data in coded.video_frames], parity, has_slices=False)


def _cut(data: bytes) -> Iterator[bytes]:
    return (data[start : start + FULL_PACKET_BYTES] for start in range(0, len(data), FULL_PACKET_BYTES))


def _packed(frame: bytes) -> list[bytes]:
    packets = [b""]
    for unit in frame.split(START_CODE)[1:]:
        packets += [b""] * (len(packets[-1]) + len(unit) > FULL_PACKET_BYTES - len(START_CODE))
        packets[-1] += START_CODE + unit
    return packets


def _groups(packets: Sequence[bytes]) -> list[Sequence[bytes]]:
    edges = np.linspace(0, len(packets), math.ceil(len(packets) / MAX_DATA_ROWS) + 1).round().astype(int)
    return [packets[start:end] for start, end in itertools.pairwise(edges)]


def _arrival_s(channel: Channel, packet: bytes, now_s: float) -> float:
    channel.push(packet, now_s)
    arrival_s = channel.deadline_s
    channel.arrived(math.inf)
    return arrival_s

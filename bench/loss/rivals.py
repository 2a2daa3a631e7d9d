"""Conventional codecs on the same network. They pay for no headers but IP's and UDP's, and hear nothing back."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ...runtime.codec.predicted.h264.units import START_CODE
from ...runtime.transport.impairment import Channel, Impairments
from ...runtime.wire.erasure import MAX_DATA_ROWS
from ...runtime.wire.packets import FULL_PACKET_BYTES
from ...runtime.wire.parity import Protection
from ...runtime.wire.repair.planning import parity_share
from ..clips import stacked
from ..peers import PEERS, VideoDecoder, VideoEncoder, at_size, live_x264
from .scoring import Programme, Viewing
from .simulation import CODING_S, DECODING_S

_SLICE_BYTES = 1100


@dataclass(frozen=True, eq=False)
class Rival:
    """Its parity is counted, and not computed: a group is whole once as many packets have come as it has data."""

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


def x264(programme: Programme, bitrate: float, told: float) -> Rival:
    """Slices that fit packets, a key frame each second, and the share of parity that semlink sends when `told`."""
    clip, shape = programme.clip, stacked(programme.pair(0)).shape
    share = parity_share(told, 1, bitrate / 8 / FULL_PACKET_BYTES)
    codec = live_x264(**{"x264-params": f"slice-max-size={_SLICE_BYTES}:keyint={max(1, round(clip.fps))}"})
    encoder = VideoEncoder(
        codec, shape, clip.fps, math.log(8 * clip.raw_bytes_per_s / bitrate / (1 - share)), threads=1
    )
    coded = (b"".join(encoder.encode(stacked(programme.pair(number)))) for number in range(programme.frames))
    return Rival("h264", list(map(_packed, coded)), lambda count: round(count * share / (1 - share)), has_slices=True)


def x265(programme: Programme, size_bytes: int, told: float) -> Rival:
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

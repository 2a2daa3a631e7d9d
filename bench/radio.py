"""Quality against SNR, for the channel codec and for digital peers that take as many symbols.

Their physical layer is 5G's LDPC codes and QAM, from Sionna, over semlink's own channel.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from sionna.phy.fec.ldpc import LDPC5GDecoder, LDPC5GEncoder
from sionna.phy.mapping import Demapper, Mapper

from ..common.progress import progress
from ..engines.backend import Backend
from ..runtime.codec.choice import sent_ratios
from ..runtime.radio import Channel, RadioReceiver, RadioTransmitter
from ..runtime.radio.transceivers import BITS_PER_SYMBOL
from ..runtime.support.psnr import psnr_db
from ..runtime.values.frames import Box, Image
from .clips import Clip, key_psnr_db, known_mean, stacked
from .quality.rates import through_peer
from .rate import Rate

SYMBOLS = "semlink symbols"
PACKETS = "semlink packets"
_CODED_BITS, _BATCH_BLOCKS, _ENOUGH_ERRORS = 6144, 8, 8


@dataclass(frozen=True)
class Scheme:
    name: str
    code_rate: float
    coded_bits_per_symbol: int

    @property
    def block_bits(self) -> int:
        return round(self.code_rate * _CODED_BITS)

    @property
    def bits_per_symbol(self) -> float:
        return self.block_bits * self.coded_bits_per_symbol / _CODED_BITS


_QAM64, _QAM256 = Scheme("LDPC 2/3 + 64-QAM", 2 / 3, 6), Scheme("LDPC 1/2 + 256-QAM", 1 / 2, 8)
SCHEMES = {
    "JPEG": (_QAM64, _QAM256),
    "x265": (_QAM64, _QAM256, Scheme("LDPC 1/2 + 16-QAM", 1 / 2, 4), Scheme("LDPC 1/2 + QPSK", 1 / 2, 2)),
    PACKETS: (_QAM64,),
}
"""The first two schemes are the paper's. The sturdier ones show what knowing the SNR beforehand would give."""
_PREDICTS_FRAMES = {"x265"}
_MID_GREY = 128


@dataclass(frozen=True)
class Point:
    coder: str
    scheme: str | None
    model: str
    snr_db: float
    symbols: int
    delivered: float
    """The share of frames. The others are scored as plain grey."""
    psnr_db: float
    key_psnr_db: float | None

    @property
    def name(self) -> str:
        return f"{self.coder}, {self.scheme}" if self.scheme else self.coder


class _Scorer:
    def __init__(self, originals: Sequence[Image], key_areas: Sequence[Sequence[Box]]) -> None:
        self._originals, self._key_areas = originals, key_areas
        self.grey = self.of([np.full_like(image, _MID_GREY) for image in originals])

    def of(self, rebuilt: Sequence[Image]) -> NDArray[np.float64]:
        return np.array([self.frame(number, image) for number, image in enumerate(rebuilt)])

    def frame(self, number: int, image: Image) -> tuple[float, float]:
        """The PSNR of both views, and of the left one's key area, or NaN if it has none."""
        original = self._originals[number]
        return psnr_db(original, image), key_psnr_db(original, image, self._key_areas[number])

    def means(self, scores: NDArray[np.float64], chances: NDArray[np.float64]) -> tuple[float, float, float | None]:
        """The share delivered, and the expected scores, where each frame has its own chance of arriving."""
        whole, key = (chances[:, None] * scores + (1 - chances[:, None]) * self.grey).T
        return float(chances.mean()), float(whole.mean()), known_mean(key)


def compare_channels(
    clip: Clip,
    backend: Backend,
    ratio: float | None,
    channels: Sequence[Channel],
    peers: Sequence[str],
    regions: Sequence[Box],
    blocks: int,
) -> list[Point]:
    """Each model's channels rise in SNR. The key area is the labelled vehicles, or else the boxes that semlink sent."""
    transmitter = RadioTransmitter(ratio=ratio, regions=regions, backend=backend)
    receiver = RadioReceiver(backend=backend)
    progress("Coding symbols")
    bursts = [transmitter.encode(pair.left, pair.right, calibration=pair.calibration) for pair in clip.pairs]
    originals, symbols = clip.stacked(), sum(map(len, bursts))
    key_areas = clip.vehicles or [frame.boxes[0] for burst in bursts for frame in receiver.push(burst)]
    scorer, points = _Scorer(originals, key_areas), []
    for channel in channels:
        progress(f"{SYMBOLS} over {channel.model} at {channel.snr_db:g} dB")
        scores, arrived = scorer.grey.copy(), np.zeros(len(bursts))
        for frame in (frame for burst in bursts for frame in receiver.push(*channel(burst))):
            scores[frame.number], arrived[frame.number] = scorer.frame(frame.number, stacked(frame)), 1
        points.append(Point(SYMBOLS, None, channel.model, channel.snr_db, symbols, *scorer.means(scores, arrived)))

    schemes = dict.fromkeys(scheme for name in peers for scheme in SCHEMES[name])
    error_rates = {scheme: list(_error_rates(scheme, channels, blocks)) for scheme in schemes}
    for name in dict.fromkeys(peers):
        for bits_per_symbol, alike in itertools.groupby(SCHEMES[name], lambda scheme: scheme.bits_per_symbol):
            progress(f"{name} at {bits_per_symbol:g} bits a symbol")
            if name == PACKETS:
                same_ratio = sum(image.size for image in originals) * 8 / BITS_PER_SYMBOL / symbols
                (sent_ratio,) = sent_ratios(backend.bundle, [same_ratio])
                frames, size_bytes = Rate(sent_ratio, coding="independent").send(clip, backend, regions=regions)
                rebuilt = list(map(stacked, frames))
            else:
                rebuilt, size_bytes = through_peer(name, originals, clip.fps, int(symbols * bits_per_symbol / 8))
            scores, used = scorer.of(rebuilt), round(8 * size_bytes / bits_per_symbol)
            frames_needed = np.arange(len(scores)) + 1 if name in _PREDICTS_FRAMES else np.ones(len(scores))
            for scheme in alike:
                blocks_needed = frames_needed * 8 * size_bytes / len(scores) / scheme.block_bits
                for channel, rate in zip(channels, error_rates[scheme], strict=True):
                    means = scorer.means(scores, (1 - rate) ** blocks_needed)
                    points.append(Point(name, scheme.name, channel.model, channel.snr_db, used, *means))
    return points


def _error_rates(scheme: Scheme, channels: Sequence[Channel], blocks: int) -> Iterator[float]:
    """Decoding is slow, so it is spared below the channel's capacity, and above an SNR at which no block failed."""
    clean_models = set()
    for channel in channels:
        if channel.model in clean_models:
            yield 0.0
        elif np.log2(1 + 10 ** (channel.snr_db / 10)) < scheme.bits_per_symbol:
            yield 1.0
        else:
            progress(f"{scheme.name} over {channel.model} at {channel.snr_db:g} dB")
            rate = block_error_rate(scheme, Channel(channel.snr_db, channel.model, channel.seed), blocks)
            clean_models |= set() if rate else {channel.model}
            yield rate


def steepest_db_per_db(points: Sequence[Point]) -> float | None:
    """The largest change of either PSNR between neighbouring SNRs, on one curve."""
    slopes = [
        abs(after - before) / (high.snr_db - low.snr_db)
        for low, high in itertools.pairwise(points)
        for before, after in ((low.psnr_db, high.psnr_db), (low.key_psnr_db, high.key_psnr_db))
        if before is not None and after is not None
    ]
    return max(slopes, default=None)


def curves(points: Sequence[Point], model: str) -> dict[str, list[Point]]:
    own = [point for point in points if point.model == model]
    return {name: [point for point in own if point.name == name] for name in dict.fromkeys(p.name for p in own)}


def block_error_rate(scheme: Scheme, channel: Channel, blocks: int) -> float:
    """Of so many blocks of random bits, or fewer once enough have failed.

    The receiver zero-forces, and knows the noise in each quotient.
    """
    order, generator = scheme.coded_bits_per_symbol, np.random.default_rng(channel.seed)
    encoder = LDPC5GEncoder(scheme.block_bits, _CODED_BITS, order, device="cpu")
    decoder = LDPC5GDecoder(encoder, device="cpu")
    mapper, demapper = Mapper("qam", order, device="cpu"), Demapper("app", "qam", order, device="cpu")
    sent = failed = 0
    while sent < blocks and failed < _ENOUGH_ERRORS:
        count = min(_BATCH_BLOCKS, blocks - sent)
        bits = torch.from_numpy(generator.integers(2, size=(count, scheme.block_bits))).float()
        received, gains = channel(mapper(encoder(bits)).numpy().ravel())
        gains = np.ones_like(received) if gains is None else gains
        quotients, noise = received / gains, 10 ** (-channel.snr_db / 10) / np.square(np.abs(gains))
        likelihoods = demapper(*(torch.from_numpy(each.reshape(count, -1)) for each in (quotients, noise)))
        failed += int((decoder(likelihoods) != bits).any(1).sum())
        sent += count
    return failed / sent

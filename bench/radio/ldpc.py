"""The digital peers' physical layer: 5G's LDPC codes and QAM, from Sionna, over semlink's own channel."""

from dataclasses import dataclass

import numpy as np
import torch
from sionna.phy.fec.ldpc import LDPC5GDecoder, LDPC5GEncoder
from sionna.phy.mapping import Demapper, Mapper

from ...runtime.radio import Channel

_CODED_BITS = 6144
_BATCH_BLOCKS = 8
_ENOUGH_ERRORS = 8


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

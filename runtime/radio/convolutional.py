"""What must arrive exactly: bytes under a CRC and a convolutional code, as QPSK at about a third of a bit a symbol.

It holds at 0 dB with fading, where the analogue picture is still of use.
"""

import hashlib

import numpy as np
from numpy.typing import NDArray

from ..wire.packets import CHECKSUM_BYTES, checksum

Symbols = NDArray[np.complexfloating]

_GENERATORS = (0o557, 0o663, 0o711)
"""The rate 1/3 code of UMTS. The newest bit is the lowest of the register."""
_MEMORY = 8
_STATES = 2**_MEMORY
_SEGMENT_BYTES = 16
"""Each is coded alone, so that NumPy can decode all of a message's side by side."""
_STEPS = 8 * _SEGMENT_BYTES + _MEMORY
_SIGNS = np.array(
    [[1 - 2 * ((register & taps).bit_count() % 2) for taps in _GENERATORS] for register in range(2 * _STATES)],
    np.float32,
)


def random_signs(name: str, count: int) -> NDArray[np.int8]:
    """Plus and minus ones that any language can repeat: the bits of the name's SHAKE-128, highest first."""
    bits = np.unpackbits(np.frombuffer(hashlib.shake_128(name.encode()).digest(-(-count // 8)), np.uint8))
    return 1 - 2 * bits[:count].astype(np.int8)


def paired(values: NDArray[np.number]) -> Symbols:
    """Real values, two to a symbol of the same mean power."""
    return (values.astype(np.float64) * 0.5**0.5).view(np.complex128)


def unpaired(symbols: Symbols) -> NDArray[np.float32]:
    return (np.ascontiguousarray(symbols, np.complex128).view(np.float64) * 2**0.5).astype(np.float32)


def protected_length(size_bytes: int) -> int:
    """In symbols."""
    return -(-(size_bytes + CHECKSUM_BYTES) // _SEGMENT_BYTES) * _STEPS * len(_GENERATORS)


def protect(message: bytes) -> Symbols:
    sealed = message + checksum(message)
    segments = np.frombuffer(sealed + bytes(-len(sealed) % _SEGMENT_BYTES), np.uint8).reshape(-1, _SEGMENT_BYTES)
    bits = np.pad(np.unpackbits(segments, 1), ((0, 0), (_MEMORY, _MEMORY)))
    registers = np.lib.stride_tricks.sliding_window_view(bits, _MEMORY + 1, 1) @ 2 ** np.arange(_MEMORY, -1, -1)
    twice = np.tile(_SIGNS[registers].ravel(), 2)
    return paired(twice * random_signs("semlink bits", len(twice)))


def recover(matched: Symbols, size_bytes: int) -> bytes | None:
    """`matched` is each received symbol times the conjugate of its gain. None means that the CRC failed."""
    twice = unpaired(matched / (np.abs(matched).max() or 1)) * random_signs("semlink bits", 2 * len(matched))
    sealed = np.packbits(_viterbi(twice.reshape(2, -1, _STEPS, len(_GENERATORS)).sum(0))).tobytes()
    message = sealed[:size_bytes]
    return message if sealed[size_bytes : size_bytes + CHECKSUM_BYTES] == checksum(message) else None


def _viterbi(soft: NDArray[np.float32]) -> NDArray[np.uint8]:
    """[segments, steps, generators] to each segment's likeliest bits."""
    segments = np.arange(len(soft))
    scores = np.full((len(soft), _STATES), -np.inf, np.float32)
    scores[:, 0] = 0
    oldest_bits = np.empty((_STEPS, len(soft), _STATES), bool)
    for step in range(_STEPS):
        by_register = scores.repeat(2, 1) + soft[:, step] @ _SIGNS.T
        oldest_bits[step] = by_register[:, _STATES:] > by_register[:, :_STATES]
        scores = np.maximum(by_register[:, _STATES:], by_register[:, :_STATES])
    states, bits = np.zeros(len(soft), np.intp), np.empty((len(soft), _STEPS), np.uint8)
    for step in reversed(range(_STEPS)):
        bits[:, step] = states & 1
        states = (states + _STATES * oldest_bits[step, segments, states]) >> 1
    return bits[:, :-_MEMORY]

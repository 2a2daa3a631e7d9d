"""A burst of symbols for each frame: a preamble, a protected header and message, analogue values and a tail.

Numbers are little-endian. convolutional.py defines `random_signs`, how values are paired into symbols, and protection.

- Preamble, 256 symbols: the signs of "semlink preamble".
- Header, 816, protected: version (u8), the channel codec's weights id (u32), the source's frame number (u32), time in
  ns (i64; microseconds in version 1), width and height (u16), the message's bytes (u16), the value symbols (u32).
- Message, protected: the values' root mean square (f32), and then a `Message`.
- Values: padded to an even count, over their root mean square, times the signs of "semlink values", paired, and through
  one unitary inverse DFT. `paper` sends nine for each cell of the global latents, by view, row and column, and then for
  each key-area cell that a box touches. `edge` sends the coefficients that allocation.py chooses from its description.
- Tail, 128, from version 2: the signs of "semlink tail".

`edge`'s description is the side of a square in blocks (u8), 18x3 ring levels (u8), and a byte for each square by rows,
with the left view's class in its high four bits. Only integers choose coefficients, so any two machines agree.
"""

import math
import struct
from collections.abc import Iterator
from dataclasses import astuple, dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ...common.errors import SemlinkError
from ..values.calibration import Calibration
from ..values.frames import Box, StereoBoxes, size_is_codable
from ..wire.packets import label_bytes, numbered_labels, parse_labels
from .convolutional import Symbols, paired, protect, protected_length, random_signs, recover, unpaired

_COUNTS = struct.Struct("<HH?")
_BOX = struct.Struct("<4HBB")
_MATRICES = struct.Struct("<24f")
_MAX_LABELS = 256
SYMBOLS_VERSION = 2
PREAMBLE = paired(random_signs("semlink preamble", 512))
_TAIL = paired(random_signs("semlink tail", 256))
"""Version 1 has none. If a radio drops samples it comes too early, and the values after the gap are out of place."""
_TAIL_LIKENESS, _SHORTEST_BLANK = 0.06, 16
_HEADER = struct.Struct("<BIIqHHHI")
_SCALE = struct.Struct("<f")
_MESSAGE_START = len(PREAMBLE) + protected_length(_HEADER.size)
_LIKENESS = 0.1
"""The squared correlation that marks a preamble. It has 0.33 at 0 dB with fading, and noise passes once in 10^11."""
_SEARCHED_SYMBOLS = 8192
_MOST_SYMBOLS_PER_PIXEL = 12
"""Of one view. `paper` at 10x, all of it a key area, takes a little over 9."""
_LEAST_NOISE = 1e-6
_LARGEST_SCALE = 1e12


@dataclass(frozen=True, eq=False)
class Message:
    """A burst's boxes, its calibration, and what the preset's decoder must be told."""

    boxes: StereoBoxes
    calibration: Calibration | None = None
    description: bytes = b""

    def to_bytes(self) -> bytes:
        left, right = self.boxes
        parts = [_COUNTS.pack(len(left), len(right), self.calibration is not None)]
        if len(labels := numbered_labels([*left, *right])) > _MAX_LABELS:
            raise SemlinkError(f"A frame of symbols holds {_MAX_LABELS} labels at most; these boxes have more.")
        for box in (*left, *right):
            parts.append(_BOX.pack(*map(int, box.corners), labels.index(box.label), round(255 * box.score)))
        parts.append(label_bytes(labels))
        if self.calibration is not None:
            parts.append(_MATRICES.pack(*self.calibration.left.ravel(), *self.calibration.right.ravel()))
        return b"".join([*parts, self.description])

    @classmethod
    def parse(cls, data: bytes) -> "Message | None":
        """None for one that is malformed."""
        try:
            left, right, is_calibrated = _COUNTS.unpack_from(data)
            end = _COUNTS.size + (left + right) * _BOX.size
            fields = [_BOX.unpack_from(data, start) for start in range(_COUNTS.size, end, _BOX.size)]
            labels, rest = parse_labels(data[end:], 1 + max((label for *_, label, _ in fields), default=0))
            boxes = tuple(Box(x0, y0, x1, y1, labels[label], score / 255) for x0, y0, x1, y1, label, score in fields)
            matrices = np.reshape(_MATRICES.unpack_from(rest), (2, 3, 4)) if is_calibrated else None
            calibration = None if matrices is None else Calibration(*matrices)
        except (struct.error, IndexError, ValueError, SemlinkError):
            return None
        return cls((boxes[:left], boxes[left:]), calibration, rest[is_calibrated * _MATRICES.size :])


@dataclass(frozen=True)
class Heading:
    weights_id: int
    number: int
    time_ns: int
    width: int
    height: int


@dataclass(frozen=True, eq=False)
class Burst:
    """As it was received."""

    heading: Heading
    message: bytes
    values: NDArray[np.float32]
    noise_power: float
    """In each of the values."""
    snr_db: float
    """Of the symbols, before equalising."""
    blank_share: float
    """Of the values' symbols, which a radio dropped and replaced by zeros."""


def overhead_symbols(message_bytes: int) -> int:
    return _MESSAGE_START + protected_length(_SCALE.size + message_bytes) + len(_TAIL)


def quick_length(symbols: int) -> int:
    """Less than 1% fewer, and with only small factors, which makes their Fourier transform several times faster."""
    return symbols & -(1 << max(0, symbols.bit_length() - 8))


def modulate(heading: Heading, message: bytes, values: NDArray[np.float32]) -> NDArray[np.complex64]:
    """The symbols have a mean power of 1, unless every value is zero.

    One Fourier transform spreads each value over the whole burst. A few values hold much of the power, and would
    otherwise clip an amplifier, or vanish in one fade.
    """
    values = np.pad(values, (0, len(values) % 2))
    message = _SCALE.pack(math.sqrt(np.square(values, dtype=np.float64).mean())) + message
    (scale,) = _SCALE.unpack_from(message)
    spread = np.fft.ifft(paired(values * random_signs("semlink values", len(values))) / (scale or 1), norm="ortho")
    header = _HEADER.pack(SYMBOLS_VERSION, *astuple(heading), len(message), len(spread))
    return np.concatenate([PREAMBLE, protect(header), protect(message), spread, _TAIL], dtype=np.complex64)


class Demodulator:
    """Finds bursts wherever they start, at any amplitude and any steady phase."""

    def __init__(self) -> None:
        self.lost = 0
        """Bursts that were found, and whose protected part was beyond repair or that lacked samples."""
        self.shortened = 0
        """Those that lacked samples."""
        self.start_afresh()

    def start_afresh(self) -> None:
        """Forget any unfinished burst."""
        self.is_inside_burst = False
        self._chunks: list[Symbols] = []
        self._held, self._needed = 0, len(PREAMBLE)

    def push(self, symbols: Symbols, gains: Symbols) -> Iterator[Burst]:
        self._chunks.append(np.stack([symbols, gains]))
        self._held += len(symbols)
        while self._held >= self._needed:
            held = np.concatenate(self._chunks, 1) if len(self._chunks) > 1 else self._chunks[0]
            used, burst = self._take(held)
            self._chunks, self._held = [held[:, used:]], held.shape[1] - used
            if burst:
                yield burst

    def _take(self, held: Symbols) -> tuple[int, Burst | None]:
        """Return how many symbols are done with. If none are, `_needed` says how many it takes to go on."""
        self._needed, self.is_inside_burst = len(PREAMBLE), False
        if start := _preamble_start(held[:, :_SEARCHED_SYMBOLS].astype(np.complex128)):
            return start, None
        if self._lacks(held, _MESSAGE_START):
            return 0, None
        if not (header := _recovered(held, PREAMBLE, _HEADER.size)):
            return self._lose()
        version, *fields, message_bytes, count = _HEADER.unpack(header)
        if version > SYMBOLS_VERSION:
            raise SemlinkError(f"These symbols have format {version}, newer than this release. Upgrade semlink.")
        heading, values_start = Heading(*fields), _MESSAGE_START + protected_length(message_bytes)
        if version == 1:  # It counted microseconds.
            heading = replace(heading, time_ns=1000 * heading.time_ns)
        most = _MOST_SYMBOLS_PER_PIXEL * heading.width * heading.height
        if not (size_is_codable(heading.width, heading.height) and 0 < count <= most and message_bytes >= _SCALE.size):
            return self._lose()
        end = values_start + count + len(_TAIL) * (version > 1)
        if self._lacks(held, end):
            return 0, None
        known = np.concatenate([PREAMBLE, protect(header)])
        message = _recovered(held, known, message_bytes)
        if not message or not 0 <= (scale := _SCALE.unpack_from(message)[0]) < _LARGEST_SCALE:
            return self._lose()
        if version > 1 and not _is_tail(held[:, values_start + count : end]):
            self.shortened += 1
            return self._lose()
        gain, noise = _gain_and_noise(held, np.concatenate([known, protect(message)]))
        symbols, gains = held[:, values_start : values_start + count].astype(np.complex128)
        spread, noise_left = _equalised(symbols / gain, gains, noise)
        values = unpaired(np.fft.fft(spread, norm="ortho")) * random_signs("semlink values", 2 * count) * scale
        snr_db = 10 * math.log10(max(float(np.square(np.abs(gains)).mean()) / noise, _LEAST_NOISE))
        noise_power = noise_left * scale**2
        return end, Burst(heading, message[_SCALE.size :], values, noise_power, snr_db, _blank_share(symbols, scale))

    def _lacks(self, held: Symbols, count: int) -> bool:
        if held.shape[1] < count:
            self._needed, self.is_inside_burst = count, True
        return self.is_inside_burst

    def _lose(self) -> tuple[int, None]:
        self.lost += 1
        return len(PREAMBLE), None


def _preamble_start(held: Symbols) -> int:
    """Or else the first place where one could start that is not all here yet."""
    matched = held[0] * held[1].conj()
    places = len(matched) - len(PREAMBLE) + 1
    correlations = np.fft.ifft(np.fft.fft(matched) * np.fft.fft(PREAMBLE, len(matched)).conj())[:places]
    running = np.pad(np.square(np.abs(matched)).cumsum(), (1, 0))
    # The floor keeps rounding errors from passing for a signal in silence.
    energies = running[len(PREAMBLE) :] - running[:places] + 1e-12 * running[-1]
    found = np.flatnonzero(np.square(np.abs(correlations)) > _LIKENESS * len(PREAMBLE) * energies)
    return int(found[0]) if len(found) else places


def _is_tail(held: Symbols) -> bool:
    matched = held[0].astype(np.complex128) * held[1].conj()
    return bool(abs(np.vdot(_TAIL, matched)) ** 2 > _TAIL_LIKENESS * len(_TAIL) * np.vdot(matched, matched).real)


def _blank_share(symbols: Symbols, scale: float) -> float:
    """A coarse converter gives single zeros too, but no runs of them."""
    is_zero = symbols == 0
    runs = np.convolve(is_zero, np.ones(_SHORTEST_BLANK), "same") == _SHORTEST_BLANK
    return float(is_zero.mean()) if scale and runs.any() else 0.0


def _gain_and_noise(held: Symbols, known: Symbols) -> tuple[complex, float]:
    """The gain that all of a burst shares, and the noise's power once that is divided out, by least squares."""
    symbols, gains = held[:, : len(known)].astype(np.complex128)
    expected = known * gains
    gain = np.vdot(expected, symbols) / np.vdot(expected, expected)
    noise = np.square(np.abs(symbols / gain - expected)).mean()
    return complex(gain), float(max(noise, _LEAST_NOISE * np.square(np.abs(gains)).mean()))


def _recovered(held: Symbols, known: Symbols, size_bytes: int) -> bytes | None:
    """The message that follows the `known` symbols."""
    symbols, gains = held[:, len(known) : len(known) + protected_length(size_bytes)].astype(np.complex128)
    return recover(symbols * (_gain_and_noise(held, known)[0] * gains).conj(), size_bytes)


def _equalised(symbols: Symbols, gains: Symbols, noise: float) -> tuple[Symbols, float]:
    """Zero-forcing, with each quotient weighted by its share of signal. Return also the noise's power in the result.

    Unweighted, the noise in a Rayleigh channel's quotients has no finite variance.
    """
    powers = np.square(np.abs(gains))
    mean_share = max(float((powers / (powers + noise)).mean()), _LEAST_NOISE)
    return symbols * gains.conj() / ((powers + noise) * mean_share), 1 / mean_share - 1

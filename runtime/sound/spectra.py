"""Waveforms to spectra and mel spectrograms, and back. Time is the first axis, with one frame for each hop."""

from collections.abc import Callable
from functools import lru_cache, partial

import cv2
import numpy as np
from numpy.typing import NDArray

from ...engines.parts.sound import FFT_SAMPLES, HOP_SAMPLES, MEL_BANDS, SAMPLE_RATE_HZ
from ..support.c_calls import c_call

Floats = NDArray[np.float32]
Spectra = NDArray[np.complex64]
"""Without the bins at 0 Hz and at half the sample rate, which no mel band hears."""

DB_PER_UNIT = 100.0
"""The mel scale runs from -80 dB at 0 to +20 dB at 1."""
_WINDOW = np.hanning(FFT_SAMPLES + 1)[:-1].astype(np.float32)
_BIN_HZ = np.arange(1, FFT_SAMPLES // 2) * SAMPLE_RATE_HZ / FFT_SAMPLES
_LINEAR_BELOW_HZ, _HZ_PER_MEL, _LOG_STEP = 1000.0, 200 / 3, np.log(6.4) / 27
"""Slaney's scale."""
_UNMIXING_ROUNDS = 8
_BLOCK_FRAMES = 64
_FRAME_S = HOP_SAMPLES / SAMPLE_RATE_HZ
_RISE_FRAMES, _APART_FRAMES = 3, 12
_SMALLEST_RISE_DB = 8.0
_DEPTH_DB = 35.0
"""What is this much quieter than the loudest moment counts as silence."""


def stft(waveform: Floats) -> Spectra:
    """Frame i is centred on sample i times the hop. A last part of a hop has no frame."""
    frames = np.empty((len(waveform) // HOP_SAMPLES, FFT_SAMPLES), np.float32)
    return np.ascontiguousarray(_packed_spectra(_padded(waveform), frames)[:, 1:-1]).view(np.complex64)


def filtered(waveform: Floats, gains: Floats) -> Floats:
    """Scale each bin of each frame, and return the waveform that is nearest to the result."""

    def scale(packed: Floats, own_gains: Floats) -> None:
        packed[:, 1:-1].view(np.complex64)[:] *= own_gains

    return _changed(waveform, gains, scale)


def with_magnitudes(waveform: Floats, magnitudes: Floats) -> Floats:
    """The waveform that is nearest to having these magnitudes, and the phases of this one."""
    return _changed(waveform, magnitudes, partial(_for_each_frame, "set_magnitudes"))


def _changed(waveform: Floats, per_bin: Floats, change: Callable[[Floats, Floats], None]) -> Floats:
    """`change` is given some frames' spectra and their rows of `per_bin`. So few stay in the processor's cache."""
    count, padded = len(waveform) // HOP_SAMPLES, _padded(waveform)
    per_bin = np.ascontiguousarray(np.broadcast_to(per_bin, (count, len(_BIN_HZ))), np.float32)
    summed, scratch = np.zeros_like(padded), np.empty((_BLOCK_FRAMES, FFT_SAMPLES), np.float32)
    for first in range(0, count, _BLOCK_FRAMES):
        block = _packed_spectra(padded[first * HOP_SAMPLES :], scratch[: count - first])
        block[:, 0] = block[:, -1] = 0
        change(block, per_bin[first : first + _BLOCK_FRAMES])
        cv2.idft(block, block, cv2.DFT_ROWS | cv2.DFT_REAL_OUTPUT)
        _for_each_frame("add_frames", summed[first * HOP_SAMPLES :], _WINDOW, block)
    return _unpadded(summed, count) * _window_correction(count)


def _packed_spectra(samples: Floats, out: Floats) -> Floats:
    _for_each_frame("cut_frames", samples, _WINDOW, out)
    # OpenCV's transform is several times as fast as NumPy's, and stays in single precision on every version.
    cv2.dft(out, out, cv2.DFT_ROWS)
    return out


def _for_each_frame(name: str, *arrays: Floats) -> None:
    """Call a function of spectra.c. The last array has a row for each frame."""
    c_call(name, *arrays, len(arrays[-1]))


def _padded(waveform: Floats) -> Floats:
    return np.pad(waveform.astype(np.float32, copy=False), FFT_SAMPLES // 2, "reflect")


def _unpadded(samples: Floats, frames: int) -> Floats:
    return samples[FFT_SAMPLES // 2 :][: frames * HOP_SAMPLES]


@lru_cache(4)
def _window_correction(frames: int) -> Floats:
    summed = np.zeros(frames * HOP_SAMPLES + FFT_SAMPLES, np.float32)
    _for_each_frame("add_frames", summed, _WINDOW, np.tile(_WINDOW, (frames, 1)))
    return np.reciprocal(FFT_SAMPLES * _unpadded(summed, frames))


class MelScale:
    def __init__(self, range_hz: tuple[float, float]) -> None:
        knee = _LINEAR_BELOW_HZ / _HZ_PER_MEL
        ends = [
            hz / _HZ_PER_MEL if hz < _LINEAR_BELOW_HZ else knee + np.log(hz / _LINEAR_BELOW_HZ) / _LOG_STEP
            for hz in range_hz
        ]
        mels = np.linspace(ends[0], ends[1], MEL_BANDS + 2)
        edges_hz = np.where(mels < knee, mels * _HZ_PER_MEL, _LINEAR_BELOW_HZ * np.exp((mels - knee) * _LOG_STEP))
        corners = np.lib.stride_tricks.sliding_window_view(edges_hz, 3)
        triangles = np.stack([np.interp(_BIN_HZ, band_hz, [0, 1, 0]) for band_hz in corners])
        self.filters = (triangles.T * 2 / (corners[:, 2] - corners[:, 0])).astype(np.float32)
        self._spread = (triangles / np.maximum(triangles.sum(0), 1e-9)).astype(np.float32)

    def mel(self, waveform: Floats) -> Floats:
        decibels = 20 * np.log10(np.maximum(np.abs(stft(waveform)) @ self.filters, 1e-5))
        return np.clip((decibels + 80) / DB_PER_UNIT, 0, 1).astype(np.float32)

    def interpolated(self, mel: Floats, gains_db: Floats | float = 0.0) -> Floats:
        """Magnitudes that run straight from each band's level to the next, in decibels, and then gain so much."""
        bands_db = DB_PER_UNIT * mel - 80 - 20 * np.log10(self.filters.sum(0))
        return np.exp(np.float32(np.log(10) / 20) * (bands_db @ self._spread + gains_db), dtype=np.float32)

    def magnitudes(self, mel: Floats) -> Floats:
        """Smooth, non-negative spectra that have this mel. The pseudo-inverse would ring below zero."""
        bands = np.power(np.float32(10), 5 * np.clip(mel, -0.2, 1.2) - 4)
        magnitudes = (bands / self.filters.sum(0)) @ self._spread
        for _ in range(_UNMIXING_ROUNDS):
            magnitudes *= (bands / (magnitudes @ self.filters)) @ self._spread
        return magnitudes.astype(np.float32, copy=False)


class Colour:
    """The filter that turns white noise of unit power into noise with about these magnitudes, and its inverse."""

    def __init__(self, magnitudes: Floats) -> None:
        white_magnitude = float(np.sqrt(np.square(_WINDOW).sum()))
        # Blurred, since a filter that changes within one window has no inverse.
        self._gains = np.asarray(cv2.GaussianBlur(magnitudes, (3, 3), 0.7) / white_magnitude + 1e-7, np.float32)

    def applied(self, white: Floats) -> Floats:
        return filtered(white, self._gains)

    def removed(self, waveform: Floats) -> Floats:
        return filtered(waveform, np.reciprocal(self._gains))


def onsets_s(mel: Floats) -> NDArray[np.float64]:
    """The times at which the bands' mean level rises by 8 dB in 48 ms, and by more than anywhere within 0.2 s."""
    level_db = DB_PER_UNIT * mel.mean(1)
    level_db = np.pad(np.maximum(level_db, level_db.max() - _DEPTH_DB), (_RISE_FRAMES, 0), "edge")
    rise_db = level_db[_RISE_FRAMES:] - level_db[:-_RISE_FRAMES]
    nearby = np.lib.stride_tricks.sliding_window_view(np.pad(rise_db, _APART_FRAMES), 2 * _APART_FRAMES + 1)
    is_onset = (nearby.argmax(1) == _APART_FRAMES) & (rise_db >= _SMALLEST_RISE_DB)
    return _FRAME_S * np.flatnonzero(is_onset).astype(np.float64)

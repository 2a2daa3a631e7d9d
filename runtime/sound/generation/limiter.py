"""Keeping generated sound within full scale. Guidance can make it several times as loud as that."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..spectra import Floats

CEILING = 0.9
_BLOCK_SAMPLES, _RAMP_BLOCKS = 64, 16
_SMOOTHING = np.hanning(2 * _RAMP_BLOCKS + 1) / _RAMP_BLOCKS


def limited(waveform: Floats) -> Floats:
    """The volume dips smoothly around each peak. Rounding the peaks off would be heard as crackle."""
    blocks = np.pad(waveform, (0, -len(waveform) % _BLOCK_SAMPLES)).reshape(-1, _BLOCK_SAMPLES)
    peaks = np.maximum(np.abs(blocks).max(1), CEILING)
    # A peak is held for as far as the smoothing and the interpolation reach, so that neither lets it through.
    reach = _RAMP_BLOCKS + 1
    held = sliding_window_view(np.pad(peaks, reach + _RAMP_BLOCKS, "edge"), 2 * reach + 1).max(1)
    gains = np.convolve(CEILING / held, _SMOOTHING, "valid")
    return (waveform * np.interp(np.arange(len(waveform)) / _BLOCK_SAMPLES, np.arange(len(gains)), gains)).astype(
        np.float32
    )

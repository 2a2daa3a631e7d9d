"""Finding the moments at which a sound starts suddenly."""

import numpy as np
from numpy.typing import NDArray

from ...engines.parts.sound import HOP_SAMPLES, SAMPLE_RATE_HZ
from .spectra import DB_PER_UNIT, Floats

_FRAME_S = HOP_SAMPLES / SAMPLE_RATE_HZ
_RISE_FRAMES, _APART_FRAMES = 3, 12
_SMALLEST_RISE_DB = 8.0
_DEPTH_DB = 35.0
"""What is this much quieter than the loudest moment counts as silence."""


def onsets_s(mel: Floats) -> NDArray[np.float64]:
    """The times at which the bands' mean level rises by 8 dB in 48 ms, and by more than anywhere within 0.2 s."""
    level_db = DB_PER_UNIT * mel.mean(1)
    level_db = np.pad(np.maximum(level_db, level_db.max() - _DEPTH_DB), (_RISE_FRAMES, 0), "edge")
    rise_db = level_db[_RISE_FRAMES:] - level_db[:-_RISE_FRAMES]
    nearby = np.lib.stride_tricks.sliding_window_view(np.pad(rise_db, _APART_FRAMES), 2 * _APART_FRAMES + 1)
    is_onset = (nearby.argmax(1) == _APART_FRAMES) & (rise_db >= _SMALLEST_RISE_DB)
    return _FRAME_S * np.flatnonzero(is_onset).astype(np.float64)

"""Reading the sound of any audio or video file."""

from pathlib import Path

import av
import numpy as np
from numpy.typing import NDArray

from ...common.errors import SemlinkError
from ...engines.parts.sound import SAMPLE_RATE_HZ
from .containers import moving_pictures, opened_container
from .video import first_picture_s

_MOST_APART_S = 600.0


def read_audio(path: Path) -> NDArray[np.float32] | None:
    """Mono at 16 kHz, from the time of the first picture if there is one. None for a file with no sound."""
    with opened_container(path) as container:
        if not container.streams.audio:
            return None
        resampler, parts, late_s = av.AudioResampler("fltp", rate=SAMPLE_RATE_HZ), [np.zeros(0, np.float32)], None
        for frame in container.decode(audio=0):
            late_s = frame.time or 0.0 if late_s is None else late_s
            parts += [part.to_ndarray().mean(0) for part in resampler.resample(frame)]
        parts += [part.to_ndarray().mean(0) for part in resampler.resample(None)]
        late_s = (late_s or 0.0) - first_picture_s(path) if moving_pictures(container) else 0.0
    if abs(late_s) > _MOST_APART_S:
        raise SemlinkError(
            f"The sound and the pictures of {path} start {abs(late_s):.0f} s apart. Its times are damaged."
        )
    late_samples = round(late_s * SAMPLE_RATE_HZ)
    return np.pad(np.concatenate(parts)[max(0, -late_samples) :], (max(0, late_samples), 0))

"""Sudden sounds, cut from their own clips and placed at a video's events."""

import numpy as np
from numpy.typing import NDArray

from ....engines.parts.sound import MEL_BANDS
from ....runtime.sound.spectra import DB_PER_UNIT, Floats, onsets_s
from .clips import MEL_FPS, Clip, Crop, recoloured

_LEAD_FRAMES = 2
"""An onset is found this long after the sound begins to rise."""
_PEAK_FRAMES, _LOUD_WITHIN_DB = 10, 6.0
"""A clip's quieter onsets are mostly other things than its caption names."""
_HELD_FRAMES = (14, 44)
_RELEASE_FRAMES, _RELEASE_DB = 14, 45.0
_ROOM_BELOW_DB = (28.0, 45.0)


def event_frames(video: Crop) -> NDArray[np.int64]:
    """The mel frames of the crop at which its own sound has onsets.

    Labels would be worse. They leave out blows that look like the rest, so the UNet would learn them by heart.
    """
    frames = np.round((video.clip.onsets_s - video.start_s) * MEL_FPS).astype(np.int64)
    return frames[(frames >= 0) & (frames < len(video.mel))]


def placed(sound: Clip, video: Crop, generator: np.random.Generator) -> Floats:
    """A mel spectrogram in which `sound` starts at each of the video's events, over the video's own room tone."""
    source = sound.mels[int(generator.integers(len(sound.mels)))]()
    bursts, events = _bursts(source), event_frames(video)
    canvas = np.zeros((_LEAD_FRAMES + len(video.mel), MEL_BANDS), np.float32)
    held = int(generator.integers(*_HELD_FRAMES))
    for first, gap in zip(events, np.diff(events, append=2 * len(canvas)), strict=True):
        # It must die away before the next, or that would not be heard to start.
        burst = _released(bursts[generator.integers(len(bursts))], min(held, max(gap // 2, gap - _RELEASE_FRAMES)))
        place = canvas[first:][: len(burst)]
        np.maximum(place, burst[: len(place)] + generator.normal(0, 2) / DB_PER_UNIT, out=place)
    room = _room_tone(video.mel, generator)
    loudest_room = max(burst.mean(1).max() for burst in bursts) - generator.uniform(*_ROOM_BELOW_DB) / DB_PER_UNIT
    return recoloured(np.maximum(canvas[_LEAD_FRAMES:], room - max(0, room.mean() - loudest_room)), generator)


def _bursts(mel: Floats) -> list[Floats]:
    """From each loud onset to the next onset. A clip that is loud throughout gives the stretch around its peak."""
    power_db = 10 * np.log10(np.power(10, DB_PER_UNIT / 10 * mel.astype(np.float64)).sum(1))
    starts = np.maximum(np.round(onsets_s(mel) * MEL_FPS).astype(int) - _LEAD_FRAMES, 0)
    loud = [
        mel[start:end]
        for start, end in zip(starts, [*starts[1:], len(mel)], strict=False)
        if power_db[start:][: _LEAD_FRAMES + _PEAK_FRAMES].max() > power_db.max() - _LOUD_WITHIN_DB
    ]
    return loud or [mel[max(0, power_db.argmax() - _PEAK_FRAMES // 2) :]]


def _released(burst: Floats, held_frames: int) -> Floats:
    """Faded in, as the transform's window would, and out after so many frames."""
    frames = np.arange(held_frames + _RELEASE_FRAMES)
    held_frames = min(held_frames, len(burst))
    corners = [0, _LEAD_FRAMES, held_frames, held_frames + _RELEASE_FRAMES, len(frames) + 1]
    gains_db = np.interp(frames, corners, [-16, 0, 0, -_RELEASE_DB, -DB_PER_UNIT])
    return (burst.take(frames, 0, mode="clip") + gains_db[:, None] / DB_PER_UNIT).astype(np.float32)


def _room_tone(mel: Floats, generator: np.random.Generator) -> Floats:
    quiet = np.sort(np.argsort(mel.mean(1))[: max(1, len(mel) // 3)])
    return mel[quiet.take(generator.integers(len(quiet)) + np.arange(len(mel)), mode="wrap")]

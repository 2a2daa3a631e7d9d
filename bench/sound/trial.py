"""What each measurement of sound is given."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np

from ...engines.backend import Backend
from ...engines.bundle.bundle import Bundle
from ...engines.parts.sound import SAMPLE_RATE_HZ, SoundPreset
from ...engines.runner import Runner
from ...engines.stages import Stage
from ...runtime import Foley, SoundSettings
from ...runtime.inputs.datasets.sound_clips import ClipFile
from ...runtime.inputs.video import read_audio
from ...runtime.sound.spectra import Floats
from .judging import SoundJudge

CLIP_S = 4.0
LONGEST_CLIP_S = 5.0


class LoadedOnce(Backend):
    """Another backend, whose stages are shared by the hundreds of generators that a measurement makes."""

    def __init__(self, backend: Backend) -> None:
        self.name, self.bundle, self.precision = backend.name, backend.bundle, backend.precision
        self._backend, self._load = backend, cache(backend.runner)

    def for_bundle(self, bundle: Bundle) -> Backend:
        return self._backend.for_bundle(bundle)

    def load(self, stage: Stage) -> Runner:
        return self._load(stage)

    runner = load


@dataclass(frozen=True)
class Trial:
    backend: Backend
    settings: SoundSettings
    judge: SoundJudge
    sounds: Sequence[ClipFile]
    """The clips with no pictures."""
    videos: Sequence[ClipFile]
    per_class: int
    examples: dict[str, tuple[Floats, Floats]] = field(default_factory=dict)
    """A real and a generated waveform under each title, for the picture."""

    @property
    def preset(self) -> SoundPreset:
        return self.backend.bundle.layout_as(SoundPreset)

    def runner(self, stage: str) -> Runner:
        return self.backend.runner(self.backend.bundle.stages()[stage])

    def foley(self, **changes: Any) -> Foley:
        return Foley(replace(self.settings, **changes), backend=self.backend)

    def by_class(self) -> dict[str, list[ClipFile]]:
        """Evenly spread over each class's clips, since neighbours tend to be cut from one recording."""
        groups: dict[str, list[ClipFile]] = {}
        for clip in self.sounds:
            groups.setdefault(clip.caption, []).append(clip)
        counts = {name: min(self.per_class, len(clips)) for name, clips in groups.items()}
        return {
            name: [clips[turn * len(clips) // counts[name]] for turn in range(counts[name])]
            for name, clips in groups.items()
        }


def real_sound(clip: ClipFile, longest_s: float = LONGEST_CLIP_S) -> Floats:
    waveform = read_audio(clip.path)
    assert waveform is not None
    waveform = waveform[: round(longest_s * SAMPLE_RATE_HZ)]
    return np.pad(waveform, (0, max(0, 1024 - len(waveform))))


def judged_pieces(sound: Floats) -> list[Floats]:
    """A long sound, cut to about the length of the clips that the judge learnt from."""
    return np.array_split(sound, max(1, round(len(sound) / SAMPLE_RATE_HZ / CLIP_S)))

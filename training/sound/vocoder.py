"""Training WaveGrad. The Griffin-Lim projection that makes it GLA-Grad is added only when it runs."""

import numpy as np
from torch import Tensor

from ...engines.parts.sound import HOP_SAMPLES
from ...runtime.sound.spectra import Colour, Floats
from ..loop import Phase
from .lesson import Lesson

_CROP_FRAMES, _MARGIN_FRAMES = 24, 4
_LOUDEST = 12.0
"""Digital silence lies under the mel's floor, and so beside it a whitened waveform has no bound."""


def vocoder_phase(lesson: Lesson) -> Phase:
    clips, vocoder = lesson.clips, lesson.networks["vocoder"]
    samples, count = (_CROP_FRAMES + 2 * _MARGIN_FRAMES) * HOP_SAMPLES, 32 if lesson.is_edge else 4

    def example(generator: np.random.Generator) -> tuple[Floats, Floats]:
        whole = clips.any(generator).waveform()
        start = generator.integers(max(1, len(whole) - samples))
        waveform = whole.take(range(start, start + samples), mode="wrap") * float(
            generator.choice([-1, 1]) * generator.uniform(0.5, 1.3)
        )
        mel = clips.scale.mel(waveform)
        white = Colour(clips.scale.magnitudes(mel)).removed(waveform).clip(-_LOUDEST, _LOUDEST)
        return white[_MARGIN_FRAMES * HOP_SAMPLES : -_MARGIN_FRAMES * HOP_SAMPLES], mel[_MARGIN_FRAMES:-_MARGIN_FRAMES]

    def loss(generator: np.random.Generator) -> Tensor:
        clean, mel = map(lesson.tensor, zip(*(example(generator) for _ in range(count)), strict=True))
        angles = lesson.tensor(generator.uniform(0.01, 1.5, (count, 1)))
        noise = lesson.noise(clean, generator)
        predicted = vocoder(angles.cos() * clean + angles.sin() * noise, angles.cos()[:, 0], mel)
        return ((predicted - noise) / angles.cos()).square().mean()

    rate, by_muon = (3e-3, [vocoder]) if lesson.is_edge else (2e-4, [])
    return Phase("vocoder", lesson.steps, [(vocoder, rate)], loss, 0.02, by_muon=by_muon)

"""Generating windows so that each carries on from the one before, in its latents and in its phase."""

from dataclasses import dataclass

import numpy as np

from ....engines.parts.sound import SAMPLE_RATE_HZ
from ..spectra import Floats
from .generator import WindowGenerator
from .limiter import limited
from .vocoders import NOTHING
from .windows import Window

_JOIN_SAMPLES, _END_SAMPLES = 64, 80
"""Two windows soon differ in phase, so a longer fade between them would dip."""


@dataclass(frozen=True, eq=False)
class Sound:
    """A stretch of generated sound: mono, float32 from -1 to 1. Each begins where the one before ended."""

    samples: Floats
    time_s: float
    """Of its first sample, after the first picture."""
    sample_rate_hz: int = SAMPLE_RATE_HZ


class Joiner:
    """Give it one soundtrack's windows, in order."""

    def __init__(self, generator: WindowGenerator, start_s: float = 0.0) -> None:
        self._generator, self._start_s = generator, start_s
        self._first_step, self._latents, self._waveform = 0, NOTHING, NOTHING
        self._heard = NOTHING

    def sound(self, window: Window) -> Sound:
        step_samples = self._generator.preset.step_samples
        moved_steps, start = window.first_step - self._first_step, window.kept.start - window.first_step * step_samples
        earlier, heard_earlier = (each[moved_steps * step_samples :] for each in (self._waveform, self._heard))
        if window.video is None:
            self._latents, self._waveform = NOTHING, np.zeros(start + len(window.kept), np.float32)
        else:
            random = np.random.default_rng([self._generator.settings.seed, window.first_step])
            # One step past the join is kept too, so that the two windows agree on all that they are faded over.
            past = self._latents[moved_steps:][: start // step_samples + 1]
            self._latents = self._generator.latents(window.video, window.prompts, random, past)
            mel = self._generator.decoded(self._latents)
            self._waveform = self._generator.waveform(mel, random, earlier[:start] if len(past) else NOTHING)
        self._first_step, self._heard = window.first_step, limited(self._waveform)

        samples = self._heard[start:][: len(window.kept)].copy()
        joined = min(len(samples), _JOIN_SAMPLES if window.kept.start else _END_SAMPLES)
        carried_on = np.pad(heard_earlier[start:][:joined], (0, joined))[:joined]
        samples[:joined] = carried_on + (samples[:joined] - carried_on) * np.linspace(0, 1, joined)
        if window.is_last:
            samples[-_END_SAMPLES:] *= np.linspace(1, 0, _END_SAMPLES)[-len(samples) :]
        return Sound(samples, self._start_s + window.kept.start / SAMPLE_RATE_HZ)

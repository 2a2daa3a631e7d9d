"""Generating windows so that each carries on from the one before, and keeping their sound within full scale."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ....engines.parts.sound import SAMPLE_RATE_HZ
from ..spectra import Floats
from .generator import WindowGenerator
from .vocoders import NOTHING
from .windows import Window

CEILING = 0.9
_BLOCK_SAMPLES, _RAMP_BLOCKS = 64, 16
_SMOOTHING = np.hanning(2 * _RAMP_BLOCKS + 1) / _RAMP_BLOCKS
_JOIN_SAMPLES, _END_SAMPLES = 64, 80
"""Two windows soon differ in phase, so a longer fade between them would dip."""


def limited(waveform: Floats) -> Floats:
    """The volume dips smoothly around each peak. Rounding the peaks off would be heard as crackle."""
    blocks = np.pad(waveform, (0, -len(waveform) % _BLOCK_SAMPLES)).reshape(-1, _BLOCK_SAMPLES)
    peaks = np.maximum(np.abs(blocks).max(1), CEILING)
    # A peak is held for as far as the smoothing and the interpolation reach, so that neither lets it through.
    reach = _RAMP_BLOCKS + 1
    held = sliding_window_view(np.pad(peaks, reach + _RAMP_BLOCKS, "edge"), 2 * reach + 1).max(1)
    gains = np.convolve(CEILING / held, _SMOOTHING, "valid")
    by_sample = np.interp(np.arange(len(waveform)) / _BLOCK_SAMPLES, np.arange(len(gains)), gains)
    return (waveform * by_sample).astype(np.float32)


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

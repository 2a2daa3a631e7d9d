"""From a mel spectrogram to a waveform: the mel inverter, fast Griffin-Lim, and GLA-Grad.

All take `past`, the samples with which the waveform must begin, so that its phase carries on from the window before.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from ....engines.parts.sound import HOP_SAMPLES
from ....engines.runner import Runner
from ..spectra import Colour, Floats, MelScale, with_magnitudes

Networks = Mapping[str, Runner]

NOTHING = np.zeros(0, np.float32)
INVERTER_ROUNDS = 12
"""Of Griffin-Lim, after the mel inverter. It is trained for so many."""
_MOMENTUM, _ROUNDS = 0.99, 32
_LARGEST_GAIN_DB = 60.0
_BETAS = np.array([7e-6, 1.4e-4, 2.1e-3, 2.8e-2, 0.35, 0.7])
"""WaveGrad's schedule of six steps, the quietest first."""
_PROJECTED_STEPS, _PROJECTION_ITERATIONS = 3, 16
_LARGEST_SIGMAS = 8.0
"""The network multiplies its layers by the waveform, so a peak far beyond those that it learnt on would blow up."""


def griffin_lim(magnitudes: Floats, generator: np.random.Generator, past: Floats, rounds: int = _ROUNDS) -> Floats:
    # It gives only its phases, and is too faint to weigh on the momentum.
    start = 1e-9 * generator.standard_normal(len(magnitudes) * HOP_SAMPLES, np.float32)
    return _projected(start, magnitudes, rounds, past)


def _unlearned(_: Networks, scale: MelScale, mel: Floats, generator: np.random.Generator, past: Floats) -> Floats:
    return griffin_lim(scale.magnitudes(mel), generator, past)


def _inverted(networks: Networks, scale: MelScale, mel: Floats, generator: np.random.Generator, past: Floats) -> Floats:
    gains_db = networks["mel_inverter"]({"mel": mel[None]})["bin_gains_db"][0].clip(-_LARGEST_GAIN_DB, _LARGEST_GAIN_DB)
    return griffin_lim(scale.interpolated(mel, gains_db), generator, past, INVERTER_ROUNDS)


def _gla_grad(networks: Networks, scale: MelScale, mel: Floats, generator: np.random.Generator, past: Floats) -> Floats:
    """WaveGrad's steps, of which the three noisiest end in Griffin-Lim.

    The noise has the colour of the sound, as in SpecGrad, so what is left of it is masked and loudness is kept.
    """
    magnitudes = scale.magnitudes(mel)
    colour, powers = Colour(magnitudes), np.cumprod(1 - _BETAS)

    def white() -> Floats:
        return generator.standard_normal(len(mel) * HOP_SAMPLES, np.float32)

    waveform = colour.applied(white())
    for step in reversed(range(len(_BETAS))):
        beta, power = float(_BETAS[step]), float(powers[step])
        inputs = {
            "waveform": colour.removed(waveform).clip(-_LARGEST_SIGMAS, _LARGEST_SIGMAS)[None],
            "signal_level": np.array([power**0.5], np.float32),
            "mel": mel[None],
        }
        noise = networks["vocoder"](inputs)["waveform_noise"][0].clip(-_LARGEST_SIGMAS, _LARGEST_SIGMAS)
        waveform = (waveform - beta / (1 - power) ** 0.5 * colour.applied(noise)) / (1 - beta) ** 0.5
        if step >= len(_BETAS) - _PROJECTED_STEPS:
            waveform = _projected(waveform, magnitudes, _PROJECTION_ITERATIONS, past) * float(powers[step - 1]) ** 0.5
        if step:
            waveform += float((1 - powers[step - 1]) / (1 - power) * beta) ** 0.5 * colour.applied(white())
    return waveform


def _projected(waveform: Floats, magnitudes: Floats, iterations: int, past: Floats) -> Floats:
    before = np.zeros_like(waveform)
    for _ in range(iterations):
        # The transform is linear, so the momentum may act on the waveform, which is a quarter of the spectra's size.
        waveform, before = with_magnitudes(waveform - _MOMENTUM / (1 + _MOMENTUM) * before, magnitudes), waveform
        waveform[: len(past)] = past
    return waveform


class Vocoder(NamedTuple):
    stages: tuple[str, ...]
    waveform: Callable[[Networks, MelScale, Floats, np.random.Generator, Floats], Floats]


VOCODERS = {
    "mel-inverter": Vocoder(("mel_inverter",), _inverted),
    "griffin-lim": Vocoder((), _unlearned),
    "gla-grad": Vocoder(("vocoder",), _gla_grad),
}

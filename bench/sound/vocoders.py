"""The vocoders, on the mel spectrograms of real sound."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...engines.parts.sound import HOP_SAMPLES, SAMPLE_RATE_HZ, SoundPreset
from ...engines.runner import Runner, Tensors
from ...runtime.sound.generation.generator import NOTHING
from ...runtime.sound.generation.vocoders import gla_grad, griffin_lim
from ...runtime.sound.spectra import DB_PER_UNIT, Floats, MelScale
from .trial import Trial, real_sound


class _Untrained(Runner):
    """What WaveGrad gives before any training: the best guess at the noise in a white Gaussian signal."""

    def _run(self, inputs: Tensors) -> list[NDArray[Any]]:
        return [np.sqrt(1 - np.square(inputs["signal_level"][:, None])) * inputs["waveform"]]


def measure_vocoders(trial: Trial) -> dict[str, Any]:
    preset, stages = trial.backend.bundle.layout_as(SoundPreset), trial.backend.bundle.stages()
    scale, random = MelScale(preset.mel_range_hz), np.random.default_rng(trial.settings.seed)
    vocoders: dict[str, Callable[[Floats], Floats]] = {
        "griffin-lim": lambda mel: griffin_lim(scale.magnitudes(mel), random, NOTHING)
    }
    if preset.has_vocoder:
        networks = {
            "gla-grad": trial.backend.runner(stages["vocoder"]),
            "gla-grad, untrained": _Untrained(stages["vocoder"], "fp32"),
        }
        for name, network in networks.items():
            vocoders[name] = lambda mel, network=network: gla_grad(network, mel, scale.magnitudes(mel), random, NOTHING)  # type: ignore[misc]
    clips = [clip for group in trial.by_class().values() for clip in group] + list(trial.videos)
    real = [real_sound(clip) for clip in clips]
    mels, real_verdicts, results = list(map(scale.mel, real)), trial.judge(real), {}
    for name, vocoder in vocoders.items():
        waveforms, began_s = [], time.perf_counter()
        for done, mel in enumerate(mels):
            trial.progress(f"Vocoding with {name}", done, len(mels))
            waveforms.append(vocoder(mel))
        took_s, sound_s = time.perf_counter() - began_s, sum(map(len, mels)) * HOP_SAMPLES / SAMPLE_RATE_HZ
        errors = [np.abs(scale.mel(waveform) - mel).mean() for waveform, mel in zip(waveforms, mels, strict=True)]
        results[name] = {
            "log_mel_error_db": float(DB_PER_UNIT * np.mean(errors)),
            "frechet_distance": trial.judge(waveforms).against(real_verdicts)["frechet_distance"],
            "seconds_for_8_s": 8 * took_s / sound_s,
        }
    return results

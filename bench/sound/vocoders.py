"""The vocoders, on the mel spectrograms of real sound."""

import time
from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...common.progress import tracked
from ...engines.parts.sound import FFT_SAMPLES, HOP_SAMPLES, SAMPLE_RATE_HZ
from ...engines.runner import Runner, Tensors
from ...runtime.sound.generation.vocoders import NOTHING, VOCODERS, Networks, Vocoder
from ...runtime.sound.spectra import DB_PER_UNIT, Floats, MelScale
from .judging import stft_distance
from .trial import Trial, real_sound


class _UntrainedWaveGrad(Runner):
    """What it gives before any training: the best guess at the noise in a white Gaussian signal."""

    def _run(self, inputs: Tensors) -> list[NDArray[Any]]:
        return [np.sqrt(1 - np.square(inputs["signal_level"][:, None])) * inputs["waveform"]]


class _UntrainedInverter(Runner):
    """Likewise: no gain for any bin."""

    def _run(self, inputs: Tensors) -> list[NDArray[Any]]:
        return [np.zeros((*inputs["mel"].shape[:2], FFT_SAMPLES // 2 - 1), np.float32)]


UNTRAINED: dict[str, type[Runner]] = {"vocoder": _UntrainedWaveGrad, "mel_inverter": _UntrainedInverter}


def measure_vocoders(trial: Trial) -> dict[str, Any]:
    """They take turns on each clip, so that a busy spell slows all alike."""
    scale = MelScale(trial.preset.mel_range_hz)
    clips = [clip for group in trial.by_class().values() for clip in group] + list(trial.videos)
    real, vocoders = [real_sound(clip) for clip in clips], _vocoders(trial)
    mels = list(map(scale.mel, real))
    made: defaultdict[str, list[Floats]] = defaultdict(list)
    took_s: defaultdict[str, float] = defaultdict(float)
    for done, mel in enumerate(tracked("Vocoding", mels)):
        for name, (vocoder, networks) in vocoders.items():
            random, began_s = np.random.default_rng([trial.settings.seed, done]), time.perf_counter()
            made[name].append(vocoder.waveform(networks, scale, mel, random, NOTHING))
            took_s[name] += time.perf_counter() - began_s
    sound_s, real_verdicts = sum(map(len, mels)) * HOP_SAMPLES / SAMPLE_RATE_HZ, trial.judge(real)
    return {
        name: {
            "stft_distance": float(np.mean(list(map(stft_distance, waveforms, real)))),
            "log_mel_error_db": DB_PER_UNIT
            * float(np.mean([np.abs(scale.mel(each) - mel).mean() for each, mel in zip(waveforms, mels, strict=True)])),
            "frechet_distance": trial.judge(waveforms).against(real_verdicts)["frechet_distance"],
            "seconds_for_8_s": 8 * took_s[name] / sound_s,
        }
        for name, waveforms in made.items()
    }


def _vocoders(trial: Trial) -> dict[str, tuple[Vocoder, Networks]]:
    """Those that the bundle has, and each that has a network once more, untrained."""
    stages = trial.backend.bundle.stages()
    found: dict[str, tuple[Vocoder, Networks]] = {}
    for name, vocoder in VOCODERS.items():
        if stages.keys() >= set(vocoder.stages):
            found[name] = vocoder, {stage: trial.runner(stage) for stage in vocoder.stages}
            if untrained := {stage: UNTRAINED[stage](stages[stage], "fp32") for stage in vocoder.stages}:
                found[f"{name}, untrained"] = vocoder, untrained
    return found

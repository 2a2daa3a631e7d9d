"""Measuring what other graphs or engines do to generated sound, against FP32 at the same seed."""

import itertools
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from ...common.errors import SemlinkError
from ...engines.backends.cpu.backend import CpuBackend
from ...engines.bundle.bundle import Bundle
from ...engines.parts.sound import SoundPreset
from ...engines.runner import Runner
from ...runtime.sound.generation.generator import WindowGenerator
from ...runtime.sound.generation.vocoders import VOCODERS
from ...runtime.sound.settings import SoundSettings
from ...runtime.sound.spectra import DB_PER_UNIT, Floats
from ...runtime.sound.video import FrameSampler
from ..footage import Pictures
from ..gate import NOT_FINITE_COST
from ..trials import GivenRunners

PROMPTS = ("a dog barks", "a car engine", "rain falls", "a drumstick hits wood", "")
_MEL_STAGES = ("video_encoder", "text_encoder", "mixer", "unet", "alignment_gradient", "mel_decoder")
_VOCODERS = {stage: name for name, vocoder in VOCODERS.items() for stage in vocoder.stages}


class _NotFiniteError(Exception):
    pass


def generating_stages(bundle: Bundle) -> list[str]:
    """The others serve only evaluation."""
    return [name for name in (*_MEL_STAGES, *_VOCODERS) if name in bundle.layout.stages]


def trial_clips(preset: SoundPreset, pictures: Pictures) -> NDArray[np.uint8]:
    """The shortest window of frames for each prompt, from the start of the video. A short one plays to and fro."""
    count = len(PROMPTS) * preset.window_lengths(preset.window_steps[0])["video_frames"]
    sampler, pictures = FrameSampler(preset.video_fps, preset.frame_shape, blends=True), iter(pictures)
    if (first := next(pictures, None)) is None:
        raise SemlinkError("Sound is tried on real frames, and there are none. Give --data a video or a stereo source.")
    sampled = (sampler.push(image, time_s - first[1]) for image, time_s in itertools.chain([first], pictures))
    frames = list(itertools.islice(itertools.chain.from_iterable(sampled), count))
    played = np.stack(list(itertools.islice(itertools.cycle(frames + frames[-2:0:-1]), count)))
    return played.reshape(len(PROMPTS), -1, *played.shape[1:])


class _FiniteRunner(Runner):
    """Stops a sampling loop at the first step that overflows, which clipping could otherwise hide."""

    def __init__(self, inner: Runner) -> None:
        super().__init__(inner.stage, inner.precision)
        self._inner = inner

    def _run(self, inputs: Mapping[str, NDArray[np.generic]]) -> list[NDArray[np.generic]]:
        outputs = list(self._inner(inputs).values())
        if not all(np.isfinite(output).all() for output in outputs):
            raise _NotFiniteError
        return outputs


class SoundChange:
    def __init__(self, bundle: Bundle, clips: NDArray[np.uint8]) -> None:
        self._bundle, self._clips = bundle, clips
        fp32, stages = CpuBackend(bundle, "fp32"), bundle.stages("transmitter", "receiver")
        self._fp32 = {name: fp32.runner(stages[name]) for name in generating_stages(bundle)}
        try:
            self._mels = self._generated(self._fp32)
            self._heard = {stage: self._vocoded(self._fp32, stage) for stage in _VOCODERS if stage in stages}
        except _NotFiniteError:
            raise SemlinkError(f"The sound of {bundle.folder} is not finite even in FP32. Train it again.") from None

    def cost_db(self, candidates: Mapping[str, Runner]) -> float:
        """The mean absolute change of the log-mel, when these stages take the place of the FP32 ones.

        The worse vocoder's share is measured on FP32's mel and added, since another mel would give it other phases too.
        """
        runners, cost_db = {**self._fp32, **candidates}, 0.0
        try:
            if candidates.keys() - _VOCODERS.keys():
                cost_db += _change_db(self._generated(runners), self._mels)
            vocoders = candidates.keys() & _VOCODERS.keys()
            cost_db += max(
                (_change_db(self._vocoded(runners, each), self._heard[each]) for each in vocoders), default=0
            )
        except _NotFiniteError:
            return NOT_FINITE_COST
        return cost_db

    def _generator(self, runners: Mapping[str, Runner], vocoder: str | None = None) -> WindowGenerator:
        finite = {name: _FiniteRunner(runner) for name, runner in runners.items()}
        return WindowGenerator(GivenRunners(self._bundle, finite), SoundSettings(vocoder=vocoder))

    def _generated(self, runners: Mapping[str, Runner]) -> Floats:
        generator, encoder = self._generator(runners), _FiniteRunner(runners["video_encoder"])
        return np.stack(
            [
                generator.mel(encoder({"frames": clip[None]})["video_features"][0], prompt, np.random.default_rng(seed))
                for seed, (clip, prompt) in enumerate(zip(self._clips, PROMPTS, strict=True))
            ]
        )

    def _vocoded(self, runners: Mapping[str, Runner], stage: str) -> Floats:
        generator = self._generator(runners, _VOCODERS[stage])
        waveforms = (generator.waveform(mel, np.random.default_rng(seed)) for seed, mel in enumerate(self._mels))
        return np.stack(list(map(generator.scale.mel, waveforms)))


def _change_db(mels: Floats, reference: Floats) -> float:
    return DB_PER_UNIT * float(np.abs(mels - reference).mean())

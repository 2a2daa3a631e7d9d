"""Gating a bundle's sound by what other graphs do to generated sound, against FP32 at the same seed."""

import itertools
import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ...common.errors import SemlinkError
from ...common.progress import progress
from ...engines.parts.sound import SoundPreset
from ...engines.runner import Runner
from ...engines.stages import GraphKind, Precision, Stage
from ...runtime.sound.generation.generator import WindowGenerator
from ...runtime.sound.generation.vocoders import VOCODERS
from ...runtime.sound.settings import SoundSettings
from ...runtime.sound.spectra import DB_PER_UNIT, Floats
from ...runtime.sound.video import FrameSampler
from ..gate import NOT_FINITE_COST, Gate
from ..graphs.layers import Range
from ..ranges import WatchingRunner
from ..trials import GivenRunners, Pictures, Trials

PROMPTS = ("a dog barks", "a car engine", "rain falls", "a drumstick hits wood", "")
_MEL_STAGES = ("video_encoder", "text_encoder", "mixer", "unet", "alignment_gradient", "mel_decoder")
_VOCODERS = {stage: name for name, vocoder in VOCODERS.items() for stage in vocoder.stages}
_GENERATING_STAGES = (*_MEL_STAGES, *_VOCODERS)
"""The others serve only evaluation."""
_CONVOLVING_STAGES = ("video_encoder", "mel_inverter")
"""Their ranges are fixed at calibration, as those of the link's networks are. The others' change with the noise."""
_INT8_STAGES = ("unet", "vocoder", *_CONVOLVING_STAGES)
"""They take nearly all of a window's time."""
_FP32_STAGES = {
    "text_encoder": "it runs once a prompt, and T5 overflows in FP16",
    "alignment_gradient": "small gradients vanish in FP16",
}
_MAX_GROUPS, _MAX_FULL_SIZE_GROUPS = 8, 4
SOUND_INT8_LIMIT_DB = 1.0


def _trial_clips(preset: SoundPreset, pictures: Pictures) -> NDArray[np.uint8]:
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
            raise FloatingPointError
        return outputs


class SoundTrials(Trials):
    """The full-size presets read no pictures, since one window takes a CPU many minutes."""

    unit, measure = "dB of log-mel", "dB of log-mel changed"
    stage_limits: Mapping[Precision, float] = {"int8": SOUND_INT8_LIMIT_DB, "fp16": 0.2}
    whole_limits: Mapping[Precision, float] = {"int8": 3.0, "fp16": 0.6, "fp32": 0.2}
    range_percentile = 100
    """Every step of sampling has ranges of its own."""

    @property
    def frames(self) -> int:
        return math.prod(self._clips.shape[:2]) if self._can_generate else 0

    @property
    def compared_stages(self) -> Collection[str]:
        if self.footage.pictures is None or not self._can_generate:
            return ()
        return [name for name in self.bundle.stages(*self.bundle.declared_sides) if name in _GENERATING_STAGES]

    def reason_not_to_try(self, stage: str, kind: GraphKind) -> str | None:
        if stage in _FP32_STAGES or kind == "fp16":
            return _FP32_STAGES.get(stage)
        if stage not in _GENERATING_STAGES:
            return "only evaluation runs it"
        if stage not in _INT8_STAGES:
            return "it takes little of a window's time"
        if not self._can_generate or self.bundle.data_folder(stage, "fp32"):
            return "INT8 must be tried in real generation, which takes too long at this size"
        return None

    def reason_not_to_keep(self, gate: Gate, kind: GraphKind) -> str | None:
        report = gate.reports[kind]
        is_wide = len(report.wider_layers) == report.layers or (kind != "fp16" and gate.precision(kind) != "int8")
        return "most of its weights cost too much" if is_wide else None

    def watchers(self, method: str) -> dict[str, WatchingRunner]:
        return {
            name: WatchingRunner(
                stage, self.bundle.graph(name, "fp32"), method, layer_inputs_only=name not in _CONVOLVING_STAGES
            )
            for name, stage in self.bundle.stages().items()
            if not self.reason_not_to_try(name, "int8-tensorrt")
        }

    def watch(self, watchers: Mapping[str, WatchingRunner]) -> None:
        for name, watcher in watchers.items():
            progress(f"Measuring the ranges of {name}")
            self.stage_cost(watcher)

    def gate(self, stage: Stage, ranges: Mapping[str, Range]) -> Gate:
        gate, max_groups = super().gate(stage, ranges), _MAX_GROUPS if self._can_generate else _MAX_FULL_SIZE_GROUPS
        maker = replace(gate.maker, has_attention=True, is_dynamic=stage.name not in _CONVOLVING_STAGES)
        return replace(gate, maker=maker, max_groups=max_groups, ranks_on_reference=True)

    def cost(self, candidates: Mapping[str, Runner]) -> float:
        """The mean absolute change of the log-mel, when these stages take the place of the FP32 ones.

        The worse vocoder's share is measured on FP32's mel and added, since another mel would give it other phases too.
        """
        runners, cost_db, (mels, heard) = self.fp32 | candidates, 0.0, self._expected
        try:
            if candidates.keys() - _VOCODERS.keys():
                cost_db += _change_db(self._generated(runners), mels)
            vocoders = candidates.keys() & _VOCODERS.keys()
            cost_db += max(
                (_change_db(self._vocoded(runners, each, mels), heard[each]) for each in vocoders), default=0
            )
        except FloatingPointError:
            return NOT_FINITE_COST
        return cost_db

    @property
    def _can_generate(self) -> bool:
        return self.bundle.manifest.preset == "edge"

    @cached_property
    def _clips(self) -> NDArray[np.uint8]:
        return _trial_clips(self.bundle.layout_as(SoundPreset), self.footage.pictures or ())

    @cached_property
    def _expected(self) -> tuple[Floats, dict[str, Floats]]:
        """FP32's mels, and what is heard of those through each vocoder's stage."""
        try:
            mels = self._generated(self.fp32)
            return mels, {stage: self._vocoded(self.fp32, stage, mels) for stage in _VOCODERS if stage in self.fp32}
        except FloatingPointError:
            raise SemlinkError(
                f"The sound of {self.bundle.folder} is not finite even in FP32. Train it again."
            ) from None

    def _generator(self, runners: Mapping[str, Runner], vocoder: str | None = None) -> WindowGenerator:
        finite = {name: _FiniteRunner(runner) for name, runner in runners.items()}
        return WindowGenerator(GivenRunners(self.bundle, finite), SoundSettings(vocoder=vocoder))

    def _generated(self, runners: Mapping[str, Runner]) -> Floats:
        generator, encoder = self._generator(runners), _FiniteRunner(runners["video_encoder"])
        return np.stack(
            [
                generator.mel(encoder({"frames": clip[None]})["video_features"][0], prompt, np.random.default_rng(seed))
                for seed, (clip, prompt) in enumerate(zip(self._clips, PROMPTS, strict=True))
            ]
        )

    def _vocoded(self, runners: Mapping[str, Runner], stage: str, mels: Floats) -> Floats:
        generator = self._generator(runners, _VOCODERS[stage])
        waveforms = (generator.waveform(mel, np.random.default_rng(seed)) for seed, mel in enumerate(mels))
        return np.stack(list(map(generator.scale.mel, waveforms)))


def _change_db(mels: Floats, reference: Floats) -> float:
    return DB_PER_UNIT * float(np.abs(mels - reference).mean())

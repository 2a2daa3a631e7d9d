"""One window of sound, from video features and text."""

import logging
from collections.abc import Sequence
from dataclasses import asdict

import numpy as np

from ....common.errors import SemlinkError
from ....engines.backend import Backend
from ....engines.parts.sound import SAMPLE_RATE_HZ, Schedule, SoundManifest, SoundPreset
from ..settings import SoundSettings
from ..spectra import Floats, MelScale
from ..text.known import KnownSounds
from ..text.prompts import TextFeatures, fitted_prompt
from .sampling import SAMPLERS, Branch, guidance_branches, guided_noise
from .vocoders import NOTHING, VOCODERS

_log = logging.getLogger(__name__)


class WindowGenerator:
    """`video` is [frames, feature width], with as many frames as `SoundPreset.window_lengths` gives for a window."""

    def __init__(self, backend: Backend, settings: SoundSettings) -> None:
        self._backend, self.preset = backend, backend.bundle.layout_as(SoundPreset)
        self.settings = settings.completed(self.preset, backend.bundle.manifest.user_stages)
        self.scale = MelScale(self.preset.mel_range_hz)
        self._schedule, self._text = Schedule(self.preset.schedule), TextFeatures(backend)
        names = ["mixer", "unet", "mel_decoder"]
        names += ["alignment_gradient"] if self.settings.alignment_weight else []
        self._vocoder = VOCODERS[str(self.settings.vocoder)]
        names += self._vocoder.stages
        stages = backend.bundle.stages("receiver")
        self.runners = {name: backend.runner(stages[name]) for name in names}
        self.runners |= {"text_encoder": self._text.encoder} if self._text.encoder else {}
        assert isinstance(backend.bundle.manifest, SoundManifest)
        self.known = KnownSounds(backend.bundle.manifest.known_sounds, self._text)
        self.negative_prompt = fitted_prompt(settings.negative, self.preset)
        self.known.check(self.negative_prompt)
        self._negative = self._text.of(self.negative_prompt)
        if backend.bundle.manifest.untrained:
            _log.warning("The sound has untrained weights. Its times are real, and it is only noise.")

    def provenance(self) -> dict[str, object]:
        """What really runs."""
        return {
            "preset": self.preset.name,
            "untrained": self._backend.bundle.manifest.untrained,
            "backend": self._backend.name,
            "precision": self._backend.precision,
            "stage_precisions": {name: runner.precision for name, runner in self.runners.items()},
            "settings": asdict(self.settings),
        }

    def mel(self, video: Floats, prompt: str, generator: np.random.Generator) -> Floats:
        return self.decoded(self.latents(video, [prompt] * len(video), generator))

    def latents(
        self, video: Floats, prompts: Sequence[str], generator: np.random.Generator, past: Floats = NOTHING
    ) -> Floats:
        """Return [steps, channels] that begin with `past`. There is one prompt for each frame."""
        settings, unet = self.settings, self.runners["unet"]
        branches = self._branches(video, np.stack(list(map(self._text.of, prompts))))
        context, weights = self._context(video, branches), [branch.weight for branch in branches]
        pull = (settings.alignment_weight or 0.0) if video.any() else 0.0
        steps = 8 * round(len(video) / self.preset.video_fps * SAMPLE_RATE_HZ / self.preset.step_samples / 8)
        start = generator.standard_normal((1, steps, self.preset.latent_channels), np.float32)
        past = past.reshape(-1, self.preset.latent_channels)

        def predict(latents: Floats, time: float) -> Floats:
            signal, spread = self._schedule.levels(time)
            latents = latents.copy()
            latents[0, : len(past)] = signal * past + spread * start[0, : len(past)]
            times = np.full(len(context), time, np.float32)
            noises = unet({"latents": latents.repeat(len(context), 0), "time": times, "context": context})["noise"]
            if not pull:
                return guided_noise(noises, weights)
            inputs = {"latents": latents, "time": times[:1], "video_features": video[None]}
            return guided_noise(noises, weights, self.runners["alignment_gradient"](inputs)["gradient"], pull * spread)

        latents = SAMPLERS[settings.sampler](self._schedule, predict, start, settings.steps or 1)[0]
        latents[: len(past)] = past
        return latents

    def decoded(self, latents: Floats) -> Floats:
        return np.clip(_finite(self.runners["mel_decoder"]({"latents": latents[None]})["mel"][0]), 0, 1)

    def waveform(self, mel: Floats, generator: np.random.Generator, past: Floats = NOTHING) -> Floats:
        return _finite(self._vocoder.waveform(self.runners, self.scale, mel, generator, past))

    def _branches(self, video: Floats, text: Floats) -> list[Branch]:
        settings = self.settings
        conditions = video, text, np.broadcast_to(self._negative, text.shape)
        weights = settings.weight or 0.0, settings.negative_weight or 0.0
        # With no prompt the video is all that there is to follow, so it steers as hard as a prompt would.
        video_weight = (settings.video_weight or 0.0) if text.any() else weights[0]
        return guidance_branches(*conditions, *weights, None if settings.guidance == "double" else video_weight)

    def _context(self, video: Floats, branches: Sequence[Branch]) -> Floats:
        """The unconditional one first. Where the prompt changes within the window, each frame has its own."""
        contexts = np.zeros((1 + len(branches), len(video), self.preset.context_width), np.float32)
        nothing = np.zeros_like(video)
        for context, branch in zip(contexts, [Branch(nothing, nothing, 0.0), *branches], strict=True):
            for text in {row.tobytes(): row for row in branch.text}.values():
                mixed = self.runners["mixer"]({"video_features": branch.video[None], "text_features": text[None]})
                np.copyto(context, mixed["context"][0], where=(branch.text == text).all(1, keepdims=True))
        if self.settings.unconditional == "zeros":
            contexts[0] = 0
        return contexts


def _finite(values: Floats) -> Floats:
    if not np.isfinite(values).all():
        raise SemlinkError("The generated sound is not finite. Use a wider --precision, or smaller guidance weights.")
    return values

"""The stages of each sound preset, and the sizes and rates that they work at.

Time is the second axis of every tensor. A mel spectrogram is in Diff-Foley's scale: 0 is -80 dB and 1 is +20 dB.
Features have unit length, and zeros in their place mean that there is no such condition.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from pydantic import Field

from ..stages import Stage, TensorSpec
from .part import Layout, Lengths, Manifest, Part, WeightsId

SoundPresetName = Literal["edge", "paper", "diff-foley"]
ScheduleName = Literal["cosine", "stable-diffusion"]

SAMPLE_RATE_HZ = 16_000
FFT_SAMPLES, HOP_SAMPLES = 1024, 256
MEL_BANDS = 128
PROMPT_TOKENS = 64
LAST_TIME = 999
MAX_BRANCHES = 4
"""Compositional guidance runs the UNet with no condition, the video, the prompt and the negative prompt."""
VOCABULARY = "vocabulary.npz"
TOKENIZER = "tokenizer.json"
_BATCHED_STAGES = ("mixer", "unet")
_USUAL_BRANCHES = 2


class Schedule:
    """How much noise a diffusion model expects at each time."""

    def __init__(self, name: ScheduleName) -> None:
        self.is_cosine = name == "cosine"
        if self.is_cosine:
            self._log_signal = np.log(np.cos(np.pi / 2 * np.linspace(0.01, 0.99, LAST_TIME + 1)))
        else:
            self._log_signal = 0.5 * np.cumsum(np.log1p(-(np.linspace(0.00085**0.5, 0.012**0.5, LAST_TIME + 1) ** 2)))

    def levels(self, time: float) -> tuple[float, float]:
        """The signal's and the noise's amplitude, whose squares add up to 1."""
        log_signal = np.interp(time, range(LAST_TIME + 1), self._log_signal)
        return float(np.exp(log_signal)), float(np.sqrt(-np.expm1(2 * log_signal)))


class SoundManifest(Manifest):
    """Its `weights_id` names every sound network."""

    part: str = "sound"
    preset: SoundPresetName
    features_id: WeightsId
    """Names the video encoder's weights, which are all that a stream's features depend on."""
    has_mel_inverter: bool = False
    """The full-size presets have none, nor have bundles from before 0.3."""
    agent_attention: bool = False
    embedded_classifier: bool = False
    text_model: str | None = None
    """Where the text encoder of `paper` came from."""
    sounds: dict[str, list[str]] = Field(default_factory=dict)
    """The sounds that a prompt can ask for, each with other wordings of it. Empty if the weights state none."""

    @property
    def known_sounds(self) -> dict[str, list[str]]:
        """A user's own graph may know others."""
        return self.sounds if {"text_encoder", "mixer", "unet"}.isdisjoint(self.user_stages) else {}


@dataclass(frozen=True)
class SoundPreset(Layout):
    name: SoundPresetName
    video_fps: float
    frame_shape: tuple[int, int]
    """The rows and columns that every frame is squashed to."""
    video_chunk_frames: int
    video_margin_frames: int
    """The video encoder runs on chunks, each with so many frames of its neighbours on either side."""
    feature_width: int
    context_width: int
    latent_channels: int
    step_mel_frames: int
    """The mel frames in one step of the latents."""
    window_steps: tuple[int, int]
    """The shortest and the longest window. Every window is a multiple of 8 steps."""
    mel_range_hz: tuple[float, float]
    schedule: ScheduleName
    has_mel_inverter: bool = False

    @property
    def has_text(self) -> bool:
        return self.name != "diff-foley"

    @property
    def step_samples(self) -> int:
        return self.step_mel_frames * HOP_SAMPLES

    @property
    def shares_weights(self) -> bool:
        """A full-size checkpoint is in FP32, and too large to read for one stage."""
        return self.name == "edge"

    def usual_lengths(self, stage: Stage, pairs: int, size: tuple[int, int]) -> Lengths:
        """The longest window, or one chunk of video. Neither the views' size nor their count has a say."""
        if stage.name == "video_encoder":
            return self.length_limits(stage, pairs, size)[0]
        return self.window_lengths(self.window_steps[1], _USUAL_BRANCHES if stage.name in _BATCHED_STAGES else 1)

    def length_limits(self, stage: Stage, pairs: int, largest_size: tuple[int, int]) -> tuple[Lengths, Lengths]:
        shortest = self.window_lengths(self.window_steps[0])
        if stage.name == "video_encoder":
            shortest["video_frames"] = self.video_chunk_frames + 2 * self.video_margin_frames
        return shortest, self.window_lengths(self.window_steps[1], MAX_BRANCHES if stage.name in _BATCHED_STAGES else 1)

    def window_lengths(self, steps: int, batch: int = 1) -> dict[str, int]:
        """The length of every named axis, for a window of so many steps."""
        samples = steps * self.step_samples
        return {
            "batch": batch,
            "video_frames": int(samples * self.video_fps / SAMPLE_RATE_HZ),
            "steps": steps,
            "mel_frames": steps * self.step_mel_frames,
            "audio_frames": steps if self.name == "edge" else steps // 2,
            "samples": samples,
        }

    @property
    def stages(self) -> dict[str, Stage]:
        """In an order in which each finds its inputs. Generation leaves out the three that only evaluation needs."""
        frames = TensorSpec("frames", ("batch", "video_frames", *self.frame_shape, 3), "uint8")
        video = TensorSpec("video_features", ("batch", "video_frames", self.feature_width))
        tokens = TensorSpec("tokens", ("batch", PROMPT_TOKENS), "int32")
        token_mask = TensorSpec("token_mask", ("batch", PROMPT_TOKENS))
        text = TensorSpec("text_features", ("batch", self.feature_width))
        context = TensorSpec("context", ("batch", "video_frames", self.context_width))
        latents, noise, gradient, encoded = (
            TensorSpec(name, ("batch", "steps", self.latent_channels))
            for name in ("latents", "noise", "gradient", "encoded_latents")
        )
        # From 0 for clean latents to 999 for noise, and not always whole.
        time = TensorSpec("time", ("batch",))
        aligned = TensorSpec("aligned", ("batch",))
        mel = TensorSpec("mel", ("batch", "mel_frames", MEL_BANDS))
        audio = TensorSpec("audio_features", ("batch", "audio_frames", self.feature_width))
        waveform, waveform_noise = (TensorSpec(name, ("batch", "samples")) for name in ("waveform", "waveform_noise"))
        bin_gains = TensorSpec("bin_gains_db", ("batch", "mel_frames", FFT_SAMPLES // 2 - 1))
        signal_level = TensorSpec("signal_level", ("batch",))
        stages = [
            Stage("video_encoder", "transmitter", (frames,), (video,)),
            Stage("text_encoder", "receiver", (tokens, token_mask), (text,)),
            Stage("mixer", "receiver", (video, text) if self.has_text else (video,), (context,)),
            Stage("unet", "receiver", (latents, time, context), (noise,), has_brief_layers=self.name == "edge"),
            Stage("alignment_gradient", "receiver", (latents, time, video), (gradient,), fp32_tolerance=1e-5),
            Stage("mel_decoder", "receiver", (latents,), (mel,)),
            Stage("mel_inverter", "receiver", (mel,), (bin_gains,)),
            Stage("vocoder", "receiver", (waveform, signal_level, mel), (waveform_noise,)),
            Stage("audio_encoder", "receiver", (mel,), (audio,)),
            Stage("mel_encoder", "receiver", (mel,), (encoded,)),
            Stage("alignment", "receiver", (latents, time, video), (aligned,)),
        ]
        has_vocoder = self.name != "diff-foley"
        present = {"text_encoder": self.has_text, "mel_inverter": self.has_mel_inverter, "vocoder": has_vocoder}
        return {stage.name: stage for stage in stages if present.get(stage.name, True)}


def _full_size(name: SoundPresetName) -> SoundPreset:
    """A step of its latents is one column of Stable Diffusion's: 4 channels of 16 rows."""
    return SoundPreset(name, 4.0, (224, 224), 32, 0, 512, 768, 64, 8, (64, 64), (125.0, 7600.0), "stable-diffusion")


EDGE_SOUND = SoundPreset(
    name="edge",
    video_fps=15.625,
    frame_shape=(64, 96),
    video_chunk_frames=4,
    video_margin_frames=5,
    feature_width=64,
    context_width=128,
    latent_channels=128,
    step_mel_frames=4,
    window_steps=(16, 128),
    mel_range_hz=(0.0, 8000.0),
    schedule="cosine",
    has_mel_inverter=True,
)
"""One video frame for each step. Its bands reach down to 0 Hz, since much of an engine's sound lies under 125."""
SOUND_PRESETS: dict[str, SoundPreset] = {
    "edge": EDGE_SOUND,
    "paper": _full_size("paper"),
    "diff-foley": _full_size("diff-foley"),
}
_TENSOR_NOTES = {
    "frames": "RGB, 0 to 255, at the preset's frame rate.",
    "video_features": "Of unit length for each frame. Zeros mean no video.",
    "tokens": "The prompt's rows in the vocabulary.",
    "token_mask": "1 for a token, and 0 for padding.",
    "text_features": "Of unit length. Zeros mean no prompt.",
    "context": "What the UNet attends to, in no unit.",
    "latents": "Of about unit variance. They are noised, except for the mel decoder.",
    "time": "From 0 for clean latents to 999 for noise, and not always whole.",
    "noise": "The noise in the latents, of about unit variance.",
    "gradient": "Of the logarithm of `aligned`, by the latents.",
    "mel": "A log-mel spectrogram of 16 kHz sound, one frame each 256 samples. 0 is -80 dB and 1 is +20 dB.",
    "bin_gains_db": "What to add to each bin of 15.625 Hz, from the first up, after interpolating the mel's bands.",
    "waveform": "Noised samples with the sound's colour divided out, of about unit variance, -8 to 8.",
    "signal_level": "The square root of the signal's share of the waveform's power, 0 to 1.",
    "waveform_noise": "The white noise in the waveform, of about unit variance.",
    "audio_features": "Of unit length for each frame.",
    "encoded_latents": "Clean latents, of about unit variance.",
    "aligned": "The chance that sound and video belong together, 0 to 1.",
}
SOUND = Part(
    "sound",
    "sound",
    lambda manifest: replace(SOUND_PRESETS[manifest.preset], has_mel_inverter=manifest.has_mel_inverter),
    SoundManifest,
    tables={VOCABULARY: ("receiver",), TOKENIZER: ("receiver",)},
    stream_weights=("features_id", "another video encoder"),
    tensor_notes=_TENSOR_NOTES,
    unshipped={name: preset for name, preset in SOUND_PRESETS.items() if preset is not EDGE_SOUND},
    own_size="one call of each sound stage, on one chunk of video or on the longest window with two guidance branches",
)

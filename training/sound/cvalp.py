"""Contrastive video-audio-language pretraining: the paper's equations 1 to 5, with audio at the centre."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ...models.sound.layers import unit_length
from ...models.sound.mixers import SEMANTIC_WEIGHT, TEMPORAL_WEIGHT
from ..loop import Phase
from .data.clips import Crop
from .data.wordings import paraphrase
from .lesson import Lesson

TextFeatures = Callable[[Sequence[str], np.random.Generator], Tensor]

_TEMPERATURE = 0.1
_SOUNDS, _VIDEOS = 24, 5
_ONSET_WEIGHT = 12.0
"""Not in the paper. With minutes of video and not weeks, contrast alone finds the timing too slowly."""


def contrast(first: Tensor, second: Tensor, kinds: Sequence[Hashable] | None = None) -> Tensor:
    """Equation 1 both ways, over the last axis but one. Two pairs of one kind are not held against each other."""
    logits = first @ second.transpose(-1, -2) / _TEMPERATURE
    if kinds is not None:
        alike = [
            [one == other and row != column for column, other in enumerate(kinds)] for row, one in enumerate(kinds)
        ]
        logits = logits.masked_fill(torch.tensor(alike, device=logits.device), -torch.inf)
    return -(logits.log_softmax(-1) + logits.log_softmax(-2)).diagonal(0, -2, -1).mean() / 2


def cvalp_phase(
    lesson: Lesson,
    text_features: TextFeatures,
    text_head: nn.Module,
    onset_head: nn.Module,
    finish: Callable[[], None] = lambda: None,
) -> Phase:
    clips, preset = lesson.clips, lesson.clips.preset
    video_encoder, audio_encoder = lesson.networks["video_encoder"], lesson.networks["audio_encoder"]
    lengths = preset.window_lengths(40 if lesson.is_edge else 32)

    def onset_target(crop: Crop) -> np.ndarray:
        apart_frames = (crop.clip.onsets_s[:, None] - crop.start_s) * preset.video_fps - np.arange(
            lengths["video_frames"]
        )
        return np.exp(-0.5 * np.square(apart_frames / 0.8)).max(0, initial=0)

    def loss(generator: np.random.Generator) -> Tensor:
        videos = [clips.video_crop(generator, lengths["mel_frames"]) for _ in range(_VIDEOS if clips.videos else 0)]
        crops = videos + [clips.crop(generator, lengths["mel_frames"]) for _ in range(_SOUNDS)]
        audio = audio_encoder(lesson.tensor([crop.mel for crop in crops]))
        pooled, total = unit_length(audio.mean(1)), 0 * audio.sum()
        if captioned := [index for index, crop in enumerate(crops) if crop.caption]:
            captions = [crops[index].caption for index in captioned]
            text = text_features([paraphrase(caption, generator) for caption in captions], generator)
            total = total + contrast(pooled[captioned], text, captions)
        if videos:
            frames = [clips.frames(crop.clip, crop.start_s, lengths["video_frames"], generator) for crop in videos]
            video = video_encoder(lesson.tensor(frames))
            semantic = contrast(pooled[: len(videos)], unit_length(video.mean(1)), [crop.clip for crop in videos])
            temporal = contrast(audio[: len(videos)], video)
            onset_logits = onset_head(preset.feature_width**0.5 * video)[..., 0]
            onsets = functional.binary_cross_entropy_with_logits(
                onset_logits, lesson.tensor(list(map(onset_target, videos)))
            )
            total = total + SEMANTIC_WEIGHT * semantic + TEMPORAL_WEIGHT * temporal + _ONSET_WEIGHT * onsets
        return total

    rate = 4e-3 if lesson.is_edge else 1e-4
    parts = [(audio_encoder, rate), (text_head, 1e-3)]
    parts += [(video_encoder, rate), (onset_head, rate)] if clips.videos else []
    by_muon = [video_encoder, audio_encoder] if lesson.is_edge else []
    return Phase("CVALP", lesson.steps, parts, loss, weight_decay=0.1, finish=finish, by_muon=by_muon)

"""Contrastive video-audio-language pretraining: the paper's equations 1 to 5, with audio at the centre."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ...models.sound.edge.encoders import WordTable
from ...models.sound.layers import unit_length
from ...models.sound.mixers import SEMANTIC_WEIGHT, TEMPORAL_WEIGHT
from ...runtime.sound.text.prompts import Vocabulary, words_of
from ..loop import Phase
from .data.clips import Crop
from .data.wordings import known_words, paraphrase
from .distil import WordTeacher
from .lesson import Lesson

TextFeatures = Callable[[Sequence[str], np.random.Generator], Tensor]

_TEMPERATURE = 0.1
_MEANING_BLUR, _STRAY_WORD_CHANCE = 1.5, 0.3
_SOUNDS, _VIDEOS = 24, 5
_ONSET_WEIGHT = 12.0
"""Not in the paper. With minutes of video and not weeks, contrast alone finds the timing too slowly."""


def contrast(first: Tensor, second: Tensor, kinds: Sequence[Hashable] | None = None) -> Tensor:
    """Equation 1 both ways, over the last axis but one. Two pairs of one kind are not held against each other."""
    logits = first @ second.transpose(-1, -2) / _TEMPERATURE
    if kinds is not None:
        alike = np.array([[one == other for other in kinds] for one in kinds]) & ~np.eye(len(kinds), dtype=bool)
        logits = logits.masked_fill(torch.tensor(alike, device=logits.device), -torch.inf)
    return -(logits.log_softmax(-1) + logits.log_softmax(-2)).diagonal(0, -2, -1).mean() / 2


def cvalp_phases(lesson: Lesson) -> list[Phase]:
    """It adds the parts that only training needs to those that a stopped run saves."""
    encoder, width = lesson.networks["text_encoder"], lesson.clips.preset.feature_width
    onset_head = lesson.learning["onset_head"] = nn.Linear(width, 1).to(lesson.request.device)
    nn.init.constant_(onset_head.bias, -2.0)
    if not isinstance(encoder, WordTable):
        tokeniser, projection = lesson.tokeniser(), encoder.get_submodule("projection")
        return [_phase(lesson, lambda texts, _: encoder(*lesson.tokens(list(map(tokeniser, texts)))), projection)]

    for stage in ("video_encoder", "audio_encoder"):
        lesson.request.placed(lesson.networks[stage])
    said = [" ".join([clip.file.caption, *(name for _, name in clip.file.events)]) for clip in lesson.clips.all]
    wanted = [*known_words(), *words_of(" ".join(said))]
    teacher = WordTeacher(lesson.request.recipe["text_model"], wanted, width)
    lesson.learning["teacher"] = teacher.to(lesson.request.device)
    vocabulary = Vocabulary(teacher.word_keys.numpy())

    def text_features(texts: Sequence[str], generator: np.random.Generator) -> Tensor:
        # Words picked at random teach it that most words say nothing about a sound.
        strays = generator.integers(len(teacher.word_keys), size=(len(texts), 2)).tolist()
        prompts = [
            vocabulary(text) + stray[: generator.binomial(2, _STRAY_WORD_CHANCE)]
            for text, stray in zip(texts, strays, strict=True)
        ]
        tokens, mask = lesson.tokens(prompts)
        return teacher(tokens, mask, _MEANING_BLUR * lesson.noise(teacher.meanings[tokens], generator))

    return [replace(_phase(lesson, text_features, teacher), finish=lambda: teacher.fill(encoder))]


def _phase(lesson: Lesson, text_features: TextFeatures, text_head: nn.Module) -> Phase:
    clips, preset, onset_head = lesson.clips, lesson.clips.preset, lesson.learning["onset_head"]
    video_encoder, audio_encoder = lesson.networks["video_encoder"], lesson.networks["audio_encoder"]
    lengths = preset.window_lengths(40 if lesson.is_edge else 32)

    def onset_target(crop: Crop) -> np.ndarray:
        onset_frames = (crop.clip.onsets_s[:, None] - crop.start_s) * preset.video_fps
        return np.exp(-0.5 * np.square((onset_frames - np.arange(lengths["video_frames"])) / 0.8)).max(0, initial=0)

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
            logits = onset_head(preset.feature_width**0.5 * video)[..., 0]
            onsets = functional.binary_cross_entropy_with_logits(logits, lesson.tensor(list(map(onset_target, videos))))
            total = total + SEMANTIC_WEIGHT * semantic + TEMPORAL_WEIGHT * temporal + _ONSET_WEIGHT * onsets
        return total

    rate = 4e-3 if lesson.is_edge else 1e-4
    parts = [(audio_encoder, rate), (text_head, 1e-3)]
    parts += [(video_encoder, rate), (onset_head, rate)] if clips.videos else []
    by_muon = [video_encoder, audio_encoder] if lesson.is_edge else []
    return Phase("CVALP", lesson.request.steps, parts, loss, weight_decay=0.1, by_muon=by_muon)

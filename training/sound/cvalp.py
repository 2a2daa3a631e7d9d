"""Contrastive video-audio-language pretraining: the paper's equations 1 to 5, with audio at the centre."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ...common.errors import SemlinkError, needs_extra
from ...common.progress import tracked
from ...models.sound.edge.encoders import VOCABULARY_WORDS, WordTable, pooled_words
from ...models.sound.layers import unit_length
from ...models.sound.mixers import SEMANTIC_WEIGHT, TEMPORAL_WEIGHT
from ...runtime.sound.text.prompts import Vocabulary, word_key, words_of
from ..loop import Phase
from .data.clips import Crop
from .data.wordings import known_words, paraphrase
from .lesson import Lesson

TextFeatures = Callable[[Sequence[str], np.random.Generator], Tensor]

_TEMPERATURE = 0.1
_MEANING_BLUR, _STRAY_WORD_CHANCE = 1.5, 0.3
_SOUNDS, _VIDEOS = 24, 5
_ONSET_WEIGHT = 12.0
"""Not in the paper. With minutes of video and not weeks, contrast alone finds the timing too slowly."""
_WORD_START = "\N{LOWER ONE EIGHTH BLOCK}"
_BATCH_WORDS = 256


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


class WordTeacher(nn.Module):
    """Distils Flan-T5, which reads each word once, into the word table of `edge`.

    A projection of what it reads is trained, and the table keeps every word's result. So a word that no caption had
    still lands near those that Flan-T5 finds like it.
    """

    meanings: Tensor

    def __init__(self, source: str, wanted: Iterable[str], feature_width: int) -> None:
        """The `wanted` words get a row first, and then Flan-T5's own, the commonest first."""
        super().__init__()
        words, meanings = _read_words(source, wanted)
        self.word_keys = torch.tensor([-1] * (VOCABULARY_WORDS - len(words)) + list(map(word_key, words)))
        self.register_buffer("meanings", nn.functional.pad(meanings, (0, 0, VOCABULARY_WORDS - len(words), 0)), False)
        self.projection = nn.Linear(meanings.shape[1], feature_width + 1)
        nn.init.normal_(self.projection.weight, std=1e-3)

    def forward(self, tokens: Tensor, token_mask: Tensor, blur: Tensor) -> Tensor:
        """`blur` is noise on each word's meaning, which teaches the projection to take near words for one another."""
        return pooled_words(self.projection(self.meanings[tokens] + blur), token_mask)

    @torch.no_grad()
    def fill(self, table: WordTable) -> None:
        table.keys.copy_(self.word_keys)
        table.table.copy_(self.projection(self.meanings))


def _read_words(source: str, wanted: Iterable[str]) -> tuple[list[str], Tensor]:
    with needs_extra("train", "Distilling the text encoder"):
        from transformers import AutoTokenizer, T5EncoderModel
    try:
        tokenizer = AutoTokenizer.from_pretrained(source)
        encoder = T5EncoderModel.from_pretrained(source, use_safetensors=True).eval()
    except (OSError, ValueError) as error:
        raise SemlinkError(f"Cannot load Flan-T5 from {source}. Give --text-model a hub name or a folder.") from error
    pieces = sorted(tokenizer.get_vocab().items(), key=lambda entry: entry[1])
    own = (word for piece, _ in pieces if piece[0] == _WORD_START for word in words_of(piece) if len(word) > 2)
    words = sorted(list({word_key(word): word for word in (*wanted, *own)}.values())[:VOCABULARY_WORDS], key=word_key)
    # Words of one length go together, since padding would take most of the time.
    order = sorted(range(len(words)), key=lambda index: len(tokenizer.tokenize(words[index])))
    meanings = torch.zeros(len(words), 2 * encoder.config.d_model)
    for start in tracked("Reading words", range(0, len(words), _BATCH_WORDS)):
        rows = order[start : start + _BATCH_WORDS]
        batch = tokenizer([words[row] for row in rows], padding=True, return_tensors="pt")
        is_word = (batch.attention_mask.bool() & (batch.input_ids != tokenizer.eos_token_id))[..., None]
        with torch.no_grad():
            layers = encoder.get_input_embeddings()(batch.input_ids), encoder(**batch).last_hidden_state
            meanings[rows] = torch.cat([nn.functional.normalize((layer * is_word).sum(1)) for layer in layers], 1)
    return words, (meanings - meanings.mean(0)) / meanings.std(0).clamp(min=1e-6)

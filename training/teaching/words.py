"""Labelling pictures with whatever words name, by OWL-ViT (Minderer et al., 2022)."""

import hashlib
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from ...common.errors import SemlinkError
from ...common.files import staged
from ...common.progress import tracked
from ...runtime.detection.overlap import areas, overlaps, shared_areas
from ...runtime.values.frames import Image
from ..detector.labels import UNSURE, Labelled

TEACHER = "google/owlvit-base-patch32"
_CLIP_MEAN, _CLIP_DEVIATION = (0.4815, 0.4578, 0.4082), (0.2686, 0.2613, 0.2758)
_FOUND_SCORE, _FOUND_FRAMES = 0.1, 3
"""A word that names nothing in the pictures seldom scores this, and not in so many of them."""
_SURE_SHARE, _UNSURE_SHARE = 0.5, 0.25
"""Of a word's usual best score. Words differ by a factor of five in that, so no one threshold suits them all."""
_SAME_OBJECT_OVERLAP, _INSIDE_SHARE = 0.4, 0.8

Candidates = NDArray[np.float32]
"""A row for each: x0, y0, x1, y1 as shares of the picture, and a score for each word."""


class WordTeacher:
    """What it says of each picture is kept in `cache`, so that a stopped run need not ask again."""

    def __init__(self, words: Sequence[str], model: str, device: torch.device, cache: Path) -> None:
        self._words, self._name, self._device, self._cache = list(words), model, device, cache

    def candidates(self, images: Sequence[Image]) -> list[Candidates]:
        found = []
        for image in tracked("Labelling", images):
            key = hashlib.sha256(repr((self._name, self._words, image.shape)).encode() + image.tobytes())
            if not (file := self._cache / f"{key.hexdigest()[:32]}.npy").exists():
                rows = self._look_at(image)
                with staged(file) as scratch:
                    np.save(scratch, rows)
            found.append(np.load(file))
        return found

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        import transformers  # It takes seconds, and a resumed run has no use for it.

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            network: Any = transformers.OwlViTForObjectDetection.from_pretrained(self._name)
            tokenizer = transformers.AutoTokenizer.from_pretrained(self._name)
        except (OSError, ValueError, RuntimeError) as error:
            raise SemlinkError(f"Cannot load OWL-ViT from {self._name}. Give {TEACHER}, or its folder.") from error
        longest = network.config.text_config.max_position_embeddings
        texts = [f"a photo of a {word}" for word in self._words]
        tokens = tokenizer(texts, padding="max_length", max_length=longest, return_tensors="np")
        if max(map(len, tokens["input_ids"])) > longest:
            raise SemlinkError("A --find is too long for the teacher. Name each thing in a few words.")
        return network.to(self._device), {name: torch.tensor(each).to(self._device) for name, each in tokens.items()}

    @torch.inference_mode()
    def _look_at(self, image: Image) -> Candidates:
        network, tokens = self._loaded
        side_px = network.config.vision_config.image_size
        pixels = (torch.tensor(image) / 255 - torch.tensor(_CLIP_MEAN)) / torch.tensor(_CLIP_DEVIATION)
        pixels = functional.interpolate(pixels.permute(2, 0, 1)[None], side_px, mode="bicubic", antialias=True)
        said = network(pixel_values=pixels.to(self._device), **tokens)
        middles, sides = said.pred_boxes[0].split(2, -1)
        rows = torch.cat([middles - sides / 2, middles + sides / 2, said.logits[0].sigmoid()], -1)
        return np.asarray(rows.clamp(0, 1).cpu().numpy(), np.float32)


def sure_scores(words: Sequence[str], candidates: Sequence[Candidates], given: float | None) -> dict[str, float]:
    """The score from which each word's boxes count. A word that is found nowhere is an error."""
    best = np.sort([rows[:, 4:].max(0) for rows in candidates], 0).T
    least, reached = given or _FOUND_SCORE, dict(zip(words, best[:, -_FOUND_FRAMES:].min(1), strict=True))
    if missing := [f"{word!r} (it scores {score:.3f})" for word, score in reached.items() if score < least]:
        raise SemlinkError(
            f"The teacher found no {' and no '.join(missing)} in {len(candidates)} frames. A word must score "
            f"{least:g} in {_FOUND_FRAMES} of them. Try plainer words, footage that shows it larger, a lower "
            "--min-score, or --labels."
        )
    usual = [float(np.median(own[own >= least])) for own in best]
    return {word: given or max(least, _SURE_SHARE * score) for word, score in zip(words, usual, strict=True)}


def labels_from(candidates: Candidates, sure: dict[str, float]) -> list[Labelled]:
    """One box an object, under the word that suits it best. Fainter boxes become areas that teach nothing."""
    sureness = candidates[:, 4:] / np.array(list(sure.values()))
    corners, words, labels = candidates[:, :4].astype(np.float64), list(sure), []
    left = np.where(areas(corners) > 0, sureness.max(1), 0)
    while left[best := int(left.argmax())] >= _UNSURE_SHARE / _SURE_SHARE:
        word = int(sureness[best].argmax())
        labels.append(Labelled(words[word] if left[best] >= 1 else UNSURE, *corners[best].tolist()))
        # A part of the object, or whatever it stands on, takes some of its score.
        smaller = np.minimum(areas(corners), areas(corners[best]))
        is_nested = shared_areas(corners, corners[[best]])[:, 0] >= _INSIDE_SHARE * smaller
        is_same = overlaps(corners, corners[[best]])[:, 0] >= _SAME_OBJECT_OVERLAP
        left[is_same | (is_nested & (sureness.argmax(1) == word))] = 0
    return labels

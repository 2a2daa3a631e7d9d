"""Checking prompts, and turning them into tokens, by the word table of `edge` or by T5, and then into features."""

import logging
import re
import unicodedata
import zlib
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....common.errors import SemlinkError
from ....engines.backend import Backend
from ....engines.parts.sound import PROMPT_TOKENS, TOKENIZER, VOCABULARY, SoundPreset
from ..spectra import Floats

_LONGEST_ENDING, _SHORTEST_STEM = 4, 4
Tokeniser = Callable[[str], list[int]]
MAX_PROMPT_BYTES = 500
PROMPT_MARK = " "
"""In a stream it ends a user's prompt, and never a caption. Every release's tokenisers pass over it."""
_log = logging.getLogger(__name__)


def words_of(text: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", unicodedata.normalize("NFKC", text).casefold())


def word_key(word: str) -> int:
    return zlib.crc32(word.encode())


class Vocabulary:
    def __init__(self, keys: NDArray[np.int64]) -> None:
        self._rows = {key: row for row, key in enumerate(keys.tolist())}

    def __call__(self, text: str) -> list[int]:
        """Each row once. A word that has none takes that of its stem, or is left out."""
        return list(dict.fromkeys(row for word in words_of(text) if (row := self._row(word)) is not None))

    def _row(self, word: str) -> int | None:
        stems = [word[:-cut] for cut in range(1, _LONGEST_ENDING + 1) if len(word) - cut >= _SHORTEST_STEM]
        return next((self._rows[key] for key in map(word_key, (word, *stems)) if key in self._rows), None)


def t5_tokeniser(definition: bytes) -> Tokeniser:
    """`definition` is a tokenizer.json. An empty prompt has no tokens, not even the one that ends it."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_buffer(definition)
    tokenizer.enable_truncation(PROMPT_TOKENS)
    return lambda text: tokenizer.encode(text).ids if text.strip() else []


def token_tensors(prompts: Sequence[Sequence[int]]) -> dict[str, NDArray[Any]]:
    tokens, mask = (np.zeros((len(prompts), PROMPT_TOKENS), kind) for kind in (np.int32, np.float32))
    for row, prompt in enumerate(prompts):
        tokens[row, : len(prompt)], mask[row, : len(prompt)] = prompt[:PROMPT_TOKENS], 1
    return {"tokens": tokens, "token_mask": mask}


def fitted_prompt(prompt: str | None, preset: SoundPreset) -> str:
    """On one line, and cut to the limit. A blank one is empty."""
    if not isinstance(prompt, str | None):
        raise SemlinkError(f"A prompt must be text; got {type(prompt).__name__}.")
    encoded = " ".join((prompt or "").split()).encode(errors="replace")
    if encoded and not preset.has_text:
        raise SemlinkError(f"The {preset.name} preset takes no text. Leave the prompt out.")
    if len(encoded) > MAX_PROMPT_BYTES:
        _log.warning("A prompt of %d bytes is cut to its first %d.", len(encoded), MAX_PROMPT_BYTES)
        encoded = encoded[: MAX_PROMPT_BYTES + 1].rpartition(b" ")[0] or encoded[:MAX_PROMPT_BYTES]
    return encoded.decode(errors="ignore")


class TextFeatures:
    """A prompt's features are [feature width], and zeros for an empty one."""

    def __init__(self, backend: Backend) -> None:
        bundle, preset = backend.bundle, backend.bundle.layout_as(SoundPreset)
        self.encoder = backend.runner(bundle.stages("receiver")["text_encoder"]) if preset.has_text else None
        if self.encoder:
            is_edge = preset.name == "edge"
            self._tokeniser = (
                Vocabulary(bundle.arrays(VOCABULARY)["keys"]) if is_edge else t5_tokeniser(bundle.read(TOKENIZER))
            )
        self._nothing = np.zeros(preset.feature_width, np.float32)
        self.of = lru_cache(64)(self._of_prompt)

    def reads(self, text: str) -> bool:
        """Whether the encoder knows any word of it."""
        return bool(self.encoder and self._tokeniser(text))

    def encoded(self, text: str) -> Floats:
        if not (self.encoder and (tokens := self._tokeniser(text))):
            return self._nothing
        return self.encoder(token_tensors([tokens]))["text_features"][0]

    def _of_prompt(self, prompt: str) -> Floats:
        if self.encoder and len(self._tokeniser(prompt)) > PROMPT_TOKENS:
            _log.warning("Only the first %d different words of a prompt are read.", PROMPT_TOKENS)
        return self.encoded(prompt)

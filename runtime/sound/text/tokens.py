"""Prompts to tokens, by the word table of `edge` or by T5, and tokens to the tensors that a text encoder takes."""

import re
import unicodedata
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....engines.parts.sound import PROMPT_TOKENS

_LONGEST_ENDING, _SHORTEST_STEM = 4, 4
Tokeniser = Callable[[str], list[int]]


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

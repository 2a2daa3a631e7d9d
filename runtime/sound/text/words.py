"""A prompt to rows of the word table of `edge`."""

import re
import unicodedata
import zlib

import numpy as np
from numpy.typing import NDArray

_LONGEST_ENDING, _SHORTEST_STEM = 4, 4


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

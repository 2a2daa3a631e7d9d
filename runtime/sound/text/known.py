"""Telling a user who asks for a sound that the weights never learnt."""

import logging
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from ..spectra import Floats
from .prompts import TextFeatures, words_of

_LIKE_PROMPT, _LIKE_WORD = 0.85, 0.93
"""A prompt is known if the cosine between it, or one word of it, and a wording of a known sound is at least this."""
_SHORTEST_PART, _LONGEST_PART = 4, 12
_REMEMBERED_PROMPTS = 64
_log = logging.getLogger(__name__)


class KnownSounds:
    """`sounds` gives each sound's name and other wordings. With none, only a prompt with no known word is warned of."""

    def __init__(self, sounds: Mapping[str, Sequence[str]], text: TextFeatures) -> None:
        self._text, self._names = text, list(sounds)
        self._wordings = [(name, wording) for name, others in sounds.items() for wording in (name, *others)]
        self.unknown: dict[str, str | None] = {}
        """The latest prompts that were warned of, each with the nearest known sound if it has one."""

    def check(self, prompt: str) -> None:
        """Warn of an unknown sound, once. Call it from the thread that runs the text encoder."""
        if not prompt or prompt in self.unknown:
            return
        has_words = self._text.reads(prompt)
        if has_words and (not self._names or self._is_known(prompt)):
            return
        nearest = self._nearest(prompt if has_words else _parts(prompt))
        self.unknown = dict(list(self.unknown.items())[1 - _REMEMBERED_PROMPTS :]) | {prompt: nearest}
        if has_words:
            fault = f"These weights do not know the sound {prompt!r}, so another will take its place."
        else:
            fault = f"These weights know no word of {prompt!r}, so it steers nothing. They know English."
        if nearest:
            fault += f" The nearest sound that they know is {nearest!r}."
        elif self._names:
            fault += f" Their sounds are: {', '.join(self._names)}."
        _log.warning("%s", fault)

    def _is_known(self, prompt: str) -> bool:
        """Two known sounds in one prompt blend into something like neither, so each word is tried alone too.

        The encoder passes over words that it lacks. Where those are the more, one known word does not make the sound.
        """
        words = words_of(prompt)
        naming = sum(self._likeness(word).max() >= _LIKE_WORD for word in words)
        if sum(not self._text.reads(word) for word in words) > max(1, naming):
            return False
        return bool(naming or self._likeness(prompt).max() >= _LIKE_PROMPT)

    def _nearest(self, text: str) -> str | None:
        return self._wordings[self._likeness(text).argmax()][0] if self._names and self._text.reads(text) else None

    def _likeness(self, text: str) -> Floats:
        return self._features @ self._text.encoded(text)

    @cached_property
    def _features(self) -> Floats:
        return np.stack([self._text.encoded(wording) for _, wording in self._wordings])


def _parts(prompt: str) -> str:
    """The weights may know the halves of a compound, such as "foot" and "steps"."""
    lengths = range(_SHORTEST_PART, _LONGEST_PART)
    return " ".join(f"{word[:length]} {word[-length:]}" for word in words_of(prompt) for length in lengths)

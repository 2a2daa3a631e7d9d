"""Checking prompts, and turning them into text features."""

import logging
from functools import lru_cache

import numpy as np

from ....common.errors import SemlinkError
from ....engines.backend import Backend
from ....engines.parts.sound import PROMPT_TOKENS, TOKENIZER, VOCABULARY, SoundPreset
from ..spectra import Floats
from .tokens import Vocabulary, t5_tokeniser, token_tensors

MAX_PROMPT_BYTES = 500
PROMPT_MARK = " "
"""In a stream it ends a user's prompt, and never a caption. Every release's tokenisers pass over it."""
_log = logging.getLogger(__name__)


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

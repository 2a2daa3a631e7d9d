"""Prompts to the tensors that a text encoder takes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....engines.parts.sound import PROMPT_TOKENS

Tokeniser = Callable[[str], list[int]]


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

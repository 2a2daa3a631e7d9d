"""What the training of every sound network is given."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ...models.loading import DEFAULT_TEXT_MODEL, sound_recipe
from ...models.sound.edge.encoders import WordTable
from ...models.sound.networks import SoundNetworks
from ...runtime.sound.text.prompts import Tokeniser, Vocabulary, t5_tokeniser, token_tensors
from ..job import Request
from .data.clips import Clips


@dataclass(frozen=True)
class Lesson:
    request: Request
    networks: SoundNetworks
    """Those that learn, and the frozen ones that they build on."""
    learning: nn.ModuleDict
    """What a stopped run saves."""
    clips: Clips

    @property
    def is_edge(self) -> bool:
        return self.request.preset == "edge"

    def tensor(self, arrays: NDArray[Any] | Sequence[Any]) -> Tensor:
        array = np.asarray(arrays)
        tensor = torch.from_numpy(array.astype(np.float32) if array.dtype == np.float64 else array)
        return tensor.to(self.request.device)

    def noise(self, like: Tensor, generator: np.random.Generator) -> Tensor:
        return self.tensor(generator.standard_normal(tuple(like.shape), np.float32))

    def tokeniser(self) -> Tokeniser:
        if isinstance(encoder := self.networks["text_encoder"], WordTable):
            return Vocabulary(encoder.keys.cpu().numpy())
        from ...models.sound.large.presets import tokenizer_json

        cvalp = sound_recipe(self.request.start, self.request.preset, "cvalp") | self.request.recipe
        return t5_tokeniser(tokenizer_json(cvalp.get("text_model", DEFAULT_TEXT_MODEL)))

    def tokens(self, prompts: Sequence[Sequence[int]]) -> tuple[Tensor, Tensor]:
        tensors = token_tensors(prompts)
        # The columns that no prompt reaches would only cost time.
        used = max(1, *map(len, prompts))
        return self.tensor(tensors["tokens"][:, :used]), self.tensor(tensors["token_mask"][:, :used])

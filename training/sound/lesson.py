"""What the training of every sound network is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ...models.sound.networks import SoundNetworks
from ...runtime.sound.text.tokens import token_tensors
from .data.clips import Clips


@dataclass(frozen=True)
class Lesson:
    networks: SoundNetworks
    clips: Clips
    steps: int
    device: torch.device
    preparing: Callable[[str, int, int], None]
    """Told of slow work before the first step: its name, how much is done, and of how much."""

    @property
    def is_edge(self) -> bool:
        return self.clips.preset.name == "edge"

    def tensor(self, arrays: NDArray[Any] | Sequence[Any]) -> Tensor:
        array = np.asarray(arrays)
        return torch.from_numpy(array.astype(np.float32) if array.dtype == np.float64 else array).to(self.device)

    def noise(self, like: Tensor, generator: np.random.Generator) -> Tensor:
        return self.tensor(generator.standard_normal(tuple(like.shape), np.float32))

    def tokens(self, prompts: Sequence[Sequence[int]]) -> tuple[Tensor, Tensor]:
        tensors = token_tensors(prompts)
        # The columns that no prompt reaches would only cost time.
        used = max(1, *map(len, prompts))
        return self.tensor(tensors["tokens"][:, :used]), self.tensor(tensors["token_mask"][:, :used])

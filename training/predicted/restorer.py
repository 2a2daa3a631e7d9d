"""The restorer's schedule and loss."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ...engines.parts.predicted import CELL_PX
from ...models.predicted import Restorer
from ..loop import Phase
from .examples import CROP_CELLS, Example, coded_examples

_CROPS = {1.0: 7, 1.5: 7, 2.0: 5}
"""In each step, by ratio."""
_CANDIDATES = 4
_KEY_WEIGHT = 2.0
_SMALLEST_ERROR = 8.0
"""Keeps pictures that are nearly perfect from outweighing all others."""
_PEAK_RATE, _WEIGHT_DECAY = 1.5e-3, 0.1
_STEPS_A_TAKE, _MOST_TAKES = 50, 400


def restorer_phases(
    restorer: Restorer,
    sources: Sequence[Path],
    steps: int,
    device: torch.device,
    seed: int,
    preparing: Callable[[str, int, int], None],
) -> list[Phase]:
    restorer.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    examples = coded_examples(sources, min(_MOST_TAKES, 1 + steps // _STEPS_A_TAKE), seed, preparing)
    areas = {ratio: np.array([example.key_cells.size for example in own]) for ratio, own in examples.items()}

    def loss(generator: np.random.Generator) -> Tensor:
        """The share of each picture's error that is left, so that a decibel counts the same at every rate."""
        shares = []
        for ratio, count in _CROPS.items():
            chosen = generator.choice(len(areas[ratio]), count, p=areas[ratio] / areas[ratio].sum())
            crops = [_crop(examples[ratio][index], round(CELL_PX * ratio), generator) for index in chosen]
            parts = zip(*crops, strict=True)
            cells, corrections, weights = (torch.from_numpy(np.stack(part)).to(device) for part in parts)
            errors = (restorer(cells, ratio) - corrections).square()
            by_cell = errors.reshape(count, CROP_CELLS, errors.shape[1] // CROP_CELLS, CROP_CELLS, -1).mean((2, 4))
            shares.append((by_cell * weights).mean())
        return torch.stack(shares).mean()

    return [Phase("restorer", steps, [(restorer, _PEAK_RATE)], loss, _WEIGHT_DECAY, by_muon=[restorer])]


def _crop(example: Example, cell_px: int, generator: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Flat crops teach little, so one with more error is drawn more often, and counts for less each time."""
    corners = generator.integers(np.array(example.key_cells.shape) - CROP_CELLS + 1, size=(_CANDIDATES, 2))
    side_px = CROP_CELLS * cell_px
    corrections = [example.correction[top:, left:][:side_px, :side_px] for top, left in corners * cell_px]
    errors = np.array([correction[::5, ::5, 1].var() + 1 for correction in corrections])
    chosen = generator.choice(_CANDIDATES, p=errors / errors.sum())
    cells = tuple(slice(start, start + CROP_CELLS) for start in corners[chosen])
    weight = errors.mean() / errors[chosen] / max(example.error, _SMALLEST_ERROR)
    weights = np.where(example.key_cells[cells], _KEY_WEIGHT * weight, weight)
    return example.cells[cells], corrections[chosen], weights.astype(np.float32)

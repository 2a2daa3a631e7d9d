"""The integer tables that the entropy coder reads. entropy.c fixes their layout."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....common.errors import SemlinkError
from ...values.grid import LATENTS

TOKENS = 48
LENGTH_TOKENS = 26
TABLES = 4 + 2 * LENGTH_TOKENS + 4 * TOKENS
WEIGHT_ROWS = LATENTS + 1 + LENGTH_TOKENS + 4 + 1
TOTAL_FREQUENCY = 2**15


@dataclass(frozen=True, eq=False)
class EntropyTables:
    cdfs: NDArray[np.uint16]
    """[TABLES, TOKENS + 1], each rising strictly from 0 to TOTAL_FREQUENCY."""
    weights: NDArray[np.uint16]
    """[WEIGHT_ROWS, LATENTS]: what each known value adds to a latent's expected magnitude, which picks its table."""

    def __post_init__(self) -> None:
        # A latent says nothing of itself or of earlier ones, and the encoder relies on that to work a block at a time.
        weights = np.vstack([np.triu(self.weights[:LATENTS], 1), self.weights[LATENTS:]])
        object.__setattr__(self, "weights", weights)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> "EntropyTables":
        """Check what a file holds, since the C code trusts it."""
        cdfs, weights = (np.ascontiguousarray(arrays.get(name, 0), np.uint16) for name in ("cdfs", "weights"))
        if not (
            cdfs.shape == (TABLES, TOKENS + 1)
            and weights.shape == (WEIGHT_ROWS, LATENTS)
            and (cdfs[:, [0, -1]] == (0, TOTAL_FREQUENCY)).all()
            and (cdfs[:, 1:] > cdfs[:, :-1]).all()
        ):
            raise SemlinkError("The bundle's entropy tables are damaged. Export it again.")
        return cls(cdfs, weights)

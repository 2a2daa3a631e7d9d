"""Figures over an endless stream, in a fixed space."""

import numpy as np

_REMEMBERED = 10_000


class Recent:
    """The latest values of some measure."""

    def __init__(self) -> None:
        self.count = 0
        self._values = np.empty(_REMEMBERED, np.float32)

    def add(self, value: float) -> None:
        self._values[self.count % _REMEMBERED] = value
        self.count += 1

    def percentile(self, rank: float) -> float | None:
        return float(np.percentile(self._values[: self.count], rank)) if self.count else None

    def percentiles_ms(self) -> dict[str, float | None]:
        """For times in seconds."""
        return {f"p{rank}": (time_s := self.percentile(rank)) and round(1e3 * time_s, 2) for rank in (50, 99)}

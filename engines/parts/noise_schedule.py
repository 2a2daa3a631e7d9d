"""How much noise a diffusion model expects at each time."""

from typing import Literal

import numpy as np

LAST_TIME = 999


class Schedule:
    def __init__(self, name: Literal["cosine", "stable-diffusion"]) -> None:
        self.is_cosine = name == "cosine"
        if self.is_cosine:
            self._log_signal = np.log(np.cos(np.pi / 2 * np.linspace(0.01, 0.99, LAST_TIME + 1)))
        else:
            self._log_signal = 0.5 * np.cumsum(np.log1p(-(np.linspace(0.00085**0.5, 0.012**0.5, LAST_TIME + 1) ** 2)))

    def levels(self, time: float) -> tuple[float, float]:
        """The signal's and the noise's amplitude, whose squares add up to 1."""
        log_signal = np.interp(time, range(LAST_TIME + 1), self._log_signal)
        return float(np.exp(log_signal)), float(np.sqrt(-np.expm1(2 * log_signal)))

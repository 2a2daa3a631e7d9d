"""The paper's two channels, simulated."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...common.errors import SemlinkError

MODELS = ("awgn", "rayleigh")
_WIDEST_SNR_DB = 100.0


def checked_symbols(given: ArrayLike, name: str = "symbols") -> NDArray[np.complex64]:
    array = np.asarray(given)
    if array.ndim != 1 or array.dtype.kind != "c":
        raise SemlinkError(
            f"The {name} must be a flat array of complex numbers; got {array.dtype} {list(array.shape)}."
        )
    with np.errstate(over="ignore"):
        array = array.astype(np.complex64, copy=False)
    if not np.isfinite(array).all():
        raise SemlinkError(f"Some of the {name} are not finite. If they are from a file, check its datatype.")
    return array


class Channel:
    """Adds complex Gaussian noise, `snr_db` below a power of 1. With `rayleigh`, each symbol first fades on its own.

    One seed gives one result, however the symbols are cut into calls.
    """

    def __init__(self, snr_db: float, model: str = "awgn", seed: int = 0) -> None:
        if not abs(snr_db) <= _WIDEST_SNR_DB:
            raise SemlinkError(f"The SNR must be within {_WIDEST_SNR_DB:g} dB of zero; got {snr_db:g}.")
        if model.lower() not in MODELS:
            raise SemlinkError(f"There is no channel model {model!r}. Choose from {', '.join(MODELS)}.")
        if seed < 0:
            raise SemlinkError(f"The seed must be 0 or more; got {seed}.")
        self.snr_db, self.model, self.seed = snr_db, model.lower(), seed
        self._noise, self._fading = (np.random.default_rng([seed, stream]) for stream in range(2))

    def __call__(self, symbols: ArrayLike) -> tuple[NDArray[np.complex64], NDArray[np.complex64] | None]:
        """Return what arrives and, with fading, the gain of each symbol, which the receiver is taken to know."""
        sent = checked_symbols(symbols)
        noise = _gaussian(self._noise, len(sent), 10 ** (-self.snr_db / 10))
        if self.model == "awgn":
            return sent + noise, None
        gains = _gaussian(self._fading, len(sent), 1.0)
        return sent * gains + noise, gains


def _gaussian(generator: np.random.Generator, count: int, power: float) -> NDArray[np.complex64]:
    return (generator.standard_normal(2 * count, np.float32) * np.float32((power / 2) ** 0.5)).view(np.complex64)

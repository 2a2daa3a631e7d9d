"""The arithmetic of the sound scores. Rows are clips."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[Any]
ONSET_TOLERANCE_S = 0.125
_RESOLUTIONS_SAMPLES = ((512, 50, 240), (1024, 120, 600), (2048, 240, 1200))
"""The transform's length, the hop and the window."""
_FAINTEST = 1e-7**0.5


def mean_kl(first: Rows, second: Rows) -> float:
    """The mean divergence, in nats, of the class probabilities in `second` from those in `first`."""
    return float((first * (np.log(first + 1e-12) - np.log(second + 1e-12))).sum(1).mean())


def inception_score(probabilities: Rows) -> float:
    return float(np.exp(mean_kl(probabilities, probabilities.mean(0))))


def frechet_distance(first: Rows, second: Rows) -> float | None:
    """Between Gaussians fitted to two sets of embeddings. One clip fits none."""
    if min(len(first), len(second)) < 2:
        return None
    one, other = ((rows - rows.mean(0, np.float64)) / np.sqrt(len(rows) - 1) for rows in (first, second))
    # The trace of the root of the covariances' product is this nuclear norm, which needs no matrix root.
    shared = np.linalg.norm(np.asarray(np.linalg.qr(one, "r")) @ np.asarray(np.linalg.qr(other, "r")).T, "nuc")
    spread = np.square(one).sum() + np.square(other).sum() - 2 * shared
    return float(np.square(first.mean(0) - second.mean(0)).sum() + spread)


def onset_counts(found_s: Rows, true_s: Rows) -> NDArray[np.int64]:
    """The onsets that match one to one, those found, and the true ones. Both are in rising order."""
    matched = next_true = 0
    for time_s in found_s:
        while next_true < len(true_s) and true_s[next_true] < time_s - ONSET_TOLERANCE_S:
            next_true += 1
        if next_true < len(true_s) and true_s[next_true] <= time_s + ONSET_TOLERANCE_S:
            matched, next_true = matched + 1, next_true + 1
    return np.array([matched, len(found_s), len(true_s)])


def f1(counts: list[NDArray[np.int64]]) -> float | None:
    matched, found, true = np.sum(counts, 0) if counts else (0, 0, 0)
    return float(2 * matched / (found + true)) if true else None


def stft_distance(made: Rows, real: Rows) -> float:
    """Parallel WaveGAN's: spectral convergence plus the mean error of log magnitudes, averaged over three windows."""
    distances = []
    for resolution in _RESOLUTIONS_SAMPLES:
        ours, true = (_magnitudes(each[: min(len(made), len(real))], *resolution) for each in (made, real))
        distances.append(np.linalg.norm(ours - true) / np.linalg.norm(true) + np.abs(np.log(ours / true)).mean())
    return float(np.mean(distances))


def _magnitudes(waveform: Rows, transform: int, hop: int, window: int) -> Rows:
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(waveform, window // 2), window)[::hop]
    return np.maximum(np.abs(np.fft.rfft(frames * np.hanning(window + 1)[:-1], transform)), _FAINTEST)

"""Scoring sound: the classifier that judges it, and the arithmetic. Rows are clips."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ...common.errors import SemlinkError
from ...common.files import file_hash
from ...engines.parts.sound import SAMPLE_RATE_HZ
from ...models.checkpoint import CheckpointError, read_checkpoints
from ...models.loading import load_weights
from ...models.sound.judge import JUDGE, Judge, judged_spectrogram
from ...runtime.sound.spectra import Floats

SHIPPED_JUDGE = Path(__file__).parent / "judge.safetensors"
_SHORTEST_SAMPLES = 2 * SAMPLE_RATE_HZ
"""A shorter clip repeats, as in the judge's training."""
Rows = NDArray[Any]
ONSET_TOLERANCE_S = 0.125
_RESOLUTIONS_SAMPLES = ((512, 50, 240), (1024, 120, 600), (2048, 240, 1200))
"""The transform's length, the hop and the window."""
_FAINTEST = 1e-7**0.5


@dataclass(frozen=True, eq=False)
class Verdicts:
    probabilities: Rows
    embeddings: Rows

    def against(self, real: "Verdicts") -> dict[str, float | None]:
        """The paper's scores. Each clip is paired with the real one in its place."""
        return {
            "inception_score": inception_score(self.probabilities),
            "frechet_distance": frechet_distance(real.embeddings, self.embeddings),
            "kl": mean_kl(real.probabilities, self.probabilities),
        }


class SoundJudge:
    def __init__(self, path: Path | None = None) -> None:
        path = path or SHIPPED_JUDGE
        try:
            checkpoint = read_checkpoints([path])
            self.classes: list[str] = checkpoint.recipes[JUDGE]["classes"]
            self._network = Judge(len(self.classes)).eval()
            load_weights(self._network, checkpoint.tensors, f"{JUDGE}.")
        except (CheckpointError, KeyError) as error:
            raise SemlinkError(f"{path} is not a judge's checkpoint. `semlink train judge` writes one.") from error
        self.name = f"semlink's {len(self.classes)}-class CNN {file_hash(path)[:8]}"

    @torch.inference_mode()
    def __call__(self, waveforms: Iterable[Floats]) -> Verdicts:
        repeated = (np.resize(waveform, max(len(waveform), _SHORTEST_SAMPLES)) for waveform in waveforms)
        results = [self._network(judged_spectrogram(torch.from_numpy(waveform))[None]) for waveform in repeated]
        logits, embeddings = map(torch.cat, zip(*results, strict=True))
        return Verdicts(logits.softmax(1).numpy(), embeddings.numpy())

    def named(self, verdicts: Verdicts) -> list[str]:
        return [self.classes[index] for index in verdicts.probabilities.argmax(1)]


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

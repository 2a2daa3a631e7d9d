"""Running the classifier that scores sound."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from ...common.errors import SemlinkError
from ...engines.parts.sound import SAMPLE_RATE_HZ
from ...models.checkpoint import CheckpointError, checkpoint_from_bytes
from ...models.loading import load_weights
from ...models.sound.judge import JUDGE, Judge, judged_spectrogram
from ...runtime.sound.spectra import Floats
from .scores import Rows, frechet_distance, inception_score, mean_kl

SHIPPED_JUDGE = Path(__file__).parent / "judge.safetensors"
_SHORTEST_SAMPLES = 2 * SAMPLE_RATE_HZ
"""A shorter clip repeats, as in the judge's training."""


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
        data = (path or SHIPPED_JUDGE).read_bytes()
        try:
            checkpoint = checkpoint_from_bytes(data, str(path))
            self.classes: list[str] = checkpoint.recipes[JUDGE]["classes"]
            self._network = Judge(len(self.classes)).eval()
            load_weights(self._network, checkpoint.tensors, f"{JUDGE}.")
        except (CheckpointError, KeyError) as error:
            raise SemlinkError(f"{path} is not a judge's checkpoint. `semlink train judge` writes one.") from error
        self.name = f"semlink's {len(self.classes)}-class CNN {hashlib.sha256(data).hexdigest()[:8]}"

    @torch.inference_mode()
    def __call__(self, waveforms: Iterable[Floats]) -> Verdicts:
        repeated = (np.resize(waveform, max(len(waveform), _SHORTEST_SAMPLES)) for waveform in waveforms)
        results = [self._network(judged_spectrogram(torch.from_numpy(waveform))[None]) for waveform in repeated]
        logits, embeddings = map(torch.cat, zip(*results, strict=True))
        return Verdicts(logits.softmax(1).numpy(), embeddings.numpy())

    def named(self, verdicts: Verdicts) -> list[str]:
        return [self.classes[index] for index in verdicts.probabilities.argmax(1)]

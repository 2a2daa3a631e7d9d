"""The time that 8 s of sound take, from pictures in memory to the waveform, beside PyTorch eager."""

import statistics
import time
from typing import Any

import numpy as np

from ...engines.backend import backend_for
from ...engines.parts.sound import SoundPreset
from ...runtime import Foley
from .trial import Trial

_SECONDS, _FPS, _ROUNDS = 8, 25, 7


def measure_speed(trial: Trial) -> dict[str, Any]:
    """The two take turns, and the first turn only warms them up."""
    pictures = list(np.random.default_rng(0).integers(256, size=(_SECONDS * _FPS, 224, 224, 3), dtype=np.uint8))
    prompt = "a dog barking" if trial.backend.bundle.layout_as(SoundPreset).has_text else None
    backends = {
        f"{each.name} {each.precision}": each for each in (trial.backend, backend_for(trial.backend.bundle, "torch"))
    }
    foleys = {name: Foley(trial.settings, backend=backend) for name, backend in backends.items()}
    times_s: dict[str, list[tuple[float, float, float]]] = {name: [] for name in foleys}
    for turn in range(_ROUNDS + 1):
        trial.progress("Timing", turn, _ROUNDS + 1)
        for name, foley in foleys.items():
            began_s = time.perf_counter()
            foley.generate(pictures, _FPS, prompt)
            report: dict[str, Any] = foley.report()
            times_s[name].append((time.perf_counter() - began_s, report["generation_s"], report["engine_s"]))
    return {
        name: dict(
            zip(
                ("total_s", "generation_s", "engine_s"),
                map(statistics.median, zip(*times[1:], strict=True)),
                strict=True,
            )
        )
        for name, times in times_s.items()
    }

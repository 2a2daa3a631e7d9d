"""From noise to clean latents: the guidance of the paper's equations 11 and 14, and the solvers."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ....engines.parts.sound import LAST_TIME, Schedule
from ..spectra import Floats

Predict = Callable[[Floats, float], Floats]
"""From noisy latents and their time, the noise in them."""

_FEW_STEPS = 15


@dataclass(frozen=True, eq=False)
class Branch:
    """One condition, and how hard to move towards it from no condition. Zeros stand for what it leaves out."""

    video: Floats
    text: Floats
    weight: float


def guidance_branches(
    video: Floats, prompt: Floats, negative: Floats, weight: float, negative_weight: float, video_weight: float | None
) -> list[Branch]:
    """With a `video_weight`, each condition steers alone (equation 14). Without, video and prompt are one (11)."""
    no_video = np.zeros_like(video)
    branches = (
        Branch(video if video_weight is None else no_video, prompt, weight),
        Branch(no_video, negative, -negative_weight),
        Branch(video, np.zeros_like(prompt), video_weight or 0.0),
    )
    return [branch for branch in branches if branch.weight and (branch.video.any() or branch.text.any())]


def guided_noise(noises: Floats, weights: Sequence[float], gradient: Floats | None = None, pull: float = 0.0) -> Floats:
    """`noises` has the unconditional branch first, then one for each weight. The result is a batch of one.

    `gradient` is the alignment classifier's, and `pull` its scale times the noise's amplitude.
    """
    guided = np.tensordot(np.array([[1 - sum(weights), *weights]], np.float32), noises, 1)
    return np.asarray(guided if gradient is None else guided - pull * gradient, np.float32)


def dpm_solver(schedule: Schedule, predict: Predict, noise: Floats, steps: int) -> Floats:
    """Multistep, second-order DPM-Solver++."""
    latents, before = noise, None
    for step, (time, next_time) in enumerate(itertools.pairwise(np.linspace(LAST_TIME, 0, steps + 1).tolist()), 1):
        (signal, spread), (next_signal, next_spread) = schedule.levels(time), schedule.levels(next_time)
        stride = float(np.log(next_signal / next_spread * spread / signal))
        clean = aim = (latents - spread * predict(latents, time)) / signal
        # The last stride is by far the longest, and with few steps a second order overshoots on it.
        if before is not None and (step < steps or steps >= _FEW_STEPS):
            aim = clean + stride / (2 * before[1]) * (clean - before[0])
        latents = next_spread / spread * latents - next_signal * float(np.expm1(-stride)) * aim
        before = clean, stride
    return latents


def ddim(schedule: Schedule, predict: Predict, noise: Floats, steps: int) -> Floats:
    """With no fresh noise. Stable Diffusion's times start one stride short of the last; a cosine's need all of it."""
    times = (
        np.linspace(LAST_TIME, 0, steps + 1)
        if schedule.is_cosine
        else [*(1 + 1000 // steps * np.arange(steps))[::-1], 0]
    )
    latents = noise
    for time, next_time in itertools.pairwise(map(float, times)):
        (signal, spread), (next_signal, next_spread) = schedule.levels(time), schedule.levels(next_time)
        predicted = predict(latents, time)
        latents = next_signal / signal * (latents - spread * predicted) + next_spread * predicted
    return latents


SAMPLERS = {"dpm-solver++": dpm_solver, "ddim": ddim}

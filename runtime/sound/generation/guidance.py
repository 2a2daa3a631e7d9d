"""Steering the noise that the UNet predicts: the paper's equations 11 and 14."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..spectra import Floats


@dataclass(frozen=True, eq=False)
class Branch:
    """One condition, and how hard to move towards it from no condition. Zeros stand for what it leaves out."""

    video: Floats
    text: Floats
    weight: float


def double_branches(
    video: Floats, prompt: Floats, negative: Floats, weight: float, negative_weight: float
) -> list[Branch]:
    """Equation 11, which mixes video and prompt into one condition, with equation 14's term for a negative prompt."""
    return _that_steer(Branch(video, prompt, weight), Branch(np.zeros_like(video), negative, -negative_weight))


def compositional_branches(
    video: Floats, prompt: Floats, negative: Floats, weight: float, negative_weight: float, video_weight: float
) -> list[Branch]:
    """Equation 14, in which each condition steers alone."""
    return _that_steer(
        Branch(np.zeros_like(video), prompt, weight),
        Branch(np.zeros_like(video), negative, -negative_weight),
        Branch(video, np.zeros_like(prompt), video_weight),
    )


def _that_steer(*branches: Branch) -> list[Branch]:
    return [branch for branch in branches if branch.weight and (branch.video.any() or branch.text.any())]


def guided_noise(noises: Floats, weights: Sequence[float], gradient: Floats | None = None, pull: float = 0.0) -> Floats:
    """`noises` has the unconditional branch first, then one for each weight. The result is a batch of one.

    `gradient` is the alignment classifier's, and `pull` its scale times the noise's amplitude.
    """
    guided = np.tensordot(np.array([[1 - sum(weights), *weights]], np.float32), noises, 1)
    return np.asarray(guided if gradient is None else guided - pull * gradient, np.float32)

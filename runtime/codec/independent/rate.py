"""Rate control: the search for the quantiser step that fills a frame's budget."""

import math
from collections.abc import Callable

from ...wire.packets import LARGEST_STEP, SMALLEST_STEP, STEP_UNIT, Patch, sent_bytes
from .tiers import Tiers

_LOWEST_FILL, _AIMED_FILL = 0.95, 0.978
_BYTES_EXPONENT = 1.15
"""On road scenes, bytes fall about as this power of the step."""
_MAX_TRIES = 20
_MAX_GUESSES, _GUESSING_EXPONENT, _NEAR = 6, 0.9, 0.02
"""The power is as low as 0.65 on a thin link. From this near the aim, a guess between the two lands well enough."""
_LEAST_KEY_GAIN, _MOST_KEY_GAIN = 2.0, 4.0
_THIN_STEP, _KEY_GAIN_EXPONENT = 110 * STEP_UNIT, 0.6
"""Past this step, about 55x on a road, distant cars lose their depth unless they get a growing share of the bits."""
_MOST_KEY_BITS = 2.0
"""As a multiple of the background's. Past it, a coarser background has too little left to give."""


def key_gain(step: int, key_share: float) -> float:
    """How much finer key areas, this share of the picture, are quantised than a background at this step."""
    wanted = _LEAST_KEY_GAIN * (step / _THIN_STEP) ** _KEY_GAIN_EXPONENT
    affordable = _MOST_KEY_BITS * (1 - key_share) / key_share if key_share else math.inf
    return float(max(_LEAST_KEY_GAIN, min(wanted, affordable, _MOST_KEY_GAIN)))


def key_steps(step: int, favoured_share: float, tiers: Tiers) -> list[int]:
    """Weights are on squared error. No key area is coarser than the background."""
    gains = (key_gain(step, favoured_share) if is_favoured else _LEAST_KEY_GAIN for is_favoured in tiers.are_favoured)
    return [
        min(step, _legal(step / (gain * math.sqrt(weight)))) for gain, weight in zip(gains, tiers.weights, strict=True)
    ]


def minimum_budget_bytes(blocks: int) -> int:
    """One packet's header and two bits a block: below this, even the blocks' mean colours do not fit."""
    return 64 + blocks // 4


def typical_step(blocks: int, budget_bytes: int) -> int:
    return _legal(STEP_UNIT * 50 * (6.4 * blocks / budget_bytes) ** (1 / _BYTES_EXPONENT))


def next_step(step: int, size_bytes: int, budget_bytes: int) -> int:
    return _legal(step * (size_bytes / (_AIMED_FILL * budget_bytes)) ** (1 / _BYTES_EXPONENT))


def foretold_step(expected_bytes: Callable[[int], float], step: int, budget_bytes: int) -> int:
    """From `step` on, find the one that should fill the budget, without coding anything."""
    for _ in range(_MAX_GUESSES):
        excess = expected_bytes(step) / (_AIMED_FILL * budget_bytes)
        step = _legal(step * excess ** (1 / _GUESSING_EXPONENT))
        if abs(excess - 1) <= _NEAR:
            break
    return step


def fill_budget(code: Callable[[int], list[Patch]], step: int, budget_bytes: int) -> list[Patch]:
    """Call `code` with one step after another, from `step` on, until its patches come just under the budget."""
    too_fine, fitting_step = SMALLEST_STEP - 1, LARGEST_STEP + 1
    fitting = None
    for tries in range(_MAX_TRIES):
        patches = code(step)
        size_bytes = sent_bytes(patches)
        if size_bytes > budget_bytes:
            too_fine = step
        else:
            fitting, fitting_step = patches, step
        if _LOWEST_FILL * budget_bytes <= size_bytes <= budget_bytes or fitting_step <= max(
            too_fine + 1, 1.01 * too_fine
        ):
            break
        step = next_step(step, size_bytes, budget_bytes)
        if tries >= 3 or not too_fine < step < fitting_step:
            # This picture does not follow the usual curve, so bisect.
            step = min(max(round(math.sqrt(too_fine * fitting_step)), too_fine + 1), fitting_step - 1)
    return fitting or patches


def leaves_room(patches: list[Patch], budget_bytes: int) -> bool:
    return patches[0].step > SMALLEST_STEP and sent_bytes(patches) < _LOWEST_FILL * budget_bytes


def _legal(step: float) -> int:
    return min(max(round(step), SMALLEST_STEP), LARGEST_STEP)

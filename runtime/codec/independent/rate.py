"""Rate control: the size of the views, and the quantiser steps of background and key areas, that fill a budget."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

import cv2
import numpy as np
from numpy.typing import NDArray

from ...values.frames import Image, StereoBoxes, size_is_codable
from ...values.grid import MAX_SHRINK, grid_shape, key_blocks, scan, shrunk_size
from ...wire.packets import LARGEST_STEP, SMALLEST_STEP, STEP_UNIT, Patch, sent_bytes
from ..plans import Size
from .entropy import PATCH_BLOCKS

MOST_RATIO = 200
"""The weights are trained up to here. Past it, a smaller view is the better one."""
_SHRUNK_RATIO, _LEAST_SHRUNK_RATIO = 140, 90
"""A new size aims at the first, and holds until its views are coded as richly as the second."""
_LEAST_AREA_SHARE = 1 / 16
"""Of the largest size. Below it, fewer frames are worth more than smaller ones."""
_MAX_TIERS = 4
"""A tier costs up to one packet's headers for each 256 squares of the pair. Past this many, near weights share one."""
_SAME_WEIGHTS = 1.2
"""Weights within this ratio always do. Their steps are then within 5% of those that were asked for."""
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


def least_shrink(width: int, height: int, largest: Size | None) -> int:
    def fits(shrink: int) -> bool:
        size = shrunk_size(width, height, shrink)
        return size_is_codable(*size) and (largest is None or (size[0] <= largest[0] and size[1] <= largest[1]))

    return next(filter(fits, range(MAX_SHRINK)), MAX_SHRINK)


def useful_bytes(width: int, height: int, views: int, largest: Size | None) -> int:
    pixels = math.prod(shrunk_size(width, height, least_shrink(width, height, largest)))
    return round(3 * views * pixels * _LEAST_AREA_SHARE / _SHRUNK_RATIO)


def shrink_for(width: int, height: int, view_bytes: float, largest: Size | None, before: int) -> int:
    """`before` is the last frame's."""

    def ratio(shrink: int) -> float:
        return 3 * math.prod(shrunk_size(width, height, shrink)) / view_bytes

    least = least_shrink(width, height, largest)
    if ratio(least) <= 1.01 * MOST_RATIO:
        return least
    if before > least and _LEAST_SHRUNK_RATIO <= ratio(before) <= MOST_RATIO:
        return before
    return next((shrink for shrink in range(least, MAX_SHRINK) if ratio(shrink) <= _SHRUNK_RATIO), MAX_SHRINK)


def resized(view: Image, size: Size) -> Image:
    if view.shape[1::-1] == size:
        return view
    method = cv2.INTER_AREA if size[0] < view.shape[1] else cv2.INTER_CUBIC
    return np.asarray(cv2.resize(view, size, interpolation=method), np.uint8)


def scaled(boxes: StereoBoxes, across: float, down: float) -> StereoBoxes:
    left, right = (
        [replace(box, x0=box.x0 * across, y0=box.y0 * down, x1=box.x1 * across, y1=box.y1 * down) for box in own]
        for own in boxes
    )
    return left, right


@dataclass(frozen=True, eq=False)
class Tiers:
    """Key areas, sorted by their weights. A patch has one key step, so each tier takes patches of its own."""

    weights: list[float]
    """Heaviest first. There is always one."""
    are_favoured: list[bool]
    """Whether each gains as the budget thins. Beside a user's regions, only those do."""
    of_blocks: NDArray[np.uint8]
    """[2, rows, columns]: an index into `weights`, or their count for the background."""

    @classmethod
    def of(cls, boxes: StereoBoxes, width: int, height: int) -> "Tiers":
        groups = [[weight] for weight in sorted({box.weight for own in boxes for box in own} or {1.0}, reverse=True)]
        while len(groups) > 1:
            spread, nearest = min((one[0] / two[-1], index) for index, (one, two) in enumerate(pairwise(groups)))
            if len(groups) <= _MAX_TIERS and spread > _SAME_WEIGHTS:
                break
            groups[nearest] += groups.pop(nearest + 1)
        of_blocks = np.full((2, *grid_shape(width, height)), len(groups), np.uint8)
        for tier, group in reversed(list(enumerate(groups))):
            for view, own in zip(of_blocks, boxes, strict=True):
                view[key_blocks([box for box in own if box.weight in group], width, height)] = tier
        if len(groups) > 1:
            # The key blocks of a square travel together, and so all take the step of the heaviest.
            order = scan(*of_blocks.shape[1:], PATCH_BLOCKS)
            own_tiers = of_blocks.take(order.block)
            heaviest = np.minimum.reduceat(own_tiers, order.square_starts[:-1])[order.square]
            of_blocks.put(order.block, np.where(own_tiers < len(groups), heaviest, own_tiers))
        of_regions = {box.weight for own in boxes for box in own if box.label == "region"}
        are_favoured = [not of_regions or not of_regions.isdisjoint(group) for group in groups]
        return cls([math.sqrt(group[0] * group[-1]) for group in groups], are_favoured, of_blocks)

    @property
    def key_mask(self) -> NDArray[np.bool_]:
        return self.of_blocks < len(self.weights)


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
        is_filled = _LOWEST_FILL * budget_bytes <= size_bytes <= budget_bytes
        if is_filled or fitting_step <= max(too_fine + 1, 1.01 * too_fine):
            break
        step = _legal(step * (size_bytes / (_AIMED_FILL * budget_bytes)) ** (1 / _BYTES_EXPONENT))
        if tries >= 3 or not too_fine < step < fitting_step:
            # This picture does not follow the usual curve, so bisect.
            step = min(max(round(math.sqrt(too_fine * fitting_step)), too_fine + 1), fitting_step - 1)
    return fitting or patches


def leaves_room(patches: list[Patch], budget_bytes: int) -> bool:
    return patches[0].step > SMALLEST_STEP and sent_bytes(patches) < _LOWEST_FILL * budget_bytes


def _legal(step: float) -> int:
    return min(max(round(step), SMALLEST_STEP), LARGEST_STEP)

"""Sorting key areas into tiers by their weights. A patch has one key step, so each tier takes patches of its own."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from ...values.frames import StereoBoxes
from ...values.grid import grid_shape, key_blocks, scan
from .entropy import PATCH_BLOCKS

_MAX_TIERS = 4
"""A tier costs up to one packet's headers for each 256 squares of the pair. Past this many, near weights share one."""
_SAME_WEIGHTS = 1.2
"""Weights within this ratio always do. Their steps are then within 5% of those that were asked for."""


@dataclass(frozen=True, eq=False)
class Tiers:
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

"""Filling holes that are too large to show their own motion, up to a whole view, along motion that is expected."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ...values.frames import Image
from ...values.grid import BLOCK_PX
from .blending import Source, blended, plainly_mended
from .sources import View, across_holes, from_neighbours, moved
from .warping import Plane, grey_of, resized, rough_motion, sampled, shrunk

_NEIGHBOURS_TRUST = 0.2
"""They explain a hole's rim far better than the middle of a large one."""


@dataclass(frozen=True, eq=False)
class Guide:
    """A picture with no holes, and the flow that is expected from the view to it."""

    pixels: Image
    flow: Plane


def flow_between(now: Image, then: Image) -> Plane:
    return rough_motion(grey_of(shrunk(now, 2)), grey_of(shrunk(then, 2)), BLOCK_PX // 2)


def carried_on(flow: Plane) -> Plane:
    """The flow back from the next frame, if everything keeps the speed that it had."""
    return sampled(flow, sampled(flow, flow))


def conceal_guided(pixels: Image, arrived: NDArray[np.bool_], before: Guide | None, other: Guide | None) -> Image:
    """Return the view with every block filled that has not `arrived`. It needs no network."""
    view = View(pixels, arrived)
    choices = from_neighbours(view)
    neighbours = replace(choices.neighbours, trust=_NEIGHBOURS_TRUST * choices.neighbours.trust)
    choices = replace(choices, neighbours=neighbours, before=_source(view, before), other=_source(view, other))
    if not arrived.any() and (source := choices.before or choices.other):
        # With no neighbours, what has just moved into view would be grey. The edge that it came over is nearer.
        choices = replace(choices, neighbours=replace(neighbours, colours=source.colours))
    (colours,), (detail_shares,) = plainly_mended([choices])
    return blended(pixels, choices, colours, detail_shares)


def _source(view: View, guide: Guide | None) -> Source | None:
    if guide is None:
        return None
    whole, flow = View(guide.pixels, np.ones_like(view.arrived)), guide.flow
    if view.arrived.any():
        # What did arrive shows how the expectation erred.
        expected, known = sampled(whole.greys[1], flow), resized(view.known, view.greys[1])
        seen = expected + known * (view.greys[1] - expected)
        surprise = across_holes(rough_motion(seen, expected, BLOCK_PX // 2), view.arrived)
        flow = surprise + sampled(flow, surprise)
    return moved(view, whole, flow)

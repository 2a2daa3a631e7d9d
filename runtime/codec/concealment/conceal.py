"""Filling the blocks of lost packets from the other view, the frame before, and their neighbours.

Each source is trusted, and its colours are matched, by how well it explains the pixels that did arrive around a hole.
So a frame before that shows another scene counts for little. All but the last blend is done on small copies.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ....engines.runner import Runner
from ...support.spare_threads import Aside, results
from ...values.frames import Image
from .blending import Choices, Mend, blended, plainly_mended
from .sources import View, across_holes, from_neighbours, moved
from .warping import Plane, grey_of, rough_motion, sampled

StereoFlow = Callable[[Plane], Plane]
"""SpyNet: from both views' thumbnails to the flow from each to the other."""

_HEAVY_LOSS = 0.25
"""Past it, so much is missing from both views that a second pass, from the views as filled, is worth its time."""
_Result = TypeVar("_Result")


def spynet_flow(spynet: Runner, thumbnails: Plane) -> Plane:
    return spynet({"thumbnails": thumbnails})["flow_px"]


def conceal(
    views: Image,
    arrived: NDArray[np.bool_],
    before: Image | None,
    stereo_flow: StereoFlow | None,
    mend: Mend = plainly_mended,
) -> Image:
    """Return the padded views [views, H, W, 3] with every block filled that has not `arrived`."""
    sides, whole = range(len(views)), np.ones_like(arrived[0])
    now = _side_by_side(View, views, arrived)
    then = None if before is None else [View(before[side], whole) for side in sides]

    def from_before(level: int, side: int, choices: Choices, grey: Plane) -> Choices:
        if then is None or arrived[side].all():
            return choices
        view, motion = now[side], rough_motion(grey, then[side].greys[level], len(grey) // len(whole))
        return replace(choices, before=moved(view, then[side], across_holes(motion, view.arrived)))

    def from_other(others: Sequence[View], side: int, choices: Choices, flow: Plane) -> Choices:
        return choices if arrived[side].all() else replace(choices, other=moved(now[side], others[1 - side], flow))

    def filled(mend: Mend) -> list[Image]:
        return _side_by_side(blended, views, found, *mend(found))

    found = _side_by_side(from_neighbours, now)
    found = _side_by_side(partial(from_before, 0), sides, found, [grey_of(each.neighbours.colours) for each in found])
    if stereo_flow:
        flows = stereo_flow(plainly_mended(found)[0])
        if before is None:
            both = [now[side].arrived * sampled(now[1 - side].arrived, flows[side]) for side in sides]
            flows = np.stack(list(map(across_holes, flows, both)))
        found = _side_by_side(partial(from_other, now), sides, found, flows)
    if stereo_flow and 1 - arrived.mean() > _HEAVY_LOSS:
        first = [View(pixels, whole) for pixels in filled(plainly_mended)]
        flows = stereo_flow(np.stack([view.thumbnail for view in first]))
        found = _side_by_side(partial(from_before, 1), sides, found, [view.greys[1] for view in first])
        found = _side_by_side(partial(from_other, first), sides, found, flows)
    return np.stack(filled(mend))


def _side_by_side(work: Callable[..., _Result], *arguments: Iterable[Any]) -> list[_Result]:
    return results([Aside(partial(work, *own)) for own in zip(*arguments, strict=True)])

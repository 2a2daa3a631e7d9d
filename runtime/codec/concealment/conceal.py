"""Filling the blocks of lost packets from the other view, the frame before, and their neighbours.

Each source is trusted, and its colours are matched, by how well it explains the pixels that did arrive around a hole.
So a frame before that shows another scene counts for little. All but the last blend is done on small copies.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np
from numpy.typing import NDArray

from ....engines.runner import Runner
from ...support.threads import side_by_side
from ...values.frames import Image
from ...values.grid import BLOCK_PX
from .blending import (
    ERROR_FLOOR,
    Choices,
    Mend,
    Source,
    View,
    across_holes,
    blended,
    from_neighbours,
    moved,
    plainly_mended,
    smoothly_filled,
)
from .warping import Plane, grey_of, resized, rough_motion, sampled, shrunk, weighted

StereoFlow = Callable[[Plane], Plane]
"""SpyNet: from both views' thumbnails to the flow from each to the other."""

_HEAVY_LOSS = 0.25
"""Past it, so much is missing from both views that a second pass, from the views as filled, is worth its time."""
_NEIGHBOURS_TRUST = 0.2
"""They explain a hole's rim far better than the middle of a large one."""
_DOUBT, _BLAME = 2.0, 0.5
"""A view's error power is taken as this multiple of what was expected, but at most this share of the disagreement."""
_STEREO_FLOOR, _STEREO_BLAME = 20.0, 0.6
"""Views differ with no damage too, so the other one is trusted that much less."""
_BLUR_TRUST = 0.1
_QUICK_REACH, _CHECK_REACH = (7, 7), (5, 5)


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
    now = side_by_side(View, views, arrived)
    then = None if before is None else [View(before[side], whole) for side in sides]

    def from_before(level: int, side: int, choices: Choices, grey: Plane) -> Choices:
        if then is None or arrived[side].all():
            return choices
        view, motion = now[side], rough_motion(grey, then[side].greys[level], len(grey) // len(whole))
        return replace(choices, before=moved(view, then[side], across_holes(motion, view.arrived)))

    def from_other(others: Sequence[View], side: int, choices: Choices, flow: Plane) -> Choices:
        return choices if arrived[side].all() else replace(choices, other=moved(now[side], others[1 - side], flow))

    def filled(mend: Mend) -> list[Image]:
        return side_by_side(blended, views, found, *mend(found))

    found = side_by_side(from_neighbours, now)
    found = side_by_side(partial(from_before, 0), sides, found, [grey_of(each.neighbours.colours) for each in found])
    if stereo_flow:
        flows = stereo_flow(plainly_mended(found)[0])
        if before is None:
            both = [now[side].arrived * sampled(now[1 - side].arrived, flows[side]) for side in sides]
            flows = np.stack(list(map(across_holes, flows, both)))
        found = side_by_side(partial(from_other, now), sides, found, flows)
    if stereo_flow and 1 - arrived.mean() > _HEAVY_LOSS:
        first = [View(pixels, whole) for pixels in filled(plainly_mended)]
        flows = stereo_flow(np.stack([view.thumbnail for view in first]))
        found = side_by_side(partial(from_before, 1), sides, found, [view.greys[1] for view in first])
        found = side_by_side(partial(from_other, first), sides, found, flows)
    return np.stack(filled(mend))


def conceal_quickly(view: Image, arrived: NDArray[np.bool_], before: Image | None) -> None:
    """For a receiver that is behind: fill holes in place, with blocks from before or else their neighbours' colours."""
    known, lost = arrived.astype(np.float32), np.nonzero(~arrived)
    smooth = smoothly_filled(_block_means(view), known)
    fill = _blocks(resized(np.clip(smooth, 0, 255).round().astype(np.uint8), view))[lost]
    if before is not None:
        now, then = grey_of(smooth), grey_of(_block_means(before))
        flow = across_holes(rough_motion(now, then, 1), known)
        guesses = sampled(then, flow), cv2.blur(now, (5, 5))
        is_better = np.less_equal(*(cv2.blur(known * (now - each) ** 2, _QUICK_REACH) for each in guesses))[lost]
        corners = (BLOCK_PX * (np.transpose(lost) + flow[lost][:, ::-1])).round().astype(int)
        tops, lefts = corners[is_better].clip(0, np.subtract(view.shape[:2], BLOCK_PX)).T
        fill[is_better] = np.lib.stride_tricks.sliding_window_view(before, (BLOCK_PX, BLOCK_PX, 3))[tops, lefts, 0]
    _blocks(view)[lost] = fill


def _block_means(view: Image) -> Plane:
    return shrunk(shrunk(shrunk(view, 2), 2), 2).astype(np.float32)


def _blocks(view: Image) -> Image:
    return view.reshape(len(view) // BLOCK_PX, BLOCK_PX, -1, BLOCK_PX, 3).swapaxes(1, 2)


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
    """Fill holes that are too large to show their own motion, up to a whole view, along motion that is expected."""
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


def cross_checked(views: Sequence[Image], errors: Sequence[Plane], stereo_flow: StereoFlow, mend: Mend) -> list[Image]:
    """Improve areas that have been concealed once already, where the other view tells a different story.

    `errors` holds the grey levels by which each block is likely to be out. Blocks with none stay as they are.
    """
    pair = [View(pixels, np.ones_like(error)) for pixels, error in zip(views, errors, strict=True)]
    flows, found = stereo_flow(np.stack([view.thumbnail for view in pair])), []
    for side, (view, flow) in enumerate(zip(pair, flows, strict=True)):
        own, other = view.thumbnail, moved(view, pair[1 - side], flow)
        known = (errors[side] == 0).astype(np.float32).repeat(2, 0).repeat(2, 1)
        blurred = cv2.blur(own, (3, 3))
        disagreement, detail = (cv2.blur(grey_of((own - each) ** 2), _CHECK_REACH) for each in (other.colours, blurred))
        own_power, other_power = (
            ERROR_FLOOR + np.minimum(_DOUBT * resized(error, own) ** 2, _BLAME * disagreement)
            for error in (errors[side], sampled(errors[1 - side], flow))
        )
        neighbours = Source(own + weighted(blurred - own, 1 - known), _BLUR_TRUST / (own_power + detail))
        other = replace(other, trust=(other.trust > 0) / (other_power + _STEREO_FLOOR + _STEREO_BLAME * disagreement))
        found.append(Choices(known, neighbours, Source(own, 1 / own_power, view.pixels), other))
    return list(map(blended, views, found, *mend(found)))

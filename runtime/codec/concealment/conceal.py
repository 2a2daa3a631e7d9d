"""Filling the blocks of lost packets from the other view, the frame before, and their neighbours.

Each source is trusted, and its colours are matched, by how well it explains the pixels that did arrive around a hole.
So a frame before that shows another scene counts for little. All but the last blend is done on small copies.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray

from ...support.spare_threads import Aside, results
from ...values.frames import Image
from .blending import Choices, Mend, Source, blended, plainly_mended, thumbnail_of
from .warping import Plane, eroded, grey_of, refined, resized, rough_motion, sampled, shrunk, spread

StereoFlow = Callable[[Plane], Plane]
"""SpyNet: from both views' thumbnails to the flow from each to the other."""

_ERROR_FLOOR = 10.0
"""The concealer was trained with it."""
_HEAVY_LOSS = 0.25
"""Past it, so much is missing from both views that a second pass, from the views as filled, is worth its time."""
_MID_GREY = 128
_ERROR_REACH = (9, 9)
"""Colour differences smoother than this, in thumbnail pixels, are made good, and so are no error."""
_Result = TypeVar("_Result")


class _View:
    """`arrived` has a value for each block; `known` and the thumbnail, one for each 4x4 pixels.

    `greys` are at a quarter and at half of its size.
    """

    def __init__(self, pixels: Image, arrived: Plane) -> None:
        self.pixels, self.arrived = pixels, arrived.astype(np.float32)
        self.known = self.arrived.repeat(2, 0).repeat(2, 1)
        half = shrunk(pixels, 2)
        self.thumbnail = shrunk(half, 2).astype(np.float32)
        self.greys = grey_of(self.thumbnail), grey_of(half).astype(np.float32)


def conceal(
    views: Image,
    arrived: NDArray[np.bool_],
    before: Image | None,
    stereo_flow: StereoFlow | None,
    mend: Mend = plainly_mended,
) -> Image:
    """Return the padded views [views, H, W, 3] with every block filled that has not `arrived`."""
    sides, whole = range(len(views)), np.ones_like(arrived[0])
    now = _side_by_side(_View, views, arrived)
    then = None if before is None else [_View(before[side], whole) for side in sides]

    def from_before(level: int, side: int, choices: Choices, grey: Plane) -> Choices:
        if then is None or arrived[side].all():
            return choices
        view, motion = now[side], rough_motion(grey, then[side].greys[level], len(grey) // len(whole))
        return replace(choices, before=_moved(view, then[side], _across_holes(motion, view.arrived)))

    def from_other(others: Sequence[_View], side: int, choices: Choices, flow: Plane) -> Choices:
        return choices if arrived[side].all() else replace(choices, other=_moved(now[side], others[1 - side], flow))

    def filled(mend: Mend) -> list[Image]:
        return _side_by_side(blended, views, found, *mend(found))

    found = _side_by_side(_from_neighbours, now)
    found = _side_by_side(partial(from_before, 0), sides, found, [grey_of(each.neighbours.colours) for each in found])
    if stereo_flow:
        flows = stereo_flow(plainly_mended(found)[0])
        if before is None:
            both = [now[side].arrived * sampled(now[1 - side].arrived, flows[side]) for side in sides]
            flows = np.stack(list(map(_across_holes, flows, both)))
        found = _side_by_side(partial(from_other, now), sides, found, flows)
    if stereo_flow and 1 - arrived.mean() > _HEAVY_LOSS:
        first = [_View(pixels, whole) for pixels in filled(plainly_mended)]
        flows = stereo_flow(np.stack([view.thumbnail for view in first]))
        found = _side_by_side(partial(from_before, 1), sides, found, [view.greys[1] for view in first])
        found = _side_by_side(partial(from_other, first), sides, found, flows)
    return np.stack(filled(mend))


def _side_by_side(work: Callable[..., _Result], *arguments: Iterable[Any]) -> list[_Result]:
    return results([Aside(partial(work, *own)) for own in zip(*arguments, strict=True)])


def _across_holes(flow: Plane, known: Plane) -> Plane:
    """The flow in a hole still counts where there is no other."""
    return spread(flow, np.maximum(known, 1e-3))


def _from_neighbours(view: _View) -> Choices:
    smooth = spread(view.thumbnail - _MID_GREY, view.known) + _MID_GREY
    return Choices(view.known, Source(smooth, _trust(smooth - cv2.blur(smooth, _ERROR_REACH), view.known)))


def _moved(view: _View, other: _View, flow: Plane) -> Source:
    for grey, other_grey in zip(view.greys, other.greys, strict=True):
        flow = refined(flow, grey, view.known, other_grey, other.known)
    pixels = sampled(other.pixels, flow)
    moved = thumbnail_of(pixels)
    usable = sampled(eroded(other.known), flow, cv2.BORDER_CONSTANT).round()
    difference, compared = view.thumbnail - moved, view.known * usable
    offset = cv2.blur(spread(difference, compared), (3, 3))
    # With nothing around it to compare, a hole has no better source than one that is whole.
    trust = _trust(difference - cv2.blur(offset, _ERROR_REACH), compared) if compared.any() else 1e3
    return Source(moved + offset, usable * trust, pixels)


def _trust(error: Plane, known: Plane) -> Plane:
    """The inverse of the error's power nearby."""
    coarse_known = shrunk(known, 2)
    power = shrunk(grey_of(error * error) * known, 2) / (coarse_known + 1e-9)
    return resized(1 / (cv2.blur(spread(power, coarse_known), (3, 3)) + _ERROR_FLOOR), known)

"""What could fill a view's holes, how far each such source is trusted, and their blend.

Colours and trust have one value for each 4x4 pixels.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from ....engines.runner import Runner
from ...values.frames import Image
from .warping import Plane, eroded, grey_of, refined, resized, sampled, shrunk, spread, weighted

CELL_PX = 4
ERROR_FLOOR = 10.0
"""The concealer was trained with it."""
_MID_GREY = 128
_ERROR_REACH = (9, 9)
"""Colour differences smoother than this, in thumbnail pixels, are made good, and so are no error."""


@dataclass(frozen=True, eq=False)
class Source:
    colours: Plane
    trust: Plane
    pixels: Image | None = None
    """Where its fine detail comes from, if it has any."""


@dataclass(frozen=True, eq=False)
class Choices:
    """One view's. The colours of `neighbours` are the view's own where they are `known`."""

    known: Plane
    neighbours: Source
    before: Source | None = None
    other: Source | None = None

    @property
    def sources(self) -> list[Source]:
        """All three. One that is missing has no trust."""
        missing = Source(self.neighbours.colours, np.zeros_like(self.known))
        return [self.neighbours, self.before or missing, self.other or missing]

    def tensors(self) -> dict[str, Plane]:
        """The concealer's inputs, without their batch axis."""
        return {
            "known": self.known[..., None],
            "guesses": cv2.merge([source.colours for source in self.sources]),
            "trust": cv2.merge([source.trust for source in self.sources]),
        }


Mend = Callable[[Sequence[Choices]], tuple[Plane, Plane]]
"""For each view: its colours, and the shares of its detail that come from the frame before and the other view."""


def plainly_mended(views: Sequence[Choices]) -> tuple[Plane, Plane]:
    """Weight each source by its trust, as an untrained concealer does."""
    colours, detail_shares = [], []
    for view in views:
        sources = view.sources
        total = np.sum([source.trust for source in sources], 0)
        shares, own = [source.trust / total for source in sources], view.neighbours.colours
        blend = sum(map(weighted, (source.colours for source in sources), shares))
        colours.append(own + weighted(blend - own, 1 - view.known))
        detail_shares.append(cv2.merge(shares[1:]))
    return np.stack(colours), np.stack(detail_shares)


def mended_by(concealer: Runner, views: Sequence[Choices]) -> tuple[Plane, Plane]:
    # Engines take whole pairs, so one camera's view stands on both sides.
    left, right = views[0].tensors(), views[-1].tensors()
    outputs = concealer({name: np.stack([left[name], right[name]]) for name in left})
    return outputs["colours"][: len(views)], outputs["detail_shares"][: len(views)]


def thumbnail_of(pixels: Image) -> Plane:
    return shrunk(shrunk(pixels, 2), 2).astype(np.float32)


def blended(pixels: Image, choices: Choices, colours: Plane, detail_shares: Plane) -> Image:
    """The view, with its holes filled."""
    if choices.known.all():
        return pixels
    detail: Plane = np.zeros(pixels.shape, np.int16)
    for source, share in zip(choices.sources[1:], cv2.split(detail_shares), strict=True):
        if source.pixels is not None:
            fine_share = resized(cv2.merge([cv2.convertScaleAbs(share, alpha=255)] * 3), pixels)
            detail += cv2.multiply(source.pixels, fine_share, scale=1 / 255)
            colours = colours - weighted(thumbnail_of(source.pixels), share)
    blend = cv2.add(detail, resized(colours.round().astype(np.int16), pixels), dtype=cv2.CV_8U)
    kept = cv2.resize(choices.known.astype(np.uint8), pixels.shape[1::-1], interpolation=cv2.INTER_NEAREST)
    return np.asarray(cv2.copyTo(pixels, kept, blend))


class View:
    """`arrived` has a value for each block; `known` and the thumbnail, one for each 4x4 pixels.

    `greys` are at a quarter and at half of its size.
    """

    def __init__(self, pixels: Image, arrived: Plane) -> None:
        self.pixels, self.arrived = pixels, arrived.astype(np.float32)
        self.known = self.arrived.repeat(2, 0).repeat(2, 1)
        half = shrunk(pixels, 2)
        self.thumbnail = shrunk(half, 2).astype(np.float32)
        self.greys = grey_of(self.thumbnail), grey_of(half).astype(np.float32)


def across_holes(flow: Plane, known: Plane) -> Plane:
    """The flow in a hole still counts where there is no other."""
    return spread(flow, np.maximum(known, 1e-3))


def smoothly_filled(colours: Plane, known: Plane) -> Plane:
    """With nothing known, it is grey."""
    return spread(colours - _MID_GREY, known) + _MID_GREY


def from_neighbours(view: View) -> Choices:
    smooth = smoothly_filled(view.thumbnail, view.known)
    return Choices(view.known, Source(smooth, _trust(smooth - cv2.blur(smooth, _ERROR_REACH), view.known)))


def moved(view: View, other: View, flow: Plane) -> Source:
    for grey, other_grey in zip(view.greys, other.greys, strict=True):
        flow = refined(flow, grey, view.known, other_grey, other.known)
    pixels = sampled(other.pixels, flow)
    colours = thumbnail_of(pixels)
    usable = sampled(eroded(other.known), flow, cv2.BORDER_CONSTANT).round()
    difference, compared = view.thumbnail - colours, view.known * usable
    offset = cv2.blur(spread(difference, compared), (3, 3))
    # With nothing around it to compare, a hole has no better source than one that is whole.
    trust = _trust(difference - cv2.blur(offset, _ERROR_REACH), compared) if compared.any() else 1e3
    return Source(colours + offset, usable * trust, pixels)


def _trust(error: Plane, known: Plane) -> Plane:
    """The inverse of the error's power nearby."""
    coarse_known = shrunk(known, 2)
    power = shrunk(grey_of(error * error) * known, 2) / (coarse_known + 1e-9)
    return resized(1 / (cv2.blur(spread(power, coarse_known), (3, 3)) + ERROR_FLOOR), known)

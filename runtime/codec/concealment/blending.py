"""Blending the sources that could fill a view's holes. Colours and trust have one value for each 4x4 pixels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from ....engines.runner import Runner
from ...values.frames import Image
from .warping import Plane, resized, shrunk, weighted

CELL_PX = 4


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

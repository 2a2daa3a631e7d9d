"""What could fill a view's holes, and how far each such source is trusted."""

import cv2
import numpy as np

from ...values.frames import Image
from .blending import Choices, Source, thumbnail_of
from .warping import Plane, eroded, grey_of, refined, resized, sampled, shrunk, spread

ERROR_FLOOR = 10.0
"""The concealer was trained with it."""
_MID_GREY = 128
_ERROR_REACH = (9, 9)
"""Colour differences smoother than this, in thumbnail pixels, are made good, and so are no error."""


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


def from_neighbours(view: View) -> Choices:
    smooth = spread(view.thumbnail - _MID_GREY, view.known) + _MID_GREY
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

"""Improving areas that have been concealed once already, where the other view tells a different story."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from ...values.frames import Image
from .blending import Choices, Mend, Source, blended
from .conceal import StereoFlow
from .sources import ERROR_FLOOR, View, moved
from .warping import Plane, grey_of, resized, sampled, weighted

_DOUBT, _BLAME = 2.0, 0.5
"""A view's error power is taken as this multiple of what was expected, but at most this share of the disagreement."""
_STEREO_FLOOR, _STEREO_BLAME = 20.0, 0.6
"""Views differ with no damage too, so the other one is trusted that much less."""
_BLUR_TRUST = 0.1
_REACH = (5, 5)


def cross_checked(views: Sequence[Image], errors: Sequence[Plane], stereo_flow: StereoFlow, mend: Mend) -> list[Image]:
    """`errors` holds the grey levels by which each block is likely to be out. Blocks with none stay as they are."""
    pair = [View(pixels, np.ones_like(error)) for pixels, error in zip(views, errors, strict=True)]
    flows, found = stereo_flow(np.stack([view.thumbnail for view in pair])), []
    for side, (view, flow) in enumerate(zip(pair, flows, strict=True)):
        own, other = view.thumbnail, moved(view, pair[1 - side], flow)
        known = (errors[side] == 0).astype(np.float32).repeat(2, 0).repeat(2, 1)
        blurred = cv2.blur(own, (3, 3))
        disagreement, detail = (cv2.blur(grey_of((own - each) ** 2), _REACH) for each in (other.colours, blurred))
        own_power, other_power = (
            ERROR_FLOOR + np.minimum(_DOUBT * resized(error, own) ** 2, _BLAME * disagreement)
            for error in (errors[side], sampled(errors[1 - side], flow))
        )
        neighbours = Source(own + weighted(blurred - own, 1 - known), _BLUR_TRUST / (own_power + detail))
        other = replace(other, trust=(other.trust > 0) / (other_power + _STEREO_FLOOR + _STEREO_BLAME * disagreement))
        found.append(Choices(known, neighbours, Source(own, 1 / own_power, view.pixels), other))
    return list(map(blended, views, found, *mend(found)))

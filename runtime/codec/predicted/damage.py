"""Following damage as prediction spreads it.

FFmpeg tells neither which picture a block was predicted from nor which of its neighbours it used. So a second decoder
is given the same stream, with dye added to whatever was concealed, and damage is wherever the two then differ. The dye
goes into the chroma planes, which are predicted along with luma and are seldom near their limits.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from ...values.grid import BLOCK_PX
from ..concealment.warping import Plane, shrunk
from .h264.decoder import DecodedView, Decoder
from .h264.units import Unit
from .pictures import Planes, Scale

MOST_ERROR = 64
"""That of a block which was concealed with nothing to go by."""
_DYE_LEVELS = 48
_LEAST_SHARE = 0.1
_CHROMA_BLOCK_PX = BLOCK_PX // 2


@dataclass(frozen=True, eq=False)
class Damage:
    """Of one view, for each block of 8x8 coded pixels."""

    concealed: Plane
    """The share of it that goes back to concealment."""
    error: Plane
    """How many grey levels it is likely to be out by, up to `MOST_ERROR`."""

    @property
    def blocks(self) -> NDArray[np.bool_]:
        return self.concealed > _LEAST_SHARE


class DamageTracker:
    """It decodes the first refresh, and after that only frames with damage."""

    def __init__(self, scale: Scale, views: int) -> None:
        self._decoder = Decoder(scale, views)
        self._none = Damage(*np.zeros((2, scale.coded_height // BLOCK_PX, scale.coded_width // BLOCK_PX), np.float32))
        self.damage = [self._none] * views
        """Of the latest frame's views."""

    @property
    def is_clean(self) -> bool:
        return all(own is self._none for own in self.damage)

    def note(self, units: Sequence[Unit]) -> None:
        """Take the units of a frame that gave no picture."""
        self._decoder.decode(units)

    def follow(self, units: Sequence[Unit], views: Sequence[DecodedView], errors: Sequence[Plane | None]) -> None:
        """`views` are the frame of these units, as mended. `errors` are for their lost blocks, where they have any."""
        is_unharmed = self.is_clean and not any(view.lost.any() for view in views)
        dyed_views = iter(views) if is_unharmed and self._decoder.has_picture else self._decoder.in_turn(units)
        for side, (view, dyed) in enumerate(zip(views, dyed_views, strict=True)):
            planes = view.planes if is_unharmed else self._measure(side, view, dyed, errors[side])
            self._decoder.replace_reference(side, planes)

    def _measure(self, side: int, view: DecodedView, dyed: DecodedView, error: Plane | None) -> Planes:
        dye = cv2.subtract(dyed.planes.chroma, view.planes.chroma)
        if error is not None:
            fresh = np.dstack([np.full_like(error, _DYE_LEVELS), np.minimum(error, MOST_ERROR)]).round()
            lost = view.lost.repeat(BLOCK_PX, 0).repeat(BLOCK_PX, 1)
            dye[lost] = fresh.repeat(_CHROMA_BLOCK_PX, 0).repeat(_CHROMA_BLOCK_PX, 1)[lost]
        concealed, spread_error = cv2.split(shrunk(dye, _CHROMA_BLOCK_PX).astype(np.float32))
        damage = Damage(np.minimum(concealed / _DYE_LEVELS, 1), spread_error)
        self.damage[side] = damage if damage.blocks.any() else self._none
        return Planes(view.planes.luma, np.asarray(cv2.add(view.planes.chroma, dye)))

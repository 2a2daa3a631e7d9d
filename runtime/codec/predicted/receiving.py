"""A frame's slices to a rebuilt pair."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ....engines.parts.link import CONCEALER
from ....engines.runner import Runner
from ...values.frames import ReceivedFrame, size_is_codable
from ...wire.assembly import CodedFrame
from ...wire.packets import Slices
from ..concealment.blending import mended_by
from ..concealment.conceal import cross_checked, spynet_flow
from ..protocol import WHOLE, Allowed, Decoder
from .h264.decoder import DecodedView
from .h264.units import Unit
from .mending import Damage, Mender, patched
from .pictures import Scale
from .resampling import plainly_enlarged
from .restoring import Restorer

_LEAST_ERROR = 2
"""In grey levels. The other view has nothing to add to a block that is likely to be this near."""
_FORGETTING = 0.98
"""Work that took too long is tried again in the end, since the machine may only have been busy."""


@dataclass(frozen=True, eq=False)
class DecodedFrame:
    coded: CodedFrame
    scale: Scale
    views: Sequence[DecodedView]
    damage: Sequence[Damage]


class PredictedDecoder(Decoder[DecodedFrame]):
    wants_refresh = True

    def __init__(self, runners: Mapping[str, Runner]) -> None:
        self._runners, self._restorer = runners, Restorer(runners)
        self._checking_s = 0.0
        """How long cross-checking a damaged pair last took."""
        self._stream: tuple[int, ...] = ()
        self._mender: Mender | None = None
        self._number = self._cuts = self._early_number = self._finished_number = 0

    def anticipate(self, frame: CodedFrame) -> None:
        """Decode the left view as soon as all of it has come, and begin to finish it."""
        header, mender = frame.header, self._mender
        if not (mender and mender.is_clean and self._early_number != header.number == self._number + 1):
            return
        bodies, scale = frame.all_of(Slices), mender.scale
        units = [Unit(view, data, count) for body in bodies for view, count, data in body.units if view == 0]
        layouts = {(header.stream_id, header.width, header.height, own.views, own.halves / 2) for own in bodies}
        is_whole = sum(unit.macroblocks for unit in units) == math.prod(scale.macroblocks)
        if is_whole and layouts == {(*self._stream, scale.factor)} and not bodies[0].is_refresh:
            self._early_number = header.number
            # Only once the frame before is finished is the restorer free.
            if (view := mender.decoder.decode_early(units)) and self._finished_number == self._number:
                self._restorer.begin(view, frame.boxes[0], scale)

    def decode(self, frame: CodedFrame) -> DecodedFrame | None:
        header, bodies = frame.header, frame.all_of(Slices)
        scale, view_count = Scale(header.width, header.height, bodies[0].halves / 2), bodies[0].views
        if not scale.is_codable or len({(body.halves, body.views) for body in bodies}) > 1:
            self.rejected += len(bodies)
            self.wants_refresh = True
            return None
        stream = header.stream_id, header.width, header.height, view_count
        mender = self._mender.at_scale(scale) if self._mender and stream == self._stream else Mender(scale, view_count)
        units = [Unit(view, data, count) for body in bodies for view, count, data in body.units]
        is_cut, self._cuts = bodies[0].cuts != self._cuts, bodies[0].cuts
        views = mender.decode(units, header.time_s, max(0, header.number - self._number - 1), is_cut=is_cut)
        self._stream, self._mender, self._number = stream, mender, header.number
        self.rejected, mender.decoder.rejected_units = self.rejected + mender.decoder.rejected_units, 0
        self.wants_refresh = not mender.is_clean
        return DecodedFrame(frame, scale, views, mender.damage) if views else None

    def finish(self, decoded: DecodedFrame, allowed: Allowed = WHOLE) -> ReceivedFrame:
        frame, views = decoded.coded, decoded.views
        if not allowed.is_hurried and any(own.error.max() > _LEAST_ERROR for own in decoded.damage):
            views, allowed = self._checked_in_time(decoded, allowed)
        images = self._restorer(views, frame.boxes, decoded.scale, allowed)
        self._finished_number = frame.header.number
        return frame.received(images, float(np.mean([own.blocks.mean() for own in decoded.damage])))

    def _checked_in_time(self, decoded: DecodedFrame, allowed: Allowed) -> tuple[Sequence[DecodedView], Allowed]:
        """Damage shows more than anything that the restorer mends, so it comes first. Also return the time left."""
        if self._checking_s > allowed.key_s:
            self._checking_s *= _FORGETTING
            return decoded.views, allowed
        started_s, views = time.perf_counter(), self._cross_checked(decoded)
        self._checking_s = time.perf_counter() - started_s
        return views, Allowed(allowed.key_s - self._checking_s, allowed.rest_s - self._checking_s)

    def _cross_checked(self, decoded: DecodedFrame) -> Sequence[DecodedView]:
        """This is only for show: no network's output is ever predicted from."""
        views, errors = decoded.views, [own.error * (own.error > _LEAST_ERROR) for own in decoded.damage]
        networks_fit = CONCEALER in self._runners and size_is_codable(*views[0].planes.luma.shape[::-1])
        if not (networks_fit and len(views) == 2):
            return views
        pixels = [plainly_enlarged(view.planes, 1) for view in views]
        flow, mend = partial(spynet_flow, self._runners["spynet"]), partial(mended_by, self._runners[CONCEALER])
        return list(map(patched, views, cross_checked(pixels, errors, flow, mend), np.greater(errors, 0)))

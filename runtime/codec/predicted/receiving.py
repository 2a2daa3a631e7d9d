"""A frame's slices to a rebuilt pair."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ....engines.runner import Runner
from ...values.frames import ReceivedFrame
from ...wire.assembly import CodedFrame
from ...wire.packets import Slices
from .decoder import DecodedView, Decoder
from .pictures import Scale
from .restoring import enlarge, restore
from .sizing import is_codable
from .units import Unit


@dataclass(frozen=True, eq=False)
class DecodedFrame:
    coded: CodedFrame
    scale: Scale
    views: Sequence[DecodedView]


class PredictedDecoder:
    flow_px = None

    def __init__(self, runners: Mapping[str, Runner]) -> None:
        self.rejected = 0
        self._runners = runners
        self._stream: tuple[tuple[int, Scale, int], Decoder] | None = None

    def decode(self, frame: CodedFrame) -> DecodedFrame | None:
        header, bodies = frame.header, frame.all_of(Slices)
        scale, views = Scale(header.width, header.height, bodies[0].halves / 2), bodies[0].views
        if not is_codable(scale) or len({(body.halves, body.views) for body in bodies}) > 1:
            self.rejected += len(bodies)
            return None
        if self._stream is None or self._stream[0] != (header.stream_id, scale, views):
            self._stream = (header.stream_id, scale, views), Decoder(scale, views)
        decoder = self._stream[1]
        decoded = decoder.decode(Unit(view, data, count) for body in bodies for view, count, data in body.units)
        self.rejected, decoder.rejected_units = self.rejected + decoder.rejected_units, 0
        return DecodedFrame(frame, scale, decoded) if decoder.has_picture else None

    def finish(self, decoded: DecodedFrame, *, hurried: bool = False) -> ReceivedFrame:
        frame, scale, views = decoded.coded, decoded.scale, decoded.views
        images = enlarge(views, scale) if hurried else restore(self._runners, views, frame.boxes, scale)
        return frame.received(images, float(np.mean([view.lost for view in views])))

"""A pair to packet bodies of H.264 that fit a budget."""

import math
from collections.abc import Mapping
from dataclasses import replace

from ....engines.runner import Runner
from ...support.spare_threads import Aside
from ...wire.packets import Companion, Slices, Standing, packed_slices, sent_bytes
from ..protocol import FrameBudget, Picture, Shot, Size
from .h264.encoder import Encoder
from .shrinking import shrink
from .sizing import Sizer, detail_of

_DETECTOR_RUNS_PER_S = 5
"""Key areas are followed in between. On a road that keeps their cover, and 3 does not."""
_PACKET_BYTES, _USUAL_UNIT_BYTES, _SMALL_UNIT_BYTES = 39, 1010, 800
"""What a slice costs besides its own bytes; and its size, as it usually is and on the safe side."""
_LEAST_BYTES, _FEW_PACKETS = 400, 3
_FILL, _SLACK_FRAMES = 0.98, 0.5
"""A frame's size cannot be foretold exactly, so each second keeps this much of its budget and of a frame spare."""


class PredictedEncoder:
    def __init__(self, runners: Mapping[str, Runner], views: int, largest: Size | None) -> None:
        self._runners, self._views, self._largest = runners, views, largest
        self._sizer: tuple[Size, Sizer] | None = None
        self._encoder: Encoder | None = None
        self._standing: list[Companion] = []

    def least_bytes(self, width: int, height: int) -> int:
        return _LEAST_BYTES + round(self._sizer_for(width, height).fewest_frame_bytes())

    def encode(self, shot: Shot, budget: FrameBudget) -> Picture:
        height, width = shot.left.shape[:2]
        sizer, extra_bytes = self._sizer_for(width, height), _PACKET_BYTES + budget.packet_extra_bytes
        data_share = 1 - budget.parity_share
        picture_share = data_share * _USUAL_UNIT_BYTES / (_USUAL_UNIT_BYTES + extra_bytes)
        scale = sizer.scale(picture_share * budget.usual_bytes, 1 / budget.interval_s)
        refresh = budget.refresh
        if self._encoder is None or self._encoder.scale != scale:
            self._encoder, refresh = Encoder(scale, self._views), True
        finding = Aside(shot.find_boxes(runs_per_s=_DETECTOR_RUNS_PER_S))
        planes = shrink(self._runners, (shot.left, shot.right)[: self._views], scale)
        companions = shot.companions(boxes := finding.result())
        told, self._standing = self._standing, [each for each in companions if isinstance(each, Standing)]
        # Each holds until the next, and whoever joins late waits for a refresh anyway.
        companions = [each for each in companions if refresh or each not in told]

        fixed_bytes = sent_bytes(companions) + self._views * extra_bytes
        slack = 0 if refresh else _SLACK_FRAMES * budget.interval_s
        share_bytes = budget.refresh_bytes if refresh else min(budget.share_bytes, (_FILL - slack) * budget.usual_bytes)
        frame = self._encoder.encode(
            planes,
            boxes,
            max(0, data_share * share_bytes - fixed_bytes) * _USUAL_UNIT_BYTES / (_USUAL_UNIT_BYTES + extra_bytes),
            refresh=refresh,
            max_bytes=max(1, budget.most_bytes - fixed_bytes) * _SMALL_UNIT_BYTES / (_SMALL_UNIT_BYTES + extra_bytes),
        )
        sizer.coded(frame, detail_of(shot.left))
        empty = Slices(round(2 * scale.factor), self._views, frame.is_refresh)
        bodies = packed_slices(empty, [(unit.view, unit.macroblocks, unit.data) for unit in frame.units], companions)
        parameters = tuple((unit.view, 0, unit.data) for unit in frame.units if not unit.macroblocks)
        if parameters and budget.parity_share and not budget.has_feedback and len(bodies) > _FEW_PACKETS:
            # A refresh is useless without them, and the next is long in coming.
            bodies.insert(len(bodies) // 2, replace(empty, units=parameters))
        size = math.ceil(width / scale.factor), math.ceil(height / scale.factor)
        return Picture(bodies, [], None, size, frame.is_refresh, sizer.refresh_frames())

    def _sizer_for(self, width: int, height: int) -> Sizer:
        if self._sizer is None or self._sizer[0] != (width, height):
            self._sizer = (width, height), Sizer(width, height, self._views, self._largest)
        return self._sizer[1]

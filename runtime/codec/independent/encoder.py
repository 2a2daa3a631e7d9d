"""A pair and its key areas to patches that fit a budget."""

import itertools
import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache

import numpy as np

from ....engines.runner import Runner
from ...support.spare_threads import Aside
from ...values.frames import Image, StereoBoxes, padded_views
from ...values.grid import BLOCK_PX, key_blocks
from ...wire.packets import FULL_PACKET_BYTES, SMALLEST_STEP, STEP_UNIT, Patch, sent_bytes
from ...wire.parity import Protection
from ..protocol import FrameBudget, Picture, Shot
from . import rate
from .entropy import SendingOrder, Trace, encode_patches
from .tables import EntropyTables

_KEY_COST = 2.5
"""About how many times the bytes of a background block a key block takes."""
_STALE_STEP_RATIO = 1.3
"""The encoders' thresholds are in steps, and hold for steps this near the one that they were shown."""
_LANE_COUNTS, _LANE_BYTES = (1, 2, 4, 8), 10_000
"""A lane costs about 40 bytes. Their count follows the budget and not the cores, so every machine sends alike."""
_USUAL_PACKET_BYTES = 1080
"""On the low side, so that counting a frame's seals beforehand errs upwards."""
_log = logging.getLogger(__name__)


class AnalysedPair:
    """A pair's latents, ready to be coded at any step until the runners are given another pair.

    `find_boxes` runs the detector, and returns the rest of its work. What needs no network is done beside one.
    """

    def __init__(
        self,
        runners: Mapping[str, Runner],
        left: Image,
        right: Image,
        find_boxes: Callable[[], Callable[[], StereoBoxes]],
        views: int = 2,
        lanes: int = 1,
    ) -> None:
        self._runners, self._views = runners, views
        padding = Aside(lambda: padded_views(left, right, BLOCK_PX))
        found = find_boxes()
        padded = padding.result()
        placing = Aside(lambda: self._place(found(), left.shape[1], left.shape[0], lanes))
        self._resident = runners["analysis"].resident({"views": padded})
        self._latents = np.asarray(self._resident["latents"])
        placing.result()
        self._shown_step = 0

    @classmethod
    def of(cls, runners: Mapping[str, Runner], left: Image, right: Image, boxes: StereoBoxes) -> "AnalysedPair":
        return cls(runners, left, right, lambda: lambda: boxes)

    def code(self, tables: EntropyTables, step: int, trace: Trace | None = None) -> list[Patch]:
        key_gain = rate.key_gain(step, self.key_count / self.key_mask[: self._views].size)
        steps = (step, max(SMALLEST_STEP, round(step / key_gain)))
        if not step / _STALE_STEP_RATIO <= self._shown_step <= step * _STALE_STEP_RATIO:
            self._run_encoders(*steps)
        return encode_patches(
            tables,
            self._latents,
            self._thresholds,
            self.key_mask,
            steps,
            trace,
            views=self._views,
            sending=self.sending,
            key_thresholds=self._key_thresholds if self.key_count else None,
        )

    def code_afresh(self, tables: EntropyTables, step: int) -> list[Patch]:
        self._shown_step = 0
        return self.code(tables, step)

    def _place(self, boxes: StereoBoxes, width: int, height: int, lanes: int) -> None:
        self.boxes = boxes
        self.key_mask = np.stack([key_blocks(view_boxes, width, height) for view_boxes in boxes])
        self.key_count = int(np.count_nonzero(self.key_mask))
        self.sending = SendingOrder.of(self.key_mask, self._views, lanes)
        self._key_plane = self.key_mask[..., None].astype(np.float32)

    def _run_encoders(self, step: int, key_step: int) -> None:
        steps = self._key_plane * ((key_step - step) / STEP_UNIT) + step / STEP_UNIT
        tensors = self._runners["global_encoder"].resident({**self._resident, "steps": steps})
        key_encoder, inputs = self._runners["key_encoder"], {**tensors, "key_mask": self._key_plane}
        self._shown_step, self._thresholds = step, np.asarray(tensors["thresholds"])
        self._key_thresholds = cache(lambda: key_encoder(inputs)["key_thresholds"])


class BlockEncoder:
    def __init__(self, runners: Mapping[str, Runner], tables: EntropyTables, views: int = 2) -> None:
        self._runners, self._tables, self._views = runners, tables, views
        self._last: tuple[int, int] | None = None
        """The step and size of the frame before, where the search starts."""
        self._warned = False

    def encode(self, shot: Shot, budget: FrameBudget) -> Picture:
        lanes = max(lanes for lanes in _LANE_COUNTS if lanes == 1 or budget.share_bytes >= lanes * _LANE_BYTES)
        pair = AnalysedPair(self._runners, shot.left, shot.right, shot.find_boxes, self._views, lanes)
        companions = shot.companions(pair.boxes)
        packets = len(companions) + math.ceil(budget.share_bytes / _USUAL_PACKET_BYTES)
        other_bytes = sent_bytes(companions) + packets * budget.packet_extra_bytes
        least_bytes = other_bytes + rate.minimum_budget_bytes(pair.key_mask[: self._views].size)
        if budget.share_bytes < least_bytes and not self._warned:
            self._warned = True
            _log.warning("A budget of %d bytes a frame is raised to the minimum, %d.", budget.share_bytes, least_bytes)
        picture = self._picture(pair, max(budget.share_bytes, least_bytes) - other_bytes, budget.loss)
        return replace(picture, key=[*companions, *picture.key])

    def _picture(self, pair: AnalysedPair, budget_bytes: int, loss: float | None) -> Picture:
        blocks, first_blocks = pair.key_mask[: self._views].size, pair.sending.key_blocks
        protection = Protection()
        if loss is not None:
            extra = (_KEY_COST - 1) * pair.key_count
            key_share = (first_blocks + extra) / (blocks + extra)
            packets = (budget_bytes - rate.minimum_budget_bytes(blocks)) / FULL_PACKET_BYTES
            protection = Protection.against(loss, key_share * packets, (1 - key_share) * packets)
        patches = self._patches(
            pair, blocks, budget_bytes - FULL_PACKET_BYTES * (protection.key + protection.background)
        )
        starts = itertools.accumulate((patch.block_count for patch in patches), initial=0)
        key_count = sum(start < first_blocks for start in starts)
        return Picture(patches[:key_count], patches[key_count:], protection)

    def _patches(self, pair: AnalysedPair, blocks: int, budget_bytes: int) -> list[Patch]:
        if self._last:
            first_step = rate.next_step(*self._last, budget_bytes)
        else:
            first_step = rate.typical_step(blocks, budget_bytes)
        patches = rate.fill_budget(lambda step: pair.code(self._tables, step), first_step, budget_bytes)
        if rate.leaves_room(patches, budget_bytes):
            # Thresholds kept from another step misled the search, as they can on a picture as even as noise.
            patches = rate.fill_budget(lambda step: pair.code_afresh(self._tables, step), patches[0].step, budget_bytes)
        self._last = patches[0].step, sent_bytes(patches)
        return patches

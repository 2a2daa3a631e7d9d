"""A pair and its key areas to patches that fit a budget."""

import itertools
import math
import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, cached_property, partial

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ....engines.runner import Runner, borrowed
from ...support.threads import Aside
from ...values.frames import Image, StereoBoxes, padded_views
from ...values.grid import BLOCK_PX, shrunk_size
from ...wire.packets import LONGEST_USUAL_BYTES, STEP_UNIT, Patch, sent_bytes
from ...wire.parity import Protection
from ..plans import Plan, Scene, Size
from ..protocol import Picture, Shot
from . import rate
from .entropy import EntropyTables, SendingOrder, Trace, encode_patches

_KEY_COST = 2.5
"""About how many times the bytes of a background block a key block takes."""
_STALE_STEP_RATIO = 1.3
"""The encoders' thresholds are in steps, and hold for steps this near the one that they were shown."""
_LANE_COUNTS, _LANE_BYTES = (1, 2, 4, 8), 10_000
"""A lane costs about 40 bytes. Their count follows the budget and not the cores, so every machine sends alike."""
_USUAL_PACKET_BYTES = 1040
"""On the low side, so that counting a frame's seals beforehand errs upwards."""
_LEAST_BYTES = 300
_TELLING_LATENTS, _SENT_STEPS, _USUAL_BYTES_PER_COUNT = slice(3, 48), 0.66, 1.03
"""The coarsest details tell of the rest. Those over this many steps are usually sent."""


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
        self._latents = borrowed(self._resident["latents"])
        placing.result()
        self._shown_step = 0

    @classmethod
    def of(cls, runners: Mapping[str, Runner], left: Image, right: Image, boxes: StereoBoxes) -> "AnalysedPair":
        return cls(runners, left, right, lambda: lambda: boxes)

    def code(
        self, tables: EntropyTables, step: int, trace: Trace | None = None, *, afresh: bool = False
    ) -> list[Patch]:
        if afresh or not step / _STALE_STEP_RATIO <= self._shown_step <= step * _STALE_STEP_RATIO:
            self._run_encoders(step)
        return encode_patches(
            tables,
            self._latents,
            self._thresholds,
            self.key_mask,
            self._steps(step),
            trace,
            views=self._views,
            sending=self.sending,
            key_thresholds=self._key_thresholds if self.key_count else None,
        )

    def busyness(self, step: int) -> int:
        """A count that a frame's bytes follow within 1% from one frame to the next, for far less work than coding."""
        least = (self._ordinals(_SENT_STEPS * own / STEP_UNIT) for own in (*self._steps(step)[1:], step))
        sent = sum(int(np.count_nonzero(sizes > own)) for sizes, own in zip(self._sizes, least, strict=True))
        return sent + self.key_mask[: self._views].size // 4

    @cached_property
    def _sizes(self) -> list[NDArray[np.signedinteger]]:
        """For each tier, and then for the background."""
        latents, tiers = self._latents[: self._views, ..., _TELLING_LATENTS], self._tiers.of_blocks[: self._views]
        picked = (latents[tiers == tier] for tier in range(len(self._tiers.weights) + 1))
        return list(map(self._ordinals, picked))

    def _ordinals(self, values: ArrayLike) -> NDArray[np.signedinteger]:
        """Integers in the order of the values' sizes, since NumPy is slow to compare float16."""
        bits = np.asarray(values, self._latents.dtype).view(f"i{self._latents.itemsize}")
        return bits & np.iinfo(bits.dtype).max

    def _steps(self, step: int) -> list[int]:
        return [step, *rate.key_steps(step, self._favoured_share, self._tiers)]

    def _block_steps(self, step: int) -> NDArray[np.float32]:
        by_tier = np.array([each / STEP_UNIT for each in (*self._steps(step)[1:], step)], np.float32)
        return by_tier.take(self._tiers.of_blocks[..., None])

    def _place(self, boxes: StereoBoxes, width: int, height: int, lanes: int) -> None:
        self.boxes, self._tiers = boxes, rate.Tiers.of(boxes, width, height)
        self.key_mask = self._tiers.key_mask
        self.key_count = int(np.count_nonzero(self.key_mask))
        is_favoured = np.take([*self._tiers.are_favoured, False], self._tiers.of_blocks[: self._views])
        self._favoured_share = float(is_favoured.mean())
        self.sending = SendingOrder.of(self.key_mask, self._views, lanes, self._tiers.of_blocks)
        self._key_plane = self.key_mask[..., None].astype(np.float32)

    def _run_encoders(self, step: int) -> None:
        tensors = self._runners["global_encoder"].resident({**self._resident, "steps": self._block_steps(step)})
        key_encoder, inputs = self._runners["key_encoder"], {**tensors, "key_mask": self._key_plane}
        self._shown_step, self._key_thresholds = step, cache(lambda: key_encoder(inputs)["key_thresholds"])
        # Outside key areas the two are equal, so a device need hand over only one.
        spares_a_copy = self.key_count and not isinstance(tensors["thresholds"], np.ndarray)
        self._thresholds = self._key_thresholds() if spares_a_copy else np.asarray(tensors["thresholds"])


class BlockEncoder:
    def __init__(self, runners: Mapping[str, Runner], tables: EntropyTables, views: int, turn: threading.Lock) -> None:
        """Encoders that share their runners share a `turn`, since a GPU keeps one frame's tensors at a time."""
        self._runners, self._tables, self._views, self._turn = runners, tables, views, turn
        self._last_step: int | None = None
        self._bytes_per_count = _USUAL_BYTES_PER_COUNT
        """Of the frame before's `busyness`."""
        self._shrink = 0

    def scene(self, view: Image, largest: Size | None, fps: float) -> Scene:
        return Scene(max(_LEAST_BYTES, rate.useful_bytes(view.shape[1], view.shape[0], self._views, largest)))

    def encode(self, shot: Shot, plan: Plan) -> Picture:
        with self._turn:
            return self._encode(shot, plan)

    def _encode(self, shot: Shot, plan: Plan) -> Picture:
        height, width = shot.left.shape[:2]
        self._shrink = rate.shrink_for(width, height, plan.usual_bytes / self._views, plan.largest, self._shrink)
        size, found = shrunk_size(width, height, self._shrink), list[StereoBoxes]()

        def find_boxes() -> Callable[[], StereoBoxes]:
            finish = shot.find_boxes()

            def coded_boxes() -> StereoBoxes:
                found.append(finish())
                return rate.scaled(found[0], size[0] / width, size[1] / height) if self._shrink else found[0]

            return coded_boxes

        left = rate.resized(shot.left, size)
        right = left if shot.right is shot.left else rate.resized(shot.right, size)
        lanes = max(lanes for lanes in _LANE_COUNTS if lanes == 1 or plan.share_bytes >= lanes * _LANE_BYTES)
        pair = AnalysedPair(self._runners, left, right, find_boxes, self._views, lanes)
        companions = shot.companions(found[0])
        packets = len(companions) + math.ceil(plan.share_bytes / _USUAL_PACKET_BYTES)
        patch_bytes = plan.share_bytes - sent_bytes(companions) - packets * plan.packet_extra_bytes
        patch_bytes = max(patch_bytes, rate.minimum_budget_bytes(pair.key_mask[: self._views].size))
        key, background, protection = self._protected_patches(pair, patch_bytes, plan.loss)
        return Picture([*companions, *key], background, protection, size)

    def _protected_patches(
        self, pair: AnalysedPair, budget_bytes: int, loss: float | None
    ) -> tuple[list[Patch], list[Patch], Protection]:
        """Those that hold key areas, and the rest."""
        blocks, first_blocks = pair.key_mask[: self._views].size, pair.sending.key_blocks
        protection = Protection()
        if loss is not None:
            extra = (_KEY_COST - 1) * pair.key_count
            key_share = (first_blocks + extra) / (blocks + extra)
            packets = (budget_bytes - rate.minimum_budget_bytes(blocks)) / LONGEST_USUAL_BYTES
            protection = Protection.against(loss, key_share * packets, (1 - key_share) * packets)
        parity_bytes = LONGEST_USUAL_BYTES * (protection.key + protection.background)
        patches = self._patches(pair, blocks, budget_bytes - parity_bytes)
        starts = itertools.accumulate((patch.block_count for patch in patches), initial=0)
        key_count = sum(start < first_blocks for start in starts)
        patches = [replace(patch, shrink=self._shrink) for patch in patches] if self._shrink else patches
        return patches[:key_count], patches[key_count:], protection

    def _patches(self, pair: AnalysedPair, blocks: int, budget_bytes: int) -> list[Patch]:
        guess = self._last_step or rate.typical_step(blocks, budget_bytes)
        first_step = rate.foretold_step(lambda step: self._bytes_per_count * pair.busyness(step), guess, budget_bytes)
        patches = rate.fill_budget(partial(pair.code, self._tables), first_step, budget_bytes)
        if rate.leaves_room(patches, budget_bytes):
            # Thresholds kept from another step misled the search, as they can on a picture as even as noise.
            patches = rate.fill_budget(partial(pair.code, self._tables, afresh=True), patches[0].step, budget_bytes)
        self._last_step = patches[0].step
        self._bytes_per_count = sent_bytes(patches) / pair.busyness(self._last_step)
        return patches

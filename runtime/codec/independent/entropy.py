"""Latents to patches and back, through the range coder in entropy.c."""

import bisect
import ctypes
import itertools
import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....common.errors import SemlinkError
from ...support.c_calls import INT, POINTER, addresses, c_call
from ...support.threads import Aside, results
from ...values.grid import BANDS, LATENTS, Scan, scan
from ...wire.packets import MAX_CODED_BYTES, MAX_PACKET_BYTES, MAX_PATCH_SQUARES, Patch

TOKENS = 48
LENGTH_TOKENS = 26
TABLES = 4 + 2 * LENGTH_TOKENS + 4 * TOKENS
WEIGHT_ROWS = LATENTS + 1 + LENGTH_TOKENS + 4 + 1
TOTAL_FREQUENCY = 2**15
PATCH_BLOCKS = 3
"""Smaller squares code a little worse, and leave holes that are easier to conceal."""
_KEY_SQUARE_WORK = 1.2
"""About how many times as long as one of the background a key square takes to code."""
_CALL_PATCHES = 16
_JOB_PATCHES = 8
"""Fewer are decoded in less time than it takes to hand them to a thread."""
_MASK_BYTES = MAX_PATCH_SQUARES // 8
_PATCH = struct.Struct(f"6i{_MASK_BYTES}s{MAX_PACKET_BYTES}s")
"""This and the structures below mirror those of entropy.c."""
_Records = ctypes.c_char * (_CALL_PATCHES * _PATCH.size)
_Lane = INT * 3


@dataclass(frozen=True, eq=False)
class EntropyTables:
    """entropy.c fixes their layout."""

    cdfs: NDArray[np.uint16]
    """[TABLES, TOKENS + 1], each rising strictly from 0 to TOTAL_FREQUENCY."""
    weights: NDArray[np.uint16]
    """[WEIGHT_ROWS, LATENTS]: what each known value adds to a latent's expected magnitude, which picks its table."""

    def __post_init__(self) -> None:
        # A latent says nothing of itself or of earlier ones, and the encoder relies on that to work a block at a time.
        weights = np.vstack([np.triu(self.weights[:LATENTS], 1), self.weights[LATENTS:]])
        object.__setattr__(self, "weights", weights)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> "EntropyTables":
        """Check what a file holds, since the C code trusts it."""
        cdfs, weights = (np.ascontiguousarray(arrays.get(name, 0), np.uint16) for name in ("cdfs", "weights"))
        if not (
            cdfs.shape == (TABLES, TOKENS + 1)
            and weights.shape == (WEIGHT_ROWS, LATENTS)
            and (cdfs[:, [0, -1]] == (0, TOTAL_FREQUENCY)).all()
            and (cdfs[:, 1:] > cdfs[:, :-1]).all()
        ):
            raise SemlinkError("The bundle's entropy tables are damaged. Export it again.")
        return cls(cdfs, weights)


class _Order(ctypes.Structure):
    _fields_ = (("arrays", POINTER * 5), ("squares", INT))


class _Encoding(ctypes.Structure):
    _fields_ = (
        ("model", POINTER * 2),
        ("order", _Order),
        ("arrays", POINTER * 4),
        ("trace", POINTER),
        ("steps", INT * 2),
        ("capacity_bytes", INT),
        ("has_halves", INT),
    )


class _Decoding(ctypes.Structure):
    _fields_ = (("model", POINTER * 2), ("order", _Order), ("arrays", POINTER * 4))


@dataclass(frozen=True, eq=False)
class Trace:
    """What the encoder saw, in coding order. Fitting the tables needs it."""

    counts: NDArray[np.uint32]
    magnitudes: NDArray[np.uint8]
    lengths: NDArray[np.uint8]

    @classmethod
    def empty(cls, blocks: int) -> "Trace":
        return cls(
            np.zeros((TABLES, TOKENS), np.uint32), np.zeros((blocks, LATENTS), np.uint8), np.zeros(blocks, np.uint8)
        )


@lru_cache(maxsize=8)
def _order(order: Scan) -> _Order:
    arrays = order.block, order.left, order.above, order.square, order.square_starts
    return _Order(addresses(*arrays), len(order.square_starts) - 1)


def _checked(array: NDArray[Any], dtype: type[np.generic], shape: tuple[int, ...]) -> NDArray[Any]:
    if array.dtype != dtype or array.shape != shape or not array.flags.c_contiguous:
        raise ValueError(
            f"The entropy coder needs contiguous {dtype.__name__} {shape}; got {array.dtype} {array.shape}."
        )
    return array


@dataclass(frozen=True, eq=False)
class SendingOrder:
    """The squares that hold key areas come first, so that the first patches can be protected more."""

    ranks: NDArray[np.int32]
    """The background counts on from the last square, so that a patch may hold the end of one and the other's start."""
    lane_starts: list[int]
    """Lanes are coded side by side, and each ends with a patch that is not full. The last entry ends the last lane."""
    tier_starts: list[int]
    """Of each tier of key squares but the first. No lane spans two, and the background goes on from the last."""
    key_squares: int
    key_blocks: int
    """How many squares and blocks come before the background's."""

    @classmethod
    def of(
        cls, key_mask: NDArray[np.bool_], views: int = 2, lanes: int = 1, tiers: NDArray[np.uint8] | None = None
    ) -> "SendingOrder":
        """`tiers` says for each key block which of the key steps it takes. The background's are past all of those."""
        order = scan(*key_mask.shape[1:3], PATCH_BLOCKS)
        starts = order.square_starts[:-1]
        is_key = np.logical_or.reduceat(key_mask.ravel().take(order.block), starts)
        is_sent = order.block[starts] < views * key_mask[0].size
        ranks = np.flatnonzero(np.concatenate([is_sent & is_key, is_sent & ~is_key])).astype(np.int32)
        work = np.where(ranks < len(starts), _KEY_SQUARE_WORK, 1).cumsum()
        lane_starts = work.searchsorted(np.arange(lanes + 1) / lanes * work[-1], "right").tolist()
        key_squares, tier_starts = int((is_sent & is_key).sum()), []
        if tiers is not None and key_squares:
            own = np.minimum.reduceat(tiers.take(order.block), starts)[ranks[:key_squares]]
            ranks[:key_squares] = ranks[own.argsort(kind="stable")]
            tier_starts = np.bincount(own).cumsum()[:-1].tolist()
        key_blocks = int(np.diff(order.square_starts)[is_key].sum())
        return cls(ranks, sorted({*lane_starts, *tier_starts}), tier_starts, key_squares, key_blocks)


def encode_patches(
    tables: EntropyTables,
    latents: NDArray[np.float32 | np.float16],
    thresholds: NDArray[np.float32],
    key_mask: NDArray[np.bool_],
    steps: Sequence[int],
    trace: Trace | None = None,
    *,
    views: int = 2,
    sending: SendingOrder | None = None,
    key_thresholds: Callable[[], NDArray[np.float32]] | None = None,
) -> list[Patch]:
    """Quantise and code a pair's blocks [2, rows, columns].

    `steps`, in sixteenths, are the background's and then one for each tier of key areas.
    `key_thresholds` revises `thresholds` in key areas. It is called while the lanes that hold none are being coded.
    """
    grid = (2, *key_mask.shape[1:3])
    order, sending = scan(*grid[1:], PATCH_BLOCKS), sending or SendingOrder.of(key_mask, views)
    has_halves = latents.dtype == np.float16
    traced = trace and (POINTER * 3)(*addresses(trace.counts, trace.magnitudes, trace.lengths))

    def started(lanes: Sequence[tuple[int, int]], thresholds: NDArray[np.float32]) -> list[Aside[list[Patch]]]:
        arrays = (
            _checked(latents, np.float16 if has_halves else np.float32, (*grid, LATENTS)),
            _checked(thresholds, np.float32, (*grid, BANDS)),
            _checked(key_mask, np.bool_, grid),
            sending.ranks,
        )
        model, trace_address = addresses(tables.cdfs, tables.weights), traced and ctypes.addressof(traced)
        shared, jobs = (model, _order(order), addresses(*arrays), trace_address), []
        for lane in lanes:
            own_steps = steps[0], steps[1 + bisect.bisect_right(sending.tier_starts, lane[0])]
            task = _Encoding(*shared, own_steps, MAX_CODED_BYTES, has_halves)
            # A job outlives a caller that has raised.
            task.keeps_alive = tables, order, arrays, trace, traced
            jobs.append(Aside(partial(_coded_lane, task, lane, own_steps, views)))
        return jobs

    # Only one thread at a time may write a trace, so it is for key areas of one weight.
    lanes = [(0, len(sending.ranks))] if trace else list(itertools.pairwise(sending.lane_starts))
    key_lanes = sum(start < sending.key_squares for start, _ in lanes)
    background = started(lanes[key_lanes:], thresholds)
    key = started(lanes[:key_lanes], key_thresholds() if key_thresholds else thresholds)
    return list(itertools.chain.from_iterable(results(key + background)))


def _coded_lane(task: _Encoding, squares: tuple[int, int], steps: tuple[int, int], views: int) -> list[Patch]:
    lane, records, patches = _Lane(*squares), _Records(), list[Patch]()
    while lane[0] < lane[1]:
        count = c_call("encode_lane", task, lane, records, _CALL_PATCHES)
        filled = _PATCH.iter_unpack(memoryview(records)[: count * _PATCH.size])
        patches += [
            Patch(*steps, PATCH_BLOCKS, first, blocks, coded[:coded_bytes], mask[:mask_bytes], views)
            for _, _, first, blocks, mask_bytes, coded_bytes, mask, coded in filled
        ]
    return patches


def decode_patches(
    tables: EntropyTables, patches: Sequence[Patch], latents: NDArray[np.float32], block_info: NDArray[np.float32]
) -> NDArray[np.bool_]:
    """Write the patches' blocks into `latents` [2, rows, columns, 192] and `block_info` [2, rows, columns, 3].

    Return which blocks those were. All must have one size of square, as an assembled frame's do.
    """
    grid = (2, *latents.shape[1:3])
    outputs = _checked(latents, np.float32, (*grid, LATENTS)), _checked(block_info, np.float32, (*grid, 3))
    (patch_blocks,) = {patch.patch_blocks for patch in patches} or {PATCH_BLOCKS}
    order, owners = scan(*grid[1:], patch_blocks), np.full(grid, -1, np.int32)
    records = np.frombuffer(b"".join(_record(patch, owners.size) for patch in patches if patch.block_count), np.uint8)
    task = _Decoding(addresses(tables.cdfs, tables.weights), _order(order), addresses(records, owners, *outputs))
    task.keeps_alive, count = (tables, order, records, owners, outputs), len(records) // _PATCH.size
    c_call("find_owners", task, count)
    jobs = [(first, min(first + _JOB_PATCHES, count)) for first in range(0, count, _JOB_PATCHES)]
    results([Aside(partial(c_call, "decode_patches", task, *job)) for job in jobs])
    return owners >= 0


def _record(patch: Patch, blocks: int) -> bytes:
    if not 0 <= patch.first_block <= blocks - (patch.block_count if patch.squares is None else 1):
        raise ValueError(f"The patch lies outside a grid of {blocks} blocks.")
    mask, coded = (patch.squares or b"")[:_MASK_BYTES], patch.coded[:MAX_PACKET_BYTES]
    fields = patch.step, patch.key_step, patch.first_block, patch.block_count
    return _PATCH.pack(*fields, len(mask), len(coded), mask, coded)

"""From decoded planes to RGB views of the source's size, with as much of the restorer's work as there is time for.

On a CPU the restorer runs on rectangles: key areas first, then still areas, and then what moves. Its last correction
is kept wherever the picture has stayed as it was. So a correction goes only where the picture itself changes, and
outside key areas it comes in over several frames and fades out towards its edges: there is no flicker and no seam.
"""

import math
import time
from collections.abc import Mapping, Sequence
from functools import partial

import cv2
import numpy as np
from numpy.typing import NDArray

from ....common.cores import thread_count
from ....engines.parts.predicted import CELL_CHANNELS, CELL_PX, RESTORERS, ZERO_LEVEL
from ....engines.runner import Runner
from ...support.c_calls import c_call
from ...support.threads import Aside, results, side_by_side
from ...values.frames import Box, Image
from ...values.grid import BLOCK_PX
from ..protocol import WHOLE, Allowed
from .h264.decoder import DecodedView
from .pictures import Planes, Scale
from .resampling import FULL_STRENGTH, enlarged

Mask = NDArray[np.bool_]
"""For each block of 8x8 coded pixels."""
Area = Sequence[int]
"""Top, bottom, left and right."""

_BLOCK_CELLS = BLOCK_PX // CELL_PX
_CONTEXT_CELLS = 2
"""What the restorer is shown around a rectangle. Cells further off have next to no say."""
_RUN_BLOCKS = 14
"""Starting a run takes about as long as restoring this many blocks."""
_WIDTH_CELLS = 8
"""The restorer takes rows of a multiple of this."""
_SAME_LEVELS, _OTHER_LEVELS = 6, 18
"""A correction holds in full until a sample of its block has moved by the first, and is gone by the second."""
_TRUST = np.interp(np.arange(256), (_SAME_LEVELS, _OTHER_LEVELS), (FULL_STRENGTH, 0)).astype(np.uint8)
_FADE_FRAMES = 4
_FIRST_BLOCK_S, _LEARNING_RATE = 16e-6, 0.2
_TRIES = 5


def enlarge(views: Sequence[DecodedView], scale: Scale) -> list[Image]:
    """With no network."""
    return side_by_side(partial(enlarged, scale=scale), [view.planes for view in views])


def restore(
    runners: Mapping[str, Runner], views: Sequence[DecodedView], boxes: Sequence[Sequence[Box]], scale: Scale
) -> list[Image]:
    """The whole of each view. `boxes` holds their key areas, in the source's pixels."""
    cells = np.stack([cells_of(view, own, scale) for view, own in zip(views, boxes, strict=False)])
    corrections = _corrections(runners[RESTORERS[scale.ratio].name], cells)
    return side_by_side(enlarged, [view.planes for view in views], [scale] * len(views), corrections)


def cells_of(view: DecodedView, boxes: Sequence[Box], scale: Scale) -> NDArray[np.uint8]:
    """The restorer's input."""
    keys = scale.key_mask(boxes, CELL_PX)
    return _cells(view, keys, (0, keys.shape[0], 0, keys.shape[1]))


class Restorer:
    """For one stream."""

    def __init__(self, runners: Mapping[str, Runner]) -> None:
        self._runners = runners
        self._views: list[_View] = []
        self._block_s = _FIRST_BLOCK_S
        """How long a block has lately taken one view, on this machine as busy as it is."""
        self._allowed = WHOLE
        self._begun: tuple[DecodedView, Aside[Image]] | None = None

    def begin(self, left: DecodedView, boxes: Sequence[Box], scale: Scale) -> None:
        """Start on the next frame's left view, with the time that the last frame had. No call may be under way."""
        if self._views and self._views[0].scale == scale and not (self._begun or self._allowed.is_hurried):
            self._begun = left, self._started(self._views[0], left, boxes)

    def __call__(
        self, views: Sequence[DecodedView], boxes: Sequence[Sequence[Box]], scale: Scale, allowed: Allowed
    ) -> list[Image]:
        begun, self._begun, self._allowed = self._begun, None, allowed
        if begun and begun[0] is not views[0]:
            begun[1].result()
            begun = None
        if allowed.is_hurried and not self._views:
            return enlarge(views, scale)
        if not begun and (math.isinf(allowed.rest_s) or not self._runners[RESTORERS[scale.ratio].name].on_cpu):
            self._views = []
            return restore(self._runners, views, boxes, scale)
        if len(self._views) != len(views) or self._views[0].scale != scale:
            self._views = [_View(view.planes, scale) for view in views]
        jobs = [begun[1]] if begun else []
        jobs += map(self._started, self._views[len(jobs) :], views[len(jobs) :], boxes[len(jobs) :])
        images = results(jobs)
        self._learn(sum(own.taken_s for own in self._views))
        return images

    def _started(self, own: "_View", view: DecodedView, boxes: Sequence[Box]) -> Aside[Image]:
        """Each view has the same time, so that the two look alike. On one core, they halve it."""
        runner = self._runners[RESTORERS[own.scale.ratio].name].on_cpu
        block_s = self._block_s * math.ceil(len(self._views) / thread_count())
        assert runner
        key_blocks, all_blocks = self._allowed.key_s / block_s, self._allowed.rest_s / block_s
        return Aside(partial(own.restored, runner, view, boxes, key_blocks, all_blocks))

    def _learn(self, taken_s: float) -> None:
        """One stall must not stop the work for long, and small jobs are mostly set-up."""
        if (blocks := sum(own.blocks_run for own in self._views)) > 8 * _RUN_BLOCKS:
            self._block_s += _LEARNING_RATE * (min(taken_s / blocks, 2 * self._block_s) - self._block_s)
        else:
            self._block_s = min(self._block_s, self._block_s + _LEARNING_RATE * (_FIRST_BLOCK_S - self._block_s))


class _View:
    """The corrections that one view holds, and the samples for which they were made."""

    def __init__(self, planes: Planes, scale: Scale) -> None:
        self.scale, self._side_px = scale, round(CELL_PX * scale.ratio)
        self.blocks_run, self.taken_s, self._swept = 0, 0.0, 0
        rows, columns = planes.chroma.shape[:2]
        self._correction = np.full((self._side_px * rows, self._side_px * columns, 3), ZERO_LEVEL, np.uint8)
        self._made_for, self._before = Planes(planes.luma.copy(), planes.chroma.copy()), planes
        self._trust = np.zeros((rows // _BLOCK_CELLS, columns // _BLOCK_CELLS), np.uint8)
        self.strengths = np.full_like(self._trust, FULL_STRENGTH)
        """At which each block's correction was last shown."""

    def restored(
        self, runner: Runner, view: DecodedView, boxes: Sequence[Box], key_blocks: float, all_blocks: float
    ) -> Image:
        """It may run `key_blocks` for key areas, and go on to the rest until it has run `all_blocks`."""
        started_s, planes, key_cells = time.perf_counter(), view.planes, self.scale.key_mask(boxes, CELL_PX)
        keys = _in_blocks(key_cells)
        self._trust = np.minimum(self._trust, _TRUST[_changes(planes, self._made_for)])
        for area in self._chosen(planes, keys, key_blocks, all_blocks):
            self._run(runner, view, key_cells, area)
        self._before, self.taken_s = planes, time.perf_counter() - started_s
        fading_in = np.where(keys, FULL_STRENGTH, self.strengths + FULL_STRENGTH // _FADE_FRAMES)
        self.strengths = np.minimum(self._trust, fading_in).astype(np.uint8)
        return enlarged(planes, self.scale, self._correction, _feathered(self.strengths))

    def _chosen(self, planes: Planes, keys: Mask, key_blocks: float, all_blocks: float) -> list[Area]:
        everything: list[Area] = [(0, keys.shape[0], 0, keys.shape[1])]
        if _cost(everything) <= all_blocks:
            self.blocks_run = _cost(everything)
            return everything
        wanting, columns = self._trust < FULL_STRENGTH, np.arange(keys.shape[1])
        # From the middle outwards, the choice is much the same from one frame to the next.
        central = np.argsort(np.abs(columns - columns.mean()), kind="stable")
        areas = _afforded(wanting, keys, central, key_blocks)
        # Unshrunk, a correction only undoes one frame's own noise. Kept, it gains nothing, so a part is not worth time.
        if self.scale.ratio > 1 and _cost(areas) + _RUN_BLOCKS < all_blocks:
            # Still areas are swept in turn, so that none waits for ever behind those that often change.
            still, in_turn = _changes(planes, self._before) <= _SAME_LEVELS, np.roll(columns, -self._swept)
            areas += (swept := _afforded(wanting, still, in_turn, all_blocks - _cost(areas)))
            if (unswept := (wanting & still)[:, in_turn].sum(0) > 0).any() and swept:
                self._swept = int(in_turn[unswept.argmax()])
            else:
                areas += _afforded(wanting, wanting, central, all_blocks - _cost(areas))
        self.blocks_run = _cost(areas)
        return areas

    def _run(self, runner: Runner, view: DecodedView, key_cells: Mask, area: Area) -> None:
        top, bottom, left, right = (_BLOCK_CELLS * edge for edge in area)
        (rows, columns), side_px = key_cells.shape, self._side_px
        first_row, last_row = max(0, top - _CONTEXT_CELLS), min(rows, bottom + _CONTEXT_CELLS)
        width = min(columns, _WIDTH_CELLS * math.ceil((right - left + 2 * _CONTEXT_CELLS) / _WIDTH_CELLS))
        start = min(max(0, (left + right - width) // 2), columns - width)
        (correction,) = _corrections(runner, _cells(view, key_cells, (first_row, last_row, start, start + width))[None])
        inside = _slices((top - first_row, bottom - first_row, left - start, right - start), side_px)
        self._correction[_slices(area, _BLOCK_CELLS * side_px)] = correction[inside]
        luma, chroma = _slices(area, BLOCK_PX), _slices(area, _BLOCK_CELLS)
        self._made_for.luma[luma], self._made_for.chroma[chroma] = view.planes.luma[luma], view.planes.chroma[chroma]
        self._trust[_slices(area)] = FULL_STRENGTH


def _afforded(wanting: Mask, among: Mask, order: NDArray[np.intp], blocks: float) -> list[Area]:
    """Rectangles over as much of both masks as `blocks` pay for, by columns in `order`. They leave `wanting`."""
    mask, aim = wanting & among, blocks
    places = np.cumsum(mask[:, order].T).reshape(len(order), -1)[np.argsort(order)].T
    for _ in range(_TRIES):
        mask &= places <= aim
        if (cost := _cost(areas := _covering(mask))) <= blocks:
            for area in areas:
                wanting[_slices(area)] = False
            return areas
        aim = 0.9 * mask.sum() * max(0, blocks) / max(1, cost)
    return []


def _cost(areas: Sequence[Area]) -> int:
    """In blocks. Context makes each rectangle a block taller and wider."""
    return sum((bottom - top + 1) * (right - left + 1) + _RUN_BLOCKS for top, bottom, left, right in areas)


def _covering(mask: Mask) -> list[Area]:
    found, scratch = np.empty((mask.size, 4), np.int32), np.empty((2 * sum(mask.shape), 4), np.int32)
    return list(found[: c_call("cover_mask", found, mask, *mask.shape, 1, _RUN_BLOCKS, scratch)].tolist())


def _feathered(strengths: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """For each cell. Within a block, its strength falls to meet that of a weaker neighbour."""
    own, smooth = (
        cv2.resize(strengths, None, fx=_BLOCK_CELLS, fy=_BLOCK_CELLS, interpolation=method)
        for method in (cv2.INTER_NEAREST, cv2.INTER_LINEAR)
    )
    return np.minimum(own, cv2.addWeighted(smooth, 2, own, -1, 0), dtype=np.uint8)


def _in_blocks(cells: Mask) -> Mask:
    """Those that are mostly in the mask."""
    share = 1 / _BLOCK_CELLS
    return cv2.resize(cells * np.uint8(255), None, fx=share, fy=share, interpolation=cv2.INTER_AREA) > 127


def _changes(planes: Planes, others: Planes) -> NDArray[np.uint8]:
    changes = np.empty([side_px // BLOCK_PX for side_px in planes.luma.shape], np.uint8)
    samples = [np.ascontiguousarray(each) for own in (planes, others) for each in (own.luma, own.chroma)]
    c_call("block_changes", changes, *changes.shape, *samples)
    return changes


def _cells(view: DecodedView, key_cells: Mask, area: Area) -> NDArray[np.uint8]:
    cells = np.empty((area[1] - area[0], area[3] - area[2], CELL_CHANNELS), np.uint8)
    luma, chroma = np.ascontiguousarray(view.planes.luma), np.ascontiguousarray(view.planes.chroma)
    qps, edges = np.ascontiguousarray(view.quantisers, np.uint8), np.array(area, np.int32)
    assert chroma.shape[:2] == key_cells.shape
    c_call("gather_cells", cells, edges, luma, chroma, *key_cells.shape, key_cells, qps, round(float(qps.mean())))
    return cells


def _corrections(runner: Runner, cells: NDArray[np.uint8]) -> Image:
    (corrections,) = runner({runner.stage.input_names[0]: cells}).values()
    return corrections


def _slices(area: Area, unit: int = 1) -> tuple[slice, slice]:
    return slice(unit * area[0], unit * area[1]), slice(unit * area[2], unit * area[3])

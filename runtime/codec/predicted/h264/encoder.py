"""Coding a frame's views in turn, near a size, with finer quantisers on its key areas."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from .....engines.parts.predicted import MACROBLOCK_PX
from ....values.frames import Box
from ...plans import KEY_QPS, MARGIN, QPS
from ..pictures import Planes, Scale
from .rate import Map, ViewModel
from .units import REFRESH_SLICE, Unit
from .x264 import MAX_QP, X264, Area

RIGHT_SHARE = 0.65
"""Of the left view's bytes, what a right view takes that is predicted from it."""
_RIGHT_QPS = 2
"""Bits spent on the left view serve both, so the right one is this much coarser."""
_SWEEP_QPS = 6


@dataclass(frozen=True)
class CodedFrame:
    units: list[Unit]
    qp: float
    """The left view's, outside key areas."""
    plain_bytes: float
    """About what it would take with no key areas, leaving out what only made still areas finer."""
    held_qp: float
    """The mean over the decoder's picture, in which still areas keep the finest quantiser that they had."""
    key_share: float
    """Of the bytes of a refresh with no key areas, what falls to them."""
    weight: float
    """The mean weight on errors, over what it would be if no key area weighed more than 1."""

    @property
    def size_bytes(self) -> int:
        return _size_bytes(self.units)

    @property
    def is_refresh(self) -> bool:
        return any(unit.kind == REFRESH_SLICE for unit in self.units)


class _View:
    def __init__(self, planes: Planes, boxes: Sequence[Box], scale: Scale, model: ViewModel, key_qps: int) -> None:
        self.planes, self.model = planes, model
        self.offsets = np.zeros(scale.macroblocks, np.float32)
        self._areas: list[Area] = []
        for offset, box in sorted(((_offset(box, key_qps), box) for box in boxes), key=lambda each: each[0]):
            # A box that barely reaches into a block is not worth the whole block's bits.
            span = scale.spanned(box, MACROBLOCK_PX, overlap=0.25)
            if (self.offsets[span] > offset).any():
                self.offsets[span] = np.minimum(self.offsets[span], offset)
                self._areas.append((*span, offset))
        self._costs: dict[int, tuple[float, float]] = {}
        model.look(planes.luma)

    def qps(self, qp: int) -> Map:
        """Past the last quantiser, only key areas become coarser."""
        return np.clip(qp + self.offsets, float(QPS[0]), MAX_QP)

    def costs(self, qp: int) -> tuple[float, float]:
        """The bytes for what has changed, and for making the rest finer."""
        if qp not in self._costs:
            change, refining = self.model.costs(self.qps(qp))
            self._costs[qp] = float(change.sum()), float(refining.sum())
        return self._costs[qp]

    def expected_bytes(self, qp: int) -> float:
        return sum(self.costs(qp))

    def reach(self, qp: int, finer_qp: int, first: int, spare_bytes: float) -> int:
        """Where a run of macroblocks ends that starts at `first` and is coded finer for so many more bytes."""
        plain, finer = (np.add(*self.model.costs(self.qps(each))) for each in (qp, finer_qp))
        return first + int(np.searchsorted(np.cumsum((finer - plain).ravel()[first:]), spare_bytes))

    def code(
        self, coder: X264, qp: int, run: range = range(0), run_qp: int = 0, *, refresh: bool = False
    ) -> tuple[list[Unit], Map]:
        """The `run` of macroblocks, in reading order, has a quantiser of its own. Also return each one's."""
        qps, areas = self.qps(qp), list[Area]()
        keys = [(rows, columns, max(int(QPS[0]), qp + offset)) for rows, columns, offset in self._areas]
        for rows, columns in _rectangles(run, qps.shape[1]):
            qps[rows, columns] = self.qps(run_qp)[rows, columns]
            for key_rows, key_columns, offset in (*self._areas, (rows, columns, 0)):
                both = _common(rows, key_rows), _common(columns, key_columns)
                areas += [(*both, max(int(QPS[0]), run_qp + offset))] if qps[both].size else []
        return coder.code(self.planes, qp, areas + keys, refresh=refresh), qps


@dataclass
class _Sweep:
    """A still view is sharpened a run of macroblocks at a time, from the top down.

    A step of one quantiser for the whole view may be more than a frame can hold, and gains 3 dB less for its bytes.
    """

    qp: int = MAX_QP
    """Of what it has yet to reach."""
    first: int = 0


class Encoder:
    """For one scale, and one view or two. Every frame that it returns is a reference for the next."""

    def __init__(self, scale: Scale, views: int) -> None:
        self.scale = scale
        self._coder = X264(scale, views)
        self._models = [ViewModel() for _ in range(views)]
        self._sweeps = [_Sweep() for _ in range(views)]
        self._qp: int | None = None
        self._refresh_gain = 1.0

    def encode(
        self,
        planes: Sequence[Planes],
        boxes: Sequence[Sequence[Box]],
        target_bytes: float,
        *,
        refresh: bool = False,
        max_bytes: float = math.inf,
        key_qps: int = KEY_QPS,
        finest_qp: int = int(QPS[0]),
        on_left: Callable[[list[Unit]], None] = lambda units: None,
    ) -> CodedFrame:
        """`boxes` holds each view's key areas, in the source's pixels. Bytes are those of the units' data.

        A refresh, as the first frame always is, needs no earlier frame and stays within `target_bytes`. Any other
        frame comes near them, and tries to stay within `max_bytes`. Both take more where the last quantiser does.
        `on_left` is given a pair's left view before the right one is coded, unless the frame is a refresh.
        """
        views = [_View(own, boxes[side], self.scale, self._models[side], key_qps) for side, own in enumerate(planes)]
        limits = finest_qp, MAX_QP - int(min(view.offsets.min() for view in views))
        if refresh or self._qp is None:
            qp, units = self._refresh(views, min(target_bytes, max_bytes), limits)
            size_bytes: float = _size_bytes(units)
        else:
            qp, units, size_bytes = self._predicted(views, target_bytes, max_bytes, self._qp, limits, on_left)
        self._qp, left = qp, views[0]
        plain = left.model.fresh_map(np.full_like(left.offsets, min(qp, MAX_QP)))
        weights = 2 ** (-left.offsets / 3)
        return CodedFrame(
            units,
            min(qp, MAX_QP),
            size_bytes * float(plain.sum() / left.model.fresh_map(left.qps(qp)).sum()),
            float(np.mean([view.model.held_qp for view in views])),
            float(plain[left.offsets < 0].sum() / plain.sum()),
            float(weights.sum() / np.minimum(weights, 2 ** (key_qps / 3)).sum()),
        )

    def _predicted(
        self,
        views: list[_View],
        target_bytes: float,
        max_bytes: float,
        qp: int,
        limits: tuple[int, int],
        on_left: Callable[[list[Unit]], None],
    ) -> tuple[int, list[Unit], float]:
        """Also return the bytes that went to what had changed."""
        right_qps = 0 if self.scale.views_apart else _RIGHT_QPS

        def expected_bytes(qp: int) -> float:
            return sum(view.expected_bytes(qp + side * right_qps) for side, view in enumerate(views))

        # A sudden change is expected to cost the most that it can, and may have a few frames' bytes.
        target_bytes += views[0].model.surprise * max(0, min(max_bytes / 2, 4 * target_bytes) - target_bytes)
        qp, last_qp = _qp_for(target_bytes, expected_bytes, qp, *limits), min(self._sweeps[0].qp, limits[1])
        # Grain that costs nothing at one quantiser may cost much at a far finer one, so that is neared by halves.
        qp = max(qp, min(last_qp - 2, (qp + last_qp) // 2))
        finer_bytes = np.sum([view.costs(qp - 1 + side * right_qps) for side, view in enumerate(views)], 0)
        is_still = finer_bytes[1] > finer_bytes[0]
        units, change_bytes, own_qps = list[Unit](), 0.0, []
        for side, (view, sweep) in enumerate(zip(views, self._sweeps, strict=True)):
            own_qp, run, run_qp, spent_bytes = qp + side * right_qps, range(0), 0, _size_bytes(units)
            if is_still:
                own_qp = sweep.qp = max(own_qp, sweep.qp)
                run_qp = max(limits[0], own_qp - _SWEEP_QPS)
                spare_bytes = (target_bytes - spent_bytes) / (len(views) - side) - view.expected_bytes(own_qp)
                run = range(sweep.first, view.reach(own_qp, run_qp, sweep.first, spare_bytes))
                sweep.qp, sweep.first = (run_qp, 0) if run.stop == view.offsets.size else (own_qp, run.stop)
            elif side:
                # It makes up for the left view's size: a little for the target, and all that it can for the limit.
                finest = max(limits[0], own_qp - 3)
                own_qp = _qp_for(target_bytes - spent_bytes, view.expected_bytes, own_qp, finest, own_qp + 3)
                own_qp = _qp_for((max_bytes - spent_bytes) / 1.5, view.expected_bytes, own_qp, own_qp, limits[1])
            sweep.qp = sweep.qp if is_still else own_qp
            own, qps = view.code(self._coder, own_qp, run, run_qp)
            if side + 1 < len(views):
                on_left(own)
            change_bytes += view.model.coded(qps, _size_bytes(own))
            units += own
            own_qps.append(own_qp)
        return own_qps[0], units, change_bytes

    def _refresh(self, views: list[_View], allowance_bytes: float, limits: tuple[int, int]) -> tuple[int, list[Unit]]:
        """It depends on nothing before it, so one that misses its size can be coded again."""

        def expected_bytes(qp: int) -> float:
            left, *right = (float(view.model.fresh_map(view.qps(qp)).sum()) for view in views)
            return self._refresh_gain * (left + sum(right) * (1 if self.scale.views_apart else RIGHT_SHARE))

        (finest, coarsest), tries, aim_bytes = limits, 0, (1 - 1.5 * MARGIN) * allowance_bytes
        qp = _qp_for(aim_bytes, expected_bytes, self._qp or coarsest, finest, coarsest)
        while True:
            units = [unit for view in views for unit in view.code(self._coder, qp, refresh=view is views[0])[0]]
            size_bytes, tries = _size_bytes(units), tries + 1
            self._refresh_gain *= size_bytes / expected_bytes(qp)
            finest = finest if size_bytes <= allowance_bytes else min(qp + tries, coarsest)
            better = _qp_for(aim_bytes, expected_bytes, qp, finest, coarsest)
            if better == qp or ((1 - 3 * MARGIN) * (tries < 3) <= size_bytes / allowance_bytes <= 1):
                break
            qp = better
        for view in views:
            view.model.refreshed(view.qps(qp))
        self._sweeps = [_Sweep(qp) for _ in views]
        return qp, units


def _offset(box: Box, key_qps: int) -> int:
    """Squared error doubles every three quantisers, so this spends bits as the weights ask.

    A box that is more likely wrong than right gets less, so that it takes little from the sure ones.
    """
    return min(-1, -round(key_qps * min(1, 2 * box.score) + 3 * math.log2(box.weight)))


def _size_bytes(units: Sequence[Unit]) -> int:
    return sum(len(unit.data) for unit in units)


def _rectangles(run: range, columns: int) -> list[tuple[slice, slice]]:
    """The rows and columns of a run's first row, of the whole rows after it, and of its last."""
    (top, start), (bottom, stop) = divmod(run.start, columns), divmod(run.stop, columns)
    if top == bottom:
        return [(slice(top, top + 1), slice(start, stop))] if run else []
    parts = (top, top + 1, start, columns), (top + 1, bottom, 0, columns), (bottom, bottom + 1, 0, stop)
    return [(slice(y0, y1), slice(x0, x1)) for y0, y1, x0, x1 in parts]


def _common(one: slice, other: slice) -> slice:
    return slice(max(one.start, other.start), min(one.stop, other.stop))


def _qp_for(size_bytes: float, expected_bytes: Callable[[int], float], qp: int, finest: int, coarsest: int) -> int:
    """Walk from `qp`, which is seldom far off, to the quantiser that comes nearest."""
    qp = max(finest, min(qp, coarsest))
    while qp < coarsest and expected_bytes(qp) + expected_bytes(qp + 1) > 2 * size_bytes:
        qp += 1
    while qp > finest and expected_bytes(qp) + expected_bytes(qp - 1) < 2 * size_bytes:
        qp -= 1
    return qp

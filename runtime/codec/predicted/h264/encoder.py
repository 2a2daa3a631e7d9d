"""Coding a frame's views in turn, within a budget, with finer quantisers on its key areas."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from .....engines.parts.predicted import MACROBLOCK_PX
from ....values.frames import Box
from ..pictures import Planes, Scale
from .rate import Map, ViewModel
from .units import REFRESH_SLICE, Unit
from .x264 import EMPTY_QP, X264, Area

_FINEST_QP, _FIRST_QP = 8, 36
_KEY_QPS = 8.0
"""How much finer a key area of weight 1 is coded than the rest."""
_QPS_A_DOUBLING = 3.0
"""Of a weight. Distortion doubles every three quantisers, so this spends bits as the weights ask."""
_SMALLEST_OVERLAP = 0.25
"""Of a macroblock's side. A box that reaches in less far than this is not worth the whole block's bits."""
_RIGHT_QPS = 2
"""The right view is predicted from the left, so bits spent on the left serve both."""
_RIGHT_QP_RANGE = (-1, 5)
"""How far the right view's quantiser may move to make up for the left view's size."""
_RIGHT_SHARE_OF_FRESH = 0.65
_REFRESH_AIM, _REFRESH_FLOOR = 0.94, 0.8
"""As shares of the allowance."""
_SURPRISE_MARGIN, _SURPRISE_FADING = 1.2, 0.9
_LEAST_SURPRISE, _FIRST_SURPRISE, _MOST_SURPRISE = 1.3, 1.6, 2.5
"""By how much a frame may pass its expected size. Recent misses raise it."""
_COARSEST_STAND_IN_QP = 48


@dataclass(frozen=True)
class CodedFrame:
    units: list[Unit]
    qp: float
    """The mean over the views of the quantiser outside key areas. Past 51, x264 leaves more and more out."""
    key_share: float
    """Of the macroblocks."""
    change_bytes: float
    """About how many of its bytes went to what had changed. The rest made still areas finer."""
    novelty: float
    """`change_bytes`, as a share of what the views would take with no prediction."""
    weight_qps: float = 0.0
    """How much finer its heaviest key area is than one of weight 1."""

    @property
    def size_bytes(self) -> int:
        return _size_bytes(self.units)

    @property
    def is_refresh(self) -> bool:
        return any(unit.kind == REFRESH_SLICE for unit in self.units)


class _View:
    def __init__(self, planes: Planes, boxes: Sequence[Box], scale: Scale, model: ViewModel) -> None:
        self.planes, self.model = planes, model
        self._offsets = np.zeros(scale.macroblocks, np.float32)
        self._areas: list[Area] = []
        for box in sorted(boxes, key=lambda box: -box.weight):
            offset = min(-2, -round(_KEY_QPS + _QPS_A_DOUBLING * math.log2(box.weight)))
            span = scale.spanned(box, MACROBLOCK_PX, _SMALLEST_OVERLAP)
            if (self._offsets[span] > offset).any():
                self._offsets[span] = np.minimum(self._offsets[span], offset)
                self._areas.append((*span, offset))
        self.key_share = float(np.mean(self._offsets < 0))
        self.weight_qps = max(0.0, -float(self._offsets.min()) - _KEY_QPS)
        self._expected_bytes: dict[int, float] = {}
        model.look(planes.luma)

    def qps(self, qp: int) -> Map:
        return np.maximum(qp + self._offsets, _FINEST_QP)

    def expected_bytes(self, qp: int) -> float:
        if qp not in self._expected_bytes:
            self._expected_bytes[qp] = self.model.expected_bytes(self.qps(qp))
        return self._expected_bytes[qp]

    def code(self, coder: X264, qp: int, *, refresh: bool = False) -> list[Unit]:
        areas = [(rows, columns, max(_FINEST_QP, qp + offset)) for rows, columns, offset in self._areas]
        return coder.code(self.planes, qp, areas if qp < EMPTY_QP else [], refresh=refresh)


class Encoder:
    """For one scale, and one view or two. Every frame that it returns is a reference for the next."""

    def __init__(self, scale: Scale, views: int) -> None:
        self.scale = scale
        self._coder = X264(scale, views)
        self._models = [ViewModel() for _ in range(views)]
        self._has_started = False
        self._qp, self._refresh_gain = _FIRST_QP, 1.0
        self._surprise = _FIRST_SURPRISE

    def encode(
        self,
        planes: Sequence[Planes],
        boxes: Sequence[Sequence[Box]],
        target_bytes: float,
        *,
        refresh: bool = False,
        max_bytes: float = math.inf,
    ) -> CodedFrame:
        """`boxes` holds each view's key areas, in the source's pixels. Bytes are those of the units' data.

        A refresh, as the first frame always is, needs no earlier frame and stays within `target_bytes`. Any other
        frame comes near them. If it passes `max_bytes`, a refresh of that size takes its place. Where that would
        be useless, the frame is returned as it is: send it late, or drop it and ask for a refresh.
        """
        views = [_View(own, boxes[index], self.scale, self._models[index]) for index, own in enumerate(planes)]
        if refresh or not self._has_started:
            self._has_started = True
            return self._refresh(views, min(target_bytes, max_bytes))
        frame = self._predicted(views, min(target_bytes, max_bytes / self._surprise), max_bytes)
        if frame.size_bytes <= max_bytes or self._fresh_bytes(views, _COARSEST_STAND_IN_QP) > max_bytes:
            return frame
        return self._refresh(views, max_bytes)

    def _predicted(self, views: list[_View], target_bytes: float, max_bytes: float) -> CodedFrame:
        right_qps = 0 if self.scale.views_apart else _RIGHT_QPS

        def expected_bytes(qp: int) -> float:
            return sum(view.expected_bytes(qp + index * right_qps) for index, view in enumerate(views))

        self._qp = _qp_for(target_bytes, expected_bytes, self._qp)
        qps, units = [self._qp], [views[0].code(self._coder, self._qp)]
        for right in views[1:]:
            left_bytes, (finest, coarsest) = _size_bytes(units[0]), (self._qp + step for step in _RIGHT_QP_RANGE)
            qp = _qp_for(target_bytes - left_bytes, right.expected_bytes, self._qp + right_qps, finest, coarsest)
            qps.append(_qp_for((max_bytes - left_bytes) / self._surprise, right.expected_bytes, qp, qp))
            units.append(right.code(self._coder, qps[1]))
        miss = sum(map(_size_bytes, units)) / sum(map(_View.expected_bytes, views, qps))
        faded = _LEAST_SURPRISE + _SURPRISE_FADING * (self._surprise - _LEAST_SURPRISE)
        self._surprise = max(faded, min(_SURPRISE_MARGIN * miss, _MOST_SURPRISE))
        change_bytes = sum(
            view.model.coded(view.qps(qp), _size_bytes(own)) for view, qp, own in zip(views, qps, units, strict=True)
        )
        novelty = change_bytes / (len(views) * views[0].model.fresh_bytes(views[0].qps(qps[0])))
        all_units = [unit for own in units for unit in own]
        return CodedFrame(
            all_units, float(np.mean(qps)), views[0].key_share, change_bytes, novelty, views[0].weight_qps
        )

    def _refresh(self, views: list[_View], allowance_bytes: float) -> CodedFrame:
        """It depends on nothing before it, so one that misses its size can be coded again."""
        expected_bytes = partial(self._fresh_bytes, views)
        too_fine, tries = _FINEST_QP - 1, 0
        qp = _qp_for(_REFRESH_AIM * allowance_bytes, expected_bytes, self._qp)
        while True:
            units = [unit for view in views for unit in view.code(self._coder, qp, refresh=view is views[0])]
            frame, tries = CodedFrame(units, qp, views[0].key_share, _size_bytes(units), 1.0), tries + 1
            self._refresh_gain *= frame.size_bytes / expected_bytes(qp)
            fits = frame.size_bytes <= allowance_bytes
            too_fine = too_fine if fits else qp
            better = max(too_fine + tries, _qp_for(_REFRESH_AIM * allowance_bytes, expected_bytes, qp))
            is_near = frame.size_bytes >= _REFRESH_FLOOR * allowance_bytes or better >= qp or tries > 2
            if (fits and is_near) or too_fine >= EMPTY_QP:
                break
            qp = min(better, EMPTY_QP)
        for view in views:
            view.model.refreshed(view.qps(qp))
        self._qp = qp
        return frame

    def _fresh_bytes(self, views: list[_View], qp: int) -> float:
        left, *right = (view.model.fresh_bytes(view.qps(qp)) for view in views)
        return self._refresh_gain * (left + sum(right) * (1 if self.scale.views_apart else _RIGHT_SHARE_OF_FRESH))


def _size_bytes(units: Sequence[Unit]) -> int:
    return sum(len(unit.data) for unit in units)


def _qp_for(
    size_bytes: float,
    expected_bytes: Callable[[int], float],
    qp: int,
    finest: int = _FINEST_QP,
    coarsest: int = EMPTY_QP,
) -> int:
    """Walk from `qp`, which is seldom far off, to the quantiser that comes nearest."""
    finest, coarsest = max(finest, _FINEST_QP), min(coarsest, EMPTY_QP)
    qp = min(qp, coarsest)
    while qp < coarsest and expected_bytes(qp) + expected_bytes(qp + 1) > 2 * size_bytes:
        qp += 1
    while qp > finest and expected_bytes(qp) + expected_bytes(qp - 1) < 2 * size_bytes:
        qp -= 1
    return qp

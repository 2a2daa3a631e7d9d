"""Measuring what other graphs cost predicted coding, on pairs that have been through H.264."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import onnx

from ...engines.parts.predicted import MACROBLOCK_PX, RATIO_OF, RATIOS, SHRINKERS
from ...engines.runner import Runner
from ...engines.stages import GraphKind, Precision
from ...runtime.codec.predicted.h264.decoder import DecodedView, Decoder
from ...runtime.codec.predicted.h264.x264 import X264
from ...runtime.codec.predicted.pictures import Planes, Scale
from ...runtime.codec.predicted.restoring import restore
from ...runtime.codec.predicted.shrinking import shrunk_by
from ...runtime.support.psnr import psnr_db
from ...runtime.values.frames import Image, StereoPair
from ..ranges import Ranges, WatchingRunner
from ..trials import FP16_LIMIT_DB, Trials
from .link import middle_boxes, middle_of

_QPS, _KEY_QPS = (42, 30, 47, 36), 9
_WINDOW_PX = (384, 1280)
_RESTORER_LIMIT_DB = 0.05
_FEATURE_RANGE_SHARE = 0.42
"""Features near their peaks are rare. Clipping those costs less than coarse steps do on a smooth, clean picture."""
_RICH_LINK_ERROR = 1.0
"""The mean square error that H.264 leaves at its finest. A shrinker's own error is counted on top of it."""


@dataclass(frozen=True, eq=False)
class _Case:
    pair: StereoPair
    scale: Scale
    planes: list[Planes]
    decoded: list[DecodedView]


class PredictedTrials(Trials):
    """Each of a few pairs is coded once at every ratio, each pair at another quantiser."""

    range_percentile = 100
    """Each quantiser has ranges of its own, and all of them will be met."""

    def reason_not_to_try(self, stage: str, kind: GraphKind) -> str | None:
        is_rounded = stage == SHRINKERS[RATIO_OF[stage]].name and kind != "fp16"
        return "rounded to eight bits, its taps would shift every colour" if is_rounded else None

    @property
    def frames(self) -> int:
        return min(len(_QPS), super().frames)

    def cost(self, candidates: Mapping[str, Runner]) -> float:
        """That of the ratio which loses most."""
        costs_db = dict.fromkeys((RATIO_OF[name] for name in candidates), 0.0)
        for name, runner in candidates.items():
            ratio = RATIO_OF[name]
            if name == SHRINKERS[ratio].name:
                costs_db[ratio] += self._shrinker_cost_db(runner, ratio)
            else:
                costs_db[ratio] += self._fp32_db[ratio] - self._restored_db({name: runner}, ratio)
        return max(costs_db.values(), default=0.0)

    def limit(self, stage: str, precision: Precision) -> float:
        is_shrinker = stage == SHRINKERS[RATIO_OF[stage]].name
        return FP16_LIMIT_DB if is_shrinker or precision == "fp16" else _RESTORER_LIMIT_DB

    def ranges(self, watchers: Mapping[str, WatchingRunner]) -> Ranges:
        ranges = super().ranges(watchers)
        for name, own in ranges.items():
            nodes = onnx.load_from_string(self.bundle.graph(name, "fp32")).graph.node
            for feature in own.keys() & {node.output[0] for node in nodes if node.op_type in ("Conv", "Relu", "Add")}:
                low, high = (round(_FEATURE_RANGE_SHARE * edge, 3) for edge in own[feature])
                own[feature] = low, high
        return ranges

    def _shrinker_cost_db(self, runner: Runner, ratio: float) -> float:
        errors = [
            np.square(found.astype(np.float32) - expected).mean()
            for case in self._cases[ratio]
            for one, other in zip(shrunk_by(runner, _views(case.pair), case.scale), case.planes, strict=True)
            for found, expected in ((one.luma, other.luma), (one.chroma, other.chroma))
        ]
        return 10 * math.log10(1 + np.mean(errors) / _RICH_LINK_ERROR)

    def _restored_db(self, runners: Mapping[str, Runner], ratio: float) -> float:
        scores = []
        for case in self._cases[ratio]:
            restored = restore(runners, case.decoded, middle_boxes(case.pair), case.scale)
            scores.append(psnr_db(np.stack(_views(case.pair)), np.stack(restored)))
        return float(np.mean(scores))

    @cached_property
    def _fp32_db(self) -> dict[float, float]:
        return {ratio: self._restored_db(self.fp32, ratio) for ratio in RATIOS}

    @cached_property
    def _cases(self) -> dict[float, list[_Case]]:
        pairs = [self.footage.pairs[turn * len(self.footage.pairs) // len(_QPS)] for turn in range(len(_QPS))]
        return {ratio: [self._case(pair, ratio, qp) for pair, qp in zip(pairs, _QPS, strict=True)] for ratio in RATIOS}

    def _case(self, whole: StereoPair, ratio: float, qp: int) -> _Case:
        pair = middle_of(whole, _WINDOW_PX)
        scale = Scale(pair.left.shape[1], pair.left.shape[0], ratio)
        planes, coder = shrunk_by(self.fp32[SHRINKERS[ratio].name], _views(pair), scale), X264(scale, 2)
        area = (*scale.spanned(middle_boxes(pair)[0][0], MACROBLOCK_PX), qp - _KEY_QPS)
        units = [unit for view in planes for unit in coder.code(view, qp, [area])]
        return _Case(pair, scale, planes, Decoder(scale, 2).decode(units))


def _views(pair: StereoPair) -> list[Image]:
    return [pair.left, pair.right]

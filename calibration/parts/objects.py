"""Measuring how far other graphs change what the 3D detector finds."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from ...engines.runner import Runner
from ...engines.stages import GraphKind, Precision
from ...runtime.detection.detector import shrunk
from ...runtime.detection.overlap import overlaps
from ...runtime.objects.description import crops_of, proposals, windows_around
from ...runtime.objects.finder import find_objects
from ...runtime.values.object3d import Object3D
from ..ranges import WatchingRunner
from ..trials import Trials

_WATCHED_CROPS = 8


class ObjectTrials(Trials):
    unit, measure = "of what it finds", "share changed"
    stage_limits: Mapping[Precision, float] = {"int8": 0.08, "fp16": 0.01}
    whole_limits: Mapping[Precision, float] = {"int8": 0.16, "fp16": 0.02, "fp32": 0.02}
    range_percentile = 100
    """Objects are rare in a frame, and a typical frame's range would clip the very cells that hold them."""

    def reason_not_to_try(self, stage: str, kind: GraphKind) -> str | None:
        reason = "a receiver's GPU has time to spare, and FP16 needs no further copy of its weights"
        return reason if (stage, kind) == ("proposer", "int8-tensorrt") else None

    def cost(self, candidates: Mapping[str, Runner]) -> float:
        """The share of all objects' scores that finds no match in place and score, between these stages and FP32."""
        # One more object's worth keeps a few faint ones from deciding it on empty frames.
        unmatched, total = 0.0, 1.0
        for one, other in zip(self._expected, self._found(candidates), strict=True):
            for objects, others in ((one, other), (other, one)):
                for found in objects:
                    unmatched += found.score - max((_matched_score(found, each) for each in others), default=0)
                    total += found.score
        return unmatched / total

    def watch(self, watchers: Mapping[str, WatchingRunner]) -> None:
        for pair in self.footage.pairs:
            images, factor = shrunk(pair.left)
            cells = watchers["proposer"]({"images": images})
            # The best few whatever their scores, so that frames without objects give ranges too.
            boxes, _ = proposals(cells["scores"][0], cells["edges_px"][0], factor, 0, _WATCHED_CROPS)
            watchers["describer"]({"crops": crops_of(pair.left, windows_around(boxes))})

    @cached_property
    def _expected(self) -> list[list[Object3D]]:
        return self._found({})

    def _found(self, candidates: Mapping[str, Runner]) -> list[list[Object3D]]:
        runners = self.fp32 | candidates
        return [find_objects(runners, pair.left, pair.right, pair.calibration) for pair in self.footage.pairs]


def _matched_score(found: Object3D, other: Object3D) -> float:
    agreement = overlaps(np.array([found.left_box]), np.array([other.left_box])).item()
    if agreement and found.centre_m and other.centre_m:
        moved_m = np.linalg.norm(found.corners_m() - other.corners_m(), axis=1).mean()
        agreement *= max(0, 1 - moved_m / np.linalg.norm(found.centre_m))
    return float(agreement * min(found.score, other.score))

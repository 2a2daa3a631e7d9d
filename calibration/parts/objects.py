"""Measuring how far other graphs change what the 3D detector finds."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from ...engines.runner import Runner
from ...engines.stages import Precision
from ...runtime.detection.detector_input import shrunk
from ...runtime.detection.overlap import overlaps
from ...runtime.objects.crops import crops_of, windows_around
from ...runtime.objects.finder import find_objects
from ...runtime.objects.proposals import proposals
from ...runtime.values.object3d import Object3D
from ..footage import Progress
from ..ranges import Ranges, WatchingRunner
from ..trials import ChangeTrials

_LIMITS: Mapping[Precision, float] = {"int8": 0.08, "fp16": 0.01, "fp32": 0.01}
"""The share by which one stage may change the objects."""
_WATCHED_CROPS = 8


class ObjectTrials(ChangeTrials):
    limits = _LIMITS
    left_out = (("proposer", "int8-tensorrt"),)
    """A receiver's GPU has time to spare, and in FP16 the proposer needs no further copy of its weights."""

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

    def ranges(self, watchers: Mapping[str, WatchingRunner], progress: Progress) -> Ranges:
        for pair in self.footage.pairs:
            images, factor = shrunk(pair.left)
            cells = watchers["proposer"]({"images": images})
            # The best few whatever their scores, so that frames without objects give ranges too.
            boxes, _ = proposals(cells["scores"][0], cells["edges_px"][0], factor, 0, _WATCHED_CROPS)
            watchers["describer"]({"crops": crops_of(pair.left, windows_around(boxes))})
        # Objects are rare in a frame, and a typical frame's range would clip the very cells that hold them.
        return {name: watcher.widest_ranges() for name, watcher in watchers.items()}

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

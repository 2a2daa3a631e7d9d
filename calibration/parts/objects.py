"""Calibrating the 3D detector, and measuring how far other graphs change what it finds."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from pydantic import BaseModel

from ...engines.backends.cpu.backend import CpuBackend
from ...engines.bundle.bundle import CHECKPOINT, Bundle, GraphKind
from ...engines.bundle.shared_weights import SharedWeights
from ...engines.runner import Runner
from ...runtime.detection.detector_input import shrunk
from ...runtime.objects.crops import crops_of, overlaps, windows_around
from ...runtime.objects.finder import find_objects
from ...runtime.objects.proposals import proposals
from ...runtime.values.frames import StereoPair
from ...runtime.values.object3d import Object3D
from ..calibrate import StageReport, check_detail, check_request, passed_graphs, run_gates, write_calibration
from ..ranges import stage_watchers

OBJECT_LIMITS = {"int8": 0.08, "fp16": 0.01}
"""The share by which one stage may change the objects."""
_LEFT_OUT: list[tuple[str, GraphKind]] = [("proposer", "int8-tensorrt")]
"""A receiver's GPU has time to spare, and in FP16 the proposer needs no further copy of its weights."""
_WATCHED_CROPS = 8


class ObjectsCalibrationReport(BaseModel):
    frames: int
    method: str
    change: dict[GraphKind, float]
    """With both stages calibrated together."""
    stages: dict[str, StageReport]


class ObjectTrials:
    def __init__(self, bundle: Bundle, pairs: Sequence[StereoPair]) -> None:
        self._pairs, self._fp32 = pairs, CpuBackend(bundle, "fp32").runners("receiver")
        self._expected = self._found({})

    def cost(self, runner: Runner) -> float:
        return self.change({runner.stage.name: runner})

    def change(self, candidates: Mapping[str, Runner]) -> float:
        """The share of all objects' scores that finds no match in place and score, between these stages and FP32."""
        # One more object's worth keeps a few faint ones from deciding it on empty frames.
        unmatched, total = 0.0, 1.0
        for one, other in zip(self._expected, self._found(candidates), strict=True):
            for objects, others in ((one, other), (other, one)):
                for found in objects:
                    unmatched += found.score - max((_matched_score(found, each) for each in others), default=0)
                    total += found.score
        return unmatched / total

    def _found(self, candidates: Mapping[str, Runner]) -> list[list[Object3D]]:
        runners = {**self._fp32, **candidates}
        return [find_objects(runners, pair.left, pair.right, pair.calibration) for pair in self._pairs]


def _matched_score(found: Object3D, other: Object3D) -> float:
    agreement = overlaps(np.array([found.left_box]), np.array([other.left_box])).item()
    if agreement and found.centre_m and other.centre_m:
        moved_m = np.linalg.norm(found.corners_m() - other.corners_m(), axis=1).mean()
        agreement *= max(0, 1 - moved_m / np.linalg.norm(found.centre_m))
    return float(agreement * min(found.score, other.score))


def calibrate_objects(
    bundle: Bundle,
    pairs: Sequence[StereoPair],
    progress: Callable[[str], None] = lambda work: None,
    *,
    method: str = "minmax",
    sensitivity: bool = False,
) -> ObjectsCalibrationReport:
    """Like `calibrate`."""
    check_request(bundle, method)
    check_detail(pairs)
    progress("measuring the 3D detector's ranges")
    watchers = stage_watchers(bundle, method)
    for pair in pairs:
        images, factor = shrunk(pair.left)
        cells = watchers["proposer"]({"images": images})
        # The best few whatever their scores, so that frames without objects give ranges too.
        boxes, _ = proposals(cells["scores"][0], cells["edges_px"][0], factor, 0, _WATCHED_CROPS)
        watchers["describer"]({"crops": crops_of(pair.left, windows_around(boxes))})
    # Objects are rare in a frame, and a typical frame's range would clip the very cells that hold them.
    ranges = {name: watcher.widest_ranges() for name, watcher in watchers.items()}
    trials = ObjectTrials(bundle, pairs)
    gates = run_gates(
        bundle, ranges, trials.cost, lambda _, precision: OBJECT_LIMITS[precision], progress, sensitivity, _LEFT_OUT
    )
    graphs, change = passed_graphs(bundle, gates, trials.change, progress)
    stages = {name: StageReport(graphs=gate.reports, ranges=ranges[name]) for name, gate in gates.items()}
    report = ObjectsCalibrationReport(frames=len(pairs), method=method, change=change, stages=stages)
    write_calibration(bundle, SharedWeights(bundle.read(CHECKPOINT)).stripped_files(graphs), report)
    return report

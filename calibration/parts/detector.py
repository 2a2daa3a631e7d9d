"""Measuring how far other graphs move the detector's key areas."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ...engines.parts.detector import STAGE, DetectorLayout
from ...engines.runner import Runner
from ...engines.stages import Precision
from ...runtime.detection.classes import ALL_CLASSES
from ...runtime.detection.detector import Detector
from ...runtime.values.frames import box_mask
from ..trials import Trials

_CELL_PX = 4
_LEAST_MARKED = 0.005
"""As a share of the views. With less than this marked, a few faint boxes would decide it."""


class DetectorTrials(Trials):
    """It takes pictures of any size, from one camera or two."""

    unit, measure = "of what it finds", "share of key area changed"
    stage_limits: Mapping[Precision, float] = {"int8": 0.15, "fp16": 0.02}
    whole_limits: Mapping[Precision, float] = {"int8": 0.3, "fp16": 0.04, "fp32": 0.04}
    range_percentile = 90
    """Objects may be in few of the views, and a typical view's range would clip the cells that hold one."""

    def cost(self, candidates: Mapping[str, Runner]) -> float:
        """What changes, as a share of what either this detector or the FP32 one marks. A blind one costs about 1."""
        pairs = list(zip(self._expected, self._marks(candidates[STAGE]), strict=True))
        changed = np.mean([np.abs(one - other).mean() for one, other in pairs])
        return float(changed / max(_LEAST_MARKED, np.mean([np.maximum(*each).mean() for each in pairs])))

    @cached_property
    def _expected(self) -> list[NDArray[np.float32]]:
        return self._marks(self.fp32[STAGE])

    def _marks(self, runner: Runner) -> list[NDArray[np.float32]]:
        """For each view, how surely each cell is marked. A box whose score only wavers about the limit costs little."""
        detector = Detector(runner, self.bundle.layout_as(DetectorLayout).manifest, ALL_CLASSES)
        sure_score, marks = detector.sure_score, []
        # The other view of a pair would show the same objects again.
        for view in (pair.left for pair in self.footage.pairs):
            grid = -(-view.shape[0] // _CELL_PX), -(-view.shape[1] // _CELL_PX)
            marks.append(own := np.zeros(grid, np.float32))
            for box in reversed(detector(view, least_score=sure_score / 2)):
                own[box_mask([box], *grid, _CELL_PX) > 0] = min(1.0, box.score / sure_score - 0.5)
        return marks

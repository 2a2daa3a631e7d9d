import numpy as np
import pytest
from semlink.engines.parts.link import EDGE_STAGES, decimation
from semlink.engines.runner import Runner
from semlink.runtime.detection.detector import detect

pytest.importorskip("torch")
from semlink.training.detector.phases import cell_targets


class PerfectDetector(Runner):
    """A test double. For the left view it answers with the training targets of `objects`."""

    def __init__(self, objects):
        super().__init__(EDGE_STAGES["detector"], "fp32")
        self._objects = objects

    def _run(self, inputs):
        rows, columns = (side // 8 for side in inputs["images"].shape[1:3])
        scores, edges_px, _ = cell_targets(self._objects, rows, columns)
        return [np.stack([scores, 0 * scores]), np.stack([edges_px, edges_px])]


@pytest.mark.parametrize("size", [(401, 301), (1242, 375), (1920, 1200)])
def test_training_targets_decode_to_their_own_boxes(size):
    factor = decimation(*size)
    objects = np.array([[20.0, 30, 140, 110, 0], [200, 40, 230, 120, 1]])
    view = np.zeros((size[1], size[0], 3), np.uint8)
    left, right = detect(PerfectDetector(objects), view, view)
    assert right == ()
    assert sorted(box.label for box in left) == ["person", "vehicle"]
    for box, (*corners, _) in zip(sorted(left, key=lambda box: box.x0), objects * factor, strict=True):
        margins = np.subtract(box.corners, corners) * (-1, -1, 1, 1) / np.tile(np.subtract(corners[2:], corners[:2]), 2)
        assert ((margins >= 0) & (margins < 0.1)).all()

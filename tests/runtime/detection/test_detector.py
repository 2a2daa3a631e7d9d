import os
from pathlib import Path

import numpy as np
import pytest
from semlink.engines.parts.detector import ROAD_CLASSES, DetectorManifest, cell_stage, shrink_factor
from semlink.engines.runner import Runner
from semlink.runtime.detection.detector import Detector, open_detector, shrunk


class PerfectDetector(Runner):
    """A test double. For the left view it answers with `objects`, each in the cell at its middle."""

    def __init__(self, objects):
        super().__init__(cell_stage(3), "fp32")
        self._objects = objects

    def _run(self, inputs):
        rows, columns = (side // 8 for side in inputs["images"].shape[1:3])
        scores, edges_px = np.zeros((rows, columns, 3), np.float32), np.ones((rows, columns, 4), np.float32)
        for *corners, kind in self._objects:
            x, y = cell = np.add(corners[:2], corners[2:]).astype(int) // 16
            scores[y, x, int(kind)], edges_px[y, x] = 1, np.abs(corners - np.tile(8 * cell + 4, 2))
        return [np.stack([scores, 0 * scores]), np.stack([edges_px, edges_px])]


@pytest.mark.parametrize("input_pixels", [None, 120_000])
@pytest.mark.parametrize("size", [(401, 301), (1242, 375), (1920, 1200)])
def test_cells_decode_to_boxes_in_the_views_own_pixels(size, input_pixels):
    factor = shrink_factor(*size, input_pixels)
    objects = np.array([[20.0, 30, 140, 110, 0], [200, 40, 230, 120, 1]])
    view = np.zeros((size[1], size[0], 3), np.uint8)
    manifest = DetectorManifest(weights_id="0" * 8, classes=ROAD_CLASSES, input_pixels=input_pixels)
    left, right = Detector(PerfectDetector(objects), manifest).start(view, view)()
    assert right == ()
    assert sorted(box.label for box in left) == ["person", "vehicle"]
    for box, (*corners, _) in zip(sorted(left, key=lambda box: box.x0), objects * factor, strict=True):
        margins = np.subtract(box.corners, corners) * (-1, -1, 1, 1) / np.tile(np.subtract(corners[2:], corners[:2]), 2)
        assert ((margins >= 0) & (margins < 0.1)).all()


@pytest.mark.parametrize(
    "size", [(320, 240), (640, 480), (1242, 375), (1280, 720), (1081, 1921), (4000, 3000), (900, 1)]
)
def test_any_view_shrinks_to_the_same_count_of_pixels_with_everything_in_its_place(size):
    view = np.zeros((size[1], size[0], 3), np.uint8)
    view[:, : size[0] * 9 // 10] = 200
    (image,), factor = shrunk(view, input_pixels=120_000)
    assert size[0] * size[1] / factor**2 == pytest.approx(min(120_000, size[0] * size[1]))
    assert image[0, :, 0].sum() / 200 == pytest.approx(0.9 * size[0] / factor, abs=1)


def test_a_detectors_own_threads_give_way_to_the_pictures(two_cores):
    def lowered():
        own, tasks = os.getpriority(os.PRIO_PROCESS, 0), Path("/proc/self/task").iterdir()
        return {task.name for task in tasks if os.getpriority(os.PRIO_PROCESS, int(task.name)) > own}

    before, detector = lowered(), open_detector()
    assert lowered() - before
    detector.close()

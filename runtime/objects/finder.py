"""The shipped finder: boxes, sizes and headings from the left view, and depths from both."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ...engines.runner import Runner
from ..detection.detector import Detector
from ..detection.overlap import Boxes, corners_of, overlaps
from ..values.calibration import Calibration
from ..values.frames import Image
from ..values.object3d import Object3D, wrapped
from .alignment import Solids, aligned_depths_m, disparities_px
from .description import KINDS, Descriptions, describe

_SMALLEST_BASELINE_M = 1e-3
_NEAREST_M = 1.0
_FAINTEST_BACKING, _BACKING_OVERLAP = 0.1, 0.35
_SURE_OF_VEHICLE, _SURE_OF_PERSON = 0.6, 0.35
"""The witness's scores that back an object in full. On training pictures, 99% of those with no car then show none."""
_RESCALING = 0.4
"""The power of the correction in depth by which sizes change too."""


def why_only_2d(left: Image, right: Image, calibration: Calibration | None) -> str | None:
    if right is left:
        return "there is one camera alone, and depth needs two"
    if calibration is None:
        return "there is no calibration, which metres need"
    if calibration.baseline_m < _SMALLEST_BASELINE_M:
        return (
            f"the calibration's baseline is {calibration.baseline_m:.3g} m, and the right camera must be to the right"
        )
    return None


def find_objects(
    runners: Mapping[str, Runner],
    left: Image,
    right: Image,
    calibration: Calibration | None,
    witness: Detector | None = None,
) -> list[Object3D]:
    """A `witness` knows more kinds of scene than these networks do. What it does not see too, loses its score."""
    described = describe(runners, left)
    if described and witness:
        described = described.rescored(described.scores * _backing(witness, left, described))
    return placed(described, left, right, calibration) if described else []


def _backing(witness: Detector, view: Image, described: Descriptions) -> NDArray[np.float64]:
    """For each object, from 0 where the witness sees nothing of its kind there, to 1 where it is sure."""
    seen = witness(view, _FAINTEST_BACKING)
    corners = corners_of(seen)
    is_vehicle = described.kinds < KINDS.index("Pedestrian")
    is_alike = is_vehicle[:, None] == np.array([box.label == "vehicle" for box in seen], bool)
    backs = is_alike & (overlaps(described.boxes, corners) >= _BACKING_OVERLAP)
    best = (backs * [box.score for box in seen]).max(1, initial=0)
    return np.asarray(np.minimum(1, best / np.where(is_vehicle, _SURE_OF_VEHICLE, _SURE_OF_PERSON)) ** 2)


def placed(described: Descriptions, left: Image, right: Image, calibration: Calibration | None) -> list[Object3D]:
    kinds = [KINDS[kind] for kind in described.kinds]
    rows = list(zip(kinds, described.scores.tolist(), described.boxes.tolist(), strict=True))
    if calibration is None or why_only_2d(left, right, calibration):
        return [Object3D(*row) for row in rows]
    guesses_m = np.maximum(calibration.left[1, 1] * described.sizes_m[:, 0] / described.heights_px, _NEAREST_M)
    solids = Solids(calibration, described.centres_px, guesses_m, described.sizes_m, described.seen_at_rad)
    depths_m = aligned_depths_m(left, right, described.boxes, described.scores, solids)
    # An object that is farther than it looked is larger than it looked.
    solids = replace(solids, depths_m=depths_m, sizes_m=solids.sizes_m * (depths_m / guesses_m)[:, None] ** _RESCALING)
    right_boxes = _right_boxes(described.boxes, solids, left.shape[1])
    columns = (right_boxes, solids.centres_m, solids.sizes_m, solids.headings_rad)
    in_space = zip(*(each.tolist() for each in columns), strict=True)
    return [
        Object3D(kind, score, left_box, box if box[0] < box[2] else None, centre_m, size_m, wrapped(heading_rad))
        for (kind, score, left_box), (box, centre_m, size_m, heading_rad) in zip(rows, in_space, strict=True)
    ]


def _right_boxes(boxes: Boxes, solids: Solids, width: int) -> Boxes:
    """Each side moves by the disparity of the surface that it touches."""
    calibration, columns = solids.calibration, np.linspace(boxes[:, 0], boxes[:, 2], 16, axis=1)
    depths_m = solids.depths_m[:, None] + solids.surface_offsets_m(columns)
    moved = columns - disparities_px(calibration, np.maximum(depths_m, _NEAREST_M))
    sides = np.clip([moved.min(1), moved.max(1)], 0, width - 1)
    return np.column_stack([sides[0], boxes[:, 1], sides[1], boxes[:, 3]])

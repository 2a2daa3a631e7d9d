"""What the two networks make of one view. One proposes boxes, and one describes a small square crop around each."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ...engines.parts.objects import CROP_PX, MAX_CROPS
from ...engines.runner import Runner
from ..detection.detector import shrunk
from ..detection.merging import Rules, cell_boxes, merged
from ..detection.overlap import Boxes, areas, overlaps, shared_areas
from ..values.frames import Image
from .alignment import Floats

_MAX_CELLS, _SAME_PROPOSAL_OVERLAP = 400, 0.5
KINDS = ("Car", "Van", "Truck", "Pedestrian", "Cyclist")
_CONTEXT = 1.5
_KEPT_ASPECT = 0.15
"""How much of a box's shape stays in its crop. The shape tells of the heading, but a square crop wastes no pixels."""
_LEAST_PROPOSAL = 0.25
"""At half of this there are twice as many crops to describe, and hardly a car more among them."""
_LEAST_SCORE = 0.15
_PROPOSER_SAY = 0.4
"""The power of its score in an object's. The describer's has the rest."""
_SAME_OBJECT_OVERLAP = 0.55
_FIRST_PERSON = KINDS.index("Pedestrian")
_SLIVER, _EDGE_PX = 0.35, 16
"""A width as a share of the height, and how near to the view's side it lies."""
_FREE_COVER, _DOUBT = 0.4, 4.0
"""The share of a box that may lie in surer ones at no cost, and how much the power rises by when all of it does."""
_SMALLEST_SIDE_PX = 2
_LEAST_CONTRAST = 8


def proposals(
    scores: NDArray[np.float32], edges_px: NDArray[np.float32], factor: float, least_score: float, most: int
) -> tuple[Boxes, Floats]:
    """Merge the proposer's cells into one view's boxes and their scores, the best first."""
    # Votes go by the square of a score, so that the cells at an object's rim have little say.
    rules = Rules(_SAME_PROPOSAL_OVERLAP, (least_score / 2) ** 2, least_score**2, _MAX_CELLS, most)
    found = merged(cell_boxes(edges_px, factor), np.square(scores), rules)
    return found[:, :4], np.sqrt(found[:, 4])


def windows_around(boxes: Boxes) -> Floats:
    """[..., 4]: each window's middle, width and height."""
    sides = np.maximum(boxes[..., 2:] - boxes[..., :2], 2.0)
    spans = _CONTEXT * sides ** (1 - _KEPT_ASPECT) * sides[..., ::-1] ** _KEPT_ASPECT
    return np.concatenate([(boxes[..., :2] + boxes[..., 2:]) / 2, spans], -1)


def crop_of(view: Image, window: Floats) -> Image:
    """Black where the window leaves the view, which shows the describer that an object is cut off."""
    # Sampling twice as finely and then averaging keeps a near car from aliasing.
    side = 2 * CROP_PX
    steps = window[2:] / side
    matrix = np.column_stack([np.diag(steps), window[:2] - steps * (side - 1) / 2])
    fine = cv2.warpAffine(view, matrix, (side, side), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
    return np.asarray(cv2.resize(fine, (CROP_PX, CROP_PX), interpolation=cv2.INTER_AREA), np.uint8)


def crops_of(view: Image, windows: Floats) -> Image:
    return np.stack([crop_of(view, window) for window in windows])


@dataclass(frozen=True)
class Descriptions:
    """One row an object, the surest first."""

    scores: Floats
    kinds: NDArray[np.intp]
    """Indices into `KINDS`."""
    boxes: Boxes
    centres_px: Floats
    heights_px: Floats
    """The height that each would show at its centre's depth."""
    sizes_m: Floats
    seen_at_rad: Floats

    def rescored(self, scores: Floats) -> "Descriptions | None":
        """In their new order, and without those that are now too faint. None if that is all."""
        order = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores > _LEAST_SCORE)]
        columns: dict[str, Any] = vars(self) | {"scores": scores}
        return Descriptions(**{name: each[order] for name, each in columns.items()}) if len(order) else None


def describe(runners: Mapping[str, Runner], view: Image) -> Descriptions | None:
    """None where there is nothing."""
    images, factor = shrunk(view)
    cells = runners["proposer"]({"images": images})
    boxes, proposed = proposals(cells["scores"][0], cells["edges_px"][0], factor, _LEAST_PROPOSAL, MAX_CROPS)
    limits = np.tile(view.shape[1::-1], 2) - 1
    boxes = np.clip(boxes, 0, limits)
    textured = np.array([_has_texture(view, box) for box in boxes], bool)
    if not textured.any():
        return None
    proposed, windows = proposed[textured], windows_around(boxes[textured])
    said = runners["describer"]({"crops": crops_of(view, windows)})
    middles, spans = windows[:, :2], windows[:, 2:]
    boxes = np.clip(np.tile(middles, 2) + said["edges"] * np.tile(spans, 2), 0, limits)
    presence = (1 + np.tanh(said["presence"][:, 0] / 2)) / 2
    has_area = (boxes[:, 2:] - boxes[:, :2]).min(1) >= _SMALLEST_SIDE_PX
    scores = proposed**_PROPOSER_SAY * presence ** (1 - _PROPOSER_SAY) * has_area
    leaders, shares = _groups(boxes, scores)
    if not leaders:
        return None
    kinds = (shares @ said["kinds"]).argmax(1)
    scores = _after_doubts(shares @ boxes, scores[leaders], kinds < _FIRST_PERSON, view.shape[1])
    heading = shares @ said["heading"]
    axes_rad = np.arctan2(heading[:, 1], heading[:, 0]) / 2
    faces_back = np.cos(axes_rad) * heading[:, 2] + np.sin(axes_rad) * heading[:, 3] < 0
    return Descriptions(
        scores,
        kinds,
        shares @ boxes,
        shares @ (middles + said["centre"][:, :2] * spans),
        shares @ (np.exp(said["centre"][:, 2]) * spans[:, 1]),
        np.exp(shares @ said["log_size_m"]),
        axes_rad + np.pi * faces_back,
    ).rescored(scores)


def _groups(boxes: Boxes, scores: Floats) -> tuple[list[int], Floats]:
    """Take the best box with all that agree with it, and repeat. Gives each group's best, and its members' shares."""
    agree = (overlaps(boxes, boxes) >= _SAME_OBJECT_OVERLAP) | np.eye(len(boxes), dtype=bool)
    leaders: list[int] = []
    votes, left = np.zeros(agree.shape), scores.copy()
    while left[leader := int(left.argmax())] > _LEAST_SCORE:
        votes[leader] = left**2 * agree[leader]
        left[agree[leader]] = 0
        leaders.append(leader)
    return leaders, votes[leaders] / votes[leaders].sum(1, keepdims=True)


def _after_doubts(boxes: Boxes, scores: Floats, is_vehicle: NDArray[np.bool_], width: int) -> Floats:
    """New scores for boxes that come surest first.

    Both networks take the black beyond the view for the end of a car, so a sliver of a vehicle there is dropped.
    A box that lies mostly in surer ones is usually a second box on one of them. Its score is raised to a power,
    which spares an object that is plainly there, behind another.
    """
    at_edge = (boxes[:, 0] < _EDGE_PX) | (boxes[:, 2] >= width - 1 - _EDGE_PX)
    scores = scores * ~(is_vehicle & at_edge & (boxes[:, 2] - boxes[:, 0] < _SLIVER * (boxes[:, 3] - boxes[:, 1])))
    rivals = np.tril(is_vehicle[:, None] == is_vehicle, -1)
    covered = np.minimum(1, shared_areas(boxes, boxes) * rivals @ scores / areas(boxes))
    return np.asarray(scores ** (1 + _DOUBT * np.maximum(0, covered - _FREE_COVER) / (1 - _FREE_COVER)))


def _has_texture(view: Image, box: Boxes) -> bool:
    """Both networks see black beyond the view, and can take that edge of a plain picture for a car's."""
    x0, y0, x1, y1 = map(round, box.tolist())
    greens = view[y0 : y1 + 1 : 2, x0 : x1 + 1 : 2, 1]
    return int(greens.max()) - int(greens.min()) >= _LEAST_CONTRAST

"""Boxes worth a closer look: merging the proposer's cells."""

import numpy as np
from numpy.typing import NDArray

from ..detection.merging import Rules, cell_boxes, merged
from ..detection.overlap import Boxes

_MAX_CELLS = 400
_SAME_OBJECT_OVERLAP = 0.5


def proposals(
    scores: NDArray[np.float32], edges_px: NDArray[np.float32], factor: float, least_score: float, most: int
) -> tuple[Boxes, NDArray[np.float64]]:
    """One view's boxes and their scores, the best first."""
    # Votes go by the square of a score, so that the cells at an object's rim have little say.
    rules = Rules(_SAME_OBJECT_OVERLAP, (least_score / 2) ** 2, least_score**2, _MAX_CELLS, most)
    found = merged(cell_boxes(edges_px, factor), np.square(scores), rules)
    return found[:, :4], np.sqrt(found[:, 4])

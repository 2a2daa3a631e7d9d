"""The default detector's four classes, from the names that data sets and teachers use."""

import numpy as np

from ...runtime.detection.classes import road_user
from ...runtime.detection.overlap import areas, shared_areas
from .labels import UNSURE, Labelled

_ANIMALS = frozenset({"animal", "bird", "cat", "dog", "horse", "sheep", "cow", "elephant", "bear", "zebra", "giraffe"})
_UNSURE_KINDS = frozenset({UNSURE, "train", "tram"})
_RIDDEN_SHARE = 0.2
"""Of a rider's box, the least that lies in the cycle's."""


def in_general_classes(boxes: list[Labelled]) -> list[Labelled]:
    """A cycle and whoever rides it become one cyclist, as in KITTI. Other things are background."""
    kept = [box._replace(name=name) for box in boxes if (name := general_class(box.name))]
    cycles = [box._replace(name="cyclist") for box in boxes if box.name.lower() in ("bicycle", "motorcycle")]
    for cycle in cycles:
        if riders := [box for box in kept if box.name == "person" and _rides(box, cycle)]:
            _, x0, y0, x1, y1 = zip(cycle, *riders, strict=True)
            kept = [box for box in kept if box != cycle and box not in riders]
            kept.append(Labelled("cyclist", min(x0), min(y0), max(x1), max(y1)))
    return kept


def general_class(name: str) -> str | None:
    name = name.lower()
    return road_user(name) or ("animal" if name in _ANIMALS else UNSURE if name in _UNSURE_KINDS else None)


def _rides(person: Labelled, cycle: Labelled) -> bool:
    own, other = np.array([person[1:]]), np.array([cycle[1:]])
    is_centred = abs(person.x0 + person.x1 - cycle.x0 - cycle.x1) < 0.5 * (cycle.x1 - cycle.x0)
    is_seated = person.y0 < cycle.y0 and (cycle.y0 + cycle.y1) / 2 < person.y1 < cycle.y1
    return is_centred and is_seated and bool(shared_areas(own, other)[0, 0] > _RIDDEN_SHARE * areas(own)[0])

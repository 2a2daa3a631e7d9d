"""Giving objects an id that lasts from frame to frame, and a velocity."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..detection.tracking import Scene, Track, Tracker
from ..values.frames import Image
from ..values.object3d import Metres, Object3D
from .drawing import DRAWN_SCORE

_PATIENCE_S = 0.5
_VELOCITY_SPAN_S = 0.65
_MOST_PLACES = 40

_Places = deque[tuple[float, float, float, float]]
"""Times, each with a centre."""


class Follower:
    """Follows one stream. After a cut, a new size or a jump in time, every object is a new one."""

    def __init__(self) -> None:
        self._scene, self._tracker = Scene(), Tracker(_PATIENCE_S, follows_all=True)
        self._places: dict[Track, _Places] = {}

    def __call__(self, objects: Sequence[Object3D], left: Image, time_s: float) -> list[Object3D]:
        """Objects of a finder that gives ids of its own stay as they are."""
        if any(found.id is not None for found in objects):
            return list(objects)
        if self._scene.step_s(left, time_s) is None:
            self._tracker.reset()
        boxes = np.array([found.left_box for found in objects]).reshape(-1, 4)
        sure = [found.score >= DRAWN_SCORE for found in objects]
        tracks = self._tracker.update(boxes, [found.kind for found in objects], sure, time_s)
        self._places = {track: self._places.get(track, deque(maxlen=_MOST_PLACES)) for track in self._tracker.tracks}
        return [
            replace(
                found, id=track.id, velocity_m_s=found.velocity_m_s or _velocity(self._places[track], found, time_s)
            )
            for found, track in zip(objects, filter(None, tracks), strict=True)
        ]


def _velocity(places: _Places, found: Object3D, time_s: float) -> Metres | None:
    """The median over all pairs of recent places, so that one bad depth hardly shows."""
    if found.centre_m is None:
        return None
    places.append((time_s, *found.centre_m))
    while len(places) > 2 and time_s - places[0][0] > _VELOCITY_SPAN_S:
        places.popleft()
    if len(places) < 2:
        return None
    table, (earlier, later) = np.array(places), np.triu_indices(len(places), 1)
    moves = table[later] - table[earlier]
    x, y, z = np.median(moves[:, 1:] / moves[:, :1], axis=0).tolist()
    return x, y, z

"""One view's key areas from a detector that runs now and then: they neither flicker nor jitter."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..values.frames import Box
from .overlap import areas, corners_of, shared_areas
from .tracking import Track, Tracker

_PATIENCE_S = 0.25
_HELD_SCORE = 0.45
_COVERED = 0.8
"""A box that the detector is no longer sure of is let go once this share of it lies in one that it is sure of."""
_SLACK, _LEAST_SLACK_PX = 0.03, 2.0
"""An edge stays put until it is this far out, as a share of its box. Each move makes a predicting coder spend bits."""


class SteadyBoxes:
    def __init__(self, sure_score: float) -> None:
        self._sure_score, self._tracker = sure_score, Tracker(_PATIENCE_S)
        self._shown: dict[Track, Box] = {}

    def reset(self) -> None:
        self._tracker.reset()
        self._shown = {}

    def see(self, boxes: Sequence[Box], time_s: float) -> None:
        """Take the detector's boxes. One that is less than sure only keeps a key area going."""
        corners = corners_of(boxes)
        sure = [box.score >= self._sure_score for box in boxes]
        tracks = self._tracker.update(corners, [box.label for box in boxes], sure, time_s)
        held = [
            track for track in self._tracker.tracks if track in self._shown and self._is_worth_holding(track, time_s)
        ]
        expected = np.array([track.corners_at(time_s) for track in held]).reshape(-1, 4)
        covered = shared_areas(expected, corners[sure]).max(1, initial=0) >= _COVERED * areas(expected)
        shown = {track: self._shown[track] for track, is_covered in zip(held, covered, strict=True) if not is_covered}
        for track, box in itertools.compress(zip(tracks, boxes, strict=True), sure):
            if track:
                shown[track] = Box(*self._shown.get(track, box).corners, box.label, box.score, box.weight)
        self._shown = shown

    def _is_worth_holding(self, track: Track, time_s: float) -> bool:
        """What was faint and is now missed altogether was most likely a mistake."""
        return track.seen_s == time_s or self._shown[track].score >= _HELD_SCORE

    def at(self, time_s: float) -> list[Box]:
        """The surest first."""
        for track, box in self._shown.items():
            due = track.corners_at(time_s).tolist()
            slacks = [max(_LEAST_SLACK_PX, _SLACK * side) for side in (due[2] - due[0], due[3] - due[1])] * 2
            edges = zip(box.corners, due, slacks, strict=True)
            x0, y0, x1, y1 = (old if abs(new - old) <= slack else new for old, new, slack in edges)
            if (x0, y0, x1, y1) != box.corners and x0 < x1 and y0 < y1:
                self._shown[track] = replace(box, x0=x0, y0=y0, x1=x1, y1=y1)
        return sorted(self._shown.values(), key=lambda box: -box.score)

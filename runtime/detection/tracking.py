"""Following boxes from frame to frame, for the transmitter's key areas and for the receiver's objects."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from .overlap import Boxes, overlaps, widened

_REACH = 0.4
"""Boxes are compared widened by this share, so that a thin one still meets itself after moving by its own width."""
_LEAST_OVERLAP = 0.25
_OTHER_LABEL = 0.6
"""What an overlap counts for between different labels. A detector often wavers between two."""
_SURE_TRACK = 0.2
"""The overlap by which a sure box prefers a track whose last box was sure too."""
_LONGEST_FORECAST_S = 0.5
_NEW_SPEED_SHARE = 0.6


@dataclass(eq=False)
class Track:
    id: int
    label: str
    corners: Boxes
    """Where it was last seen."""
    seen_s: float
    is_sure: bool
    sightings: int = 1
    speeds_px_s: Boxes = field(default_factory=lambda: np.zeros(4))
    """Of each edge."""

    def corners_at(self, time_s: float) -> Boxes:
        moved = self.corners + self.speeds_px_s * min(time_s - self.seen_s, _LONGEST_FORECAST_S)
        return moved if moved[0] < moved[2] and moved[1] < moved[3] else self.corners

    def see(self, corners: Boxes, label: str, time_s: float, is_sure: bool) -> None:
        speeds_px_s = (corners - self.corners) / (time_s - self.seen_s)
        self.speeds_px_s += (speeds_px_s - self.speeds_px_s) * (_NEW_SPEED_SHARE if self.sightings > 1 else 1)
        self.corners, self.label, self.seen_s, self.is_sure = corners, label, time_s, is_sure
        self.sightings += 1


class Tracker:
    """A track outlasts `patience_s` without being seen. Time must rise from one update to the next, until a reset."""

    def __init__(self, patience_s: float, *, follows_all: bool = False) -> None:
        """Without `follows_all`, only a box that the detector is sure of starts a track."""
        self.tracks: list[Track] = []
        self._patience_s, self._follows_all, self._ids = patience_s, follows_all, itertools.count(1)

    def reset(self) -> None:
        """Ids go on counting, so none is ever given twice."""
        self.tracks = []

    def update(self, boxes: Boxes, labels: Sequence[str], sure: Sequence[bool], time_s: float) -> list[Track | None]:
        """Return each box's track. `sure` boxes choose first, so that a faint double cannot take a track over."""
        found = self._matches(boxes, labels, sure, time_s)
        for index, track in enumerate(found):
            if track:
                track.see(boxes[index], labels[index], time_s, sure[index])
            elif sure[index] or self._follows_all:
                found[index] = new = Track(next(self._ids), labels[index], boxes[index], time_s, sure[index])
                self.tracks.append(new)
        self.tracks = [track for track in self.tracks if time_s - track.seen_s <= self._patience_s]
        return found

    def _matches(self, boxes: Boxes, labels: Sequence[str], sure: Sequence[bool], time_s: float) -> list[Track | None]:
        """The pairs that overlap most are made first."""
        found: list[Track | None] = [None] * len(boxes)
        if not (self.tracks and found):
            return found
        expected = np.array([track.corners_at(time_s) for track in self.tracks])
        fits = overlaps(widened(boxes, _REACH), widened(expected, _REACH))
        fits *= np.where(np.array(labels)[:, None] == np.array([track.label for track in self.tracks]), 1, _OTHER_LABEL)
        precedence = np.array(sure)[:, None] * (1 + _SURE_TRACK * np.array([track.is_sure for track in self.tracks]))
        ranks = np.where(fits >= _LEAST_OVERLAP, fits + precedence, 0)
        while ranks.any():
            row, column = divmod(int(ranks.argmax()), len(self.tracks))
            found[row] = self.tracks[column]
            ranks[row], ranks[:, column] = 0, 0
        return found

"""Following boxes from frame to frame, for the transmitter's key areas and for the receiver's objects."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np
from numpy.typing import NDArray

from ..values.frames import Image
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
_LONGEST_GAP_S = 1.1
_THUMBNAIL = (16, 8)
_SAMPLES = (128, 64)
_CUT_CHANGE = 0.5
"""As a share of the pictures' contrast."""
_LEAST_CONTRAST = 4.0
"""In grey levels. Without it, the noise of a dark or blank picture would look like a cut."""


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


class Scene:
    """Whether a frame carries on from the one before, so that what was found in that one still holds."""

    def __init__(self) -> None:
        self._last: tuple[tuple[int, ...], float, NDArray[np.float32]] | None = None

    def step_s(self, view: Image, time_s: float) -> float | None:
        """Take each frame in turn. Return the time since the last, or None after a new size, a cut or a jump."""
        last, thumbnail = self._last, _thumbnail(view)
        self._last = view.shape, time_s, thumbnail
        if last is None or last[0] != view.shape or not 0 < time_s - last[1] <= _LONGEST_GAP_S:
            return None
        return time_s - last[1] if _change(last[2], thumbnail) < _CUT_CHANGE else None


def _thumbnail(view: Image) -> NDArray[np.float32]:
    """Less its mean, so that a change of exposure is no cut."""
    rows, columns = (max(1, side // count) for side, count in zip(view.shape[:2], _SAMPLES[::-1], strict=True))
    small = cv2.resize(view[::rows, ::columns, 1].astype(np.float32), _THUMBNAIL, interpolation=cv2.INTER_AREA)
    return np.asarray(small - small.mean(), np.float32)


def _change(before: NDArray[np.float32], after: NDArray[np.float32]) -> float:
    contrast = (np.abs(before).mean() + np.abs(after).mean()) / 2
    return float(np.abs(after - before).mean() / (contrast + _LEAST_CONTRAST))

"""What a receiver's finder saw, as key areas at the transmitter. By then it is old, so it is moved forward."""

import struct
from collections import deque
from dataclasses import replace

from ...common.errors import SemlinkError
from ..detection.classes import label_of
from ..detection.steady import SteadyBoxes
from ..objects.drawing import DRAWN_SCORE
from ..values.frames import Box, ReceivedFrame, StereoBoxes
from ..wire.messages import PIECE_BYTES
from ..wire.packets import KeyAreas, body_row, parse_key_areas

HINTS = "semlink.boxes."
"""Before the camera's name."""
_TIME = struct.Struct("<d")
_MOST_VIEW_HINTS = 40
_LONGEST_AGE_S = 2.0
"""Boxes from an older frame say too little about this one."""
_MARGIN = 0.08
"""Of a box's sides. It covers what a forecast misses."""
_DISPARITY = 0.3
"""Of its width: how far to the left a box that was found in the left view alone may lie in the right."""


def hint_bytes(frame: ReceivedFrame) -> bytes:
    """Its surest objects."""
    sure = sorted((each for each in frame.objects or () if each.score >= DRAWN_SCORE), key=lambda each: -each.score)
    listed = []
    for found in sure[:_MOST_VIEW_HINTS]:
        x0, y0, x1, y1 = found.left_box
        sides = found.left_box, found.right_box or (x0 - _DISPARITY * (x1 - x0), y0, x1, y1)
        for view, corners in enumerate(sides[: 1 if frame.right is frame.left else 2]):
            box = Box(*corners, label_of(found.kind), min(found.score, 1)).on_pixels(*frame.left.shape[1::-1])
            listed += [(view, box)] if box else []
    while _TIME.size + len(row := body_row(KeyAreas(tuple(listed)))) > PIECE_BYTES:
        listed.pop()
    return _TIME.pack(frame.time_s) + row


class Hints:
    """One camera's. One thread may `push` while another asks for them."""

    def __init__(self) -> None:
        self._unseen: deque[tuple[float, KeyAreas]] = deque(maxlen=8)
        self._steady = [SteadyBoxes(0.0) for _ in range(2)]
        self._seen_s: float | None = None

    def push(self, data: bytes) -> None:
        if len(data) < _TIME.size:
            raise SemlinkError("The boxes are malformed.")
        self._unseen.append((_TIME.unpack_from(data)[0], parse_key_areas(data[_TIME.size :])))

    def at(self, time_s: float) -> StereoBoxes:
        if self._seen_s is not None and not 0 <= time_s - self._seen_s <= _LONGEST_AGE_S:
            self._seen_s = None
            for steady in self._steady:
                steady.reset()
        while self._unseen:
            seen_s, areas = self._unseen.popleft()
            if 0 <= time_s - seen_s <= _LONGEST_AGE_S and (self._seen_s is None or seen_s > self._seen_s):
                self._seen_s = seen_s
                for side, steady in enumerate(self._steady):
                    steady.see([_widened(box) for view, box in areas.boxes if view == side], seen_s)
        left, right = (steady.at(time_s)[:_MOST_VIEW_HINTS] for steady in self._steady)
        return left, right


def _widened(box: Box) -> Box:
    across, down = _MARGIN * (box.x1 - box.x0), _MARGIN * (box.y1 - box.y0)
    return replace(box, x0=box.x0 - across, y0=box.y0 - down, x1=box.x1 + across, y1=box.y1 + down)

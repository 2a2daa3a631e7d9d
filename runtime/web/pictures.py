"""A frame as a browser takes it: the link's own H.264, or a finished picture, and what is drawn on either."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ..codec.predicted.h264.units import REFRESH_SLICE, SEQUENCE_PARAMETERS, SLICE, START_CODE, kind_of, slice_header
from ..codec.predicted.pictures import Scale
from ..inputs.images import encode_jpeg
from ..objects.drawing import DRAWN_SCORE, edges_px, title_of
from ..values.frames import Box, ReceivedFrame
from ..wire.assembly import CodedFrame
from ..wire.packets import Slices

_JPEG_QUALITY = 90


@dataclass(frozen=True)
class Stamp:
    camera: str
    stream_id: int
    number: int
    captured_s: float
    """On the receiver's clock."""
    is_timed: bool
    """False if the link has no way back, so that the frame's arrival stands for its capture."""

    def about(self, size: tuple[int, int], boxes: Sequence[Box]) -> dict[str, Any]:
        key_areas = [{"box": box.corners, "label": box.label} for box in boxes]
        facts = {"camera": self.camera, "number": self.number, "captured_s": self.captured_s, "is_timed": self.is_timed}
        return facts | {"size": size, "boxes": key_areas}


def access_units(coded: CodedFrame, stamp: Stamp, view: int) -> tuple[dict[str, Any], bytes]:
    """A frame that has decoded exactly, as H.264's byte stream. Only a refresh names its `codec`."""
    header, bodies = coded.header, coded.all_of(Slices)
    scale, view = Scale(header.width, header.height, bodies[0].halves / 2), min(view, bodies[0].views - 1)
    units = sorted(((own, data) for body in bodies for own, _, data in body.units), key=lambda unit: _place(unit[1]))
    parts = [
        b"".join(b"\0" + START_CODE + data for own, data in units if own == each) for each in range(bodies[0].views)
    ]
    about = stamp.about((header.width, header.height), coded.boxes[view])
    about |= {"parts": list(map(len, parts)), "view": view, "factor": scale.factor}
    if coded.is_predicted_refresh and kind_of(units[0][1]) == SEQUENCE_PARAMETERS:
        about |= {"codec": f"avc1.{units[0][1][1:4].hex()}", "coded_size": (scale.coded_width, scale.coded_height)}
    return about, b"".join(parts)


def _place(unit: bytes) -> tuple[int, int]:
    """Parameter sets go first, and then slices from the top. The link sends those of key areas ahead of others."""
    kind = kind_of(unit)
    return (1, slice_header(unit).first_macroblock) if kind in (SLICE, REFRESH_SLICE) else (0, kind)


@dataclass(frozen=True, eq=False)
class Finished:
    frame: ReceivedFrame
    stamp: Stamp
    _jpegs: dict[int, bytes] = field(default_factory=dict)

    @property
    def size(self) -> tuple[int, int]:
        return self.frame.left.shape[1], self.frame.left.shape[0]

    def picture(self, view: int) -> tuple[dict[str, Any], bytes]:
        """It is coded once, however many ask for it."""
        view = self._own(view)
        if view not in self._jpegs:
            self._jpegs[view] = encode_jpeg(self.frame.views[view], _JPEG_QUALITY)
        return self.stamp.about(self.size, self.frame.boxes[view]), self._jpegs[view]

    def objects(self, view: int) -> dict[str, Any]:
        frame, right, listed = self.frame, bool(self._own(view)), []
        for found in frame.objects or ():
            if found.score >= DRAWN_SCORE and (box := found.right_box if right else found.left_box):
                edges = edges_px(found, frame.calibration, right=right).reshape(-1, 4).round(1).tolist()
                listed.append({"box": box, "label": title_of(found), "edges": edges})
        return {"camera": self.stamp.camera, "captured_s": self.stamp.captured_s, "size": self.size, "objects": listed}

    def _own(self, view: int) -> int:
        return 0 if self.frame.right is self.frame.left else view

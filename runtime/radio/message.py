"""A burst's protected message: the boxes, the calibration, and what the preset's decoder must be told."""

import struct
from dataclasses import dataclass

import numpy as np

from ...common.errors import SemlinkError
from ..values.calibration import Calibration
from ..values.frames import Box, StereoBoxes
from ..wire.packets import label_bytes, numbered_labels, parse_labels

_COUNTS = struct.Struct("<HH?")
_BOX = struct.Struct("<4HBB")
_MATRICES = struct.Struct("<24f")
_MAX_LABELS = 256


@dataclass(frozen=True, eq=False)
class Message:
    boxes: StereoBoxes
    calibration: Calibration | None = None
    description: bytes = b""

    def to_bytes(self) -> bytes:
        left, right = self.boxes
        parts = [_COUNTS.pack(len(left), len(right), self.calibration is not None)]
        if len(labels := numbered_labels([*left, *right])) > _MAX_LABELS:
            raise SemlinkError(f"A frame of symbols holds {_MAX_LABELS} labels at most; these boxes have more.")
        for box in (*left, *right):
            parts.append(_BOX.pack(*map(int, box.corners), labels.index(box.label), round(255 * box.score)))
        parts.append(label_bytes(labels))
        if self.calibration is not None:
            parts.append(_MATRICES.pack(*self.calibration.left.ravel(), *self.calibration.right.ravel()))
        return b"".join([*parts, self.description])

    @classmethod
    def parse(cls, data: bytes) -> "Message | None":
        """None for one that is malformed."""
        try:
            left, right, is_calibrated = _COUNTS.unpack_from(data)
            end = _COUNTS.size + (left + right) * _BOX.size
            fields = [_BOX.unpack_from(data, start) for start in range(_COUNTS.size, end, _BOX.size)]
            labels, rest = parse_labels(data[end:], 1 + max((label for *_, label, _ in fields), default=0))
            boxes = tuple(Box(x0, y0, x1, y1, labels[label], score / 255) for x0, y0, x1, y1, label, score in fields)
            matrices = np.reshape(_MATRICES.unpack_from(rest), (2, 3, 4)) if is_calibrated else None
            calibration = None if matrices is None else Calibration(*matrices)
        except (struct.error, IndexError, ValueError, SemlinkError):
            return None
        return cls((boxes[:left], boxes[left:]), calibration, rest[is_calibrated * _MATRICES.size :])

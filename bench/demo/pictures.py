"""The demo's picture and video: original, received and boxes."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from ...runtime.inputs.images import encode_png
from ...runtime.outputs.video import VideoWriter
from ...runtime.values.frames import Box, Image, Label, ReceivedFrame, StereoPair

_COLOURS: dict[Label, tuple[int, int, int]] = {
    "vehicle": (60, 230, 90),
    "person": (255, 90, 90),
    "cyclist": (90, 170, 255),
    "region": (255, 215, 0),
}
_CAPTION_PX = 26


def comparison(original: StereoPair, received: ReceivedFrame) -> Image:
    """Three rows of left and right views."""
    boxed = [
        _with_boxes(view, boxes) for view, boxes in zip((received.left, received.right), received.boxes, strict=True)
    ]
    rows = {
        "Original": [original.left, original.right],
        "Received": [received.left, received.right],
        "Key areas": boxed,
    }
    return np.vstack([_captioned(np.hstack(views), caption) for caption, views in rows.items()])


def write_pictures(
    originals: Sequence[StereoPair], received: Sequence[ReceivedFrame], video: Path, picture: Path
) -> None:
    with VideoWriter(video) as writer:
        for original, frame in zip(originals, received, strict=True):
            writer.write(comparison(original, frame), frame.time_s)
    middle = len(received) // 2
    picture.write_bytes(encode_png(comparison(originals[middle], received[middle]), small=True))


def _with_boxes(view: Image, boxes: Sequence[Box]) -> Image:
    drawn = view.copy()
    for box in boxes:
        x0, y0, x1, y1 = map(int, box.corners)
        cv2.rectangle(drawn, (x0, y0), (x1 - 1, y1 - 1), _COLOURS[box.label], 2)
    return drawn


def _captioned(image: Image, caption: str) -> Image:
    banner = np.full((_CAPTION_PX, image.shape[1], 3), 24, np.uint8)
    cv2.putText(banner, caption, (6, 19), cv2.FONT_HERSHEY_SIMPLEX, 0.6, (235, 235, 235), 1, cv2.LINE_AA)
    return np.vstack([banner, image])

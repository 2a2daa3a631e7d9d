"""The demo's picture and video: the left view as it was and from each coder, with a key area enlarged."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np

from ...runtime.inputs.images import encode_png
from ...runtime.outputs.video import VideoWriter
from ...runtime.values.frames import Box, Image, ReceivedFrame

_BOX_COLOUR, _CROP_COLOUR, _TEXT_COLOUR = (255, 215, 0), (90, 200, 255), (235, 235, 235)
_CAPTION_PX, _ZOOM, _FONT = 28, 3, (cv2.FONT_HERSHEY_SIMPLEX, 0.6)
_SMALLEST_WIDTH_PX = 760
"""So that a caption fits."""


def write_pictures(
    videos: Mapping[str, Sequence[Image]], received: Sequence[ReceivedFrame], fps: float, video: Path, picture: Path
) -> None:
    """`videos` holds stacked pairs by their caption, with the originals first."""
    middle = len(received) // 2
    centre = _centre(received[middle])
    with VideoWriter(video) as writer:
        for place, frame in enumerate(received):
            views = {caption: images[place][: len(frame.left)] for caption, images in videos.items()}
            sheet = comparison(views, frame.boxes[0], centre)
            writer.write(sheet, place / fps)
            if place == middle:
                picture.write_bytes(encode_png(sheet, small=True))


def comparison(views: Mapping[str, Image], boxes: Sequence[Box], centre: tuple[float, float]) -> Image:
    rows: list[Image] = []
    for caption, view in views.items():
        side = min(view.shape[:2]) // _ZOOM
        x, y = (int(np.clip(at - side / 2, 0, end - side)) for at, end in zip(centre, view.shape[1::-1], strict=True))
        crop = cv2.resize(view[y : y + side, x : x + side], (len(view), len(view)), interpolation=cv2.INTER_NEAREST)
        texts = {caption: _TEXT_COLOUR}
        if not rows:
            view = view.copy()
            for box in boxes:
                cv2.rectangle(view, (int(box.x0), int(box.y0)), (int(box.x1) - 1, int(box.y1) - 1), _BOX_COLOUR, 1)
            cv2.rectangle(view, (x, y), (x + side, y + side), _CROP_COLOUR, 2)
            texts |= {"yellow: key areas, which get more bits": _BOX_COLOUR, "blue: enlarged": _CROP_COLOUR}
        rows.append(_captioned(np.hstack([view, crop]), texts))
    return np.vstack(rows)


def _centre(frame: ReceivedFrame) -> tuple[float, float]:
    """Of the key area that comes nearest to filling the enlargement."""
    height, width = frame.left.shape[:2]
    boxes = frame.boxes[0] or [Box(0, 0, width, height)]
    box = min(boxes, key=lambda box: abs(max(box.x1 - box.x0, box.y1 - box.y0) - 0.8 * height / _ZOOM))
    return (box.x0 + box.x1) / 2, (box.y0 + box.y1) / 2


def _captioned(image: Image, texts: Mapping[str, tuple[int, int, int]]) -> Image:
    padding = (_CAPTION_PX, 0), (0, max(0, _SMALLEST_WIDTH_PX - image.shape[1])), (0, 0)
    sheet, x = np.pad(image, padding, constant_values=24), 6
    for text, colour in texts.items():
        cv2.putText(sheet, text, (x, 20), *_FONT, colour, 1, cv2.LINE_AA)
        x += cv2.getTextSize(text, *_FONT, 1)[0][0] + 24
    return sheet

"""The demo: its own footage, its two ends on loopback UDP, and its pictures of what came out."""

import itertools
import math
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import skimage.data

from ..engines.backend import Backend
from ..runtime import Listener, Receiver, Rig, Transmitter, open_source, transmit
from ..runtime.inputs.images import encode_png
from ..runtime.inputs.sources import Source
from ..runtime.outputs.video import VideoWriter
from ..runtime.pipeline.receive_loop import HURRY_FRAMES
from ..runtime.values.frames import DEFAULT_FPS, Box, Image, ReceivedFrame, StereoPair
from .clips import Clip

_WINDOW_WIDTH_PX, _WINDOW_HEIGHT_PX = 660, 460
MOTORCYCLE_REGION = Box(220, 130, 480, 370)
"""Holds the motorcycle's engine and tank throughout."""
_CENTRE_PX, _GRAIN = (370.0, 250.0), 1.5
_GRACE_S = 2.0
_LIVE_FPS, _LIVE_SIZE, _SWEEP_S = 15, (640, 360), 12.0
_BOX_COLOUR, _CROP_COLOUR, _TEXT_COLOUR = (255, 215, 0), (90, 200, 255), (235, 235, 235)
_CAPTION_PX, _ZOOM, _FONT = 28, 3, (cv2.FONT_HERSHEY_SIMPLEX, 0.6)
_SMALLEST_WIDTH_PX = 760
"""So that a caption fits."""


def motorcycle_clip(frames: int) -> Clip:
    """Move a camera, with a little grain, across Middlebury's motorcycle pair, which scikit-image ships."""
    left, right, _ = skimage.data.stereo_motorcycle()
    size, pairs, grain = (_WINDOW_WIDTH_PX, _WINDOW_HEIGHT_PX), [], np.random.default_rng(0)
    for number in range(frames):
        angle = 2 * math.pi * number / 40
        turn_degrees, zoom = 1.5 * math.sin(2 * angle), 1.05 + 0.05 * math.cos(angle)
        move = np.asarray(cv2.getRotationMatrix2D(_CENTRE_PX, turn_degrees, zoom), np.float64)
        move[:, 2] += np.divide(size, 2) - _CENTRE_PX + (24 * math.cos(angle), 8 * math.sin(angle))
        views = (cv2.warpAffine(view, move, size, flags=cv2.INTER_CUBIC) for view in (left, right))
        noisy = ((view + grain.normal(0, _GRAIN, view.shape)).round().clip(0, 255).astype(np.uint8) for view in views)
        pairs.append(StereoPair(next(noisy), next(noisy), number / DEFAULT_FPS))
    return Clip(pairs, DEFAULT_FPS, None)


def over_loopback(
    clip: Clip,
    transmitter: Transmitter,
    receiver: Receiver,
    stop: threading.Event,
    on_frame: Callable[[ReceivedFrame], None],
) -> list[ReceivedFrame]:
    """Play the clip at its own pace, or at the receiver's on a machine too slow for that."""
    frames: list[ReceivedFrame] = []
    room = threading.Semaphore(HURRY_FRAMES)

    def held_back() -> Iterator[StereoPair]:
        for place, pair in enumerate(clip.pairs):
            # A lost frame never gives its room back.
            room.acquire(timeout=_GRACE_S)
            if not listener.is_running:
                return
            yield replace(pair, time_s=place / clip.fps)

    def keep(frame: ReceivedFrame) -> None:
        frames.append(frame)
        room.release()
        on_frame(frame)

    with Listener(receiver, "udp://127.0.0.1:0", on_frame=keep, idle_timeout_s=None) as listener:
        # As a file, which is slowed where it cannot be coded in time. A generator would lose pairs, as a camera does.
        stored = Source(held_back, clip.fps, len(clip.pairs), mono=clip.views == 1)
        transmit(transmitter, stored, str(listener.address), stop=stop)
        # The packet that ends the stream may have been lost, so wait only while frames still come.
        seen = -1
        while seen < len(frames) and not stop.is_set():
            seen = len(frames)
            listener.frames(_GRACE_S)
    return frames


def on_show(clip: Clip, received: Sequence[ReceivedFrame]) -> list[ReceivedFrame]:
    """For each pair, its own frame or else the one before."""
    frames, by_place = [received[0]], {round(frame.time_s * clip.fps): frame for frame in received}
    for place in range(len(clip.pairs)):
        frames.append(by_place.get(place, frames[-1]))
    return frames[1:]


def run_live(
    source: Sequence[str] | None,
    bitrate: str,
    regions: Sequence[Box],
    http: str,
    backend: Backend,
    stop: threading.Event,
    on_page: Callable[[str], None],
) -> None:
    """Without a source, three cameras sweep across photographs that scikit-image ships."""
    receiver = Receiver(backend=backend)
    with Listener(receiver, "udp://127.0.0.1:0", http=http, on_page=on_page, only_counts=True) as listener:
        assert listener.address
        if source:
            with open_source(source) as pairs:
                camera = Transmitter(bitrate=bitrate, fps=pairs.fps, mono=pairs.mono, regions=regions, backend=backend)
                transmit(camera, pairs.looped(), listener.address, stop=stop)
            return
        rig = Rig(bitrate=bitrate, backend=backend)
        photographs = {
            "workshop": skimage.data.stereo_motorcycle()[0],
            "astronaut": skimage.data.astronaut()[:300],
            "cat": skimage.data.chelsea(),
        }
        for name in photographs:
            rig.add(name, weight=4 if name == "workshop" else 1, fps=_LIVE_FPS, mono=True, regions=regions)
        transmit(rig, {name: _swept(each) for name, each in photographs.items()}, listener.address, stop=stop)


def _swept(photograph: Image) -> Iterator[StereoPair]:
    height, width = photograph.shape[:2]
    least_zoom, centre = max(_LIVE_SIZE[0] / width, _LIVE_SIZE[1] / height), np.array([width, height]) / 2
    for number in itertools.count():
        angle = math.tau * number / (_LIVE_FPS * _SWEEP_S)
        zoom = least_zoom * (1.22 + 0.1 * math.cos(angle))
        room_px = centre - np.divide(_LIVE_SIZE, 2 * zoom)
        looked_at = centre + room_px * (0.9 * math.sin(angle), 0.5 * math.sin(2 * angle))
        move = np.column_stack([zoom * np.eye(2), np.divide(_LIVE_SIZE, 2) - zoom * looked_at])
        view = np.asarray(cv2.warpAffine(photograph, move, _LIVE_SIZE), np.uint8)
        yield StereoPair(view, view, number / _LIVE_FPS)


def write_pictures(
    videos: Mapping[str, Sequence[Image]], received: Sequence[ReceivedFrame], fps: float, video: Path, picture: Path
) -> None:
    """Each left view, with a key area enlarged. `videos` holds stacked pairs by caption, with the originals first."""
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

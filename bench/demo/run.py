"""The demo: both ends over loopback UDP, then pictures and figures of what arrived."""

import math
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass

import numpy as np

from ...common.errors import needs_extra
from ...runtime.pipeline.backlog import HURRY_FRAMES
from ...runtime.pipeline.receive import receive
from ...runtime.pipeline.transmit import transmit
from ...runtime.receiver import Receiver
from ...runtime.transmitter import Transmitter
from ...runtime.values.frames import DEFAULT_FPS, Box, ReceivedFrame, StereoBoxes, StereoPair, box_mask
from ..clips import Clip, score, stacked
from ..quality.rates import Row, through_peer

_WINDOW_WIDTH_PX, _WINDOW_HEIGHT_PX = 660, 460
MOTORCYCLE_REGION = Box(60, 70, 650, 430)
"""Holds the motorcycle's engine, tank and most of its wheels throughout the pan."""
_GRACE_S = 2.0


@dataclass(frozen=True, eq=False)
class DemoResult:
    originals: list[StereoPair]
    received: list[ReceivedFrame]
    rows: list[Row]


def motorcycle_clip(frames: int) -> Clip:
    """Pan across Middlebury's motorcycle pair, which scikit-image ships."""
    with needs_extra("demo", "The demo's own clip"):
        import skimage.data
    left, right, _ = skimage.data.stereo_motorcycle()
    slack = np.subtract(left.shape[:2], (_WINDOW_HEIGHT_PX, _WINDOW_WIDTH_PX))
    pairs = []
    for number in range(frames):
        angle = 2 * math.pi * number / 40
        y, x = np.rint(slack * (1 - np.array([math.sin(angle), math.cos(angle)])) / 2).astype(int)
        window = np.s_[y : y + _WINDOW_HEIGHT_PX, x : x + _WINDOW_WIDTH_PX]
        pairs.append(StereoPair(left[window], right[window], number / DEFAULT_FPS))
    return Clip(pairs, DEFAULT_FPS, None)


def motorcycle_share(boxes: Sequence[StereoBoxes]) -> float:
    """How much of the motorcycle the left view's boxes cover, over the whole pan."""
    size = _WINDOW_HEIGHT_PX, _WINDOW_WIDTH_PX
    motorcycle = box_mask([MOTORCYCLE_REGION], *size)
    return float(np.mean([box_mask(left, *size)[motorcycle].mean() for left, _ in boxes]))


def over_loopback(
    clip: Clip,
    transmitter: Transmitter,
    receiver: Receiver,
    stop: threading.Event,
    on_frame: Callable[[ReceivedFrame], None],
) -> list[ReceivedFrame]:
    """Play the clip at its own pace, or at the receiver's on a machine too slow for that."""
    frames: list[ReceivedFrame] = []
    addresses: queue.SimpleQueue[str | None] = queue.SimpleQueue()
    give_up, room = threading.Event(), threading.Semaphore(HURRY_FRAMES)

    def held_back() -> Iterator[StereoPair]:
        for pair in clip.pairs:
            # A lost frame never gives its room back.
            room.acquire(timeout=_GRACE_S)
            if receiving.done():
                return
            yield pair

    def keep(frame: ReceivedFrame) -> None:
        frames.append(frame)
        room.release()
        on_frame(frame)

    with ThreadPoolExecutor(1) as pool:
        receiving = pool.submit(
            receive, receiver, "udp://127.0.0.1:0", stop=give_up, on_listening=addresses.put, on_frame=keep
        )
        receiving.add_done_callback(lambda _: addresses.put(None))
        try:
            if address := addresses.get():
                transmit(transmitter, held_back(), address, stop=stop)
            # The packet that ends the stream may have been lost, so wait only while frames still come.
            seen = -1
            while seen < len(frames) and not stop.is_set():
                seen = len(frames)
                wait([receiving], _GRACE_S)
        finally:
            give_up.set()
        receiving.result()
    return frames


def beside_jpeg(clip: Clip, received: Sequence[ReceivedFrame], ratio: float, sent_bytes: int) -> DemoResult:
    """Score the frames that arrived, and JPEG on the same frames with as many bytes."""
    pairs = [clip.pairs[frame.number] for frame in received]
    originals = list(map(stacked, pairs))
    raw_bytes = sum(image.size for image in originals)
    key_areas = [clip.vehicles[frame.number] if clip.vehicles else frame.boxes[0] for frame in received]
    rows = [
        Row(
            "semlink",
            ratio,
            sent_bytes,
            raw_bytes / sent_bytes,
            score(originals, list(map(stacked, received)), key_areas),
        )
    ]
    for name in ("JPEG", "JPEG 4:2:0"):
        rebuilt, size_bytes = through_peer(name, originals, clip.fps, sent_bytes)
        rows.append(Row(name, ratio, size_bytes, raw_bytes / size_bytes, score(originals, rebuilt, key_areas)))
    return DemoResult(pairs, list(received), rows)

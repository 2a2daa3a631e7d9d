"""Simulated cameras: each a short loop of pictures of its own, coded beforehand so that sending costs little."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from ...common.errors import SemlinkError
from ...common.progress import tracked
from ...engines.backend import Backend
from ...runtime import Receiver, Transmitter
from ...runtime.values.frames import Box, Image, StereoPair, size_text
from ...runtime.wire.packets import Packet, packet_bytes, parse_packet
from ..clips import stacked

LOOP_FRAMES = 5
_RATIO = 30


@dataclass(frozen=True, eq=False)
class Camera:
    coded: list[list[Packet]]
    rebuilt: list[Image]
    """Both views of each frame, as a receiver with no other stream gives them."""

    def frames(self, fps: float) -> Iterator[list[bytes]]:
        """Without end, and numbered on."""
        for number, packets in enumerate(itertools.cycle(self.coded)):
            header = replace(packets[0].header, number=number, time_ns=round(1e9 * number / fps))
            yield [packet_bytes(header, packet.index, packet.count, packet.row) for packet in packets]


def cameras(pairs: Sequence[StereoPair], count: int, size: tuple[int, int], backend: Backend) -> Iterator[Camera]:
    """Each frame is another window on the source, with its camera and its place in the loop written on it."""
    (width, height), random = size, np.random.default_rng(0)
    # Always a key area, so that every frame costs the most that one can.
    boxes = [Box(width / 4, height / 4, 3 * width / 4, 3 * height / 4)]
    for camera in tracked("Coding the cameras' frames", range(count)):
        coded, rebuilt = [], []
        with Transmitter(ratio=_RATIO, expected_loss=0, backend=backend) as sender, Receiver(backend=backend) as alone:
            for place in range(LOOP_FRAMES):
                left, right = _window(pairs[(camera + place) % len(pairs)], size, random, f"{camera}.{place}")
                packets = sender.encode(left, right, boxes=(boxes, boxes))
                coded.append(list(map(parse_packet, packets)))
                rebuilt += [stacked(frame) for packet in packets for frame in alone.push(packet)]
        yield Camera(coded, rebuilt)


def _window(pair: StereoPair, size: tuple[int, int], random: np.random.Generator, text: str) -> list[Image]:
    room = np.subtract(pair.left.shape[1::-1], size)
    if room.min() < 0:
        raise SemlinkError(f"The source's views are {size_text(pair.left)}. Give a --size that fits inside them.")
    x, y = random.integers(0, room + 1)
    views = [view[y : y + size[1], x : x + size[0]].copy() for view in (pair.left, pair.right)]
    for view, (grey, thickness) in itertools.product(views, ((0, 5), (255, 2))):
        cv2.putText(view, text, (2, 24), cv2.FONT_HERSHEY_SIMPLEX, 0.8, (grey,) * 3, thickness)
    return views

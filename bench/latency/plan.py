"""What a run is asked to measure."""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from ...runtime.values.frames import Box, StereoPair
from ..clips import Clip

SECTIONS = ("stages", "link", "udp", "startup", "scaling")
SCALING_SIZES = ((640, 192), (1242, 375), (1280, 720), (1920, 1200))
LONGEST_TURN_S = 10.0
"""A slow coder's turn ends after this long, so that the paper's networks need not play a whole clip."""
Progress = Callable[[str], None]


@dataclass(frozen=True)
class Plan:
    rounds: int = 5
    warm_up: int = 12
    """Frames, or calls of a stage, that are not counted."""
    seconds: float = 10.0
    """The length of each run over UDP."""
    progress: Progress = lambda work: None


def clip_size(clip: Clip) -> tuple[int, int]:
    height, width = clip.pairs[0].left.shape[:2]
    return width, height


def resized(clip: Clip, size: tuple[int, int]) -> Clip:
    """With its labels scaled too."""
    pairs, vehicles = [], []
    for number, pair in enumerate(clip.pairs):
        across, down = np.divide(size, pair.left.shape[1::-1]).tolist()
        method = cv2.INTER_AREA if across * down <= 1 else cv2.INTER_CUBIC
        left, right = (cv2.resize(view, size, interpolation=method) for view in (pair.left, pair.right))
        pairs.append(StereoPair(np.asarray(left, np.uint8), np.asarray(right, np.uint8), pair.time_s))
        boxes = clip.vehicles[number] if clip.vehicles else ()
        vehicles.append([Box(b.x0 * across, b.y0 * down, b.x1 * across, b.y1 * down, b.label) for b in boxes])
    return Clip(pairs, clip.fps, vehicles if clip.vehicles else None)

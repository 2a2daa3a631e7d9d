"""A short stereo video from one still pair, as if its cameras had driven up to where they took it."""

from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np

from ...runtime.codec.concealment.warping import Plane, spread
from ...runtime.values.frames import Image
from ..data import read_views, recoloured
from .flow import guided_views

WIDTH_PX, HEIGHT_PX = 512, 192
_FRAMES = 3
_FASTEST = 4.5
"""A frame's zoom for a disparity of the view's width. It is about 50 km/h on KITTI."""
_WOBBLE_SPAN_PX = 32


def synthetic_drive(paths: tuple[Path, Path], generator: np.random.Generator) -> list[tuple[Image, Image]]:
    """Windows of one size. The depths that move them are model-labelled, by semi-global matching."""
    views, window = read_views(paths), np.array([WIDTH_PX, HEIGHT_PX])
    size = np.array(views[0].shape[1::-1])
    corner = np.rint(generator.random(2) * np.maximum(size - window, 0))
    places = np.dstack(np.meshgrid(*map(np.arange, window))) + corner
    is_moving = generator.random() > 0.1
    speed = is_moving * generator.uniform(0, _FASTEST)
    turn_px = is_moving * generator.normal(0, [generator.choice([2, 15]), 2])
    # Leaves, shadows and other traffic follow no camera.
    wobble_px, colour_seed = is_moving * generator.uniform(0, 2), generator.integers(2**32)
    frames = []
    for age in reversed(range(_FRAMES)):
        wobble = generator.normal(0, wobble_px, (*window[::-1] // _WOBBLE_SPAN_PX, 2))
        shift = age * turn_px + cv2.resize(wobble, (WIDTH_PX, HEIGHT_PX), interpolation=cv2.INTER_CUBIC)
        pair = []
        for view, nearness in zip(views, _nearness(paths), strict=True):
            sources = places
            # A pixel's depth is that of the place which it came from, so this settles in a few rounds.
            for _ in range(3):
                zoom = 1 + age * speed * _sampled(nearness, sources / 2, cv2.INTER_LINEAR)[..., None]
                sources = (places - size / 2) * zoom + size / 2 + shift
            exposed = cv2.convertScaleAbs(_sampled(view, sources, cv2.INTER_CUBIC), alpha=generator.normal(1, 0.02))
            pair.append(recoloured(np.asarray(exposed, np.uint8), np.random.default_rng(colour_seed)))
        frames.append((pair[0], pair[1]))
    return [(right[:, ::-1], left[:, ::-1]) for left, right in frames] if generator.random() < 0.5 else frames


@lru_cache(maxsize=256)
def _nearness(paths: tuple[Path, Path]) -> list[Plane]:
    """For each view at half size, its disparity as a share of its width."""
    flows = [flow for _, flow in guided_views(paths)]
    return [spread(np.nan_to_num(abs(flow)), np.isfinite(flow).astype(np.float32)) / flow.shape[1] for flow in flows]


def _sampled(values: Plane, places: Plane, interpolation: int) -> Plane:
    across, down = places.astype(np.float32).transpose(2, 0, 1)
    return cv2.remap(values, across, down, interpolation, borderMode=cv2.BORDER_REFLECT)

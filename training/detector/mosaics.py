"""Training pictures for a detector: windows of several examples side by side, each zoomed and recoloured."""

import bisect
import itertools
import math
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from ...engines.parts.detector import USUAL_INPUT_PIXELS
from ...runtime.detection.overlap import areas
from ...runtime.inputs.images import read_image
from ...runtime.values.frames import Image
from ..data import recoloured, scaled
from .clutter import add_clutter
from .labels import Example

UNSURE_LABEL, NO_LABEL = -1, -2
_KEPT_PIXELS = 2 * USUAL_INPUT_PIXELS
_MOST_OBJECTS = 64
_LEAST_SIDE_PX, _LEAST_VISIBLE_SHARE = 4.0, 0.15
_CACHED_PICTURES = 2048

Objects = NDArray[np.float64]
"""One row an object: x0, y0, x1, y1 in pixels, and the index of its class or `UNSURE_LABEL`."""


def small_copy(image: Image) -> Image:
    """As large as training needs it."""
    scale = math.sqrt(3 * _KEPT_PIXELS / image.size)
    return scaled(image, scale) if scale < 1 else image


@lru_cache(maxsize=_CACHED_PICTURES)
def _read(path: Path) -> Image:
    return small_copy(read_image(path))


def picture_of(example: Example) -> Image:
    return _read(example.picture) if isinstance(example.picture, Path) else example.picture


class Mosaics:
    """A set is drawn from in proportion to the root of its size, so that a small one is not lost among large ones.

    A box whose name is none of `classes` marks an area that teaches nothing.
    """

    def __init__(self, sets: Sequence[Sequence[Example]], classes: Sequence[str], side_px: int) -> None:
        self._sets, self._side_px = sets, side_px
        self._labels = {name: index for index, name in enumerate(classes)}
        self._chances = np.cumsum(np.sqrt([len(each) for each in sets]))

    def batch(self, count: int, generator: np.random.Generator) -> tuple[Image, NDArray[np.float32]]:
        """Pictures [count, side, side, 3], and their objects [count, objects, 5], filled up with `NO_LABEL`."""
        images = np.zeros((count, self._side_px, self._side_px, 3), np.uint8)
        drawn = [self._fill(image, generator) for image in images]
        objects = np.tile(np.array([0, 0, 1, 1, NO_LABEL], np.float32), (count, max(1, *map(len, drawn)), 1))
        for rows, own in zip(objects, drawn, strict=True):
            rows[: len(own)] = own
        return images, objects

    def _fill(self, image: Image, generator: np.random.Generator) -> Objects:
        cuts = [
            [0, *([int(generator.uniform(0.3, 0.7) * self._side_px)] * (generator.random() < 0.55)), self._side_px]
            for _ in range(2)
        ]
        found = []
        for (x0, x1), (y0, y1) in itertools.product(*map(itertools.pairwise, cuts)):
            examples = self._sets[bisect.bisect(self._chances, generator.uniform(0, self._chances[-1]))]
            tile, objects = self._window(examples[int(generator.integers(len(examples)))], x1 - x0, y1 - y0, generator)
            if generator.random() < 0.08:
                add_clutter(tile, objects[:, :4], generator)
            image[y0:y1, x0:x1] = _degraded(recoloured(tile, generator, swapped_share=0.0), generator)
            found.append(objects + np.array([x0, y0, x0, y0, 0]))
        objects = np.concatenate(found)
        return objects[np.argsort(-areas(objects[:, :4]), kind="stable")[:_MOST_OBJECTS]]

    def _window(
        self, example: Example, width: int, height: int, generator: np.random.Generator
    ) -> tuple[Image, Objects]:
        """Zoomed around the scale at which a transmitter would see the picture, and mostly on an object."""
        image, window = picture_of(example), np.array([width, height])
        size = np.array(image.shape[1::-1])
        corners = np.array([box[1:] for box in example.boxes]).reshape(-1, 4)
        labels = np.array([self._labels.get(box.name, UNSURE_LABEL) for box in example.boxes])
        stretch = generator.uniform(-0.13, 0.13) * np.array([1, -1])
        zoom = np.exp(generator.triangular(-1.1, -0.05, 0.55) + stretch) * math.sqrt(USUAL_INPUT_PIXELS / size.prod())
        size = np.maximum(1, np.rint(size * zoom))
        middle = generator.uniform(0, 1, 2) * size
        if (labels >= 0).any() and generator.random() < 0.6:
            chosen = corners[generator.choice(np.flatnonzero(labels >= 0))]
            middle = (chosen[:2] + chosen[2:]) / 2 * size + generator.uniform(-0.4, 0.4, 2) * window
        origin = np.clip(middle - window / 2, np.minimum(size - window, 0), np.maximum(size - window, 0))
        if zoom.max() < 0.6:
            image = np.asarray(cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_LINEAR), np.uint8)
        gain = size / image.shape[1::-1]
        matrix = np.column_stack([np.diag(gain), (gain - 1) / 2 - origin])
        tile = np.asarray(cv2.warpAffine(image, matrix, (width, height)), np.uint8)
        moved = corners * np.tile(size, 2) - np.tile(origin, 2)
        visible = np.clip(moved, 0, np.tile(window, 2))
        is_plain = areas(visible) >= np.maximum(_LEAST_VISIBLE_SHARE * areas(moved), 2 * _LEAST_SIDE_PX**2)
        is_plain &= (visible[:, 2:] - visible[:, :2]).min(1) >= _LEAST_SIDE_PX
        if generator.random() < 0.5:
            tile = np.asarray(cv2.flip(tile, 1), np.uint8)
            visible[:, [0, 2]] = width - visible[:, [2, 0]]
        return tile, np.column_stack([visible, np.where(is_plain, labels, UNSURE_LABEL)])[areas(visible) > 1]


def _degraded(image: Image, generator: np.random.Generator) -> Image:
    """Now and then as by night, out of focus, or after a thin link."""
    chance = generator.random()
    if chance < 0.1:
        dark = image * (image * np.float32(generator.uniform(0.2, 0.9) / 255))
        noise = generator.standard_normal((*image.shape[:2], 1), np.float32) * generator.uniform(0, 4)
        return np.asarray(np.clip(dark + noise, 0, 255), np.uint8)
    if chance < 0.15:
        return np.asarray(cv2.GaussianBlur(image, (5, 5), generator.uniform(0.5, 1.3)), np.uint8)
    if chance < 0.2:
        coded = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, int(generator.integers(15, 60))])[1]
        return np.asarray(cv2.imdecode(coded, cv2.IMREAD_COLOR), np.uint8)
    return image

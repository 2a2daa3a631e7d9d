"""Training pictures for a detector: windows of several examples side by side, each zoomed, recoloured and cluttered."""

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
from ...runtime.detection.overlap import Boxes, areas
from ...runtime.inputs.images import read_image
from ...runtime.values.frames import Image
from ..data import recoloured, scaled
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


def add_clutter(image: Image, spared: Boxes, generator: np.random.Generator) -> None:
    """Draw things that are no objects, but not on these boxes, lest a detector mark all that is dark, boxy or shiny."""
    drawn = image.copy()
    for _ in range(generator.integers(1, 6)):
        centre = generator.uniform(0, 1, 2) * image.shape[1::-1]
        size = np.exp(generator.uniform(2.3, 4.6) + generator.uniform(-0.6, 0.6, 2))
        (_draw_crate, _draw_machine, _draw_cable)[generator.integers(3)](drawn, centre, size, generator)
    changed = np.asarray((drawn != image).any(2))
    for x0, y0, x1, y1 in np.rint(spared).astype(int).tolist():
        changed[y0:y1, x0:x1] = False
    # A lens leaves no edge as sharp as a drawing's.
    np.copyto(image, cv2.GaussianBlur(drawn, (3, 3), generator.uniform(0.3, 0.8)), where=changed[..., None])


def _colour(generator: np.random.Generator) -> NDArray[np.float64]:
    grey = 255 * generator.random() ** 1.5
    return np.clip(grey + generator.normal(0, generator.choice([4, 15, 50]), 3), 0, 255)


def _fill(image: Image, corners: NDArray[np.float64], colour: NDArray[np.float64]) -> None:
    cv2.fillConvexPoly(image, np.rint(corners).astype(np.int32), colour.tolist(), cv2.LINE_AA)


def _draw_crate(
    image: Image, centre: NDArray[np.float64], size: NDArray[np.float64], generator: np.random.Generator
) -> None:
    """A box seen from any side, with a shadow, and with panels on its faces."""
    across, down = np.diag(size) + generator.normal(0, 0.15, (2, 2)) * size
    back = generator.uniform([-0.8, -0.8], [0.8, -0.1]) * size
    corner, colour = centre - (across + down) / 2, _colour(generator)
    square = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
    side = corner + across * (back[0] > 0)
    if generator.random() < 0.5:
        _fill(image, corner + down + square @ np.array([across, 0.25 * down]), colour * 0.15)
    for origin, *edges in ((corner, across, back), (side, down, back), (corner, across, down)):
        _fill(image, origin + square @ np.array(edges), colour * generator.uniform(0.4, 1.2))
        for _ in range(generator.integers(3)):
            panel = generator.uniform(0.05, 0.5, 2) + square * generator.uniform(0.05, 0.5, 2)
            _fill(image, origin + panel @ np.array(edges), _colour(generator))


def _draw_machine(
    image: Image, centre: NDArray[np.float64], size: NDArray[np.float64], generator: np.random.Generator
) -> None:
    """A dark rounded body with knobs and highlights."""
    colour = _colour(generator) * generator.uniform(0.1, 0.7)
    for part in range(generator.integers(2, 8)):
        middle = centre + generator.normal(0, 0.2, 2) * size
        axes = size * generator.uniform(0.1, 1, 2) * 0.5 * 0.75**part
        shape = middle.astype(int).tolist(), axes.astype(int).tolist(), generator.uniform(-40, 40), 0, 360
        cv2.ellipse(image, *shape, (colour if part < 2 else _colour(generator)).tolist(), -1, cv2.LINE_AA)


def _draw_cable(
    image: Image, centre: NDArray[np.float64], size: NDArray[np.float64], generator: np.random.Generator
) -> None:
    """A cable, or a straight strut."""
    along = np.linspace(-1, 1, 16)[:, None]
    bends = generator.normal(0, 1, (3, 2)) * size * (np.arange(3)[:, None] < generator.choice([1, 3]))
    points = np.rint(centre + along ** np.arange(1, 4) @ bends).astype(np.int32)
    cv2.polylines(image, [points], False, _colour(generator).tolist(), int(generator.integers(1, 6)), cv2.LINE_AA)

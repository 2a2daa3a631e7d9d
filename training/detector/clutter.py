"""Drawn things that are no objects. They keep a detector from marking whatever is dark, boxy or shiny."""

import cv2
import numpy as np
from numpy.typing import NDArray

from ...runtime.detection.overlap import Boxes
from ...runtime.values.frames import Image


def add_clutter(image: Image, spared: Boxes, generator: np.random.Generator) -> None:
    """Draw a few things on the picture, but not on these boxes."""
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

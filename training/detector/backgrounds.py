"""Pictures with nothing to detect in them, which keep the detector from marking whatever is dark, boxy or shiny."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from ...common.errors import SemlinkError
from ...runtime.inputs.images import IMAGE_SUFFIXES, read_image
from ...runtime.inputs.video import read_video, video_rate_and_length
from ...runtime.values.frames import Image
from ..data import PHOTOGRAPHS, photograph, scaled

_VIDEO_SUFFIXES = frozenset({".mp4", ".mkv", ".mov", ".avi", ".webm", ".m4v", ".ts", ".mts", ".mpg", ".gif"})
_PICTURES_A_VIDEO = 8
_LARGEST_PIXELS = 250_000
"""About twice what the detector sees of a view."""


def background_files(path: Path) -> list[Path]:
    """A video or picture itself, or those that lie loose in a folder."""
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    suffixes = IMAGE_SUFFIXES | _VIDEO_SUFFIXES
    return [file for file in files if file.suffix.lower() in suffixes and not file.name.startswith(".")]


def _pictures(path: Path) -> list[Image]:
    if path.suffix.lower() in IMAGE_SUFFIXES:
        images = iter([read_image(path)])
    else:
        count = video_rate_and_length(path)[1]
        spaced = itertools.islice(read_video(path), 0, None, max(1, count // _PICTURES_A_VIDEO) if count else 30)
        images = (image for image, _ in spaced)
    pictures = [scaled(image, min(1.0, (3 * _LARGEST_PIXELS / image.size) ** 0.5)) for image in images]
    if not pictures:
        raise SemlinkError(f"{path} holds no picture.")
    return pictures


class Backgrounds:
    """The user's scenes and scikit-image's photographs. Each file is drawn as often as any other."""

    def __init__(self, files: Sequence[Path]) -> None:
        self._scenes = [*map(_pictures, files), *([photograph(name)] for name in PHOTOGRAPHS)]

    def window(self, width: int, height: int, generator: np.random.Generator) -> Image:
        """Part of a scene, zoomed and turned. Small scenes repeat as in mirrors."""
        scene = self._scenes[generator.integers(len(self._scenes))]
        image = scene[generator.integers(len(scene))]
        zoom = np.exp(generator.uniform(-1.0, 0.5))
        if zoom < 0.6:
            image, zoom = scaled(image, 0.5) if min(image.shape[:2]) > 1 else image, 2 * zoom
        centre = generator.uniform(0.2, 0.8, 2) * image.shape[1::-1]
        angle = generator.uniform(0, 360) if generator.random() < 0.35 else generator.normal(0, 4)
        matrix = cv2.getRotationMatrix2D(centre.tolist(), angle, zoom)
        matrix[:, 2] += np.array([width, height]) / 2 - centre
        return np.asarray(cv2.warpAffine(image, matrix, (width, height), borderMode=cv2.BORDER_REFLECT), np.uint8)

    def add_clutter(self, image: Image, count: int, generator: np.random.Generator) -> None:
        """Draw this many things on the picture."""
        before = image.copy()
        for _ in range(count):
            centre = generator.uniform(0, 1, 2) * image.shape[1::-1]
            size = np.exp(generator.uniform(2.3, 4.6) + generator.uniform(-0.6, 0.6, 2))
            kind = generator.integers(4)
            if kind == 0:
                width, height = size.astype(int).tolist()
                paste(image, self.window(width, height, generator), *(centre - size / 2).astype(int).tolist())
            else:
                (_draw_crate, _draw_machine, _draw_cable)[kind - 1](image, centre, size, generator)
        changed = np.asarray((image != before).any(2))
        # A lens leaves no edge as sharp as a drawing's.
        np.copyto(image, cv2.GaussianBlur(image, (3, 3), generator.uniform(0.3, 0.8)), where=changed[..., None])


def paste(image: Image, patch: Image, x0: int, y0: int) -> None:
    """With soft edges. What falls outside the picture is left out."""
    height, width = patch.shape[:2]
    ramps = [np.minimum(1, np.minimum(np.arange(side) + 1, side - np.arange(side)) / 4) for side in (height, width)]
    under = image[max(0, y0) : max(0, y0 + height), max(0, x0) : max(0, x0 + width)]
    inside = np.s_[max(0, -y0) : max(0, -y0) + under.shape[0], max(0, -x0) : max(0, -x0) + under.shape[1]]
    share = np.outer(*ramps)[inside][..., None]
    under[:] = share * patch[inside] + (1 - share) * under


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

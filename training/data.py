"""Training pictures: finding them, keeping the recent ones decoded, and varying their look."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
import skimage.data

from ..runtime.inputs.datasets.folders import stereo_paths
from ..runtime.inputs.images import read_image
from ..runtime.values.frames import Image, check_views

# About 1.4 GB of KITTI frames; a larger set is read from disk as it is needed.
cached_image = lru_cache(maxsize=1024)(read_image)

# Lossless photographs inside the scikit-image package. Its motorcycle pair is the demo's, and stays out.
PHOTOGRAPHS = ("coffee", "chelsea", "brick", "grass", "gravel", "immunohistochemistry")
PORTRAITS = ("astronaut", "camera")


@lru_cache
def photograph(name: str) -> Image:
    image = getattr(skimage.data, name)()
    return np.ascontiguousarray(image if image.ndim == 3 else np.dstack([image] * 3))


def all_stereo_paths(folders: Sequence[Path]) -> list[tuple[Path, Path]]:
    return [pair for folder in folders for pair in stereo_paths(folder)]


def read_views(paths: tuple[Path, Path]) -> tuple[Image, Image]:
    left, right = cached_image(paths[0]), cached_image(paths[1])
    check_views(left, right)
    return left, right


def scaled(image: Image, scale: float) -> Image:
    return np.asarray(cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA), np.uint8)


def crop(image: Image, x0: int, y0: int, width: int, height: int) -> Image:
    """Cut out a window, mirroring the picture where the window runs past its right or bottom edge."""
    window = image[y0 : y0 + height, x0 : x0 + width]
    return np.pad(window, ((0, height - window.shape[0]), (0, width - window.shape[1]), (0, 0)), "symmetric")


def random_corner(image: Image, width: int, height: int, generator: np.random.Generator) -> tuple[int, int]:
    x0, y0 = generator.integers([max(1, image.shape[1] - width + 1), max(1, image.shape[0] - height + 1)])
    return int(x0), int(y0)


def recoloured(image: Image, generator: np.random.Generator, swapped_share: float = 0.3) -> Image:
    """Change exposure, white balance and saturation as another camera or day would, and at times swap the channels."""
    ramp = np.linspace(0, 1, 256) ** np.exp(generator.uniform(-0.45, 0.45))
    image = np.asarray(cv2.LUT(image, np.rint(ramp * 255).astype(np.uint8)), np.uint8)
    saturation = 0.0 if generator.random() < 0.08 else generator.uniform(0.5, 1.4)
    mix = saturation * np.eye(3) + (1 - saturation) / 3
    if generator.random() < swapped_share:
        mix = mix[generator.permutation(3)]
    gains = generator.uniform(0.7, 1.3) * generator.uniform(0.93, 1.07, (3, 1))
    return np.asarray(cv2.transform(image, gains * mix), np.uint8)

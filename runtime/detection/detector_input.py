"""The input of our own detector and of the 3D finder's proposer, which are one kind of network."""

import cv2
import numpy as np

from ...engines.parts.detector import cell_lengths, shrink_factor
from ..values.frames import Image


def shrunk(*views: Image, input_pixels: int | None = None) -> tuple[Image, float]:
    """Views of one size as [views, rows, columns, 3], and how many of a view's pixels one of its own spans."""
    height, width = views[0].shape[:2]
    factor, lengths = shrink_factor(width, height, input_pixels), cell_lengths(width, height, input_pixels)
    rows, columns, step = int(height // factor), int(width // factor), int(factor)
    images = np.zeros((len(views), lengths["image_rows"], lengths["image_columns"], 3), np.uint8)
    for image, view in zip(images, views, strict=True):
        # Averaging whole squares is quick. What is left to shrink is under 2, and hardly aliases.
        coarse_rows, coarse_columns = int(rows * factor / step), int(columns * factor / step)
        whole = view[: coarse_rows * step, : coarse_columns * step]
        coarse = cv2.resize(whole, (coarse_columns, coarse_rows), interpolation=cv2.INTER_AREA) if step > 1 else whole
        cv2.resize(coarse, (columns, rows), image[:rows, :columns], interpolation=cv2.INTER_LINEAR)
    return images, factor

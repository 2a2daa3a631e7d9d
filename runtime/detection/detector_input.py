"""The input of the link's detector and of the 3D finder's proposer, which are one kind of network."""

import cv2
import numpy as np

from ...engines.parts.link import decimation, detector_side_px
from ..values.frames import Image


def shrunk(*views: Image) -> tuple[Image, int]:
    """Views of one size as [views, rows, columns, 3], and how many of a view's pixels one of its own spans."""
    height, width = views[0].shape[:2]
    factor = decimation(width, height)
    rows, columns = height // factor, width // factor
    images = np.zeros((len(views), detector_side_px(height, factor), detector_side_px(width, factor), 3), np.uint8)
    for image, view in zip(images, views, strict=True):
        whole = view[: rows * factor, : columns * factor]
        cv2.resize(whole, (columns, rows), image[:rows, :columns], interpolation=cv2.INTER_AREA)
    return images, factor

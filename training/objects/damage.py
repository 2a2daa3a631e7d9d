"""Views as a thin link delivers them.

The link's own codec is left out on purpose. A finder that had learnt its look would be no fair judge of the others.
"""

from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np

from ...runtime.values.frames import Image
from ..data import cached_image

_DAMAGED_SHARE = 0.4


def maybe_damaged(path: Path, generator: np.random.Generator) -> Image:
    return _damaged(path) if generator.random() < _DAMAGED_SHARE else cached_image(path)


@lru_cache(maxsize=1024)
def _damaged(path: Path) -> Image:
    """WebP smears as video codecs do, and JPEG leaves blocks. The picture picks one, so that a run can resume."""
    view = cached_image(path)
    choice, quality = divmod(int(view[0].sum()) % 80, 20)
    if choice:
        _, coded = cv2.imencode(".webp", view, [cv2.IMWRITE_WEBP_QUALITY, 1 + quality**2 // 12])
    else:
        _, coded = cv2.imencode(".jpg", view, [cv2.IMWRITE_JPEG_QUALITY, 6 + quality])
    return np.asarray(cv2.imdecode(coded, cv2.IMREAD_COLOR), np.uint8)

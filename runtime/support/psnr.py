"""The measure of quality that calibration and evaluation share."""

import math

import numpy as np

from ..values.frames import Image

_IDENTICAL_DB = 99.0


def psnr_db(original: Image, rebuilt: Image) -> float:
    """RGB PSNR of two uint8 arrays of one shape. Identical ones give 99, so that means stay finite."""
    error = np.square(original.astype(np.float32) - rebuilt).mean(dtype=np.float64)
    return min(_IDENTICAL_DB, 10 * math.log10(255**2 / max(error, 1e-12)))

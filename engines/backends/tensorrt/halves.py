"""Copying between float32 and float16, at which NumPy is several times slower than the bus that it is to spare."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray


def copy_into(target: NDArray[Any], source: NDArray[Any]) -> None:
    """`target` is contiguous, and of the same shape. Their types are the same, or else float16 and float32."""
    if target.dtype == source.dtype:
        target[...] = source
        return
    rows_in, rows_out = (each.reshape(-1, each.shape[-1]) for each in (source, target))
    if hasattr(cv2, "convertFp16"):
        # OpenCV 4 holds float16 as int16, and does no arithmetic on it.
        cv2.convertFp16(*(each.view(np.int16) if each.dtype == np.float16 else each for each in (rows_in, rows_out)))
    else:
        cv2.add(rows_in, 0, rows_out, dtype=cv2.CV_16F if target.dtype == np.float16 else cv2.CV_32F)  # type: ignore[call-overload]

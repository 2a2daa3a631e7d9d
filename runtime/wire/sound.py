"""Video features to the bytes of a packet, and back."""

import numpy as np
from numpy.typing import NDArray

from .packets import MAX_CUE_BYTES, SoundCues


def cue_rows(features: NDArray[np.float32], text: str | None) -> tuple[int, bytes]:
    """As many frames as fit in a packet beside the text, and their bytes. Having unit length, they need no scale."""
    rows = features[: (MAX_CUE_BYTES - len((text or "").encode())) // features.shape[1]]
    return len(rows), np.rint(127 * rows / np.maximum(np.abs(rows).max(1, keepdims=True), 1e-9)).astype(
        np.int8
    ).tobytes()


def cue_features(cues: SoundCues) -> NDArray[np.float32]:
    rows = np.frombuffer(cues.rows, np.int8).reshape(-1, cues.width).astype(np.float32)
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1)

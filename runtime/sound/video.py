"""Pictures at any rate and size, to video features at the preset's rate."""

from collections.abc import Iterator

import cv2
import numpy as np

from ...engines.parts.sound import SoundPreset
from ...engines.runner import Runner
from ..values.frames import Image
from .spectra import Floats

LONGEST_GAP_S = 600.0
"""Between two pictures. Past it, their times are taken to be wrong."""
_LONG_CHUNK_FRAMES = 32
_LONGEST_BLEND_S = 0.25
"""Over a longer gap the earlier picture stands still, as it does in a player."""


def shrunk(image: Image, shape: tuple[int, int]) -> Image:
    # OpenCV halves a picture many times as fast as it shrinks one by any other factor.
    while image.shape[0] >= 2 * shape[0] and image.shape[1] >= 2 * shape[1]:
        image = np.asarray(cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA), np.uint8)
    return np.asarray(cv2.resize(image, shape[::-1], interpolation=cv2.INTER_AREA), np.uint8)


class FrameSampler:
    """Gives one frame for each multiple of 1 / `fps` seconds after the first picture."""

    def __init__(self, fps: float, shape: tuple[int, int], *, blends: bool) -> None:
        """Without `blends`, a frame is the nearest picture, and even motion looks jerky at most rates."""
        self._fps, self._shape, self._blends = fps, shape, blends
        self._count = 0
        self._last: tuple[Image, float] | None = None

    def push(self, image: Image, time_s: float) -> Iterator[Image]:
        small = shrunk(image, self._shape)
        earlier, earlier_s = self._last or (small, time_s)
        self._last = small, time_s
        while (due_s := self._count / self._fps) <= time_s:
            self._count += 1
            span_s = min(time_s - earlier_s, _LONGEST_BLEND_S)
            share = max(0.0, 1 - (time_s - due_s) / span_s) if span_s > 0 else 1.0
            share = share if self._blends else round(share)
            yield np.asarray(cv2.addWeighted(earlier, 1 - share, small, share, 0), np.uint8)


class VideoFeatures:
    """Runs the video encoder over a stream of pictures, in flat memory. Each result is [frames, feature width]."""

    def __init__(self, preset: SoundPreset, encoder: Runner, *, live: bool = True) -> None:
        """A stream that is not `live` may wait for longer chunks, which spend less on their margins."""
        self._encoder = encoder
        self._margin = preset.video_margin_frames
        self._chunk = preset.video_chunk_frames if live else _LONG_CHUNK_FRAMES
        self._sampler = FrameSampler(preset.video_fps, preset.frame_shape, blends=preset.name == "edge")
        self._nothing = np.zeros((0, preset.feature_width), np.float32)
        self._frames: list[Image] = []

    def push(self, image: Image, time_s: float) -> Floats:
        """Take an RGB picture, `time_s` after the first, and return the features that it completes."""
        features = [self._nothing]
        for frame in self._sampler.push(image, time_s):
            self._frames += [frame] if self._frames else [frame] * (self._margin + 1)
            if len(self._frames) == self._chunk + 2 * self._margin:
                features.append(self._encoded_chunk())
        return np.concatenate(features)

    def finish(self) -> Floats:
        """Return the rest, as if the last picture stood still."""
        left, features = max(0, len(self._frames) - self._margin), [self._nothing]
        for _ in range(0, left, self._chunk):
            self._frames += self._frames[-1:] * (self._chunk + 2 * self._margin - len(self._frames))
            features.append(self._encoded_chunk())
        self._frames = []
        return np.concatenate(features)[:left]

    def _encoded_chunk(self) -> Floats:
        features = self._encoder({"frames": np.stack(self._frames)[None]})["video_features"][0]
        del self._frames[: self._chunk]
        return features[self._margin : self._margin + self._chunk]

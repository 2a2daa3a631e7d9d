"""Video features of a training set, worked out once, for the networks that learn after the encoders."""

import numpy as np
import torch

from ....common.progress import tracked
from ....runtime.sound.spectra import Floats
from ....runtime.values.frames import Image
from ..lesson import Lesson
from .clips import Clip, Crop

_TAKES = 3
"""Each video is encoded so many times at each of its two phases, turned and zoomed differently."""
_CAMERA_MOVES = 64


class FeatureBank:
    def __init__(self, lesson: Lesson) -> None:
        self._lesson, self._fps = lesson, lesson.clips.preset.video_fps
        self._chunk = 192 if lesson.is_edge else lesson.clips.preset.video_chunk_frames
        generator, videos = np.random.default_rng(0), lesson.clips.videos
        self._takes: dict[Clip, list[Floats]] = {}
        for clip in tracked("Encoding videos", videos):
            self._takes[clip] = [self._take(clip, take % 2, generator) for take in range(2 * _TAKES)]
        moves = range(_CAMERA_MOVES if videos else 0)
        self._moves = [self._encoded(self._camera_move(videos[move % len(videos)], generator)) for move in moves]

    def of(self, crop: Crop, frames: int, generator: np.random.Generator) -> Floats:
        first, phase = divmod(round(2 * crop.start_s * self._fps), 2)
        take = self._takes[crop.clip][2 * generator.integers(_TAKES) + phase]
        return take.take(range(first, first + frames), 0, mode="clip")

    def unrelated(self, frames: int, generator: np.random.Generator, *, eventless: bool) -> Floats:
        """Those of a camera that stands still or moves, which a set may not have at all, or else some video's."""
        videos = self._lesson.clips.videos
        if eventless or generator.random() < 0.5:
            take = self._moves[generator.integers(len(self._moves))]
        else:
            take = self._takes[videos[generator.integers(len(videos))]][generator.integers(2 * _TAKES)]
        first = generator.integers(len(take))
        return take.take(range(first, first + frames), 0, mode="wrap")

    def _take(self, clip: Clip, phase: int, generator: np.random.Generator) -> Floats:
        assert clip.frames
        starts_s = (np.arange(0, clip.frames.shape[0] / 2, self._chunk) + phase / 2) / self._fps
        chunks = (self._lesson.clips.frames(clip, start_s, self._chunk, generator) for start_s in starts_s)
        return np.concatenate(list(map(self._encoded, chunks)))

    def _camera_move(self, clip: Clip, generator: np.random.Generator) -> Image:
        picture = self._lesson.clips.frames(clip, 0.0, 1, generator)[0]
        speed_px = generator.choice([0, 0, 0.3, 1, 3, 8])
        places = np.cumsum(speed_px * (generator.normal(0, 1, 2) + generator.normal(0, 0.4, (32, 2))), 0).astype(int)
        frames = np.stack([np.roll(picture, place, (0, 1)) for place in places])
        grain = generator.normal(0, generator.choice([0, 1, 3, 20]), frames.shape)
        return np.clip(frames + grain, 0, 255).astype(np.uint8)

    @torch.no_grad()
    def _encoded(self, frames: Image) -> Floats:
        return self._lesson.networks["video_encoder"](self._lesson.tensor(frames[None]))[0].cpu().numpy()

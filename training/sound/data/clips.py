"""A training set of clips, decoded once, and random crops of their sound and pictures."""

import logging
import tempfile
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ....common.errors import SemlinkError
from ....common.plurals import counted
from ....common.progress import tracked
from ....engines.parts.sound import HOP_SAMPLES, MEL_BANDS, SAMPLE_RATE_HZ, SoundPreset
from ....runtime.inputs.datasets.sound_clips import ClipFile, find_clips
from ....runtime.inputs.video import moving_pictures, opened_container, read_audio, timed_pictures
from ....runtime.sound.spectra import DB_PER_UNIT, Floats, MelScale, onsets_s
from ....runtime.sound.video import FrameSampler
from ....runtime.values.frames import Image
from .wordings import STRUCK, SUDDEN_SOUNDS

MEL_FPS = SAMPLE_RATE_HZ / HOP_SAMPLES
_SPEEDS = (1.0, 0.86, 0.93, 1.07, 1.15)
"""A clip with no pictures is also played slower and faster, which shifts its pitch."""
_PHASES = 2
"""Pictures are kept at so many times the preset's rate, so that a crop may start between two of its frames."""
_ROOM_TO_CROP = 1.25
_SILENT_PEAK, _USUAL_PEAK = 1e-4, 0.7
_SHORTEST_SAMPLES = 4 * HOP_SAMPLES
_log = logging.getLogger(__name__)


class _Scratch:
    """Arrays in a temporary file, so that a set larger than memory still trains."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - it lasts as long as the set.

    def add(self, array: NDArray[Any]) -> int:
        offset = self._file.tell()
        self._file.write(np.ascontiguousarray(array).data)
        return offset

    def keep(self, array: NDArray[Any]) -> "_Kept":
        return _Kept(self, self.add(array), array.shape, array.dtype)

    @cached_property
    def mapped(self) -> NDArray[np.uint8]:
        self._file.flush()
        return np.memmap(self._file, np.uint8, "r")


@dataclass(frozen=True)
class _Kept:
    scratch: _Scratch
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __call__(self) -> NDArray[Any]:
        return np.ndarray(self.shape, self.dtype, self.scratch.mapped.data, self.offset)


@dataclass(frozen=True, eq=False)
class Clip:
    file: ClipFile
    waveform: _Kept
    mels: Sequence[_Kept]
    """At its own speed first."""
    frames: _Kept | None
    onsets_s: NDArray[np.float64]
    """Those that are heard. Labels, where there are any, tend to leave some out."""

    def caption(self, start_s: float, end_s: float) -> str:
        if self.file.caption or not self.file.events:
            return self.file.caption
        materials = Counter(material for time_s, material in self.file.events if start_s <= time_s < end_s and material)
        return STRUCK + (materials.most_common(1)[0][0] if materials else "things")


@dataclass(frozen=True, eq=False)
class Crop:
    clip: Clip
    start_s: float
    mel: Floats

    @property
    def caption(self) -> str:
        return self.clip.caption(self.start_s, self.start_s + len(self.mel) / MEL_FPS)


class Clips:
    def __init__(self, folders: Sequence[Path], preset: SoundPreset, *, pictures: bool) -> None:
        self.preset, self.scale = preset, MelScale(preset.mel_range_hz)
        self._scratch, self.all = _Scratch(), []
        files = [file for folder in folders for file in find_clips(folder, "train")]
        for file in tracked("Reading clips", files):
            if clip := self._read(file, pictures=pictures):
                self.all.append(clip)
        if not self.all:
            raise SemlinkError(f"There is no sound to learn from in {counted(len(files), 'clip')}.")
        self.videos = [clip for clip in self.all if clip.frames]
        lengths = np.array([clip.mels[0].shape[0] for clip in self.videos])
        self._video_chances = lengths / lengths.sum()
        by_caption = defaultdict(list)
        for clip in self.all:
            by_caption[clip.file.caption].append(clip)
        self._groups = list(by_caption.values())
        self.sudden = [by_caption[caption] for caption in SUDDEN_SOUNDS if caption in by_caption]

    def any(self, generator: np.random.Generator, groups: Sequence[Sequence[Clip]] = ()) -> Clip:
        """Every caption is drawn equally often, however many clips have it."""
        groups = groups or self._groups
        group = groups[int(generator.integers(len(groups)))]
        return group[int(generator.integers(len(group)))]

    def crop(self, generator: np.random.Generator, mel_frames: int) -> Crop:
        """A short clip repeats."""
        clip = self.any(generator)
        mel = clip.mels[int(generator.integers(len(clip.mels)))]()
        start = int(generator.integers(len(mel) if len(mel) < 2 * mel_frames else len(mel) - mel_frames))
        cut = mel.take(range(start, start + mel_frames), 0, mode="wrap")
        return Crop(clip, start / MEL_FPS, recoloured(cut, generator))

    def samples(self, generator: np.random.Generator, count: int) -> Floats:
        whole = self.any(generator).waveform()
        start = generator.integers(max(1, len(whole) - count))
        return whole.take(range(start, start + count), mode="wrap")

    def video_crop(self, generator: np.random.Generator, mel_frames: int, clip: Clip | None = None) -> Crop:
        """It starts on one of the kept pictures. A short clip ends in silence."""
        clip = clip or self.videos[generator.choice(len(self.videos), p=self._video_chances)]
        mel, grid_fps = clip.mels[0](), _PHASES * self.preset.video_fps
        start_s = int(generator.integers(int(max(0, len(mel) - mel_frames) * grid_fps / MEL_FPS) + 1)) / grid_fps
        cut = mel[round(start_s * MEL_FPS) :][:mel_frames]
        return Crop(clip, start_s, recoloured(np.pad(cut, ((0, mel_frames - len(cut)), (0, 0))), generator))

    def frames(self, clip: Clip, start_s: float, count: int, generator: np.random.Generator) -> Image:
        """At the preset's rate and size, all with one random turn, zoom, flip and contrast."""
        assert clip.frames
        kept, (rows, columns) = clip.frames(), self.preset.frame_shape
        first = round(start_s * _PHASES * self.preset.video_fps)
        angle, zoom = generator.normal(0, 0.12), _ROOM_TO_CROP * generator.uniform(0.78, 1.15, 2)
        turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) * zoom
        turn[:, 0] *= generator.choice([-1, 1])
        centre = np.array(kept.shape[2:0:-1]) * generator.uniform(0.42, 0.58, 2)
        warp = np.column_stack([turn, centre - turn @ (columns / 2, rows / 2)])
        signs = [-1, 1] if self.preset.name == "edge" else [1]
        contrast = float(np.exp(generator.uniform(-0.7, 0.3)) * generator.choice(signs))
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        warped = (
            cv2.warpAffine(frame, warp, (columns, rows), flags=flags, borderMode=cv2.BORDER_REFLECT)
            for frame in kept.take(range(first, first + _PHASES * count, _PHASES), 0, mode="clip")
        )
        return np.stack([cv2.addWeighted(frame, contrast, frame, 0, 128 * (1 - contrast)) for frame in warped])

    def _read(self, file: ClipFile, *, pictures: bool) -> Clip | None:
        waveform = read_audio(file.path)
        if waveform is None or len(waveform) < _SHORTEST_SAMPLES or not _SILENT_PEAK < np.abs(waveform).max() < np.inf:
            _log.warning("Leaving out %s, which has no sound.", file.path)
            return None
        with opened_container(file.path) as container:
            is_video = moving_pictures(container) is not None
        # Halfway to one loudness: nothing is faint, and a clock is still quieter than a siren.
        waveform = waveform * float(np.sqrt(_USUAL_PEAK / np.abs(waveform).max()))
        waveform = waveform if is_video else without_padding(waveform)
        mels = [self.scale.mel(at_speed(waveform, speed)) for speed in (_SPEEDS[:1] if is_video else _SPEEDS)]
        frames = self._pictures(file.path) if is_video and pictures else None
        return Clip(file, self._scratch.keep(waveform), list(map(self._scratch.keep, mels)), frames, onsets_s(mels[0]))

    def _pictures(self, path: Path) -> _Kept | None:
        rows, columns = (round(_ROOM_TO_CROP * side) for side in self.preset.frame_shape)
        sampler = FrameSampler(_PHASES * self.preset.video_fps, (rows, columns), blends=self.preset.name == "edge")
        frames = (frame for image, time_s, _ in timed_pictures(path) for frame in sampler.push(image, time_s))
        offsets, shape = list(map(self._scratch.add, frames)), (rows, columns, 3)
        return _Kept(self._scratch, offsets[0], (len(offsets), *shape), np.dtype(np.uint8)) if offsets else None


def without_padding(waveform: Floats) -> Floats:
    """Data sets fill short recordings up with digital silence, which is no part of their sound."""
    heard = np.flatnonzero(np.abs(waveform) > 3e-3 * np.abs(waveform).max())
    return waveform[max(0, heard[0] - 2 * _SHORTEST_SAMPLES) : heard[-1] + 2 * _SHORTEST_SAMPLES]


def at_speed(waveform: Floats, speed: float) -> Floats:
    if speed == 1:
        return waveform
    # Lengths that are multiples of a large power of two keep the transforms quick.
    padded = -(-len(waveform) // 8192) * 8192
    played = np.fft.irfft(np.fft.rfft(waveform, padded), round(padded / speed / HOP_SAMPLES) * HOP_SAMPLES)
    return (played[: round(len(waveform) / speed)] / speed).astype(np.float32)


def recoloured(mel: Floats, generator: np.random.Generator) -> Floats:
    """Another volume and tone control."""
    volume_db, tone_db = generator.normal(0, 2.5), generator.normal(0, 2, 4)
    gains_db = volume_db + np.interp(range(MEL_BANDS), np.linspace(0, MEL_BANDS, 4), tone_db)
    return np.clip(mel + gains_db / DB_PER_UNIT, 0, 1).astype(np.float32)

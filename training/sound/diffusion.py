"""Training the UNet with its mixer (equation 10), and the alignment classifier. Both learn on noised latents."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...common.progress import tracked
from ...engines.parts.sound import LAST_TIME, Schedule
from ...models.sound.edge.diffusion import UNet
from ...models.sound.layers import unit_length
from ...models.sound.networks import AlignmentClassifier
from ...runtime.sound.spectra import Floats
from ...runtime.values.frames import Image
from ..loop import Phase, computing_in, quickest_dtype
from .data.clips import Clip, Crop
from .data.placed import event_frames, placed
from .data.wordings import STRUCK, SUDDEN_SOUNDS, known_sounds, paraphrase, wording_of_no_sound
from .lesson import Lesson

_TAKES = 3
"""Each video is encoded so many times at each of its two phases, turned and zoomed differently."""
_CAMERA_MOVES = 64
_EDGE_WINDOWS = (32, 64, 64, 64, 128)
_BATCH_STEPS = {True: 2048, False: 256}
"""For `edge`, and for the full size."""
_FITTED_CROPS = 1000
_VIDEO_SHARE, _PLACED_SHARE = 0.2, 0.3
"""Of examples, those with a video's own sound; and of the rest, those with another sound placed at its events."""
_FEATURE_BLUR = 0.6
"""The most noise that is added to features, against their own length: new videos and wordings give less sure ones."""


class FeatureBank:
    """The video features of a training set, worked out once."""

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


def unet_phases(lesson: Lesson) -> list[Phase]:
    clips, preset, bank = lesson.clips, lesson.clips.preset, FeatureBank(lesson)
    mixer, unet, tokeniser = lesson.networks["mixer"], lesson.networks["unet"], lesson.tokeniser()
    blows = [STRUCK + (name or "things") for clip in clips.all if not clip.file.caption for _, name in clip.file.events]
    lesson.request.recipe["sounds"] = known_sounds([*(clip.file.caption for clip in clips.all), *blows])
    # It halves the time on a CPU that has the instructions, and is far slower on any other.
    dtype = quickest_dtype(lesson.request.device) if lesson.is_edge else torch.float32
    if isinstance(unet, UNet):
        first = np.random.default_rng(0)
        latents = _latents(lesson, [clips.crop(first, 128) for _ in range(_FITTED_CROPS)])
        unet.variance.copy_(latents.square().mean((0, 1)) + 1e-4)

    def example(generator: np.random.Generator, mel_frames: int, frames: int) -> tuple[Crop, Floats, str]:
        """Either condition is sometimes left out, since guidance needs the UNet with each alone and with neither."""
        unseen, draw = np.zeros((frames, preset.feature_width), np.float32), generator.random()
        if clips.videos and generator.random() < _VIDEO_SHARE:
            crop = clips.video_crop(generator, mel_frames)
            worded = paraphrase(crop.caption, generator) if crop.caption else ""
            text = worded if draw < 0.45 else wording_of_no_sound(generator) if draw < 0.6 else ""
            return crop, bank.of(crop, frames, generator) if generator.random() > 0.1 else unseen, text
        if clips.videos and clips.sudden and generator.random() < _PLACED_SHARE:
            sound, crop = clips.any(generator, clips.sudden), clips.video_crop(generator, mel_frames)
            if event_frames(crop).size:
                heard = replace(crop, mel=placed(sound, crop, generator))
                return heard, bank.of(crop, frames, generator), paraphrase(sound.file.caption, generator)
        crop = clips.crop(generator, mel_frames)
        if draw < 0.1 or not crop.caption:
            return crop, unseen, ""
        text = paraphrase(crop.caption, generator)
        if draw >= 0.75 or crop.clip.frames or not clips.videos:
            return crop, unseen, text
        # It is shown other pictures, so that a prompt is obeyed whatever the video. Events would set a sudden one off.
        return crop, bank.unrelated(frames, generator, eventless=crop.caption in SUDDEN_SOUNDS), text

    def loss(generator: np.random.Generator) -> Tensor:
        steps = int(generator.choice(_EDGE_WINDOWS)) if lesson.is_edge else preset.window_steps[1]
        lengths, count = preset.window_lengths(steps), _BATCH_STEPS[lesson.is_edge] // steps
        drawn = [example(generator, lengths["mel_frames"], lengths["video_frames"]) for _ in range(count)]
        crops, videos, texts = zip(*drawn, strict=True)
        with torch.no_grad():
            text = lesson.networks["text_encoder"](*lesson.tokens(list(map(tokeniser, texts))))
        context = mixer(_blurred(lesson, lesson.tensor(videos), generator), _blurred(lesson, text, generator))
        noisy, time, noise, signal = _noised(lesson, _latents(lesson, crops), generator)
        with computing_in(dtype):
            error = unet(noisy, time, context) - noise
        # Over the signal's share, it is the error of the velocity, which gives the noisiest times their due.
        return (error / signal if lesson.is_edge else error).square().mean()

    rate, by_muon = (3e-3, [unet]) if lesson.is_edge else (1e-4, [])
    rates = [(unet, rate), (mixer, rate)]
    return [Phase("UNet", lesson.request.steps, rates, loss, 0.05, by_muon=by_muon, muon_dtype=dtype)]


def alignment_phases(lesson: Lesson) -> list[Phase]:
    """Half of the pairs belong together. The others have the pictures of another moment, or of another video."""
    clips, preset, bank = lesson.clips, lesson.clips.preset, FeatureBank(lesson)
    classifier = lesson.networks["alignment"]
    assert isinstance(classifier, AlignmentClassifier)
    lengths, count = preset.window_lengths(64), 16 if lesson.is_edge else 2

    def loss(generator: np.random.Generator) -> Tensor:
        crops = [clips.video_crop(generator, lengths["mel_frames"]) for _ in range(count)]
        own = [bank.of(crop, lengths["video_frames"], generator) for crop in crops]
        strays = [
            clips.video_crop(generator, lengths["mel_frames"], crop.clip if index % 2 else None)
            for index, crop in enumerate(crops)
        ]
        others = [bank.of(crop, lengths["video_frames"], generator) for crop in strays]
        noisy, time, _, _ = _noised(lesson, _latents(lesson, crops).repeat(2, 1, 1), generator)
        logits = classifier.logit(noisy, time, _blurred(lesson, lesson.tensor(own + others), generator))
        return functional.binary_cross_entropy_with_logits(logits, lesson.tensor([1.0] * count + [0.0] * count))

    return [Phase("alignment", lesson.request.steps, [(classifier, 3e-3 if lesson.is_edge else 1e-4)], loss, 0.1)]


@torch.no_grad()
def _latents(lesson: Lesson, crops: Sequence[Crop]) -> Tensor:
    return lesson.networks["mel_encoder"](lesson.tensor([crop.mel for crop in crops]))


def _noised(lesson: Lesson, latents: Tensor, generator: np.random.Generator) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the noisy latents, their times, the noise, and the signal's amplitude."""
    schedule = Schedule(lesson.clips.preset.schedule)
    spread_out = generator.permutation(len(latents)) + generator.random()
    # What a sound is and when it starts are settled at the noisy end, so `edge` spends more there.
    times = LAST_TIME * (spread_out / len(latents)) ** (0.7 if lesson.is_edge else 1)
    signal, spread = lesson.tensor(list(map(schedule.levels, times))).T[..., None, None]
    noise = lesson.noise(latents, generator)
    return signal * latents + spread * noise, lesson.tensor(times), noise, signal


def _blurred(lesson: Lesson, features: Tensor, generator: np.random.Generator) -> Tensor:
    """Zeros stay zeros."""
    strength = lesson.tensor(generator.uniform(0, _FEATURE_BLUR, [len(features)] + [1] * (features.ndim - 1)))
    noise = strength * lesson.noise(features, generator) / features.shape[-1] ** 0.5
    return unit_length(features + noise * features.norm(dim=-1, keepdim=True))

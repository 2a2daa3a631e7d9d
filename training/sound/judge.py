"""Training the classifier that scores generated sound, on real recordings alone. Each caption is one class."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...common.errors import SemlinkError
from ...common.progress import tracked
from ...models.sound.judge import JUDGE, Judge, judged_spectrogram
from ...runtime.inputs.datasets.sound_clips import find_clips
from ...runtime.inputs.video import read_audio
from ..job import Job, Request
from ..loop import Phase

_BATCH_CROPS, _CROP_FRAMES = 32, 192
_MAX_CLASSES = 1_000


def judge_job(request: Request) -> Job:
    if request.start.tensors:
        raise SemlinkError("The judge learns from scratch. Leave --init out.")
    files = [file for folder in request.folders for file in find_clips(folder, "train") if file.caption]
    by_class = defaultdict(list)
    for file in tracked("Reading clips", files):
        if (waveform := read_audio(file.path)) is not None and waveform.any():
            by_class[file.caption].append(judged_spectrogram(torch.from_numpy(waveform)).half())
    if not 2 <= len(classes := sorted(by_class)) <= _MAX_CLASSES:
        raise SemlinkError(
            f"The judge needs 2 to {_MAX_CLASSES} classes, a subfolder or a caption each; found {len(classes)}."
        )
    request.recipe["classes"] = classes
    judge, device = request.placed(Judge(len(classes))), request.device

    def loss(generator: np.random.Generator) -> Tensor:
        labels = generator.integers(len(classes), size=_BATCH_CROPS)
        crops = torch.stack([_crop(by_class[classes[label]], generator) for label in labels]).to(device)
        return functional.cross_entropy(judge(crops)[0], torch.from_numpy(labels).to(device), label_smoothing=0.05)

    phase = Phase(JUDGE, request.steps, [(judge, 4e-3)], loss, 0.2, by_muon=[judge.blocks, judge.over_time])
    return Job(JUDGE, judge, [phase])


def _crop(spectrograms: Sequence[Tensor], generator: np.random.Generator) -> Tensor:
    """Around a moment that can be heard, with another tempo, pitch and tone, and a stripe hidden each way."""
    whole = spectrograms[int(generator.integers(len(spectrograms)))].float()
    heard, bands = torch.nonzero(whole.amax(1) > -1)[:, 0], whole.shape[1]
    frames = torch.arange(_CROP_FRAMES) - int(generator.integers(16, _CROP_FRAMES - 16))
    frames = (frames * generator.uniform(0.8, 1.25)).long()
    crop = whole[(heard[generator.integers(len(heard))] + frames) % len(whole)]
    pitches = torch.arange(bands) * generator.uniform(0.92, 1.08) + generator.uniform(0, 1)
    crop = crop[:, pitches.long().clamp(max=bands - 1)]
    tone = np.interp(range(bands), np.linspace(0, bands, 5), generator.normal(0, 0.2, 5))
    crop = (crop + torch.from_numpy(tone).float()).clamp(min=generator.uniform(-3.7, -2.5))
    level = crop.mean()
    crop[generator.integers(_CROP_FRAMES) :][: generator.integers(20)] = level
    crop[:, generator.integers(bands) :][:, : generator.integers(7)] = level
    return crop

"""Training the classifier that scores generated sound, on real recordings alone. Each caption is one class."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...common.errors import SemlinkError
from ...common.output_rule import Claim
from ...models.checkpoint import Checkpoint
from ...models.sound.judge import JUDGE, Judge, judged_spectrogram
from ...runtime.inputs.datasets.sound_clips import find_clips
from ...runtime.inputs.video import read_audio
from ..loop import Phase, Progress, Run, optimise

_STEPS, _BATCH_CROPS, _CROP_FRAMES = 2_500, 32, 192
_MAX_CLASSES = 1_000


def train_judge(
    folders: Sequence[Path],
    out: Claim,
    steps: int | None,
    seed: int,
    device: torch.device,
    progress: Progress,
    preparing: Callable[[str, int, int], None],
) -> None:
    files = [file for folder in folders for file in find_clips(folder, "train") if file.caption]
    by_class = defaultdict(list)
    for done, file in enumerate(files):
        preparing("Reading clips", done, len(files))
        if (waveform := read_audio(file.path)) is not None and waveform.any():
            by_class[file.caption].append(judged_spectrogram(torch.from_numpy(waveform)).half())
    if not 2 <= len(classes := sorted(by_class)) <= _MAX_CLASSES:
        raise SemlinkError(
            f"The judge needs 2 to {_MAX_CLASSES} classes, a subfolder or a caption each; found {len(classes)}."
        )
    torch.manual_seed(seed)
    judge = Judge(len(classes)).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def loss(generator: np.random.Generator) -> Tensor:
        labels = generator.integers(len(classes), size=_BATCH_CROPS)
        crops = torch.stack([_crop(by_class[classes[label]], generator) for label in labels]).to(device)
        return functional.cross_entropy(judge(crops)[0], torch.from_numpy(labels).to(device), label_smoothing=0.05)

    recipe = {"classes": classes, "steps": steps or _STEPS, "seed": seed}
    run = Run(seed, out, {"network": JUDGE, **recipe}, progress)
    optimise(
        judge, [Phase(JUDGE, steps or _STEPS, [(judge, 4e-3)], loss, 0.2, by_muon=[judge.blocks, judge.over_time])], run
    )
    run.finish(Checkpoint(judge.state_dict(prefix=f"{JUDGE}."), {JUDGE: recipe}))


def _crop(spectrograms: Sequence[Tensor], generator: np.random.Generator) -> Tensor:
    """Around a moment that can be heard, with another tempo, pitch and tone, and a stripe hidden each way."""
    whole = spectrograms[int(generator.integers(len(spectrograms)))].float()
    heard, bands = torch.nonzero(whole.amax(1) > -1)[:, 0], whole.shape[1]
    frames = (torch.arange(_CROP_FRAMES) - int(generator.integers(16, _CROP_FRAMES - 16))) * generator.uniform(
        0.8, 1.25
    )
    crop = whole[(heard[generator.integers(len(heard))] + frames.long()) % len(whole)]
    crop = crop[
        :, (torch.arange(bands) * generator.uniform(0.92, 1.08) + generator.uniform(0, 1)).long().clamp(max=bands - 1)
    ]
    tone = np.interp(range(bands), np.linspace(0, bands, 5), generator.normal(0, 0.2, 5))
    crop = (crop + torch.from_numpy(tone).float()).clamp(min=generator.uniform(-3.7, -2.5))
    level = crop.mean()
    crop[generator.integers(_CROP_FRAMES) :][: generator.integers(20)] = level
    crop[:, generator.integers(bands) :][:, : generator.integers(7)] = level
    return crop

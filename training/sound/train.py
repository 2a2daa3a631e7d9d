"""Training one of the sound networks into a checkpoint."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import numpy as np
import torch
from torch import Tensor, nn

from ...common.errors import SemlinkError
from ...common.output_rule import Claim
from ...engines.parts.sound import SOUND_PRESETS
from ...models.checkpoint import SOUND_PREFIXES, Checkpoint, CheckpointError
from ...models.loading import DEFAULT_TEXT_MODEL
from ...models.sound.edge.encoders import WordTable
from ...models.sound.mixers import MixerName
from ...runtime.sound.text.tokens import Vocabulary, words_of
from ..loop import Phase, Progress, Run, optimise
from .cvalp import cvalp_phase
from .data.clips import Clips
from .data.wordings import STRUCK, known_sounds, known_words
from .diffusion import alignment_phase, unet_phase
from .distil import WordTeacher
from .inverter import inverter_phases
from .lesson import Lesson
from .start import NETWORKS, Start, starting_point
from .vae import vae_phase
from .vocoder import vocoder_phase

_MEANING_BLUR = 1.5
_STRAY_WORD_CHANCE = 0.3
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SoundOptions:
    mixer: str | None = None
    text_model: str | None = None
    vae: str | None = None


def train_sound(
    network: str,
    folders: Sequence[Path],
    out: Claim,
    *,
    steps: int | None,
    init: Sequence[Path],
    seed: int,
    device: torch.device,
    preset: str,
    options: SoundOptions,
    progress: Progress,
    preparing: Callable[[str, int, int], None],
) -> None:
    """The network learns from scratch, or from `init` if that has it. Those that it builds on stay frozen."""
    _check_options(network, preset, options)
    torch.manual_seed(seed)
    try:
        start = starting_point(network, preset, init, options.mixer, options.text_model, options.vae)
    except CheckpointError as error:
        raise SemlinkError(str(error)) from error
    plan = NETWORKS[network]
    sees_video = "video_encoder" in plan.learns + plan.builds_on
    clips = Clips(
        folders, SOUND_PRESETS[preset], lambda *count: preparing("Reading clips", *count), pictures=sees_video
    )
    _check_clips(network, clips)
    lesson = Lesson(start.networks.to(device), clips, steps or plan.steps, device, preparing)
    learning = nn.ModuleDict({name: start.networks[name] for name in plan.learns})
    if network == "cvalp":
        phases = [_cvalp_phase(lesson, start, learning, options.text_model or DEFAULT_TEXT_MODEL)]
    elif network == "unet":
        phases = [unet_phase(lesson, start.tokeniser())]
    elif network == "inverter":
        phases = inverter_phases(lesson)
    else:
        phases = [{"vae": vae_phase, "alignment": alignment_phase, "vocoder": vocoder_phase}[network](lesson)]
    data = ["/".join(folder.resolve().parts[-2 if folder.name.lower() == "train" else -1 :]) for folder in folders]
    recipe: dict[str, Any] = {"data": data, "steps": lesson.steps, "seed": seed, **start.recipe}
    run = Run(seed, out, {"network": network, "preset": preset, **recipe}, progress)
    optimise(learning, phases, run)

    if network == "unet":
        captions = [clip.file.caption for clip in clips.all]
        captions += [
            STRUCK + (name or "things") for clip in clips.all if not clip.file.caption for _, name in clip.file.events
        ]
        recipe["sounds"] = known_sounds(captions)
    prefix = SOUND_PREFIXES[preset]
    tensors = {
        f"{prefix}.{stage}.{name}": weight
        for stage in plan.learns
        for name, weight in start.networks[stage].state_dict().items()
    }
    if lesson.is_edge:
        tensors = {name: weight.half() if weight.is_floating_point() else weight for name, weight in tensors.items()}
    run.finish(Checkpoint(start.carried.tensors | tensors, start.carried.recipes | {f"{prefix}.{network}": recipe}))


def _check_options(network: str, preset: str, options: SoundOptions) -> None:
    if preset not in ("edge", "paper"):
        raise SemlinkError(f"Sound trains with --preset edge or paper, and not {preset!r}.")
    if (network, preset) == ("vae", "paper"):
        raise SemlinkError("The paper keeps Stable Diffusion's VAE frozen. Give it to `semlink train unet` with --vae.")
    if (network, preset) == ("inverter", "paper"):
        raise SemlinkError("The paper's vocoder is GLA-Grad. Train it with `semlink train vocoder --preset paper`.")
    if options.mixer is not None and (network != "unet" or options.mixer not in get_args(MixerName)):
        raise SemlinkError(f"--mixer is for `train unet`, and is one of {', '.join(get_args(MixerName))}.")
    if options.text_model is not None and network != "cvalp":
        raise SemlinkError("--text-model is for `train cvalp`.")
    if options.vae is not None and (preset != "paper" or network not in ("unet", "alignment")):
        raise SemlinkError("--vae is for `train unet` and `train alignment` with --preset paper.")


def _check_clips(network: str, clips: Clips) -> None:
    has_text = any(clip.file.caption or clip.file.events for clip in clips.all)
    if network == "alignment" and not clips.videos:
        raise SemlinkError("The alignment classifier learns from videos with sound, and --data has none.")
    if network == "cvalp" and not (clips.videos or has_text):
        raise SemlinkError("CVALP pairs sound with video or with captions, and --data has neither.")
    if network in ("cvalp", "unet") and not (clips.videos and has_text):
        missing = "captions" if clips.videos else "videos"
        _log.warning("The clips have no %s, so the %s will not learn to follow any.", missing, network)


def _cvalp_phase(lesson: Lesson, start: Start, learning: nn.ModuleDict, text_model: str) -> Phase:
    """Add to `learning` the parts that only training needs, so that a stopped run saves them too."""
    encoder, width = start.networks["text_encoder"], lesson.clips.preset.feature_width
    onset_head = learning["onset_head"] = nn.Linear(width, 1).to(lesson.device)
    nn.init.constant_(onset_head.bias, -2.0)
    if not isinstance(encoder, WordTable):
        tokeniser = start.tokeniser()
        projection = encoder.get_submodule("projection")
        return cvalp_phase(
            lesson, lambda texts, _: encoder(*lesson.tokens(list(map(tokeniser, texts)))), projection, onset_head
        )

    for stage in ("video_encoder", "audio_encoder"):
        learning[stage].to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    said = [
        word
        for clip in lesson.clips.all
        for word in words_of(" ".join([clip.file.caption, *(name for _, name in clip.file.events)]))
    ]
    teacher = WordTeacher(
        text_model, [*known_words(), *said], width, lambda *count: lesson.preparing("Reading words", *count)
    )
    learning["teacher"] = teacher.to(lesson.device)
    vocabulary = Vocabulary(teacher.word_keys.numpy())

    def text_features(texts: Sequence[str], generator: np.random.Generator) -> Tensor:
        # Words picked at random teach it that most words say nothing about a sound.
        strays = generator.integers(len(teacher.word_keys), size=(len(texts), 2)).tolist()
        prompts = [
            vocabulary(text) + stray[: generator.binomial(2, _STRAY_WORD_CHANCE)]
            for text, stray in zip(texts, strays, strict=True)
        ]
        tokens, mask = lesson.tokens(prompts)
        return teacher(tokens, mask, _MEANING_BLUR * lesson.noise(teacher.meanings[tokens], generator))

    return cvalp_phase(lesson, text_features, teacher, onset_head, lambda: teacher.fill(encoder))

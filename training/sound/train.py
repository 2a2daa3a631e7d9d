"""Training one of the sound networks. Those that it builds on stay frozen."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import get_args

from torch import nn

from ...common.errors import SemlinkError, needs_extra
from ...engines.parts.sound import SOUND, SOUND_PRESETS
from ...models.checkpoint import PAPER, SOUND_PREFIXES, Checkpoint
from ...models.loading import DEFAULT_TEXT_MODEL, load_weights, sound_recipe
from ...models.sound.edge.presets import edge_networks
from ...models.sound.mixers import MixerName
from ...models.sound.networks import SoundNetworks, fingerprints
from ..job import Job, Request
from ..loop import Phase
from .cvalp import cvalp_phases
from .data.clips import Clips
from .diffusion import alignment_phases, unet_phases
from .lesson import Lesson
from .vae import vae_phases
from .vocoders import inverter_phases, vocoder_phases

_DEFAULT_VAE = "stabilityai/sd-vae-ft-mse"
_VAE = ("mel_encoder", "mel_decoder")
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Plan:
    phases: Callable[[Lesson], list[Phase]]
    learns: tuple[str, ...]
    builds_on: tuple[str, ...] = ()


_PLANS = {
    "cvalp": _Plan(cvalp_phases, ("video_encoder", "audio_encoder", "text_encoder")),
    "vae": _Plan(vae_phases, _VAE),
    "unet": _Plan(unet_phases, ("mixer", "unet"), ("video_encoder", "text_encoder", "mel_encoder")),
    "alignment": _Plan(alignment_phases, ("alignment",), ("video_encoder", "mel_encoder")),
    "inverter": _Plan(inverter_phases, ("mel_inverter",)),
    "vocoder": _Plan(vocoder_phases, ("vocoder",)),
}


def sound_job(request: Request) -> Job:
    plan, prefix = _PLANS[request.network], SOUND_PREFIXES[request.preset]
    networks, carried = _started(request, plan)
    clips = Clips(request.folders, SOUND_PRESETS[request.preset], pictures="video_encoder" in networks)
    _check_clips(request.network, clips)
    learnt = nn.ModuleDict({name: networks[name] for name in plan.learns})
    lesson = Lesson(request, networks.to(request.device), nn.ModuleDict(dict(learnt.items())), clips)

    def result() -> Checkpoint:
        tensors = (learnt.half() if lesson.is_edge else learnt).state_dict(prefix=f"{prefix}.")
        return Checkpoint(carried.tensors | tensors, carried.recipes)

    return Job(f"{prefix}.{request.network}", lesson.learning, plan.phases(lesson), result)


def _started(request: Request, plan: _Plan) -> tuple[SoundNetworks, Checkpoint]:
    """The plan's networks, and any frozen weights that came from elsewhere and go into the checkpoint."""
    given, recipe, prefix = request.start, request.recipe, SOUND_PREFIXES[request.preset]
    held = [stage for stage in plan.learns + plan.builds_on if given.part(f"{prefix}.{stage}")]
    if given.tensors and not held:
        raise SemlinkError(f"--init holds nothing that `train {request.network}` uses.")
    if request.network == "unet":
        recipe["mixer"] = request.mixer or sound_recipe(given, request.preset, "unet").get("mixer", "concat")
        if recipe["mixer"] not in get_args(MixerName):
            raise SemlinkError(f"--mixer is one of {', '.join(get_args(MixerName))}; got {recipe['mixer']!r}.")
    if request.network == "cvalp":
        recipe["text_model"] = request.text_model or DEFAULT_TEXT_MODEL
    if request.preset == PAPER:
        networks, carried = _full_size(request, plan)
        frozen = carried.tensors | given.tensors
    else:
        networks, carried = edge_networks(recipe.get("mixer", "concat")), Checkpoint()
        frozen = given.tensors if set(plan.builds_on) <= set(held) else request.shipped(SOUND).tensors | given.tensors
    for stage in {*plan.builds_on, *held}:
        load_weights(networks[stage], frozen, f"{prefix}.{stage}.")
    if plan.builds_on:
        recipe["built_on"] = fingerprints(frozen, prefix, plan.builds_on)
    return SoundNetworks({stage: networks[stage] for stage in plan.learns + plan.builds_on}), carried


def _full_size(request: Request, plan: _Plan) -> tuple[SoundNetworks, Checkpoint]:
    with needs_extra("large", "The paper preset's sound"):
        from ...models.sound.large import presets
    recipe, prefix, cvalp = request.recipe, SOUND_PREFIXES[PAPER], sound_recipe(request.start, PAPER, "cvalp")
    if plan.builds_on and not cvalp:
        raise SemlinkError("This builds on CVALP. Give --init the checkpoint from `train cvalp --preset paper`.")
    if request.network == "cvalp":
        recipe["text_config"] = presets.text_config(recipe["text_model"])
    networks = presets.paper_networks(recipe.get("mixer", "concat"), (cvalp | recipe).get("text_config"))
    if request.network == "cvalp":
        presets.load_text_model(networks, recipe["text_model"])
    if "mel_encoder" not in plan.builds_on or (request.start.part(f"{prefix}.mel_encoder") and not request.vae):
        return networks, Checkpoint()
    presets.load_vae(networks, source := request.vae or _DEFAULT_VAE)
    tensors = nn.ModuleDict({stage: networks[stage] for stage in _VAE}).state_dict(prefix=f"{prefix}.")
    return networks, Checkpoint(tensors, {f"{prefix}.vae": {"frozen": source}})


def _check_clips(network: str, clips: Clips) -> None:
    has_text = any(clip.file.caption or clip.file.events for clip in clips.all)
    if network == "alignment" and not clips.videos:
        raise SemlinkError("The alignment classifier learns from videos with sound, and --data has none.")
    if network == "cvalp" and not (clips.videos or has_text):
        raise SemlinkError("CVALP pairs sound with video or with captions, and --data has neither.")
    if network in ("cvalp", "unet") and not (clips.videos and has_text):
        missing = "captions" if clips.videos else "videos"
        _log.warning("The clips have no %s, so the %s will not learn to follow any.", missing, network)

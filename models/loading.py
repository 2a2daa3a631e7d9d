"""Each preset's networks, filled from a checkpoint's tensors."""

from collections.abc import Mapping
from typing import Any, get_args

import torch
from torch import Tensor, nn

from .checkpoint import OBJECTS_PREFIX, PAPER, RADIO_PREFIXES, SOUND_PREFIXES, Checkpoint, CheckpointError
from .detector import Detector
from .general_detector import GeneralDetector
from .link.codec import Codec
from .link.concealer import Concealer
from .objects import ObjectNetworks
from .paper.networks import PaperCodec
from .radio import PaperRadio, Radio
from .sound.edge.presets import edge_networks
from .sound.mixers import MixerName
from .sound.networks import SoundNetworks

DEFAULT_TEXT_MODEL = "google/flan-t5-base"


def load_weights(module: nn.Module, tensors: Mapping[str, Tensor], prefix: str = "") -> None:
    """Fill every weight of `module` from the tensors named `prefix` and its own name."""
    own = module.state_dict()
    for name, weight in own.items():
        found = tensors.get(prefix + name)
        if found is None or found.shape != weight.shape:
            raise CheckpointError(
                f"The checkpoint has no {prefix}{name} of shape {list(weight.shape)}. Check --preset and --ratio."
            )
        if not found.isfinite().all():
            raise CheckpointError(f"The checkpoint's {prefix}{name} is not finite. Train it again.")
    state = {name: tensors[prefix + name].to(weight.dtype) for name, weight in own.items()}
    # A module on the meta device has no memory of its own, and takes the tensors themselves.
    module.load_state_dict(state, assign=any(weight.is_meta for weight in own.values()))


def stage_modules(tensors: Mapping[str, Tensor], paper_factors: tuple[int, int] | None = None) -> dict[str, nn.Module]:
    """The stages of `edge`, or with the global and key-area factors those of `paper`."""
    codec = (PaperCodec(*paper_factors) if paper_factors else Codec()).eval()
    load_weights(codec, tensors, f"{PAPER}." if paper_factors else "")
    modules = dict(codec.stages())
    if any(name.startswith("concealer.") for name in tensors):
        modules["concealer"] = Concealer().eval()
        load_weights(modules["concealer"], tensors, "concealer.")
    return modules


def detector_module(checkpoint: Checkpoint) -> nn.Module:
    """The general detector, whose recipe lists its classes, or the one for roads that earlier releases trained."""
    classes = (checkpoint.recipes.get("detector") or {}).get("classes")
    detector = GeneralDetector(classes) if classes else Detector()
    load_weights(detector.eval(), checkpoint.tensors, "detector.")
    return detector


def radio_modules(tensors: Mapping[str, Tensor], preset: str) -> dict[str, nn.Module]:
    radio = (PaperRadio() if preset == PAPER else Radio()).eval()
    load_weights(radio, tensors, f"{RADIO_PREFIXES[preset]}.")
    return dict(radio.named_children())


def object_modules(tensors: Mapping[str, Tensor]) -> dict[str, nn.Module]:
    networks = ObjectNetworks().eval()
    load_weights(networks, tensors, f"{OBJECTS_PREFIX}.")
    return dict(networks.named_children())


def sound_recipe(checkpoint: Checkpoint, preset: str, network: str) -> dict[str, Any]:
    return checkpoint.recipes.get(f"{SOUND_PREFIXES[preset]}.{network}") or {}


def unfilled_sound_networks(
    checkpoint: Checkpoint, preset: str, *, agent_attention: bool = False, embedded_classifier: bool = False
) -> SoundNetworks:
    """In the shapes that the checkpoint's recipes call for, with random weights."""
    mixer: MixerName = sound_recipe(checkpoint, preset, "unet").get("mixer", "concat")
    if mixer not in get_args(MixerName):
        raise CheckpointError(f"The checkpoint's UNet was trained with the unknown mixer {mixer!r}. Upgrade.")
    if preset == "edge":
        return edge_networks(mixer, agent_attention=agent_attention)
    from .sound.large import presets  # It needs diffusers and transformers.

    if preset == PAPER:
        text_config = sound_recipe(checkpoint, preset, "cvalp")["text_config"]
        return presets.paper_networks(mixer, text_config, agent_attention=agent_attention).eval()
    return presets.diff_foley_networks(agent_attention=agent_attention, embedded_classifier=embedded_classifier).eval()


def sound_networks(checkpoint: Checkpoint, preset: str, **variants: bool) -> SoundNetworks:
    """From a checkpoint that holds them all."""
    with torch.device("cpu" if preset == "edge" else "meta"):
        networks = unfilled_sound_networks(checkpoint, preset, **variants)
    if "mel_inverter" in networks and not checkpoint.part(f"{SOUND_PREFIXES[preset]}.mel_inverter"):
        del networks["mel_inverter"]  # Bundles from before 0.3 have none.
    load_weights(networks, checkpoint.tensors, f"{SOUND_PREFIXES[preset]}.")
    return networks

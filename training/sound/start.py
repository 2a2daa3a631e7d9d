"""Which stages each sound network trains and builds on, and filling them with the weights that training starts from."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ...common.errors import SemlinkError, needs_extra
from ...engines.bundle.bundle import CHECKPOINT, SHIPPED_BUNDLE
from ...engines.parts.sound import SOUND
from ...models.checkpoint import SOUND_PREFIXES, Checkpoint, read_checkpoints
from ...models.loading import DEFAULT_TEXT_MODEL, load_weights, sound_recipe, unfilled_sound_networks
from ...models.sound.edge.encoders import WordTable
from ...models.sound.lineage import fingerprints
from ...models.sound.networks import SoundNetworks
from ...runtime.sound.text.tokens import Tokeniser, Vocabulary, t5_tokeniser

_DEFAULT_VAE = "stabilityai/sd-vae-ft-mse"
_VAE = ("mel_encoder", "mel_decoder")


@dataclass(frozen=True)
class Plan:
    steps: int
    """As the shipped weights were trained."""
    learns: tuple[str, ...]
    builds_on: tuple[str, ...] = ()


NETWORKS = {
    "cvalp": Plan(2_400, ("video_encoder", "audio_encoder", "text_encoder")),
    "vae": Plan(2_000, _VAE),
    "unet": Plan(6_000, ("mixer", "unet"), ("video_encoder", "text_encoder", "mel_encoder")),
    "alignment": Plan(1_000, ("alignment",), ("video_encoder", "mel_encoder")),
    "inverter": Plan(4_000, ("mel_inverter",)),
    "vocoder": Plan(2_000, ("vocoder",)),
}


@dataclass(frozen=True)
class Start:
    networks: SoundNetworks
    """Those that the plan does not name have no weights."""
    recipe: dict[str, Any]
    carried: Checkpoint
    """Frozen weights that came from elsewhere, and go into the checkpoint."""
    text_model: str | None

    def tokeniser(self) -> Tokeniser:
        if isinstance(encoder := self.networks["text_encoder"], WordTable):
            return Vocabulary(encoder.keys.cpu().numpy())
        from ...models.sound.large.presets import tokenizer_json

        return t5_tokeniser(tokenizer_json(self.text_model or DEFAULT_TEXT_MODEL))


def starting_point(
    network: str, preset: str, init: Sequence[Path], mixer: str | None, text_model: str | None, vae: str | None
) -> Start:
    plan, prefix, given = NETWORKS[network], SOUND_PREFIXES[preset], read_checkpoints(init, preset)
    if init and not any(given.part(f"{prefix}.{stage}") for stage in plan.learns + plan.builds_on):
        raise SemlinkError(f"--init holds nothing that `train {network}` uses.")
    recipe: dict[str, Any] = {}
    if network == "unet":
        recipe["mixer"] = mixer or sound_recipe(given, preset, "unet").get("mixer", "concat")
    if network == "cvalp":
        recipe["text_model"] = text_model or DEFAULT_TEXT_MODEL
    if earlier := sound_recipe(given, preset, network):
        recipe["init"] = earlier
    shapes = Checkpoint(recipes=given.recipes | {f"{prefix}.{network}": recipe})
    if preset == "edge":
        networks, carried, frozen = unfilled_sound_networks(shapes, preset), Checkpoint(), given.tensors
        if not all(given.part(f"{prefix}.{stage}") for stage in plan.builds_on):
            frozen = read_checkpoints([SHIPPED_BUNDLE / SOUND.folder / CHECKPOINT]).tensors | frozen
    else:
        networks, carried = _full_size(network, shapes, given, recipe, vae)
        frozen = carried.tensors | given.tensors
    for stage in plan.builds_on:
        load_weights(networks[stage], frozen, f"{prefix}.{stage}.")
    for stage in plan.learns:
        if given.part(f"{prefix}.{stage}"):
            load_weights(networks[stage], given.tensors, f"{prefix}.{stage}.")
    if plan.builds_on:
        recipe["built_on"] = fingerprints(frozen, prefix, plan.builds_on)
    used = SoundNetworks({stage: networks[stage] for stage in plan.learns + plan.builds_on})
    return Start(used, recipe, carried, sound_recipe(shapes, preset, "cvalp").get("text_model"))


def _full_size(
    network: str, shapes: Checkpoint, given: Checkpoint, recipe: dict[str, Any], vae: str | None
) -> tuple[SoundNetworks, Checkpoint]:
    with needs_extra("large", "The paper preset's sound"):
        from ...models.sound.large import presets
    plan, prefix = NETWORKS[network], SOUND_PREFIXES["paper"]
    if plan.builds_on and not sound_recipe(given, "paper", "cvalp"):
        raise SemlinkError(
            "Give --init the checkpoint from `semlink train cvalp --preset paper`, which this builds on."
        )
    if network == "cvalp":
        recipe["text_config"] = presets.text_config(recipe["text_model"])
    networks = presets.paper_networks(
        recipe.get("mixer", "concat"), sound_recipe(shapes, "paper", "cvalp").get("text_config")
    )
    carried = Checkpoint()
    if network == "cvalp":
        presets.load_text_model(networks, recipe["text_model"])
    if "mel_encoder" in plan.builds_on and (vae or not given.part(f"{prefix}.mel_encoder")):
        presets.load_vae(networks, vae or _DEFAULT_VAE)
        carried.tensors = torch.nn.ModuleDict({stage: networks[stage] for stage in _VAE}).state_dict(
            prefix=f"{prefix}."
        )
        carried.recipes[f"{prefix}.vae"] = {"frozen": vae or _DEFAULT_VAE}
    return networks, carried

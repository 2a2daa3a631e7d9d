"""Each preset's sound networks, ready for export."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from ...common.errors import SemlinkError, needs_extra
from ...engines.bundle.bundle import CHECKPOINT, TOKENIZER, VOCABULARY, array_bytes
from ...engines.bundle.shared_weights import shares_weights
from ...engines.bundle.sound_bundle import SHIPPED_SOUND, SoundManifest
from ...engines.parts.sound import SOUND_PRESETS, SoundPreset
from ...models.checkpoint import PAPER, SOUND_PREFIXES, Checkpoint, CheckpointError, read_checkpoints
from ...models.loading import DEFAULT_TEXT_MODEL, load_weights, sound_networks, sound_recipe, unfilled_sound_networks
from ...models.sound.lineage import check_lineage
from ...models.sound.networks import SoundNetworks
from ..part_files import PartSource, weights_id
from ..samples import sound_sample_tensors
from ..torch_backend import TorchRunner

_SAMPLE_PROMPT = "a car drives past in the rain"
_SAMPLE_WORDS = 6
_UNTRAINED_SPREAD = 0.02


@dataclass(frozen=True)
class SoundOptions:
    agent_attention: bool = False
    embedded_classifier: bool = False
    text_model: str | None = None


def edge_source(given: Checkpoint, options: SoundOptions) -> PartSource:
    """The shipped networks, replaced by any in `given`."""
    shipped = read_checkpoints([SHIPPED_SOUND / CHECKPOINT] if (SHIPPED_SOUND / CHECKPOINT).is_file() else [])
    # Rounded first, so that the graphs hold exactly what the checkpoint does.
    halves = {name: t.half() if t.is_floating_point() else t for name, t in (shipped.tensors | given.tensors).items()}
    merged = Checkpoint(halves, shipped.recipes | given.recipes)
    check_lineage(merged)
    networks = sound_networks(merged, "edge", agent_attention=options.agent_attention)
    used = {name: halves[name] for name in networks.state_dict(prefix="sound.")}
    keys = used["sound.text_encoder.keys"].numpy()
    rows = np.flatnonzero(keys >= 0)
    if not rows.size:
        raise CheckpointError("The checkpoint's text encoder knows no words. Train it again.")
    words = rows[np.linspace(0, rows.size - 1, _SAMPLE_WORDS, dtype=int)].tolist()
    files = {VOCABULARY: array_bytes({"keys": keys})}
    return _source(SOUND_PRESETS["edge"], networks, Checkpoint(used, merged.recipes), options, files, words)


def paper_source(given: Checkpoint, options: SoundOptions, *, untrained: bool) -> PartSource:
    """The networks in `given`, around Flan-T5. With `untrained`, the rest have seeded random weights."""
    prefix, cvalp = SOUND_PREFIXES[PAPER], sound_recipe(given, PAPER, "cvalp")
    held = {name.partition(".")[0] for name in given.part(prefix)}
    missing = [name for name in SOUND_PRESETS[PAPER].stages if name not in held | {"alignment_gradient"}]
    if missing and not untrained:
        raise CheckpointError(
            f"The paper's sound weights were never released, and none were given for {', '.join(missing)}. Give "
            "--weights from `semlink train --preset paper`, or --untrained for random ones, for timing."
        )
    with needs_extra("large", "The paper preset's sound"):
        from tokenizers import Tokenizer

        from ...models.sound.large import presets
    check_lineage(given)
    text_model = options.text_model or cvalp.get("text_model", DEFAULT_TEXT_MODEL)
    tokenizer = presets.tokenizer_json(text_model)
    cvalp = cvalp | {
        "text_model": text_model,
        "text_config": cvalp.get("text_config") or presets.text_config(text_model),
    }
    recipes = given.recipes | {f"{prefix}.cvalp": cvalp}
    if missing:
        recipes[f"{prefix}.export"] = {"untrained": True, "stages": missing}
    with torch.random.fork_rng([]), torch.device("cpu" if missing else "meta"):
        torch.manual_seed(0)
        networks = unfilled_sound_networks(Checkpoint({}, recipes), PAPER, agent_attention=options.agent_attention)
        for name in missing:
            for weight in networks[name].parameters():
                # A layer that starts at zero would hide those before it from every check.
                if weight.ndim > 1 and not weight.any():
                    weight.detach().normal_(0, _UNTRAINED_SPREAD)
    # Flan-T5 is frozen, so a checkpoint may hold only the layers on top of it.
    text_prefix, tensors = f"{prefix}.text_encoder.", given.tensors
    if not networks["text_encoder"].state_dict(prefix=text_prefix).keys() <= tensors.keys():
        if presets.load_text_model(networks, text_model) != cvalp["text_config"]:
            raise CheckpointError(f"These weights were trained on a T5 of another size than {text_model}.")
        tensors = networks["text_encoder"].state_dict(prefix=text_prefix) | tensors
    for name in held & set(networks):
        load_weights(networks[name], tensors, f"{prefix}.{name}.")
    checkpoint = Checkpoint(networks.state_dict(prefix=f"{prefix}."), recipes)
    words = Tokenizer.from_buffer(tokenizer).encode(_SAMPLE_PROMPT).ids
    options = SoundOptions(options.agent_attention, text_model=text_model)
    return _source(SOUND_PRESETS[PAPER], networks, checkpoint, options, {TOKENIZER: tokenizer}, words)


def diff_foley_source(weights: Sequence[Path], options: SoundOptions, progress: Callable[[str], None]) -> PartSource:
    if len(weights) > 1:
        raise SemlinkError("--preset diff-foley takes one --weights: the folder with its checkpoints.")
    with needs_extra("large", "The diff-foley preset"):
        from ..importers.diff_foley import import_diff_foley

        networks = import_diff_foley(
            str(weights[0]) if weights else None,
            agent_attention=options.agent_attention,
            embedded_classifier=options.embedded_classifier,
            progress=progress,
        )
    checkpoint = Checkpoint(networks.state_dict(prefix=f"{SOUND_PREFIXES['diff-foley']}."))
    return _source(SOUND_PRESETS["diff-foley"], networks, checkpoint, options, {}, [0])


def _source(
    preset: SoundPreset,
    networks: SoundNetworks,
    checkpoint: Checkpoint,
    options: SoundOptions,
    files: dict[str, bytes],
    words: Sequence[int],
) -> PartSource:
    prefix, modules = SOUND_PREFIXES[preset.name], networks.stages()
    manifest = SoundManifest(
        preset=preset.name,
        weights_id=weights_id(checkpoint.tensors),
        features_id=weights_id(checkpoint.part(f"{prefix}.video_encoder")),
        untrained=any(recipe.get("untrained") for recipe in checkpoint.recipes.values()),
        agent_attention=options.agent_attention,
        embedded_classifier=options.embedded_classifier,
        text_model=options.text_model,
    )
    runners = {name: TorchRunner(stage, modules[name]) for name, stage in preset.stages.items()}
    # The reference must fit an engine's profile. At full size that is slow, so a shorter window is traced.
    windows = ((1, preset.window_steps[0]), (3, 24) if preset.name == "edge" else (2, 16))
    return PartSource(
        manifest,
        checkpoint,
        preset.stages,
        modules,
        lambda: [sound_sample_tensors(preset, runners, words, *window) for window in windows],
        files,
        traced_sample=1,
        shares_weights=shares_weights(preset),
    )

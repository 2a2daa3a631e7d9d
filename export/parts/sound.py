"""Each preset's sound networks, ready for export."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from ...common.errors import SemlinkError, needs_extra
from ...engines.bundle.bundle import array_bytes
from ...engines.parts.sound import SOUND, SOUND_PRESETS, TOKENIZER, VOCABULARY, SoundManifest, SoundPreset
from ...models.checkpoint import DIFF_FOLEY, PAPER, SOUND_PREFIXES, Checkpoint, CheckpointError
from ...models.loading import DEFAULT_TEXT_MODEL, load_weights, sound_networks, sound_recipe, unfilled_sound_networks
from ...models.sound.networks import SoundNetworks, check_lineage
from ..exporter import Exporter, PartSource, Request, shipped_checkpoint, weights_id
from ..samples import sound_sample_tensors

_SAMPLE_PROMPT = "a car drives past in the rain"
_SAMPLE_WORDS = 6
_UNTRAINED_SPREAD = 0.02


def sound_source(given: Checkpoint, request: Request) -> PartSource:
    if request.text_model and request.preset != PAPER:
        raise SemlinkError("--text-model is for --preset paper, whose text encoder is Flan-T5.")
    if request.embedded_classifier and request.preset != DIFF_FOLEY:
        raise SemlinkError("--embedded-classifier is for --preset diff-foley.")
    return {"edge": _edge_source, PAPER: _paper_source, DIFF_FOLEY: _diff_foley_source}[request.preset](given, request)


def _edge_source(given: Checkpoint, request: Request) -> PartSource:
    """The shipped networks, replaced by any in `given`."""
    shipped = shipped_checkpoint(SOUND)
    # Rounded first, so that the graphs hold exactly what the checkpoint does.
    halves = {name: t.half() if t.is_floating_point() else t for name, t in (shipped.tensors | given.tensors).items()}
    merged = Checkpoint(halves, shipped.recipes | given.recipes)
    check_lineage(merged)
    networks = sound_networks(merged, "edge", agent_attention=request.agent_attention)
    used = {name: halves[name] for name in networks.state_dict(prefix="sound.")}
    keys = used["sound.text_encoder.keys"].numpy()
    rows = np.flatnonzero(keys >= 0)
    if not rows.size:
        raise CheckpointError("The checkpoint's text encoder knows no words. Train it again.")
    words = rows[np.linspace(0, rows.size - 1, _SAMPLE_WORDS, dtype=int)].tolist()
    files = {VOCABULARY: array_bytes({"keys": keys})}
    source = _source(SOUND_PRESETS["edge"], networks, Checkpoint(used, merged.recipes), request, files, words)
    sounds = sound_recipe(merged, "edge", "unet").get("sounds", {})
    return replace(source, manifest=source.manifest.model_copy(update={"sounds": sounds}))


def _paper_source(given: Checkpoint, request: Request) -> PartSource:
    """The networks in `given`, around Flan-T5. With `untrained`, the rest have seeded random weights."""
    prefix, cvalp = SOUND_PREFIXES[PAPER], sound_recipe(given, PAPER, "cvalp")
    held = {name.partition(".")[0] for name in given.part(prefix)}
    missing = [name for name in SOUND_PRESETS[PAPER].stages if name not in held | {"alignment_gradient"}]
    if missing and not request.untrained:
        raise CheckpointError(
            f"The paper's sound weights were never released, and none were given for {', '.join(missing)}. Give "
            "--weights from `semlink train --preset paper`, or --untrained for random ones, for timing."
        )
    with needs_extra("large", "The paper preset's sound"):
        from tokenizers import Tokenizer

        from ...models.sound.large import presets
    check_lineage(given)
    text_model = request.text_model or cvalp.get("text_model", DEFAULT_TEXT_MODEL)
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
        networks = unfilled_sound_networks(Checkpoint({}, recipes), PAPER, agent_attention=request.agent_attention)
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
    request = replace(request, text_model=text_model)
    return _source(SOUND_PRESETS[PAPER], networks, checkpoint, request, {TOKENIZER: tokenizer}, words)


def _diff_foley_source(given: Checkpoint, request: Request) -> PartSource:
    if len(request.weights) > 1:
        raise SemlinkError("--preset diff-foley takes one --weights: the folder with its checkpoints.")
    with needs_extra("large", "The diff-foley preset"):
        from ..importers.diff_foley import import_diff_foley

        networks = import_diff_foley(
            str(request.weights[0]) if request.weights else None,
            agent_attention=request.agent_attention,
            embedded_classifier=request.embedded_classifier,
        )
    checkpoint = Checkpoint(networks.state_dict(prefix=f"{SOUND_PREFIXES['diff-foley']}."))
    return _source(SOUND_PRESETS["diff-foley"], networks, checkpoint, request, {}, [0])


def _source(
    preset: SoundPreset,
    networks: SoundNetworks,
    checkpoint: Checkpoint,
    request: Request,
    files: dict[str, bytes],
    words: Sequence[int],
) -> PartSource:
    prefix = SOUND_PREFIXES[preset.name]
    manifest = SoundManifest(
        preset=preset.name,
        weights_id=weights_id(checkpoint.tensors),
        features_id=weights_id(checkpoint.part(f"{prefix}.video_encoder")),
        untrained=any(recipe.get("untrained") for recipe in checkpoint.recipes.values()),
        has_mel_inverter=preset.has_mel_inverter,
        agent_attention=request.agent_attention,
        embedded_classifier=request.embedded_classifier,
        text_model=request.text_model,
    )
    # The reference must fit an engine's profile. At full size that is slow, so a shorter window is traced.
    windows = ((1, preset.window_steps[0]), (3, 24) if preset.name == "edge" else (2, 16))
    return PartSource(
        manifest,
        checkpoint,
        networks.stages(),
        lambda runners: [sound_sample_tensors(preset, runners, words, *window) for window in windows],
        files,
        traced_sample=1,
    )


def _modules(checkpoint: Checkpoint, manifest: SoundManifest) -> dict[str, nn.Module]:
    options = manifest.model_dump(include={"agent_attention", "embedded_classifier"})
    with needs_extra("large", f"The {manifest.preset} preset's sound"):
        return sound_networks(checkpoint, manifest.preset, **options).stages()


EXPORTER = Exporter(
    SOUND_PREFIXES.values(),
    sound_source,
    _modules,
    presets=SOUND_PRESETS,
    options=("agent_attention", "embedded_classifier", "text_model"),
    ids={"weights_id": lambda stage: True, "features_id": lambda stage: stage == "video_encoder"},
)

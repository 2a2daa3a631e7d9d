"""Checkpoints to a bundle of FP32 graphs."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

import torch

from ..common.errors import SemlinkError
from ..common.files import scratch_folder
from ..engines.bundle.bundle import CHECKPOINT, Bundle, Manifest
from ..engines.bundle.packing import replaceable_part, write_bundle
from ..engines.parts.link import paper_ratio
from ..engines.parts.sound import SOUND_PRESETS
from ..engines.parts.table import Part, named_parts
from ..models.checkpoint import (
    OBJECTS_PREFIX,
    PAPER,
    RADIO_PREFIXES,
    RESNET_PREFIX,
    Checkpoint,
    CheckpointError,
    read_checkpoints,
)
from .part_files import PartSource, exported_files
from .parts.link import link_source
from .parts.objects import objects_source
from .parts.radio import radio_source, suits
from .parts.sound import SoundOptions, diff_foley_source, edge_source, paper_source

_DIFF_FOLEY = "diff-foley"
_log = logging.getLogger(__name__)


def export_bundle(
    out: Path,
    weights: Sequence[Path] = (),
    preset: str = "edge",
    progress: Callable[[str], None] = lambda stage: None,
    *,
    ratio: int | None = None,
    untrained: bool = False,
    detector: Path | None = None,
) -> dict[str, float]:
    """Export the stereo link alone. Return how far each stage is from its source."""
    parts = export_parts(
        out, weights, preset, progress, part="link", ratio=ratio, untrained=untrained, detector=detector
    )
    return parts["link"]


def export_parts(
    out: Path,
    weights: Sequence[Path] = (),
    preset: str = "edge",
    progress: Callable[[str], None] = lambda stage: None,
    *,
    part: str | None = None,
    ratio: int | None = None,
    untrained: bool = False,
    detector: Path | None = None,
    sound: SoundOptions = SoundOptions(),  # noqa: B008 - it is frozen.
) -> dict[Part, dict[str, float]]:
    """Export the shipped networks, replaced by any in `weights`. Return how far each stage is from its source.

    Nothing is written until every stage of every part has passed.
    """
    _check_preset(preset, ratio, sound, untrained=untrained)
    sources: dict[Part, PartSource] = {}
    try:
        given = read_checkpoints(() if preset == _DIFF_FOLEY else weights, preset)
        if given.part(RESNET_PREFIX):
            raise SemlinkError("A ResNet is not a semlink checkpoint. It is for `semlink train describer --init`.")
        given, radio_weights = given.split(RADIO_PREFIXES.values())
        given, object_weights = given.split([OBJECTS_PREFIX])
        link_weights, sound_weights = given.link_and_sound()
        parts = _chosen_parts(
            part,
            preset,
            {"link": link_weights, "radio": radio_weights, "sound": sound_weights, "objects": object_weights},
        )
        if "link" not in parts and (ratio is not None or detector):
            raise SemlinkError("--ratio and --detector are for the stereo link, which is not being exported.")
        if "sound" not in parts and sound != SoundOptions():
            raise SemlinkError("--agent-attention and --text-model are for sound. Add --part sound or --part both.")
        if "link" in parts:
            sources["link"] = link_source(link_weights, preset, ratio=ratio, untrained=untrained, detector=detector)
        if "radio" in parts:
            link = sources.get("link")
            carried = (link.manifest, link.checkpoint) if link else _link_at(out, preset, link_weights)
            if part or radio_weights.tensors or suits(carried[1]):
                sources["radio"] = radio_source(radio_weights, *carried, untrained=untrained)
            else:
                _log.warning("The shipped channel codec is left out: this codec needs its own, from `train channel`.")
        if preset == _DIFF_FOLEY:
            sources["sound"] = diff_foley_source(weights, sound, progress)
        elif "sound" in parts and preset == PAPER:
            sources["sound"] = paper_source(sound_weights, sound, untrained=untrained)
        elif "sound" in parts:
            sources["sound"] = edge_source(sound_weights, sound)
        if "objects" in parts:
            sources["objects"] = objects_source(object_weights)
    except CheckpointError as error:
        raise SemlinkError(str(error)) from error
    for source in sources.values():
        replaceable_part(out, source.manifest)
    with scratch_folder(out) as scratch:
        made = {name: exported_files(source, scratch / name, progress) for name, source in sources.items()}
        for name, (files, _) in made.items():
            write_bundle(out, sources[name].manifest, files)
    return {name: differences for name, (_, differences) in made.items()}


def _link_at(out: Path, preset: str, given: Checkpoint) -> tuple[Manifest, Checkpoint]:
    """The link to which a channel codec is added."""
    link = Bundle.open(out)
    if link.manifest.preset != preset:
        raise SemlinkError(f"{out} has the {link.manifest.preset} preset. Add --preset {link.manifest.preset}.")
    held = read_checkpoints([link.checked_path(CHECKPOINT)], preset)
    if not all(name in held.tensors and torch.equal(held.tensors[name], each) for name, each in given.tensors.items()):
        raise SemlinkError(f"These --weights hold another codec than {out}. Leave --part out, and name a new folder.")
    return link.manifest, held


def _check_preset(preset: str, ratio: int | None, sound: SoundOptions, *, untrained: bool) -> None:
    if preset not in SOUND_PRESETS:
        raise SemlinkError(f"There is no preset {preset!r}. Choose from {', '.join(SOUND_PRESETS)}.")
    if preset != _DIFF_FOLEY:
        paper_ratio(preset, ratio)
    if untrained and preset != PAPER:
        raise SemlinkError(f"--untrained is for --preset paper. `{preset}` comes with trained weights.")
    if sound.text_model and preset != PAPER:
        raise SemlinkError("--text-model is for --preset paper, whose text encoder is Flan-T5.")
    if sound.embedded_classifier and preset != _DIFF_FOLEY:
        raise SemlinkError("--embedded-classifier is for --preset diff-foley.")


def _chosen_parts(part: str | None, preset: str, given: dict[Part, Checkpoint]) -> tuple[Part, ...]:
    held = tuple(name for name, checkpoint in given.items() if checkpoint.tensors)
    if part is None:
        return (held or ("link",)) if preset == PAPER else ("sound",) if preset == _DIFF_FOLEY else tuple(given)
    parts = named_parts(part)
    if preset == _DIFF_FOLEY and parts != ("sound",):
        raise SemlinkError("The diff-foley preset has only sound. Leave --part out.")
    if held and not set(held) & set(parts):
        raise SemlinkError(f"These --weights hold networks of --part {held[0]} alone, and would go unused.")
    return parts

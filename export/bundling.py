"""Checkpoints to a bundle of FP32 graphs."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import nn

from ..common.errors import SemlinkError, check_choice
from ..common.files import scratch_folder
from ..common.progress import progress
from ..engines.bundle.bundle import (
    CHECKPOINT,
    REFERENCE_TENSORS,
    Bundle,
    array_bytes,
    data_file,
    graph_file,
    open_parts,
)
from ..engines.bundle.external_data import SharedWeights
from ..engines.bundle.packing import replaceable_part, write_bundle
from ..engines.lint import check_graph
from ..engines.parts.detector import DETECTOR
from ..engines.parts.table import PARTS, part_named
from ..models.checkpoint import DIFF_FOLEY, PAPER, RESNET_PREFIX, Checkpoint, CheckpointError, read_checkpoints
from .exporter import PartSource, Request, shipped_checkpoint
from .graphs import check_parity, is_large, onnx_from_module, save_large_onnx
from .parts.table import EXPORTERS
from .user_stages import UserNetwork, open_networks, with_user_stages

_log = logging.getLogger(__name__)


def export_parts(
    out: Path,
    weights: Sequence[Path] = (),
    preset: str = "edge",
    *,
    stages: Mapping[str, UserNetwork] | None = None,
    **options: Any,
) -> dict[str, dict[str, float]]:
    """Export the shipped networks, replaced by any in `weights`. Return how far each stage is from its source.

    `stages` are the user's own networks, each by the name of the stage that it replaces. `options` are those of a
    `Request`. Nothing is written until every stage of every part has passed.
    """
    networks, weights = open_networks(stages or {}, weights)
    request = Request(out, weights, preset, **options)
    check_choice("preset", preset, dict.fromkeys(each for exporter in EXPORTERS.values() for each in exporter.presets))
    if request.untrained and preset != PAPER:
        raise SemlinkError(f"--untrained is for --preset paper. `{preset}` comes with trained weights.")
    try:
        # That model's weights are a folder in its authors' format, which its own importer reads.
        request.given.update(_shares(read_checkpoints(() if preset == DIFF_FOLEY else weights, preset)))
        names = _chosen_parts(request)
        _check_options(request, names)
        for name in names:
            if source := EXPORTERS[name].source(request.given[name], request):
                source.manifest.standalone |= request.standalone
                _note_terms(source, request.given[name], says_so=bool(weights or networks or request.detector))
                request.sources[name] = with_user_stages(source, EXPORTERS[name], networks)
    except CheckpointError as error:
        raise SemlinkError(str(error)) from error
    known = [name for source in request.sources.values() for name in source.layout.stages]
    for name in networks.keys() - known:
        raise SemlinkError(f"No stage {name!r} is being exported. Choose from {', '.join(known)}, or another --part.")
    for source in request.sources.values():
        replaceable_part(out, source.manifest)
    with scratch_folder(out) as scratch:
        made = {name: exported_files(source, scratch / name) for name, source in request.sources.items()}
        for name, (files, _) in made.items():
            write_bundle(out, request.sources[name].manifest, files)
    return {name: differences for name, (_, differences) in made.items()}


def export_detector(checkpoint: Checkpoint, out: Path) -> Bundle:
    """Write a detector into the subfolder `detector` of `out`, whatever else lies there."""
    source = EXPORTERS[DETECTOR.name].source(checkpoint, Request(out))
    assert source
    _note_terms(source, checkpoint, says_so=False)
    with scratch_folder(out) as scratch:
        files, _ = exported_files(source, scratch / DETECTOR.name)
        (bundle := Bundle(out / DETECTOR.folder, source.manifest)).write(files)
    return bundle


def exported_files(source: PartSource, scratch: Path) -> tuple[dict[str, bytes | Path], dict[str, float]]:
    """Return the part's files, the large ones in `scratch`, and how far each stage is from its source."""
    (scratch / "fp32").mkdir(parents=True)
    samples, differences = source.samples(source.runners()), {}
    source.checkpoint.save(scratch / CHECKPOINT)
    shares_weights = source.layout.shares_weights and not source.manifest.standalone
    shared = SharedWeights(CHECKPOINT, (scratch / CHECKPOINT).read_bytes()) if shares_weights else None
    files: dict[str, bytes | Path] = {CHECKPOINT: scratch / CHECKPOINT, REFERENCE_TENSORS: array_bytes(samples[0])}
    files |= source.files
    for name, stage in source.layout.stages.items():
        progress(f"Exporting {name}")
        network, sample = source.networks[name], samples[source.traced_sample]
        path = files[graph_file(name, "fp32")] = scratch / graph_file(name, "fp32")
        if isinstance(network, nn.Module) and is_large(network):
            data_path = files[data_file(name, "fp32")] = scratch / data_file(name, "fp32")
            save_large_onnx(stage, network, sample, path, data_path)
        else:
            path.write_bytes(network if isinstance(network, bytes) else onnx_from_module(stage, network, sample))
        check_graph(name, path.read_bytes())
        differences[name] = check_parity(stage, path, samples)
        if shared:
            path.write_bytes(shared.stripped(path.read_bytes()))
    return files, differences


def _note_terms(source: PartSource, given: Checkpoint, *, says_so: bool) -> None:
    """The terms pass to a part whose gaps shipped weights fill, and to whatever was trained from those."""
    shipped = {name: shipped_checkpoint(each.part) for name, each in open_parts().items()}
    gaps = source.checkpoint.tensors.keys() - given.tensors.keys()
    filled = gaps & shipped.get(source.manifest.part, Checkpoint()).tensors.keys()
    ours = [recipe for each in shipped.values() for recipe in each.recipes.values()]
    descends = any(each in ours or each.get("non_commercial") for each in _recipes_in(given.recipes))
    source.manifest.non_commercial = bool(filled) or descends
    if filled and says_so:
        title = PARTS[source.manifest.part].title
        what = f"gaps in the {title}" if given.tensors else f"the {title}"
        _log.warning("Shipped weights fill %s, so it is not for commercial use.", what)


def _recipes_in(recipes: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """Each holds those of the weights that it started from."""
    for each in recipes.values():
        if isinstance(each, Mapping):
            yield each
            yield from _recipes_in(each)


def _shares(given: Checkpoint) -> dict[str, Checkpoint]:
    if given.part(RESNET_PREFIX):
        raise SemlinkError("A ResNet is not a semlink checkpoint. It is for `semlink train describer --init`.")
    unclaimed, _ = given.split([prefix for exporter in EXPORTERS.values() for prefix in exporter.prefixes])
    return {
        name: unclaimed if part.is_outer else given.split(EXPORTERS[name].prefixes)[1] for name, part in PARTS.items()
    }


def _chosen_parts(request: Request) -> list[str]:
    offered = [name for name in PARTS if request.preset in EXPORTERS[name].presets]
    held = [name for name, checkpoint in request.given.items() if checkpoint.tensors]
    chosen = [request.part] if isinstance(request.part, str) else request.part
    if not chosen and request.preset != PAPER:
        return offered
    if not chosen:
        # Nothing ships for the paper's networks, so only those that were given can be meant.
        wanted = {*(set(held) - {DETECTOR.name} or offered[:1]), *held, request.detector and DETECTOR.name}
        return [name for name in PARTS if name in wanted]
    if any(part_named(name).name not in offered for name in chosen):
        raise SemlinkError(f"The {request.preset} preset has only {', '.join(offered)}. Leave --part out.")
    if held and set(held).isdisjoint(chosen):
        raise SemlinkError(f"These --weights hold networks of --part {held[0]} alone, and would go unused.")
    for name in (name for name in held if name not in chosen):
        _log.warning("The %s in --weights is left out. Add --part %s to export it.", PARTS[name].title, name)
    return [name for name in PARTS if name in chosen]


def _check_options(request: Request, names: Sequence[str]) -> None:
    for name, exporter in EXPORTERS.items():
        for option in exporter.options if name not in names else ():
            if getattr(request, option) != getattr(Request, option):
                raise SemlinkError(f"--{option.replace('_', '-')} is for --part {name}, which is not being exported.")

"""The stereo link's networks, ready for export."""

import logging

import torch
from torch import nn

from ...engines.bundle.bundle import array_bytes
from ...engines.parts.link import CONCEALER, ENTROPY_TABLES, LINK, PAPER_SHRINK, CodecManifest, Preset, checked_ratio
from ...engines.parts.part import SMALLEST_SIZE
from ...engines.runner import Runner, Tensors
from ...models.checkpoint import PAPER, Checkpoint, CheckpointError
from ...models.loading import stage_modules
from ...models.paper.networks import PaperCodec
from ...models.state_dicts import mismatch
from ..exporter import Exporter, PartSource, Request, shipped_checkpoint, weights_id
from ..samples import sample_tensors

_log = logging.getLogger(__name__)


def _source(given: Checkpoint, request: Request) -> PartSource:
    """The shipped networks, replaced by any in `given`."""
    given_ratio = given.recipes.get(PAPER, {}).get("ratio")
    nominal = checked_ratio(request.preset, given_ratio if request.ratio is None else request.ratio)
    checkpoint = _paper_checkpoint(given, nominal, untrained=request.untrained) if nominal else shipped_checkpoint(LINK)
    checkpoint = Checkpoint(checkpoint.tensors | given.tensors, checkpoint.recipes | given.recipes)
    layout = Preset(nominal)
    manifest = CodecManifest(
        preset="paper" if nominal else "edge",
        weights_id=weights_id(checkpoint.split([CONCEALER])[0].tensors),
        paper_ratio=nominal,
        untrained=checkpoint.recipes.get(PAPER, {}).get("untrained", False),
        has_concealer=CONCEALER in layout.stages,
    )

    def samples(runners: dict[str, Runner]) -> list[Tensors]:
        return [sample_tensors(layout, runners, 1, *SMALLEST_SIZE), sample_tensors(layout, runners, 2, 152, 88)]

    networks = _modules(checkpoint, manifest)
    tables = {name: table.numpy() for name, table in sorted(checkpoint.part("entropy").items())}
    return PartSource(manifest, checkpoint, networks, samples, {ENTROPY_TABLES: array_bytes(tables)} if tables else {})


def _modules(checkpoint: Checkpoint, manifest: CodecManifest) -> dict[str, nn.Module]:
    return stage_modules(checkpoint.tensors, Preset.of(manifest).paper_factors)


def _paper_checkpoint(given: Checkpoint, ratio: int, *, untrained: bool) -> Checkpoint:
    """With `untrained`, seeded random networks for those that `given` lacks."""
    base = Checkpoint()
    if recipe := given.recipes.get(PAPER):
        if recipe["ratio"] != ratio:
            raise CheckpointError(f"These weights are for --ratio {recipe['ratio']}, and not {ratio}.")
        return base
    tensors = given.part(PAPER)
    networks = {name.partition(".")[0] for name in tensors}
    if networks == {"spynet"} and not untrained:
        untrained = True
        _log.warning("Only SpyNet was given. The other networks get random weights, which serve only for timing.")
    if not (untrained or networks):
        raise CheckpointError(
            "The paper's weights were never released. Give --weights from `semlink train codec --preset paper` or a "
            "plain state dict, or --untrained for random ones, which serve only for timing."
        )
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        own = PaperCodec(*PAPER_SHRINK[ratio]).state_dict()
    expected = {name: each for name, each in own.items() if not untrained or name.partition(".")[0] in networks}
    if faults := mismatch(expected, tensors):
        raise CheckpointError(f"These --weights do not fit the paper's networks at --ratio {ratio}. {faults}")
    base.tensors |= {f"{PAPER}.{name}": each for name, each in own.items()}
    base.recipes[PAPER] = {"ratio": ratio, "untrained": len(expected) < len(own)}
    return base


EXPORTER = Exporter((), _source, _modules, options=["ratio"], ids={"weights_id": lambda stage: stage != CONCEALER})

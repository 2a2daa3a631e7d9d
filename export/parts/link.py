"""The stereo link's networks, ready for export."""

import torch
from torch import nn

from ...engines.backends.cpu.backend import OnnxRunner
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

_OUTSIDE_THE_CODEC = ("detector", CONCEALER)


def _source(given: Checkpoint, request: Request) -> PartSource:
    """The shipped networks, replaced by any in `given`."""
    from ..importers.yolo import import_yolo  # The PyTorch backend has no use for the slow imports behind it.

    given_ratio = given.recipes.get(PAPER, {}).get("ratio")
    nominal = checked_ratio(request.preset, given_ratio if request.ratio is None else request.ratio)
    yolo, checkpoint = import_yolo(request.detector) if request.detector else None, shipped_checkpoint(LINK)
    if nominal:
        checkpoint = _paper_checkpoint(checkpoint, given, nominal, untrained=request.untrained)
    checkpoint = Checkpoint(checkpoint.tensors | given.tensors, checkpoint.recipes | given.recipes)
    layout = Preset(nominal, yolo.layout if yolo else None)
    manifest = CodecManifest(
        preset="paper" if nominal else "edge",
        weights_id=weights_id(checkpoint.split(_OUTSIDE_THE_CODEC)[0].tensors),
        paper_ratio=nominal,
        untrained=checkpoint.recipes.get(PAPER, {}).get("untrained", False),
        yolo=layout.yolo,
        has_concealer=CONCEALER in layout.stages,
    )

    def samples(runners: dict[str, Runner]) -> list[Tensors]:
        if yolo:
            runners["detector"] = OnnxRunner(yolo.layout.stage, "fp32", yolo.reference_graph)
        return [sample_tensors(layout, runners, 1, *SMALLEST_SIZE), sample_tensors(layout, runners, 2, 152, 88)]

    networks = _modules(checkpoint, manifest) | ({"detector": yolo.graph} if yolo else {})
    tables = {name: table.numpy() for name, table in sorted(checkpoint.part("entropy").items())}
    return PartSource(manifest, checkpoint, networks, samples, {ENTROPY_TABLES: array_bytes(tables)} if tables else {})


def _modules(checkpoint: Checkpoint, manifest: CodecManifest) -> dict[str, nn.Module]:
    modules = stage_modules(checkpoint.tensors, Preset.of(manifest).paper_factors)
    return {name: module for name, module in modules.items() if not (name == "detector" and manifest.yolo)}


def _paper_checkpoint(shipped: Checkpoint, given: Checkpoint, ratio: int, *, untrained: bool) -> Checkpoint:
    """The shipped detector, and with `untrained`, seeded random networks for those that `given` lacks."""
    base = Checkpoint({f"detector.{name}": tensor for name, tensor in shipped.part("detector").items()})
    base.recipes["detector"] = shipped.recipes.get("detector")
    if recipe := given.recipes.get(PAPER):
        if recipe["ratio"] != ratio:
            raise CheckpointError(f"These weights are for --ratio {recipe['ratio']}, and not {ratio}.")
        return base
    tensors = given.part(PAPER)
    networks = {name.partition(".")[0] for name in tensors}
    if not untrained and networks <= {"spynet"}:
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


EXPORTER = Exporter(
    (),
    _source,
    _modules,
    options=("ratio", "detector"),
    ids={"weights_id": lambda stage: stage not in _OUTSIDE_THE_CODEC},
)

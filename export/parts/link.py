"""The stereo link's networks, ready for export."""

from pathlib import Path

import torch
from torch import nn

from ...engines.backends.cpu.backend import OnnxRunner
from ...engines.bundle.bundle import CHECKPOINT, ENTROPY_TABLES, SHIPPED_BUNDLE, Manifest, array_bytes
from ...engines.parts.link import CONCEALER, PAPER_SHRINK, SMALLEST_SIZE, Preset, paper_ratio
from ...engines.runner import Runner
from ...models.checkpoint import PAPER, Checkpoint, CheckpointError, read_checkpoints
from ...models.loading import stage_modules
from ...models.paper.networks import PaperCodec
from ..importers.yolo import import_yolo
from ..part_files import PartSource, weights_id
from ..samples import sample_tensors
from ..torch_backend import TorchRunner


def link_source(
    given: Checkpoint, preset: str, *, ratio: int | None, untrained: bool, detector: Path | None
) -> PartSource:
    """The shipped networks, replaced by any in `given`."""
    yolo = import_yolo(detector) if detector else None
    checkpoint = read_checkpoints([SHIPPED_BUNDLE / CHECKPOINT])
    nominal = paper_ratio(preset, ratio or given.recipes.get(PAPER, {}).get("ratio"))
    if nominal:
        checkpoint = _paper_checkpoint(checkpoint, given, nominal, untrained=untrained)
    checkpoint = Checkpoint(checkpoint.tensors | given.tensors, checkpoint.recipes | given.recipes)
    layout = Preset(nominal, yolo.layout if yolo else None)
    modules = stage_modules(checkpoint.tensors, layout.paper_factors)
    manifest = Manifest(
        preset="paper" if nominal else "edge",
        weights_id=weights_id(checkpoint.split(("detector", CONCEALER))[0].tensors),
        paper_ratio=nominal,
        untrained=checkpoint.recipes.get(PAPER, {}).get("untrained", False),
        yolo=layout.yolo,
        has_concealer=CONCEALER in layout.stages,
    )
    networks: dict[str, nn.Module | bytes] = {**modules}
    runners: dict[str, Runner] = {name: TorchRunner(stage, modules[name]) for name, stage in layout.stages.items()}
    if yolo:
        networks["detector"] = yolo.graph
        runners["detector"] = OnnxRunner(yolo.layout.stage, "fp32", yolo.reference_graph)
    tables = {name: table.numpy() for name, table in sorted(checkpoint.part("entropy").items())}
    return PartSource(
        manifest,
        checkpoint,
        layout.stages,
        networks,
        lambda: [sample_tensors(layout, runners, 1, *SMALLEST_SIZE), sample_tensors(layout, runners, 2, 152, 88)],
        {ENTROPY_TABLES: array_bytes(tables)} if tables else {},
    )


def _paper_checkpoint(shipped: Checkpoint, given: Checkpoint, ratio: int, *, untrained: bool) -> Checkpoint:
    """The shipped detector, and where `given` has no codec, a seeded random one."""
    base = Checkpoint({f"detector.{name}": tensor for name, tensor in shipped.part("detector").items()})
    base.recipes["detector"] = shipped.recipes.get("detector")
    if recipe := given.recipes.get(PAPER):
        if recipe["ratio"] != ratio:
            raise CheckpointError(f"These weights are for --ratio {recipe['ratio']}, and not {ratio}.")
        return base
    if not untrained:
        raise CheckpointError(
            "The paper's weights were never released. Give --weights from `semlink train codec --preset paper`, "
            "or --untrained for random ones, which serve only for timing."
        )
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        codec = PaperCodec(*PAPER_SHRINK[ratio])
    base.tensors |= codec.state_dict(prefix=f"{PAPER}.")
    base.recipes[PAPER] = {"ratio": ratio, "untrained": True}
    return base

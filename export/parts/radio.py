"""The channel codec's networks, ready for export."""

import torch

from ...engines.bundle.bundle import CHECKPOINT, LEVELS_TABLE, Manifest, array_bytes
from ...engines.bundle.radio_bundle import SHIPPED_RADIO, RadioManifest
from ...engines.parts.link import EDGE_RADIO_STAGES, PAPER_RADIO_STAGES
from ...models.checkpoint import PAPER, RADIO_PREFIXES, Checkpoint, CheckpointError, read_checkpoints
from ...models.loading import radio_modules
from ...models.radio import PaperRadio, fingerprint
from ..part_files import PartSource, weights_id
from ..samples import radio_sample_tensors
from ..torch_backend import TorchRunner


def radio_source(given: Checkpoint, link: Manifest, link_weights: Checkpoint, *, untrained: bool) -> PartSource:
    """The networks in `given`, or else the shipped ones, for this link."""
    is_paper, prefix = link.preset == PAPER, RADIO_PREFIXES[link.preset]
    checkpoint = given if given.tensors else _random_paper(untrained) if is_paper else _shipped()
    modules = radio_modules(checkpoint.tensors, link.preset)
    if not is_paper and not suits(link_weights, checkpoint):
        raise CheckpointError(
            "This channel codec was trained for another codec. Give --weights from "
            "`semlink train channel --init CODEC`, with the same CODEC."
        )
    manifest = RadioManifest(
        preset=link.preset,
        paper_ratio=link.paper_ratio,
        weights_id=weights_id({**checkpoint.tensors, link.weights_id: torch.empty(0)}),
        link_id=link.weights_id,
        untrained=link.untrained or checkpoint.recipes.get(prefix, {}).get("untrained", False),
    )
    stages = PAPER_RADIO_STAGES if is_paper else EDGE_RADIO_STAGES
    runners = {name: TorchRunner(stage, modules[name]) for name, stage in stages.items()}
    return PartSource(
        manifest,
        checkpoint,
        stages,
        modules,
        lambda: [radio_sample_tensors(runners, 2, 64, 64), radio_sample_tensors(runners, 4, 152, 88)],
        {} if is_paper else {LEVELS_TABLE: array_bytes({"levels": checkpoint.part(prefix)["levels"].numpy()})},
    )


def suits(link_weights: Checkpoint, radio: Checkpoint | None = None) -> bool:
    """Whether a channel codec of `edge`, by default the shipped one, learned on this link's latents."""
    learned_on = (radio or _shipped()).part(RADIO_PREFIXES["edge"])["fingerprint"]
    return torch.equal(learned_on, fingerprint(link_weights.part("transform")["basis"]))


def _shipped() -> Checkpoint:
    return read_checkpoints([SHIPPED_RADIO / CHECKPOINT])


def _random_paper(untrained: bool) -> Checkpoint:
    if not untrained:
        raise CheckpointError(
            "The paper's channel codec was never released. Give --weights from "
            "`semlink train channel --preset paper`, or --untrained for random ones, which serve only for timing."
        )
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        radio, prefix = PaperRadio(), RADIO_PREFIXES[PAPER]
    return Checkpoint(dict(radio.state_dict(prefix=f"{prefix}.")), {prefix: {"untrained": True}})

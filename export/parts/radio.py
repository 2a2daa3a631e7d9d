"""The channel codec's networks, ready for export."""

import logging

import torch

from ...common.errors import SemlinkError
from ...engines.bundle.bundle import CHECKPOINT, Bundle, array_bytes
from ...engines.parts.link import LINK
from ...engines.parts.part import Manifest
from ...engines.parts.radio import LEVELS_TABLE, RADIO, RadioManifest
from ...models.checkpoint import PAPER, RADIO_PREFIXES, Checkpoint, CheckpointError, read_checkpoints
from ...models.loading import radio_modules
from ...models.radio import PaperRadio, fingerprint
from ..exporter import Exporter, PartSource, Request, shipped_checkpoint, weights_id
from ..samples import radio_sample_tensors

_log = logging.getLogger(__name__)


def _source(given: Checkpoint, request: Request) -> PartSource | None:
    """The networks in `given`, or else the shipped ones, for the link beside them."""
    link, link_weights = _link(request)
    is_paper, prefix = link.preset == PAPER, RADIO_PREFIXES[link.preset]
    checkpoint = given if given.tensors else _random_paper(request.untrained) if is_paper else shipped_checkpoint(RADIO)
    modules, tensors = radio_modules(checkpoint.tensors, link.preset), checkpoint.part(prefix)
    if not is_paper and not _suits(tensors["fingerprint"], link, link_weights):
        if not (request.part or given.tensors):
            _log.warning("The shipped channel codec is left out: this codec needs its own, from `train channel`.")
            return None
        raise CheckpointError(
            "This channel codec was trained for another codec. Give --weights from "
            "`semlink train channel --init CODEC`, with the same CODEC."
        )
    manifest = RadioManifest(
        **link.model_dump(include={"preset", "paper_ratio"}),
        weights_id=weights_id({**checkpoint.tensors, link.weights_id: torch.empty(0)}),
        link_id=link.weights_id,
        untrained=link.untrained or checkpoint.recipes.get(prefix, {}).get("untrained", False),
    )
    return PartSource(
        manifest,
        checkpoint,
        modules,
        lambda runners: [radio_sample_tensors(runners, 2, 64, 64), radio_sample_tensors(runners, 4, 152, 88)],
        {} if is_paper else {LEVELS_TABLE: array_bytes({"levels": tensors["levels"].numpy()})},
    )


def _suits(learned_on: torch.Tensor, link: Manifest, link_weights: Checkpoint) -> bool:
    """Whether a channel codec of `edge` learned on this link's latents."""
    has_our_transform = {"analysis", "synthesis"}.isdisjoint(link.user_stages)
    return has_our_transform and torch.equal(learned_on, fingerprint(link_weights.part("transform")["basis"]))


def _link(request: Request) -> tuple[Manifest, Checkpoint]:
    """The one that is being exported, or else the one to which a channel codec is added."""
    if source := request.sources.get(LINK.name):
        return source.manifest, source.checkpoint
    link, out = Bundle.open(request.out), request.out
    if link.manifest.preset != request.preset:
        raise SemlinkError(f"{out} has the {link.manifest.preset} preset. Add --preset {link.manifest.preset}.")
    held, given = read_checkpoints([link.checked_path(CHECKPOINT)], request.preset), request.given[LINK.name]
    if not all(name in held.tensors and torch.equal(held.tensors[name], each) for name, each in given.tensors.items()):
        raise SemlinkError(f"These --weights hold another codec than {out}. Leave --part out, and name a new folder.")
    return link.manifest, held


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


EXPORTER = Exporter(
    RADIO_PREFIXES.values(), _source, lambda checkpoint, manifest: radio_modules(checkpoint.tensors, manifest.preset)
)

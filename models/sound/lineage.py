"""Which frozen weights a network was trained on top of. With any others, it would make only noise."""

import hashlib
from collections.abc import Iterable, Mapping

from torch import Tensor

from ..checkpoint import Checkpoint, CheckpointError


def fingerprints(tensors: Mapping[str, Tensor], prefix: str, stages: Iterable[str]) -> dict[str, str]:
    """They are the same whether the weights are stored in half precision or widened."""
    digests = {stage: hashlib.sha256() for stage in stages}
    for name in sorted(tensors):
        found_prefix, stage, _ = [*name.split(".", 2), "", ""][:3]
        if found_prefix == prefix and stage in digests:
            digests[stage].update(tensors[name].float().contiguous().numpy().tobytes())
    return {stage: digest.hexdigest()[:8] for stage, digest in digests.items()}


def check_lineage(checkpoint: Checkpoint) -> None:
    for name, recipe in checkpoint.recipes.items():
        prefix, _, network = name.partition(".")
        built_on = (recipe or {}).get("built_on", {})
        for stage, found in fingerprints(checkpoint.tensors, prefix, built_on).items():
            if found != built_on[stage]:
                raise CheckpointError(
                    f"The {network} was trained on top of another {stage} than this one. Give --weights the "
                    f"checkpoints that it was trained with, or run `semlink train {network}` with these as --init."
                )

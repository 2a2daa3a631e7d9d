"""One sound preset's networks, each called with the tensors of the stage of its name, and how they belong together."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping

from torch import Tensor, nn

from ..checkpoint import Checkpoint, CheckpointError


class AlignmentClassifier(nn.Module, ABC):
    """Says whether noisy latents keep time with a video."""

    @abstractmethod
    def logit(self, latents: Tensor, time: Tensor, video_features: Tensor) -> Tensor:
        """One for each item of the batch."""

    @abstractmethod
    def gradient(self, latents: Tensor, time: Tensor, video_features: Tensor) -> Tensor:
        """That of log P with respect to the latents, from forward operations alone, so that it can be exported."""

    def forward(self, latents: Tensor, time: Tensor, video_features: Tensor) -> Tensor:
        return self.logit(latents, time, video_features).sigmoid()


class AlignmentGradient(nn.Module):
    def __init__(self, classifier: AlignmentClassifier) -> None:
        super().__init__()
        self.classifier = classifier

    def forward(self, latents: Tensor, time: Tensor, video_features: Tensor) -> Tensor:
        return self.classifier.gradient(latents, time, video_features)


class SoundNetworks(nn.ModuleDict):
    """By stage name. The alignment classifier serves two stages."""

    def stages(self) -> dict[str, nn.Module]:
        classifier = self["alignment"]
        assert isinstance(classifier, AlignmentClassifier)
        return {**dict(self.items()), "alignment_gradient": AlignmentGradient(classifier).eval()}


def fingerprints(tensors: Mapping[str, Tensor], prefix: str, stages: Iterable[str]) -> dict[str, str]:
    """They are the same whether the weights are stored in half precision or widened."""
    digests = {stage: hashlib.sha256() for stage in stages}
    for name in sorted(tensors):
        found_prefix, stage, _ = [*name.split(".", 2), "", ""][:3]
        if found_prefix == prefix and stage in digests:
            digests[stage].update(tensors[name].float().contiguous().numpy().tobytes())
    return {stage: digest.hexdigest()[:8] for stage, digest in digests.items()}


def check_lineage(checkpoint: Checkpoint) -> None:
    """On top of any other frozen weights than it was trained with, a network would make only noise."""
    for name, recipe in checkpoint.recipes.items():
        prefix, _, network = name.partition(".")
        built_on = (recipe or {}).get("built_on", {})
        for stage, found in fingerprints(checkpoint.tensors, prefix, built_on).items():
            if found != built_on[stage]:
                raise CheckpointError(
                    f"The {network} was trained on top of another {stage} than this one. Give --weights the "
                    f"checkpoints that it was trained with, or run `semlink train {network}` with these as --init."
                )

"""The networks of one sound preset. Each is called with the tensors of the stage of its name."""

from abc import ABC, abstractmethod

from torch import Tensor, nn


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

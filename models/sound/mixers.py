"""Making the UNet's context from video and text features."""

from typing import Literal

import torch
from torch import Tensor, nn

MixerName = Literal["concat", "average"]
SEMANTIC_WEIGHT, TEMPORAL_WEIGHT = 0.25, 1.0
"""The paper's lambda and mu, which it leaves to experiment. They weigh CVALP's loss, and the average."""
POSITIONS = 40


class Mixer(nn.Module):
    """Equations 6 and 7. With `positions`, it adds a code for each frame's place, which cross-attention needs."""

    def __init__(self, name: MixerName, feature_width: int, context_width: int, positions: int = 0) -> None:
        super().__init__()
        self._gain = feature_width**0.5
        self.halves = nn.ModuleList(nn.Linear(feature_width, feature_width // 2) for _ in range(2 * (name == "concat")))
        self.positions = nn.Parameter(0.3 * torch.randn(positions, feature_width)) if positions else None
        self.projection = nn.Sequential(
            nn.Linear(feature_width, 2 * context_width), nn.SiLU(), nn.Linear(2 * context_width, context_width)
        )

    def forward(self, video_features: Tensor, text_features: Tensor) -> Tensor:
        video, text = self._gain * video_features, self._gain * text_features[:, None]
        if self.halves:
            video = self.halves[0](video)
            mixed = torch.cat([video, self.halves[1](text).expand_as(video)], 2)
        else:
            video_weight = SEMANTIC_WEIGHT + TEMPORAL_WEIGHT
            mixed = (text + video_weight * video) / (1 + video_weight)
        return self.projection(mixed if self.positions is None else mixed + self.positions[: mixed.shape[1]])


class Embedder(nn.Module):
    """Diff-Foley's, which has video features alone."""

    def __init__(self, feature_width: int, context_width: int) -> None:
        super().__init__()
        self.projection = nn.Linear(feature_width, context_width)
        # About as large as the projection of a feature of unit length, so that neither drowns the other.
        self.positions = nn.Parameter(torch.randn(POSITIONS, context_width) / feature_width**0.5)

    def forward(self, video_features: Tensor) -> Tensor:
        return self.projection(video_features) + self.positions[: video_features.shape[1]]

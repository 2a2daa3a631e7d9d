"""Diff-Foley's embedder, which makes a context for cross-attention from video features alone."""

import torch
from torch import Tensor, nn

POSITIONS = 40


class Embedder(nn.Module):
    def __init__(self, feature_width: int, context_width: int) -> None:
        super().__init__()
        self.projection = nn.Linear(feature_width, context_width)
        # About as large as the projection of a feature of unit length, so that neither drowns the other.
        self.positions = nn.Parameter(torch.randn(POSITIONS, context_width) / feature_width**0.5)

    def forward(self, video_features: Tensor) -> Tensor:
        return self.projection(video_features) + self.positions[: video_features.shape[1]]

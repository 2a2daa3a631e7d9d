"""CVALP's audio encoder: CNN14 of PANNs, as Diff-Foley changed it to give one vector for every 16 mel frames."""

import itertools

from torch import Tensor, nn
from torch.nn import functional

from ...edge.vae import MEL_BANDS
from ...layers import unit_length

_WIDTHS = (1, 64, 128, 256, 512, 1024, 2048)
_POOLS = ((2, 2),) * 4 + ((1, 2), None)
"""Frames by bands."""


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, pool: tuple[int, int] | None) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs)
        self.pool = nn.AvgPool2d(pool) if pool else nn.Identity()

    def forward(self, maps: Tensor) -> Tensor:
        return self.pool(self.bn2(self.conv2(self.bn1(self.conv1(maps)).relu())).relu())


class Cnn14(nn.Module):
    def __init__(self, feature_width: int) -> None:
        super().__init__()
        self.band_norm = nn.BatchNorm1d(MEL_BANDS)
        self.blocks = nn.Sequential(
            *(_Block(*widths, pool) for widths, pool in zip(itertools.pairwise(_WIDTHS), _POOLS, strict=True))
        )
        self.hidden, self.projection = nn.Linear(_WIDTHS[-1], _WIDTHS[-1]), nn.Linear(_WIDTHS[-1], feature_width)

    def forward(self, mel: Tensor) -> Tensor:
        steps = self.blocks(self.band_norm(mel.transpose(1, 2)).transpose(1, 2)[:, None]).mean(3)
        pooled = functional.max_pool1d(steps, 3, 1, 1) + functional.avg_pool1d(steps, 3, 1, 1)
        # Diff-Foley's weights were trained with this one layer applied twice.
        hidden = self.hidden(self.hidden(pooled.transpose(1, 2)).relu()).relu()
        return unit_length(self.projection(hidden))

"""CVALP's three encoders at the size of `edge`."""

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..layers import TimeConv, unit_length

VOCABULARY_WORDS = 16_384
_LUMA = (0.299, 0.587, 0.114)
_GRAIN_LEVELS = 6.0
"""A change of about so many grey levels counts half as much as the largest."""


def _conv(inputs: int, outputs: int, kernel: tuple[int, int] = (3, 3), stride: int = 1) -> nn.Sequential:
    padding = (kernel[0] // 2, kernel[1] // 2)
    return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, stride, padding, bias=False), nn.BatchNorm2d(outputs))


class _SlowBlock(nn.Module):
    """As in SlowOnly's later stages: a convolution over time, then one over space. Time is never strided."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.over_time, self.over_space = _conv(width, width, (3, 1)), _conv(width, width)

    def forward(self, maps: Tensor, clips: int) -> Tensor:
        _, width, rows, columns = maps.shape
        by_clip = maps.permute(0, 2, 3, 1).reshape(clips, -1, rows * columns, width).permute(0, 3, 1, 2)
        mixed = self.over_time(by_clip).relu().permute(0, 2, 3, 1).reshape(-1, rows, columns, width)
        return (maps + self.over_space(mixed.permute(0, 3, 1, 2))).relu()


class VideoEncoder(nn.Module):
    """It sees only how frames change, since a few dozen scenes are too few to learn their looks from.

    A frame's features depend on five frames on either side.
    """

    def __init__(self, feature_width: int) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            _conv(4, 16, stride=2), nn.ReLU(), _conv(16, 32, stride=2), nn.ReLU(), _conv(32, 40, stride=2), nn.ReLU()
        )
        self.early, self.down, self.late = _SlowBlock(40), _conv(40, 64, stride=2), _SlowBlock(64)
        self.head = nn.Sequential(TimeConv(128, 96), nn.SiLU(), TimeConv(96, feature_width))

    def forward(self, frames: Tensor) -> Tensor:
        clips = frames.shape[0]
        # By whole rows, since ONNX Runtime would otherwise scale three values at a time.
        luma = torch.tensor(_LUMA * frames.shape[3], device=frames.device)
        grey = (frames.float().flatten(3) * luma).unflatten(3, (-1, 3)).sum(4)
        padded = torch.cat([grey[:, :1], grey, grey[:, -1:]], 1)
        change = padded[:, 1:] - padded[:, :-1]
        change = change / (change.abs() + _GRAIN_LEVELS)
        before, after = change[:, :-1], change[:, 1:]
        maps = torch.stack([before, after, before.abs(), after.abs()], 4).flatten(0, 1).permute(0, 3, 1, 2)
        maps = self.late(self.down(self.early(self.stem(maps), clips)).relu(), clips)
        pooled = torch.cat([maps.amax((2, 3)), maps.mean((2, 3))], 1)
        return unit_length(self.head(pooled.reshape(clips, -1, 128)))


class AudioEncoder(nn.Module):
    """CNN14's blocks, four of them and narrow, with one vector for every four mel frames."""

    def __init__(self, feature_width: int) -> None:
        super().__init__()
        layers: list[nn.Module] = [nn.AvgPool2d((2, 2))]
        for (inputs, outputs), pooled_frames in zip(itertools.pairwise((1, 8, 16, 32, 48)), (2, 1, 1, 1), strict=True):
            layers += [_conv(inputs, outputs), nn.ReLU(), _conv(outputs, outputs, (1, 3)), nn.ReLU()]
            layers.append(nn.AvgPool2d((pooled_frames, 2)))
        self.blocks = nn.Sequential(*layers)
        self.head = nn.Sequential(nn.Linear(48 * 4, 128), nn.ReLU(), nn.Linear(128, feature_width))

    def forward(self, mel: Tensor) -> Tensor:
        return unit_length(self.head(self.blocks(4 * mel[:, None] - 1.5).permute(0, 2, 3, 1).flatten(2)))


class WordTable(nn.Module):
    """Flan-T5 distilled to one row a word: its meaning, then the logarithm of its weight in a prompt."""

    keys: Tensor
    """The CRC-32 of each row's word, in rising order. The rows that are left over have -1."""

    def __init__(self, feature_width: int) -> None:
        super().__init__()
        self.register_buffer("keys", torch.full((VOCABULARY_WORDS,), -1))
        self.table = nn.Parameter(torch.randn(VOCABULARY_WORDS, feature_width + 1))

    def forward(self, tokens: Tensor, token_mask: Tensor) -> Tensor:
        return pooled_words(functional.embedding(tokens, self.table), token_mask)


def pooled_words(rows: Tensor, token_mask: Tensor) -> Tensor:
    weights = (rows[..., -1] + 100 * (token_mask - 1)).softmax(1) * token_mask
    return unit_length((weights[..., None] * rows[..., :-1]).sum(1))

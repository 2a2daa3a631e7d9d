"""Building blocks that stay fast as INT8 on both ONNX Runtime and TensorRT: plain convolutions and ReLU."""

from collections.abc import Iterable
from typing import TypeVar

import torch
from torch import Tensor, nn

_Layer = TypeVar("_Layer", nn.Linear, nn.Conv2d)


def conv(inputs: int, outputs: int, kernel: int = 3, *, stride: int = 1, dilation: int = 1) -> nn.Conv2d:
    """A convolution that keeps the size, or divides it exactly by its stride."""
    padding = 0 if kernel == stride else dilation * (kernel // 2)
    return nn.Conv2d(inputs, outputs, kernel, stride, padding, dilation)


def zeroed(layer: _Layer) -> _Layer:
    """An output layer that starts at zero, so that an untrained network or branch changes nothing."""
    for weight in layer.parameters():
        nn.init.zeros_(weight)
    return layer


def with_relus(layers: Iterable[nn.Module]) -> list[nn.Module]:
    return [part for layer in layers for part in (layer, nn.ReLU())]


class Residual(nn.Sequential):
    def forward(self, features: Tensor) -> Tensor:
        return features + super().forward(features)


def residual_block(channels: int) -> Residual:
    return Residual(conv(channels, channels), nn.ReLU(), conv(channels, channels))


def channels_first(features: Tensor) -> Tensor:
    return features.permute(0, 3, 1, 2)


def channels_last(features: Tensor) -> Tensor:
    return features.permute(0, 2, 3, 1)


def tiles(values: Tensor, side: int, channels: int) -> Tensor:
    """[N, H, W, channels] to [N, H/side, W/side, side * side * channels]."""
    count, rows, columns = values.shape[0], values.shape[1] // side, values.shape[2] // side
    split = values.reshape(count, rows, side, columns, side * channels)
    return split.transpose(2, 3).reshape(count, rows, columns, side * side * channels)


def untiled(values: Tensor, side: int, channels: int, like: Tensor) -> Tensor:
    """The inverse of `tiles`. Sizes are read from `like`, a stage input on the same grid, which costs a graph least."""
    count, rows, columns = like.shape[:3]
    split = values.reshape(count, rows, columns, side, side * channels)
    return split.transpose(2, 3).reshape(count, rows * side, columns * side, channels)


def other_view(views: Tensor) -> Tensor:
    """Swap each left view with its right one in a batch ordered left, right, left, right."""
    index = torch.arange(views.shape[0], device=views.device)
    return views[index + 1 - 2 * (index % 2)]

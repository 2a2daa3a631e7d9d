"""Layers that give, with their result, the way back: from a gradient at their output to that at their input.

The way back is made of forward operations, so it traces into an ONNX graph, which autograd does not.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

PullBack = Callable[[Tensor], Tensor]
Step = Callable[[Tensor], tuple[Tensor, PullBack]]


def chain(*steps: Step) -> Step:
    def run(inputs: Tensor) -> tuple[Tensor, PullBack]:
        pull_backs = []
        for step in steps:
            inputs, back = step(inputs)
            pull_backs.append(back)

        def pull_back(gradient: Tensor) -> Tensor:
            for back in reversed(pull_backs):
                gradient = back(gradient)
            return gradient

        return inputs, pull_back

    return run


def residual(branch: Step, shortcut: Step | None = None) -> Step:
    def run(inputs: Tensor) -> tuple[Tensor, PullBack]:
        (changed, branch_back), (kept, shortcut_back) = branch(inputs), (shortcut or chain())(inputs)
        return changed + kept, lambda gradient: branch_back(gradient) + shortcut_back(gradient)

    return run


def plus(offset: Tensor) -> Step:
    return lambda inputs: (inputs + offset, lambda gradient: gradient)


def silu(inputs: Tensor) -> tuple[Tensor, PullBack]:
    gate = inputs.sigmoid()
    outputs = inputs * gate
    return outputs, lambda gradient: gradient * (gate + outputs * (1 - gate))


def geglu(inputs: Tensor) -> tuple[Tensor, PullBack]:
    """The first half of the channels, times the exact GELU of the second."""
    width = int(inputs.shape[2]) // 2
    values, gates = inputs.split([width, width], 2)
    share = 0.5 + 0.5 * (gates * math.sqrt(0.5)).erf()
    opening = gates * share

    def pull_back(gradient: Tensor) -> Tensor:
        slope = share + gates * (-0.5 * gates * gates).exp() / math.sqrt(2 * math.pi)
        return torch.cat([gradient * opening, gradient * values * slope], 2)

    return values * opening, pull_back


def attend(queries: Tensor, keys: Tensor, values: Tensor) -> tuple[Tensor, Callable[[Tensor], tuple[Tensor, ...]]]:
    """Softmax attention with no scale. The way back gives the gradients at the queries, keys and values."""
    weights = (queries @ keys.transpose(2, 3)).softmax(3)
    outputs = weights @ values

    def pull_back(gradient: Tensor) -> tuple[Tensor, ...]:
        at_scores = weights * (gradient @ values.transpose(2, 3) - (gradient * outputs).sum(3, keepdim=True))
        return at_scores @ keys, at_scores.transpose(2, 3) @ queries, weights.transpose(2, 3) @ gradient

    return outputs, pull_back


class Linear(nn.Linear):
    def step(self, inputs: Tensor) -> tuple[Tensor, PullBack]:
        return self(inputs), lambda gradient: gradient @ self.weight


class Conv(nn.Conv2d):
    """With a stride, the way back needs rows and columns that it divides."""

    def __init__(self, inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> None:
        super().__init__(inputs, outputs, kernel, stride, kernel // 2)

    def step(self, inputs: Tensor) -> tuple[Tensor, PullBack]:
        return self(inputs), self._pull_back

    def _pull_back(self, gradient: Tensor) -> Tensor:
        stride, padding = self.stride[0], self.kernel_size[0] // 2
        if stride > 1:
            return functional.conv_transpose2d(gradient, self.weight, None, stride, padding, stride - 1)
        return functional.conv2d(gradient, self.weight.transpose(0, 1).flip(2, 3), padding=padding)


class GroupNorm(nn.GroupNorm):
    def step(self, maps: Tensor) -> tuple[Tensor, PullBack]:
        def grouped(tensor: Tensor) -> Tensor:
            return tensor.reshape(maps.shape[0], self.num_groups, -1)

        standard, back = _standardised(grouped(maps), self.eps)
        gain, bias = self.weight[:, None, None], self.bias[:, None, None]
        return standard.reshape_as(maps) * gain + bias, lambda gradient: back(grouped(gradient * gain)).reshape_as(maps)


class LayerNorm(nn.LayerNorm):
    def step(self, tokens: Tensor) -> tuple[Tensor, PullBack]:
        standard, back = _standardised(tokens, self.eps)
        return standard * self.weight + self.bias, lambda gradient: back(gradient * self.weight)


def _standardised(inputs: Tensor, eps: float) -> tuple[Tensor, PullBack]:
    centred = inputs - inputs.mean(2, keepdim=True)
    deviation = ((centred * centred).mean(2, keepdim=True) + eps).sqrt()
    standard = centred / deviation

    def pull_back(gradient: Tensor) -> Tensor:
        along = (gradient * standard).mean(2, keepdim=True)
        return (gradient - gradient.mean(2, keepdim=True) - standard * along) / deviation

    return standard, pull_back

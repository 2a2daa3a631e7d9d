"""Layers over time, on [batch, steps, channels]. Each is made of matrix products, which CPUs do best in INT8."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

MEL_BANDS = 128
_AGENT_EXPONENT, _VALUE_SHARE = -0.15, 0.075
"""AgentSD's settings for a network that was trained with softmax attention."""


def neighbours(steps: Tensor, dilation: int) -> Tensor:
    """Each step's channels, between those of an earlier and a later step."""
    padded = functional.pad(steps, (0, 0, dilation, dilation))
    return torch.cat([padded[:, : -2 * dilation], steps, padded[:, 2 * dilation :]], 2)


class TimeConv(nn.Linear):
    """A convolution with three taps."""

    def __init__(self, inputs: int, outputs: int, dilation: int = 1) -> None:
        super().__init__(3 * inputs, outputs)
        self.dilation = dilation

    def forward(self, steps: Tensor) -> Tensor:
        return super().forward(neighbours(steps, self.dilation))

    def pulled_back(self, gradient: Tensor) -> Tensor:
        """The gradient at its input, from that at its output."""
        taps = self.weight.unflatten(1, (3, -1)).flip(1).transpose(0, 1).flatten(0, 1)
        return neighbours(gradient, self.dilation) @ taps


def refolded(steps: Tensor, channels: int) -> Tensor:
    """Join neighbouring steps into one, or split each into several."""
    return steps.reshape(steps.shape[0], -1, channels)


def level_code(level: Tensor, width: int) -> Tensor:
    """Sines and cosines of a number from 0 to 1: [batch] to [batch, 1, width]."""
    angles = level[:, None, None] * torch.exp(torch.linspace(0, math.log(40), width // 2, device=level.device))
    return torch.cat([angles.sin(), angles.cos()], 2)


def unit_length(features: Tensor) -> Tensor:
    return features * (features.square().sum(-1, keepdim=True) + 1e-6).rsqrt()


def softmax_attention(queries: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
    """Of tensors [batch, heads, tokens, head width]."""
    return (queries * scale @ keys.transpose(-1, -2)).softmax(-1) @ values


def agent_attention(queries: Tensor, keys: Tensor, values: Tensor, agents: Tensor, head_width: int) -> Tensor:
    """A few agents, pooled from the queries, gather from all tokens and hand the result back."""
    gathered = softmax_attention(agents, keys, values, head_width**-0.5)
    return softmax_attention(queries, agents, gathered, head_width**_AGENT_EXPONENT) + _VALUE_SHARE * values

"""The networks of `edge` that see noisy latents: the UNet, and the alignment classifier with its backward pass.

The UNet's context has one frame for each step, so it is added in place. Cross-attention would first have to learn that.
"""

import math
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...layers import zeroed
from ..layers import TimeConv, agent_attention, level_code, refolded, softmax_attention
from ..networks import AlignmentClassifier

_WIDTH, _HEADS = 192, 4
_LEVEL_BLOCKS = (2, 1, 1)
_STEPS_PER_AGENT = 2
_CODE_WIDTH = 32
_SMOOTHING_STEPS = (1, 3, 9)


def cosine_levels(time: Tensor) -> tuple[Tensor, Tensor]:
    """The shares of signal and of noise at each time from 0 to 999, as [batch, 1, 1]."""
    angle = math.pi / 2 * (0.01 + 0.98 / 999 * time[:, None, None])
    return angle.cos(), angle.sin()


def _smoothed(latents: Tensor) -> list[Tensor]:
    """The latents, and their averages over 3, 9, 27 and all steps, scaled so that noise fades only slowly.

    A held tone is such an average. The layers would take far longer to learn it for each channel than to gate it.
    """
    averages = [latents]
    for apart in _SMOOTHING_STEPS:
        padded = functional.pad(averages[-1], (0, 0, apart, apart))
        averages.append(0.45 * (padded[:, : -2 * apart] + averages[-1] + padded[:, 2 * apart :]))
    return [*averages, 3 * latents.mean(1, keepdim=True)]


class _Block(nn.Module):
    def __init__(self, condition_width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(_WIDTH)
        self.first, self.second = TimeConv(_WIDTH, _WIDTH), zeroed(TimeConv(_WIDTH, _WIDTH))
        self.gain, self.shift = nn.Linear(condition_width, _WIDTH), nn.Linear(condition_width, _WIDTH)
        nn.init.ones_(self.gain.bias)

    def forward(self, steps: Tensor, condition: Tensor) -> Tensor:
        hidden = self.first(self.norm(steps)) * self.gain(condition) + self.shift(condition)
        return steps + self.second(functional.silu(hidden))


class _SelfAttention(nn.Module):
    def __init__(self, *, by_agents: bool) -> None:
        super().__init__()
        self._by_agents = by_agents
        self.norm, self.inputs = nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, 3 * _WIDTH)
        self.output = zeroed(nn.Linear(_WIDTH, _WIDTH))

    def forward(self, steps: Tensor) -> Tensor:
        batch, head_width = steps.shape[0], _WIDTH // _HEADS
        projected = self.inputs(self.norm(steps)).reshape(batch, -1, 3 * _HEADS, head_width)
        queries, keys, values = projected.transpose(1, 2).split(_HEADS, 1)
        if self._by_agents:
            agents = functional.avg_pool2d(queries, (_STEPS_PER_AGENT, 1))
            attended = agent_attention(queries, keys, values, agents, head_width)
        else:
            attended = softmax_attention(queries, keys, values, head_width**-0.5)
        return steps + self.output(attended.transpose(1, 2).reshape(batch, -1, _WIDTH))


class UNet(nn.Module):
    """It gives the noise, as Stable Diffusion's does, but its layers learn only what a Wiener filter leaves."""

    variance: Tensor
    """That of each channel of clean latents."""

    def __init__(self, channels: int, context_width: int, *, by_agents: bool = False) -> None:
        super().__init__()
        self._context_width = context_width
        self.register_buffer("variance", torch.ones(channels))
        self.time = nn.Sequential(nn.Linear(_CODE_WIDTH, 128), nn.SiLU(), nn.Linear(128, context_width))
        self.stem = TimeConv(channels, _WIDTH)
        self.down, self.up = (
            nn.ModuleList(nn.ModuleList(_Block(context_width) for _ in range(count)) for count in _LEVEL_BLOCKS)
            for _ in range(2)
        )
        self.halve = nn.ModuleList(nn.Linear(2 * _WIDTH, _WIDTH) for _ in _LEVEL_BLOCKS)
        self.expand = nn.ModuleList(nn.Linear(_WIDTH, 2 * _WIDTH) for _ in _LEVEL_BLOCKS)
        self.attention, self.middle = _SelfAttention(by_agents=by_agents), _Block(context_width)
        self.head = zeroed(nn.Linear(_WIDTH, channels))
        self.passed = zeroed(nn.Linear(context_width, channels))
        self.lasting = zeroed(nn.Linear(channels, _WIDTH))
        self.gate_norm = nn.LayerNorm(_WIDTH)
        self.gates = nn.ModuleList(zeroed(nn.Linear(_WIDTH, channels)) for _ in range(len(_SMOOTHING_STEPS) + 2))

    def forward(self, latents: Tensor, time: Tensor, context: Tensor) -> Tensor:
        signal, noise = cosine_levels(time)
        inverse_spread = (signal.square() * self.variance + noise.square()).rsqrt()
        whitened = latents * inverse_spread
        condition = first_condition = functional.silu(context + self.time(level_code(time / 999, _CODE_WIDTH)))
        smoothed = _smoothed(whitened)
        steps, skips = self.stem(whitened) + self.lasting(smoothed[-2]), []
        for blocks, halve in zip(self.down, self.halve, strict=True):
            for block in cast(nn.ModuleList, blocks):
                steps = block(steps, condition)
            skips.append((steps, condition))
            steps = halve(refolded(steps, 2 * _WIDTH))
            condition = condition.reshape(condition.shape[0], -1, 2, self._context_width).mean(2)
        steps = self.middle(self.attention(steps), condition)
        for level, (skip, condition) in reversed(list(enumerate(skips))):
            steps = skip + refolded(self.expand[level](steps), _WIDTH)
            for block in cast(nn.ModuleList, self.up[level]):
                steps = block(steps, condition)
        residual = self.head(steps) + self.passed(first_condition) * whitened
        steps = self.gate_norm(steps)
        for gate, average in zip(self.gates, smoothed, strict=True):
            residual = residual + gate(steps) * average
        return (noise * whitened + signal * self.variance.sqrt() * residual) * inverse_spread


class Alignment(AlignmentClassifier):
    """The logit is the mean, over the steps, of how well what is heard agrees with what is seen."""

    def __init__(self, channels: int, feature_width: int, width: int = 64, code_width: int = 16) -> None:
        super().__init__()
        self._gain = feature_width**0.5
        self.time = nn.Linear(code_width, width)
        self.first, self.second = TimeConv(channels, width), TimeConv(width, width)
        self.video = nn.Sequential(TimeConv(feature_width, width), nn.SiLU(), nn.Linear(width, width + 1))

    def logit(self, latents: Tensor, time: Tensor, video_features: Tensor) -> Tensor:
        return self._layers(latents, time, video_features)[0]

    def gradient(self, latents: Tensor, time: Tensor, video_features: Tensor) -> Tensor:
        logit, first, second, seen = self._layers(latents, time, video_features)
        steps = torch.ones_like(first[..., :1]).sum(1, keepdim=True)
        at_second = seen * _silu_slope(second)
        at_input = self.first.pulled_back(self.second.pulled_back(at_second) * _silu_slope(first))
        return at_input * ((-logit).sigmoid()[:, None, None] * cosine_levels(time)[0] / steps)

    def _layers(self, latents: Tensor, time: Tensor, video_features: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        # Scaled by the signal's share, the gradient fades as the signal does. A sampler divides by that share.
        first = self.first(latents * cosine_levels(time)[0]) + self.time(level_code(time / 999, self.time.in_features))
        second = self.second(functional.silu(first))
        seen, bias = self.video(self._gain * video_features).split([self.time.out_features, 1], 2)
        return ((functional.silu(second) * seen).sum(2) + bias[..., 0]).mean(1), first, second, seen


def _silu_slope(inputs: Tensor) -> Tensor:
    gate = inputs.sigmoid()
    return gate * (1 + inputs * (1 - gate))

"""Diff-Foley's alignment classifier: the way down and the middle of a small UNet, then one logit.

Each layer gives, with its result, the way back: from a gradient at its output to that at its input. That is made of
forward operations, so it traces into an ONNX graph, which autograd does not.
"""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..mixers import Embedder
from ..networks import AlignmentClassifier
from .stable_diffusion import CHANNELS, picture_from_steps, steps_from_picture

PullBack = Callable[[Tensor], Tensor]
Step = Callable[[Tensor], tuple[Tensor, PullBack]]
_NARROW, _WIDE, _TIME_WIDTH = 128, 256, 512
_HEADS, _GROUPS = 8, 32
_LONGEST_PERIOD = 10_000
_GRADIENT_GAIN = 256.0
"""The way back runs this much larger, since its true values would fall below FP16's range."""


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


class _Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.norm1, self.conv1 = GroupNorm(_GROUPS, inputs), Conv(inputs, outputs)
        self.time_emb_proj = nn.Linear(_TIME_WIDTH, outputs)
        self.norm2, self.conv2 = GroupNorm(_GROUPS, outputs), Conv(outputs, outputs)
        self.conv_shortcut = Conv(inputs, outputs, 1) if inputs != outputs else None

    def forward(self, maps: Tensor, time_code: Tensor) -> tuple[Tensor, PullBack]:
        timed = plus(self.time_emb_proj(time_code)[:, :, None, None])
        branch = chain(self.norm1.step, silu, self.conv1.step, timed, self.norm2.step, silu, self.conv2.step)
        return residual(branch, self.conv_shortcut.step if self.conv_shortcut else None)(maps)


def _by_head(tokens: Tensor) -> Tensor:
    return tokens.reshape(tokens.shape[0], -1, _HEADS, _WIDE // _HEADS).transpose(1, 2)


def _joined(heads: Tensor) -> Tensor:
    return heads.transpose(1, 2).reshape(heads.shape[0], -1, _WIDE)


class _Attention(nn.Module):
    def __init__(self, context_width: int) -> None:
        super().__init__()
        self.to_q, self.to_out = Linear(_WIDE, _WIDE, bias=False), Linear(_WIDE, _WIDE)
        self.to_k, self.to_v = (Linear(context_width, _WIDE, bias=False) for _ in range(2))

    def forward(self, tokens: Tensor, context: Tensor | None = None) -> tuple[Tensor, PullBack]:
        scale, source = (_WIDE // _HEADS) ** -0.5, tokens if context is None else context
        queries, query_back = self.to_q.step(tokens)
        (keys, key_back), (values, value_back) = self.to_k.step(source), self.to_v.step(source)
        heads, attention_back = attend(_by_head(queries * scale), _by_head(keys), _by_head(values))
        outputs, output_back = self.to_out.step(_joined(heads))

        def pull_back(gradient: Tensor) -> Tensor:
            at_queries, at_keys, at_values = map(_joined, attention_back(_by_head(output_back(gradient))))
            at_tokens = query_back(at_queries * scale)
            return at_tokens + key_back(at_keys) + value_back(at_values) if context is None else at_tokens

        return outputs, pull_back


class _Transformer(nn.Module):
    def __init__(self, context_width: int) -> None:
        super().__init__()
        self.norm = GroupNorm(_GROUPS, _WIDE, 1e-6)
        self.proj_in, self.proj_out = Conv(_WIDE, _WIDE, 1), Conv(_WIDE, _WIDE, 1)
        self.norm1, self.norm2, self.norm3 = (LayerNorm(_WIDE) for _ in range(3))
        self.attn1, self.attn2 = _Attention(_WIDE), _Attention(context_width)
        self.widen, self.narrow = Linear(_WIDE, 8 * _WIDE), Linear(4 * _WIDE, _WIDE)

    def forward(self, maps: Tensor, context: Tensor) -> tuple[Tensor, PullBack]:
        def as_tokens(tensor: Tensor) -> Tensor:
            return tensor.flatten(2).transpose(1, 2)

        def as_maps(tensor: Tensor) -> Tensor:
            return tensor.transpose(1, 2).reshape_as(maps)

        branch = chain(
            self.norm.step,
            self.proj_in.step,
            lambda inputs: (as_tokens(inputs), as_maps),
            residual(chain(self.norm1.step, self.attn1)),
            residual(chain(self.norm2.step, partial(self.attn2, context=context))),
            residual(chain(self.norm3.step, self.widen.step, geglu, self.narrow.step)),
            lambda inputs: (as_maps(inputs), as_tokens),
            self.proj_out.step,
        )
        return residual(branch)(maps)


class HalfUNet(AlignmentClassifier):
    """Unless `embedded`, it attends to the bare features, as Diff-Foley's guidance does and its training did not."""

    def __init__(self, feature_width: int, *, embedded: bool) -> None:
        super().__init__()
        self.embedder = Embedder(feature_width, feature_width) if embedded else nn.Identity()
        self.time = nn.Sequential(nn.Linear(_NARROW, _TIME_WIDTH), nn.SiLU(), nn.Linear(_TIME_WIDTH, _TIME_WIDTH))
        self.blocks = nn.ModuleList(
            [
                Conv(CHANNELS, _NARROW),
                _Residual(_NARROW, _NARROW),
                Conv(_NARROW, _NARROW, stride=2),
                _Residual(_NARROW, _WIDE),
                _Transformer(feature_width),
                Conv(_WIDE, _WIDE, stride=2),
                _Residual(_WIDE, _WIDE),
                _Transformer(feature_width),
                _Residual(_WIDE, _WIDE),
                _Transformer(feature_width),
                _Residual(_WIDE, _WIDE),
            ]
        )
        self.norm_out, self.conv_out = GroupNorm(_GROUPS, _WIDE), Conv(_WIDE, _NARROW)
        self.head = nn.Linear(_NARROW, 1)

    def logit(self, latents: Tensor, time: Tensor, video_features: Tensor) -> Tensor:
        return self._logit(self._maps(latents, time, video_features)[0])

    def gradient(self, latents: Tensor, time: Tensor, video_features: Tensor) -> Tensor:
        maps, pull_back = self._maps(latents, time, video_features)
        ones = torch.ones_like(maps[:, :1])
        at_maps = self.head.weight[:, :, None, None] * (ones * _GRADIENT_GAIN / ones.sum((2, 3), keepdim=True))
        at_logit = (-self._logit(maps)).sigmoid() / _GRADIENT_GAIN
        return steps_from_picture(pull_back(at_maps)) * at_logit[:, None, None]

    def _logit(self, maps: Tensor) -> Tensor:
        return self.head(maps.mean((2, 3)))[:, 0]

    def _maps(self, latents: Tensor, time: Tensor, video_features: Tensor) -> tuple[Tensor, PullBack]:
        time_code, context = nn.functional.silu(self.time(_sinusoids(time))), self.embedder(video_features)
        steps: list[Step] = []
        for block in self.blocks:
            if isinstance(block, Conv):
                steps.append(block.step)
            elif isinstance(block, _Residual):
                steps.append(partial(block, time_code=time_code))
            else:
                steps.append(partial(block, context=context))
        return chain(*steps, self.norm_out.step, silu, self.conv_out.step)(picture_from_steps(latents))


def _sinusoids(time: Tensor) -> Tensor:
    count = _NARROW // 2
    exponents = torch.arange(count, dtype=time.dtype, device=time.device)
    angles = time[:, None] * (-math.log(_LONGEST_PERIOD) * exponents / count).exp()
    return torch.cat([angles.cos(), angles.sin()], 1)

"""WaveGrad: from a noisy waveform and its mel, the noise.

The waveform has had its spectral envelope divided out, so it is about as loud as the noise at every time and pitch.
"""

import itertools
from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn import functional

from ..layers import zeroed
from .layers import MEL_BANDS, TimeConv, level_code, refolded


@dataclass(frozen=True)
class WaveGradSize:
    step_samples: int
    """The samples that go in and come out side by side, as the channels of one step."""
    factors: tuple[int, ...]
    """Of each up-block, from the mel's rate. With `step_samples` they multiply to the hop."""
    mel_widths: tuple[int, ...]
    """Before the first up-block, and after each."""
    waveform_widths: tuple[int, ...]
    """At the rate of each up-block's output."""
    dilations: tuple[tuple[int, ...], ...]
    """Of each up-block's convolutions, which go in residual pairs."""


_FULL_DILATIONS = ((1, 2, 1, 2),) * 2 + ((1, 2, 4, 8),) * 3
FULL_SIZE = WaveGradSize(1, (4, 4, 4, 2, 2), (768, 512, 512, 256, 128, 128), (512, 256, 128, 128, 32), _FULL_DILATIONS)
EDGE_SIZE = WaveGradSize(32, (2, 2, 2), (128, 96, 80, 64), (64, 64, 64), ((1, 2), (1, 2), (1, 2, 4, 1)))


def _leaky(steps: Tensor) -> Tensor:
    return functional.leaky_relu(steps, 0.2)


class _DownBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, factor: int) -> None:
        super().__init__()
        self.join = nn.Linear(factor * inputs, outputs)
        self.convs = nn.ModuleList(TimeConv(outputs, outputs, dilation) for dilation in (1, 2))

    def forward(self, steps: Tensor) -> Tensor:
        steps = hidden = self.join(refolded(steps, self.join.in_features))
        for conv in self.convs:
            hidden = conv(_leaky(hidden))
        return steps + hidden


class _UpBlock(nn.Module):
    """The waveform and the noise level steer it through FiLM."""

    def __init__(self, inputs: int, outputs: int, waveform_width: int, factor: int, dilations: tuple[int, ...]) -> None:
        super().__init__()
        self._width = outputs
        self.split, self.level = nn.Linear(inputs, factor * outputs), nn.Linear(16, outputs)
        self.scale, self.shift = nn.Linear(waveform_width, outputs), nn.Linear(waveform_width, outputs)
        self.convs = nn.ModuleList(TimeConv(outputs, outputs, dilation) for dilation in dilations)
        nn.init.ones_(self.scale.bias)

    def forward(self, steps: Tensor, heard: Tensor, code: Tensor) -> Tensor:
        steps = refolded(self.split(steps), self._width) + self.level(code)
        scale, shift = self.scale(heard), self.shift(heard)
        for index in range(0, len(self.convs), 2):
            hidden = self.convs[index](_leaky(steps * scale + shift))
            steps = steps + self.convs[index + 1](_leaky(hidden * scale + shift))
        return steps


class WaveGrad(nn.Module):
    def __init__(self, size: WaveGradSize) -> None:
        super().__init__()
        self._step_samples = size.step_samples
        rising = size.waveform_widths[::-1]
        self.waveform_stem = TimeConv(size.step_samples, rising[0])
        self.mel_stem = TimeConv(MEL_BANDS, size.mel_widths[0])
        self.down = nn.ModuleList(
            _DownBlock(*widths, factor)
            for widths, factor in zip(itertools.pairwise(rising), size.factors[:0:-1], strict=True)
        )
        self.up = nn.ModuleList(
            _UpBlock(*widths, waveform_width, factor, dilations)
            for widths, waveform_width, factor, dilations in zip(
                itertools.pairwise(size.mel_widths), size.waveform_widths, size.factors, size.dilations, strict=True
            )
        )
        self.head = zeroed(TimeConv(size.mel_widths[-1], size.step_samples))

    def forward(self, waveform: Tensor, signal_level: Tensor, mel: Tensor) -> Tensor:
        """`signal_level` is the square root of the signal's share of the power."""
        signal = signal_level[:, None]
        noise = (1 - signal.square()).clamp(min=0).sqrt()
        heard = [self.waveform_stem(refolded(waveform, self._step_samples))]
        for block in self.down:
            heard.append(block(heard[-1]))
        steps, code = self.mel_stem(5 * mel - 2), level_code(noise[:, 0] / 4, 16)
        for block, features in zip(self.up, reversed(heard), strict=True):
            steps = block(steps, features, code)
        return noise * waveform + signal * self.head(_leaky(steps)).flatten(1)

"""CVALP's three encoders at full size."""

import itertools
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn
from torch.nn import functional
from transformers import T5Config, T5EncoderModel

from ..layers import MEL_BANDS, unit_length

_STEM_WIDTH, _EXPANSION = 64, 4
_STAGE_BLOCKS = (3, 4, 6, 3)
_FIRST_STAGE_OVER_TIME = 2
_AUDIO_WIDTHS = (1, 64, 128, 256, 512, 1024, 2048)
_POOLS = ((2, 2),) * 4 + ((1, 2), None)
"""Frames by bands."""
_MASKED_SCORE = -30_000.0
"""Finite in FP16, so that a prompt with no tokens gives no NaN."""
_HEADROOM = 32.0
"""Flan-T5's feed-forward layers give over 100,000, and FP16 ends at 65,504. A power of two loses nothing in FP32."""


def _conv(inputs: int, outputs: int, kernel: tuple[int, int] = (1, 1), stride: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, (kernel[0] // 2, kernel[1] // 2), bias=False)
    return nn.Sequential(OrderedDict(conv=conv, bn=nn.BatchNorm2d(outputs)))


class _Bottleneck(nn.Module):
    """On [clips x frames, channels, rows, columns]."""

    def __init__(self, inputs: int, width: int, stride: int, *, over_time: bool) -> None:
        super().__init__()
        self._over_time, self._inputs, self._width = over_time, inputs, width
        outputs = _EXPANSION * width
        self.conv1 = _conv(inputs, width, (3 if over_time else 1, 1))
        self.conv2 = _conv(width, width, (3, 3), stride)
        self.conv3 = _conv(width, outputs)
        self.downsample = nn.Identity() if inputs == outputs else _conv(inputs, outputs, stride=stride)

    def forward(self, maps: Tensor, clips: int) -> Tensor:
        if self._over_time:
            rows, columns = maps.shape[2:]
            by_clip = maps.reshape(clips, -1, self._inputs, rows * columns).transpose(1, 2)
            hidden = self.conv1(by_clip).relu().transpose(1, 2).reshape(-1, self._width, rows, columns)
        else:
            hidden = self.conv1(maps).relu()
        return (self.conv3(self.conv2(hidden).relu()) + self.downsample(maps)).relu()


class SlowOnly(nn.Module):
    """A ResNet-50 whose later stages also convolve over time. A frame's features depend on nine on either side.

    No kernel spans both time and space, so each is a 2-D convolution, which calibration can put in FP16 or INT8.
    """

    def __init__(self, feature_width: int) -> None:
        super().__init__()
        self.stem = _conv(3, _STEM_WIDTH, (7, 7), 2)
        self.stages = nn.ModuleList()
        inputs = _STEM_WIDTH
        for stage, count in enumerate(_STAGE_BLOCKS):
            width, blocks = _STEM_WIDTH * 2**stage, nn.ModuleList()
            for index in range(count):
                stride = 2 if stage and not index else 1
                blocks.append(_Bottleneck(inputs, width, stride, over_time=stage >= _FIRST_STAGE_OVER_TIME))
                inputs = _EXPANSION * width
            self.stages.append(blocks)
        self.projection = nn.Linear(inputs, feature_width)

    def forward(self, frames: Tensor) -> Tensor:
        clips = frames.shape[0]
        maps = (frames.float() / 255).flatten(0, 1).permute(0, 3, 1, 2)
        maps = functional.max_pool2d(self.stem(maps).relu(), 3, 2, 1)
        for stage in self.stages:
            for block in stage.children():
                maps = block(maps, clips)
        return unit_length(self.projection(maps.mean((2, 3)).reshape(clips, -1, self.projection.in_features)))


class _AudioBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, pool: tuple[int, int] | None) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs)
        self.pool = nn.AvgPool2d(pool) if pool else nn.Identity()

    def forward(self, maps: Tensor) -> Tensor:
        return self.pool(self.bn2(self.conv2(self.bn1(self.conv1(maps)).relu())).relu())


class Cnn14(nn.Module):
    """PANNs' audio encoder, as Diff-Foley changed it to give one vector for every 16 mel frames."""

    def __init__(self, feature_width: int) -> None:
        super().__init__()
        self.band_norm = nn.BatchNorm1d(MEL_BANDS)
        sizes = zip(itertools.pairwise(_AUDIO_WIDTHS), _POOLS, strict=True)
        self.blocks = nn.Sequential(*(_AudioBlock(*widths, pool) for widths, pool in sizes))
        self.hidden = nn.Linear(_AUDIO_WIDTHS[-1], _AUDIO_WIDTHS[-1])
        self.projection = nn.Linear(_AUDIO_WIDTHS[-1], feature_width)

    def forward(self, mel: Tensor) -> Tensor:
        steps = self.blocks(self.band_norm(mel.transpose(1, 2)).transpose(1, 2)[:, None]).mean(3)
        pooled = functional.max_pool1d(steps, 3, 1, 1) + functional.avg_pool1d(steps, 3, 1, 1)
        # Diff-Foley's weights were trained with this one layer applied twice.
        hidden = self.hidden(self.hidden(pooled.transpose(1, 2)).relu()).relu()
        return unit_length(self.projection(hidden))


class T5TextEncoder(nn.Module):
    """A frozen Flan-T5, the mean over a prompt's tokens, and a projection that trains."""

    def __init__(self, config: Mapping[str, Any], feature_width: int) -> None:
        super().__init__()
        sizes = T5Config(**{**config, "dropout_rate": 0.0, "attn_implementation": "eager"})
        # The stack alone, since the model around it holds the table of tokens under a second name.
        self.t5 = T5EncoderModel(sizes).encoder.requires_grad_(False)
        for name, layer in self.t5.named_modules():
            if name.endswith(".wo"):
                layer.register_forward_pre_hook(lambda _, inputs: inputs[0] / _HEADROOM)
                # Calibration would take a product into FP16 with the layer, and leaves a quotient in FP32.
                layer.register_forward_hook(lambda _, inputs, outputs: outputs / (1 / _HEADROOM))
        self.projection = nn.Linear(sizes.d_model, feature_width)

    def forward(self, tokens: Tensor, token_mask: Tensor) -> Tensor:
        # transformers takes a mask of four axes as it is. From two it would make one in ways that do not trace.
        scores = _MASKED_SCORE * (1 - token_mask[:, None, None])
        states = self.t5(input_ids=tokens, attention_mask=scores).last_hidden_state
        mask = token_mask[:, :, None]
        count = mask.sum(1, keepdim=True)
        mean = (states * mask).sum(1, keepdim=True) / count.clamp(min=1)
        return (unit_length(self.projection(mean)) * count.clamp(max=1))[:, 0]

"""CVALP's video encoder: SlowOnly, a ResNet-50 whose later stages also convolve over time.

No kernel spans both time and space, so each is a 2-D convolution, which calibration can put in FP16 or INT8.
"""

from collections import OrderedDict

from torch import Tensor, nn
from torch.nn import functional

from ...layers import unit_length

_STEM_WIDTH, _EXPANSION = 64, 4
_STAGE_BLOCKS = (3, 4, 6, 3)
_FIRST_STAGE_OVER_TIME = 2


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
    """Time is never strided, so every frame has its own features. They depend on nine frames on either side."""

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

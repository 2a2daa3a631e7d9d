"""The transmitter's detector: MobileNetV4's small backbone (Qin et al., 2024) under a head that scores 8x8 cells."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from .detector import CELL_PX
from .layers import Residual, channels_first, channels_last, conv

BACKBONE = "timm/mobilenetv4_conv_small.e2400_r224_in1k"
_IMAGENET_MEANS, _IMAGENET_DEVIATIONS = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_START_LOGIT = -4.5
_LARGEST_LOG_EDGE = 5.0

_STRIDE16 = ((5, 5, 3), (0, 3, 2), (0, 3, 2), (0, 3, 2), (0, 3, 2), (3, 0, 4))
_STRIDE32 = ((3, 3, 6), (5, 5, 4), (0, 5, 4), (0, 5, 3), (0, 3, 4), (0, 3, 4))
"""For each block: the kernels of its depthwise layers before and after widening, or 0, and how much it widens."""


def _unit(
    inputs: int, outputs: int, kernel: int = 3, stride: int = 1, *, groups: int = 1, is_linear: bool = False
) -> nn.Sequential:
    layer = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), *([] if is_linear else [nn.ReLU()]))


def _stage(inputs: int, outputs: int, blocks: Sequence[tuple[int, int, int]]) -> nn.Sequential:
    """Inverted bottlenecks, with timm's names for their layers. The first halves the size."""
    stage = nn.Sequential()
    for before, after, widening in blocks:
        wide, layers = inputs * widening, OrderedDict[str, nn.Module]()
        if before:
            layers["dw_start"] = _unit(inputs, inputs, before, groups=inputs, is_linear=True)
        layers["pw_exp"] = _unit(inputs, wide, 1)
        if after:
            layers["dw_mid"] = _unit(wide, wide, after, 1 if len(stage) else 2, groups=wide)
        layers["pw_proj"] = _unit(wide, outputs, 1, is_linear=True)
        stage.append(Residual(layers) if len(stage) else nn.Sequential(layers))
        inputs = outputs
    return stage


class Backbone(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = _unit(3, 32, stride=2)
        self.blocks = nn.Sequential(
            nn.Sequential(_unit(32, 32, stride=2), _unit(32, 32, 1)),
            nn.Sequential(_unit(32, 96, stride=2), _unit(96, 64, 1)),
            _stage(64, 96, _STRIDE16),
            _stage(96, 128, _STRIDE32),
        )

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """[N, 3, H, W] of 0 to 1, to features at an 8th, a 16th and a 32nd of that size."""
        fine = self.blocks[1](self.blocks[0](self.stem(pixels)))
        middle = self.blocks[2](fine)
        return fine, middle, self.blocks[3](middle)

    @torch.no_grad()
    def start_from(self, published: Mapping[str, Tensor]) -> None:
        """Take the tensors of `BACKBONE`. Its scaling of the input goes into the stem."""
        renamed = {}
        for name, tensor in published.items():
            name = name.replace("conv_stem.", "stem.0.") if name.startswith("conv_stem.") else name
            name = name.replace("bn1.", "stem.1.") if name.startswith("bn1.") else name
            renamed[name.replace(".conv.", ".0.").replace(".bn1.", ".1.").replace(".bn.", ".1.")] = tensor
        self.load_state_dict({name: renamed[name] for name in self.state_dict()})
        weight = self.get_parameter("stem.0.weight").div_(torch.tensor(_IMAGENET_DEVIATIONS)[:, None, None])
        self.get_buffer("stem.1.running_mean").add_(weight.sum((2, 3)) @ torch.tensor(_IMAGENET_MEANS))


class Head(nn.Module):
    """Full convolutions cost little on the coarsest features, so that is where it looks widest."""

    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.merge32 = nn.Sequential(_unit(128, 128), Residual(_unit(128, 128)), _unit(128, 96, 1))
        self.merge16 = nn.Sequential(_unit(96, 64), _unit(64, 64))
        self.merge8 = nn.Sequential(_unit(64, 48), _unit(48, 32))
        self.classes, self.edges = conv(32, class_count, 1), conv(32, 4, 1)
        for layer, start in ((self.classes, _START_LOGIT), (self.edges, 1.0)):
            assert layer.bias is not None
            nn.init.normal_(layer.weight, std=0.02)
            nn.init.constant_(layer.bias, start)

    def forward(self, fine: Tensor, middle: Tensor, coarse: Tensor) -> tuple[Tensor, Tensor]:
        middle = self.merge16(middle + functional.interpolate(self.merge32(coarse), scale_factor=2.0))
        features = self.merge8(fine + functional.interpolate(middle, scale_factor=2.0))
        return channels_last(self.classes(features)), channels_last(self.edges(features))


class GeneralDetector(nn.Module):
    """Scores every cell for each class, and gives the distances from its centre to the edges of its object."""

    def __init__(self, classes: Sequence[str]) -> None:
        super().__init__()
        self.class_names = tuple(classes)
        self.backbone, self.head = Backbone(), Head(len(classes))

    def logits_and_edges(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Images [N, H, W, 3] of 0 to 255, sides multiples of 32, to [N, H/8, W/8, classes] and [N, H/8, W/8, 4]."""
        logits, log_edges = self.head(*self.backbone(channels_first(images.float() * (1 / 255))))
        return logits.float(), torch.exp(log_edges.float().clamp(max=_LARGEST_LOG_EDGE)) * CELL_PX

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        logits, edges_px = self.logits_and_edges(images)
        return torch.sigmoid(logits), edges_px

"""The receiver's stereo detector: one network proposes boxes, and one describes what each box holds."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from .detector import Detector
from .layers import channels_first

OUTPUTS = {"presence": 1, "kinds": 5, "edges": 4, "centre": 3, "log_size_m": 3, "heading": 4}
"""The describer's outputs in order, with their lengths."""
_TYPICAL_CAR = (-0.33, -0.33, 0.33, 0.33, 0, 0, -0.55, 0.43, 0.49, 1.36)
"""Its edges, centre and log size, from which an untrained describer starts."""
_IMAGENET_MEAN, _IMAGENET_DEVIATION = 114.5, 57.6


class _Block(nn.Module):
    """ResNet's basic block, with its usual names, so that it can start from published weights."""

    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.extend([nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)])

    def forward(self, features: Tensor) -> Tensor:
        change = self.bn2(self.conv2(functional.relu(self.bn1(self.conv1(features)))))
        return functional.relu(self.downsample(features) + change)


class Trunk(nn.Module):
    """The start of a ResNet-18, without its second block: a 64x64 crop to 8x8 features."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.layer1 = nn.Sequential(_Block(64, 64))
        self.layer2 = nn.Sequential(_Block(64, 128, 2), _Block(128, 128))

    def forward(self, crops: Tensor) -> Tensor:
        features = functional.max_pool2d(functional.relu(self.bn1(self.conv1(crops))), 3, 2, 1)
        return torch.as_tensor(self.layer2(self.layer1(features)))

    @torch.no_grad()
    def loosen(self) -> None:
        """Scale published weights to where they learn well. A normalisation follows each, so nothing else changes."""
        for layer in self.layer2.modules():
            if isinstance(layer, nn.Conv2d):
                layer.weight.mul_(0.05 / layer.weight.square().mean().sqrt())


class Describer(nn.Module):
    """Lengths are in units of the crop's own width and height, from its middle.

    `edges` are x0, y0, x1, y1. `centre` is where the 3D centre is seen, and the log of the height that the object
    would show there. `heading` is the cosine and sine of twice the angle at which it is seen, then of that angle: a
    car's axis is far easier to see than which end is its front.
    """

    def __init__(self) -> None:
        super().__init__()
        self.trunk = Trunk()
        layers: list[nn.Module] = []
        for inputs, outputs, kernel, stride in ((128, 96, 3, 2), (96, 48, 3, 1), (48, 128, 4, 4)):
            layer = nn.Conv2d(inputs, outputs, kernel, stride, kernel % 2, bias=False)
            layers += [layer, nn.BatchNorm2d(outputs), nn.ReLU()]
        self.head = nn.Sequential(*layers)
        self.answer = nn.Conv2d(128, sum(OUTPUTS.values()), 1)
        assert self.answer.bias is not None
        with torch.no_grad():
            self.answer.weight.mul_(0.1)
            self.answer.bias.zero_()[6:16] = torch.tensor(_TYPICAL_CAR)

    def forward(self, crops: Tensor) -> tuple[Tensor, ...]:
        """Crops [N, 64, 64, 3] of 0 to 255 to `OUTPUTS`, of which the first two are logits."""
        centred = (crops.float() - _IMAGENET_MEAN) * (1 / _IMAGENET_DEVIATION)
        answers = self.answer(self.head(self.trunk(channels_first(centred))))
        return tuple(answers.flatten(1).split(list(OUTPUTS.values()), 1))


class ObjectNetworks(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.proposer = Detector()
        self.describer = Describer()

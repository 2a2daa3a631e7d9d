"""SpyNet (Ranjan and Black, 2017) at full size, computing what BasicSR's does, so that its weights fit."""

import itertools
from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..layers import channels_first, channels_last, conv, other_view, with_relus
from ..link.spynet import warp

_LEVELS = 6
_CHANNELS = (8, 32, 64, 32, 16, 2)
_SIDE_UNIT_PX = 2 ** (_LEVELS - 1)


def _level() -> nn.Sequential:
    layers = with_relus(conv(*pair, 7) for pair in itertools.pairwise(_CHANNELS))
    return nn.Sequential(*layers[:-1])


class FullSpyNet(nn.Module):
    mean: Tensor
    spread: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.levels = nn.ModuleList(_level() for _ in range(_LEVELS))
        # ImageNet's, for values of 0 to 255.
        self.register_buffer("mean", 255 * torch.tensor([0.485, 0.456, 0.406]), persistent=False)
        self.register_buffer("spread", 255 * torch.tensor([0.229, 0.224, 0.225]), persistent=False)

    def forward(self, views: Tensor) -> Tensor:
        """Views [N, H, W, 3] of 0 to 255, to flow [N, H, W, 2] from each view to where the other shows that point."""
        images = channels_first((views.float() - self.mean) / self.spread)
        size = images.shape[2:]
        units = [(side + _SIDE_UNIT_PX - 1) // _SIDE_UNIT_PX for side in size]
        # One unit becomes two, with no branch for a graph to freeze: the coarsest level needs two pixels.
        pyramid = [functional.interpolate(images, [_SIDE_UNIT_PX * (n + 1 // n) for n in units], mode="bilinear")]
        for _ in range(_LEVELS - 1):
            pyramid.insert(0, functional.avg_pool2d(pyramid[0], 2))
        flow_px = pyramid[0][:, :2] * 0
        for index, (level, view) in enumerate(zip(self.levels, pyramid, strict=True)):
            if index:
                flow_px = 2 * functional.interpolate(flow_px, scale_factor=2.0, mode="bilinear", align_corners=True)
            flow_px = flow_px + level(torch.cat([view, warp(other_view(view), flow_px), flow_px], 1))
        stretch = torch.cat([_length(images, axis) / _length(flow_px, axis) for axis in (3, 2)])
        return channels_last(functional.interpolate(flow_px, size, mode="bilinear")) * stretch


def _length(tensor: Tensor, axis: int) -> Tensor:
    """As a tensor, so that an exported graph keeps it dynamic."""
    return torch.arange(tensor.shape[axis], device=tensor.device).float()[-1:] + 1


def weights_from_basicsr(stored: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Rename a SpyNet of BasicSR or MMagic, whose layer `N.conv` is BasicSR's `2N`. Raise ValueError for any other."""
    weights, is_mmagic = {}, any(".conv." in name for name in stored)
    for name, own in FullSpyNet().state_dict().items():
        _, level, layer, kind = name.split(".")
        key = f"basic_module.{level}.basic_module.{f'{int(layer) // 2}.conv' if is_mmagic else layer}.{kind}"
        if key not in stored or stored[key].shape != own.shape:
            raise ValueError(f"it has no {key} of shape {list(own.shape)}")
        weights[name] = stored[key].contiguous()
    return weights

"""The stereo paper's networks, layer for layer from its Tables VIII and X.

Where those leave gaps: other ratios change only the pixel shuffles. One layer of Table VIII takes 144 channels at 30x,
where it lists 256. A convolution joins the warped features to the view's own. Each network adds to a plain resize of
its input, so that a short run can learn.

Tensors between stages are [N, H, W, C] and hold 0 to 255. Inside, they are channels-first and hold 0 to 1.
"""

import itertools
from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..layers import channels_first, channels_last, conv, other_view, residual_block, with_relus
from ..link.spynet import warp
from ..link.transform import grey_levels

_FEATURES = 64
_SLOPE = 0.1
_LEVELS = 6
_CHANNELS = (8, 32, 64, 32, 16, 2)
_SIDE_UNIT_PX = 2 ** (_LEVELS - 1)


def _leaky(inputs: int, outputs: int, kernel: int = 3) -> nn.Sequential:
    return nn.Sequential(conv(inputs, outputs, kernel), nn.LeakyReLU(_SLOPE))


def _sub_pixel(inputs: int, outputs: int, factor: int) -> nn.Sequential:
    return nn.Sequential(conv(inputs, outputs * factor**2), nn.PixelShuffle(factor), nn.LeakyReLU(_SLOPE))


def _resnet(inputs: int, blocks: int) -> nn.Sequential:
    body = nn.Sequential(*(residual_block(_FEATURES) for _ in range(blocks)))
    # Thirty blocks without normalisation train only if each starts near the identity.
    for parameter in body.parameters():
        parameter.data *= 0.1
    return nn.Sequential(_leaky(inputs, _FEATURES), body)


def _unit_range(tensor: Tensor) -> Tensor:
    return channels_first(tensor.float()) * (1 / 255)


def _shrunk(images: Tensor, factor: int) -> Tensor:
    """Bilinear, which at an even factor is the mean of each square's middle four pixels."""
    start = factor // 2 - 1
    return functional.avg_pool2d(images[:, :, start:, start:], 2, factor)


def _enlarged(images: Tensor, factor: int) -> Tensor:
    return functional.interpolate(images, scale_factor=float(factor), mode="bilinear")


class _PerView(nn.Module):
    """Separate weights for the left and the right views."""

    def __init__(self, make: Callable[[], nn.Module]) -> None:
        super().__init__()
        self.left, self.right = make(), make()

    def forward(self, views: Tensor) -> Tensor:
        return torch.stack([self.left(views[0::2]), self.right(views[1::2])], 1).flatten(0, 1)


class _EightBitStage(nn.Module):
    def unrounded(self, *inputs: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, *inputs: Tensor) -> Tensor:
        return grey_levels(self.unrounded(*inputs))


class GlobalEncoder(_EightBitStage):
    def __init__(self, factor: int) -> None:
        super().__init__()
        self.factor = factor
        self.extract = _PerView(lambda: _resnet(3, 3))
        self.compress = _PerView(
            lambda: nn.Sequential(
                _leaky(2 * _FEATURES, _FEATURES, 1),
                _leaky(_FEATURES, _FEATURES, 5),
                _leaky(_FEATURES, 4, 5),
                nn.PixelUnshuffle(factor),
                conv(4 * factor**2, 3),
            )
        )

    def unrounded(self, *inputs: Tensor) -> Tensor:
        images = _unit_range(inputs[0])
        features = self.extract(images)
        latents = self.compress(torch.cat([features, other_view(features)], 1)) + _shrunk(images, self.factor)
        return channels_last(latents) * 255


class KeyEncoder(_EightBitStage):
    """At a factor of 1 it has no weights, and key areas travel as they are."""

    def __init__(self, factor: int) -> None:
        super().__init__()
        self.factor = factor
        if factor > 1:
            self.compress = _PerView(
                lambda: nn.Sequential(_leaky(3, 6, 5), nn.PixelUnshuffle(factor), conv(6 * factor**2, 3))
            )

    def unrounded(self, *inputs: Tensor) -> Tensor:
        views, key_pixels = inputs
        masked = views.float() * key_pixels.float()
        if self.factor == 1:
            return masked
        images = _unit_range(masked)
        return channels_last(self.compress(images) + _shrunk(images, self.factor)) * 255


class KeyDecoder(nn.Module):
    def __init__(self, factor: int) -> None:
        super().__init__()
        self.factor = factor
        if factor > 1:
            self.recover = _PerView(
                lambda: nn.Sequential(
                    _sub_pixel(3, 6, 2), _leaky(6, 3) if factor == 2 else _sub_pixel(6, 3, factor // 2)
                )
            )

    def forward(self, key_latents: Tensor) -> Tensor:
        if self.factor == 1:
            return key_latents.float()
        latents = _unit_range(key_latents)
        return channels_last(self.recover(latents) + _enlarged(latents, self.factor)) * 255


class GlobalDecoder(nn.Module):
    def __init__(self, factor: int) -> None:
        super().__init__()
        self.factor = factor
        self.own = _resnet(3, 30)
        self.aligned = _resnet(3 + _FEATURES, 30)
        self.recover = nn.Sequential(
            _leaky(2 * _FEATURES, _FEATURES, 1),
            _sub_pixel(_FEATURES, _FEATURES, 2),
            _sub_pixel(_FEATURES, _FEATURES, factor // 2),
            _leaky(_FEATURES, _FEATURES),
            conv(_FEATURES, 3),
        )

    def forward(self, global_latents: Tensor, flow_px: Tensor) -> Tensor:
        latents = _unit_range(global_latents)
        own = self.own(latents)
        aligned = self.aligned(torch.cat([latents, warp(other_view(own), channels_first(flow_px))], 1))
        return channels_last(self.recover(torch.cat([own, aligned], 1)) + _enlarged(latents, self.factor)) * 255


class Fusion(_EightBitStage):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(_leaky(6, _FEATURES, 5), _leaky(_FEATURES, _FEATURES, 5), conv(_FEATURES, 3))

    def unrounded(self, *inputs: Tensor) -> Tensor:
        global_views, key_views, key_pixels = inputs
        mask = key_pixels.float()
        correction = self.layers(_unit_range(torch.cat([global_views, key_views * mask], 3)))
        return key_views * mask + global_views * (1 - mask) + channels_last(correction) * 255


class PaperCodec(nn.Module):
    def __init__(self, global_factor: int, key_factor: int) -> None:
        super().__init__()
        self.global_encoder = GlobalEncoder(global_factor)
        self.key_encoder = KeyEncoder(key_factor)
        self.spynet = FullSpyNet()
        self.global_decoder = GlobalDecoder(global_factor)
        self.key_decoder = KeyDecoder(key_factor)
        self.fusion = Fusion()

    def stages(self) -> dict[str, nn.Module]:
        return dict(self.named_children())


def _level() -> nn.Sequential:
    layers = with_relus(conv(*pair, 7) for pair in itertools.pairwise(_CHANNELS))
    return nn.Sequential(*layers[:-1])


class FullSpyNet(nn.Module):
    """SpyNet (Ranjan and Black, 2017) at full size, computing what BasicSR's does, so that its weights fit."""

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

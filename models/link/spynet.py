"""SpyNet (Ranjan and Black, 2017), cut down to three small levels, and warping by its flow."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..layers import channels_first, channels_last, conv, other_view, with_relus, zeroed

# Each level's search radius in its own pixels, coarsest first. Together they reach about 220 px of a full frame.
_SEARCH_RADII = (5, 3, 2)


def warp(features: Tensor, flow_px: Tensor) -> Tensor:
    """Sample features [N, C, H, W] at each position plus its flow [N, 2, H, W], x before y."""
    x = torch.arange(flow_px.shape[3], device=flow_px.device).float()
    y = torch.arange(flow_px.shape[2], device=flow_px.device).float()[:, None]
    # The sizes come from the tensors, so that an exported graph keeps them dynamic.
    across = (2 * (x + flow_px[:, 0]) + 1) / (x[-1:] + 1) - 1
    down = (2 * (y + flow_px[:, 1]) + 1) / (y[-1:] + 1) - 1
    return functional.grid_sample(features, torch.stack([across, down], -1), padding_mode="border", align_corners=False)


def doubled(flow_px: Tensor) -> Tensor:
    return 2 * functional.interpolate(flow_px, scale_factor=2.0, mode="bilinear")


class _Level(nn.Module):
    """Corrects the flow from the level below.

    Unlike the original, it is given the mismatch at a few horizontal shifts. A network this small
    would otherwise spend all its capacity on learning to compare.
    """

    def __init__(self, radius: int) -> None:
        super().__init__()
        self.radius = radius
        hidden = conv(2 * radius + 5, 32), conv(32, 16, dilation=2), conv(16, 16, dilation=4), conv(16, 16)
        self.layers = nn.Sequential(*with_relus(hidden), zeroed(conv(16, 2)))

    def forward(self, view: Tensor, other: Tensor, flow_px: Tensor) -> Tensor:
        warped = warp(other, flow_px)
        span = 2 * self.radius
        padded = functional.pad(warped, (self.radius, self.radius, 0, 0))
        shifted = [padded[..., shift : (shift - span) or None] for shift in range(span + 1)]
        mismatch = torch.cat([(view - candidate).abs().mean(1, keepdim=True) for candidate in shifted], 1)
        roughness = flow_px[:, :1] - functional.avg_pool2d(flow_px[:, :1], 5, 1, 2, count_include_pad=False)
        inputs = torch.cat([4 * (mismatch + 1e-3).sqrt() - 1, view, roughness.clamp(-2, 2)], 1)
        return flow_px + self.layers(inputs)


class SpyNet(nn.Module):
    """Flow both ways between the views of each pair."""

    def __init__(self) -> None:
        super().__init__()
        self.levels = nn.ModuleList(_Level(radius) for radius in _SEARCH_RADII)

    def pyramid_flows(self, thumbnails: Tensor) -> list[Tensor]:
        """Thumbnails [N, H, W, 3] of 0 to 255, sides even, to flows [N, 2, H/k, W/k] for k = 8, 4 and 2."""
        image = functional.avg_pool2d(channels_first(thumbnails), 2)
        # The square root gives shadows, where much of a street is, as much contrast as sunlit parts.
        pyramid = [(image.clamp(min=1.0) * (4 / 255)).sqrt() - 1]
        for _ in _SEARCH_RADII[1:]:
            pyramid.insert(0, functional.avg_pool2d(pyramid[0], 2, ceil_mode=True))
        flows: list[Tensor] = []
        for level, views in zip(self.levels, pyramid, strict=True):
            start = doubled(flows[-1])[..., : views.shape[2], : views.shape[3]] if flows else views[:, :2] * 0
            flows.append(level(views, other_view(views), start))
        return flows

    def forward(self, thumbnails: Tensor) -> Tensor:
        """Return flow [N, H/2, W/2, 2], in its own pixels, from each view to where the other shows that point."""
        return channels_last(self.pyramid_flows(thumbnails)[-1])

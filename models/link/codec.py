"""The stereo codec's networks. The encoders choose, block by block, which latents are worth their bits.

The decoders predict what quantisation took from the linear path's picture. They see detail, and answer, in units of
the quantiser step, which is why one set of weights serves every ratio.
`block_info` is [N, rows, columns, 3]: each block's step, its count of non-zero latents, and 1 in a key area.
`step` is the background's, [N, 1, 1, 1].

Every large tensor is bounded and only convolved, added or scaled, so an INT8 graph never widens one to float: on a
CPU those passes over memory cost more than the convolutions.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..layers import channels_first, channels_last, conv, other_view, residual_block, untiled, zeroed
from .spynet import SpyNet, warp
from .transform import CELL_PX, CELL_VALUES, Analysis, Synthesis, Transform, grey_levels

BANDS = 24
"""Each run of eight latents shares one threshold."""
UNTRAINED_THRESHOLD = 0.66
"""In quantiser steps. A latent below its threshold is sent as zero."""
_SEEN_LATENTS = slice(3, 67)
_CONTEXT_FEATURES = 32
FEATURES = 32
KEY_FEATURES = 16
_SIDE_FEATURES = 48
_WARPED_FEATURES = 2
_TYPICAL_STEP = 50.0
_SMALLEST_STEP, _LARGEST_STEP = 8.0, 400.0
_DETAIL_LIMIT = 6.0
"""Detail is clipped here, so that eight bits still resolve the faint part, where the errors are."""


class GlobalEncoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(
            conv(64, _CONTEXT_FEATURES, 1), nn.ReLU(), conv(_CONTEXT_FEATURES, _CONTEXT_FEATURES), nn.ReLU()
        )
        self.head = zeroed(conv(_CONTEXT_FEATURES, BANDS, 1))

    def forward(self, latents: Tensor, steps: Tensor) -> tuple[Tensor, Tensor]:
        """Latents and each block's quantiser step to thresholds, and features for the key-area encoder."""
        magnitudes = (latents[..., _SEEN_LATENTS].abs() / steps).clamp(0, 2)
        context = self.body(channels_first(magnitudes))
        return channels_last(self.head(context)) * 0.25 + UNTRAINED_THRESHOLD, channels_last(context)


class KeyEncoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(conv(_CONTEXT_FEATURES, 16), nn.ReLU(), zeroed(conv(16, BANDS, 1)))

    def forward(self, context: Tensor, thresholds: Tensor, key_mask: Tensor) -> Tensor:
        """Revise the thresholds of the blocks in key areas."""
        return thresholds + key_mask * 0.25 * channels_last(self.layers(channels_first(context)))


class _SideFeatures(nn.Module):
    """Everything coarser than a cell: shading, the other view, and how each block was coded."""

    def __init__(self) -> None:
        super().__init__()
        self.shading = conv(3, _SIDE_FEATURES, 2, stride=2)
        self.to_match = conv(_SIDE_FEATURES, _WARPED_FEATURES, 1)
        self.surroundings = conv(6 + _WARPED_FEATURES, _SIDE_FEATURES)
        self.to_cells = conv(_SIDE_FEATURES, 4 * FEATURES, 1)

    def forward(self, thumbnails: Tensor, flow_px: Tensor, block_info: Tensor, gain: Tensor) -> Tensor:
        image = channels_first(thumbnails)
        contrast = (image - functional.avg_pool2d(image, 3, 1, 1, count_include_pad=False)) * (3 * gain)
        shading = self.shading(contrast.clamp(-_DETAIL_LIMIT, _DETAIL_LIMIT))
        warped = warp(other_view(self.to_match(shading)), channels_first(flow_px))
        steps, counts, key = channels_first(block_info).split(1, 1)
        coding = [torch.log(steps / _TYPICAL_STEP), torch.log(counts + 1) - 1.5, key]
        brightness = functional.avg_pool2d(image, 2) * (1 / 64) - 2
        hidden = functional.relu(shading + self.surroundings(torch.cat([*coding, brightness, warped], 1)))
        return untiled(channels_last(self.to_cells(hidden)), 2, FEATURES, block_info)


class _HighPass(nn.Module):
    """Projects each cell's pixels, less their mean colour."""

    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.init.orthogonal_(torch.empty(FEATURES, CELL_VALUES)))

    def forward(self, cells: Tensor) -> Tensor:
        per_colour = self.weight.reshape(FEATURES, CELL_PX**2, 3)
        weight = (per_colour - per_colour.mean(1, keepdim=True)).reshape(FEATURES, CELL_VALUES, 1, 1)
        return channels_last(functional.conv2d(channels_first(cells), weight)).clamp(-160, 160)


class GlobalDecoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.detail = _HighPass()
        self.side = _SideFeatures()
        self.body = nn.Sequential(conv(FEATURES, FEATURES), nn.ReLU(), *(residual_block(FEATURES) for _ in range(3)))

    def forward(self, cells: Tensor, thumbnails: Tensor, flow_px: Tensor, block_info: Tensor, step: Tensor) -> Tensor:
        """Return features [N, H/4, W/4, 32]."""
        gain = (3 / step).clamp(0, 3 / _SMALLEST_STEP)
        detail = (self.detail(cells.float()) * gain).clamp(-_DETAIL_LIMIT, _DETAIL_LIMIT)
        return channels_last(self.body(channels_first(detail + self.side(thumbnails, flow_px, block_info, gain))))


class KeyDecoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            conv(FEATURES, KEY_FEATURES, 1), nn.ReLU(), zeroed(conv(KEY_FEATURES, KEY_FEATURES))
        )

    def forward(self, features: Tensor, block_info: Tensor) -> Tensor:
        """Return features [N, H/4, W/4, 16] that are zero outside key areas."""
        count, rows, columns = block_info.shape[:3]
        by_block = channels_last(self.layers(channels_first(features))).reshape(count, rows, 2, columns, -1)
        return (by_block * block_info[:, :, None, :, 2:]).reshape(count, 2 * rows, 2 * columns, KEY_FEATURES)


class Fusion(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.from_global = conv(FEATURES, 64, 1)
        self.from_key = conv(KEY_FEATURES, 64, 1)
        self.correction = zeroed(conv(64, CELL_VALUES, 1))

    def unrounded(self, cells: Tensor, features: Tensor, key_features: Tensor, step: Tensor) -> Tensor:
        fused = self.from_global(channels_first(features)) + self.from_key(channels_first(key_features))
        correction = channels_last(self.correction(functional.relu(fused))) * (step / 16).clamp(0, _LARGEST_STEP / 16)
        return untiled(cells.float() + correction.clamp(-96, 96), CELL_PX, 3, cells)

    def forward(self, cells: Tensor, features: Tensor, key_features: Tensor, step: Tensor) -> Tensor:
        """Return the finished views, uint8 [N, H, W, 3]."""
        return grey_levels(self.unrounded(cells, features, key_features, step))


class Codec(nn.Module):
    """As constructed it is the untrained linear path: a block DCT, to which every network adds zero."""

    def __init__(self) -> None:
        super().__init__()
        self.transform = Transform()
        self.global_encoder = GlobalEncoder()
        self.key_encoder = KeyEncoder()
        self.spynet = SpyNet()
        self.global_decoder = GlobalDecoder()
        self.key_decoder = KeyDecoder()
        self.fusion = Fusion()

    def stages(self) -> dict[str, nn.Module]:
        networks = {name: network for name, network in self.named_children() if name != "transform"}
        return {"analysis": Analysis(self.transform), "synthesis": Synthesis(self.transform), **networks}

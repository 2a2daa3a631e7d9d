"""The networks on either side of H.264: linear shrinkers before it, and a restorer after it."""

import torch
from torch import Tensor, nn

from .layers import channels_first, channels_last, conv, residual_block, untiled, zero_conv

_CELL_PX, _CELL_CHANNELS, _ZERO_LEVEL = 4, 28, 128
_YCBCR = ((0.299, 0.587, 0.114), (-0.168736, -0.331264, 0.5), (0.5, -0.418688, -0.081312))
"""BT.601 in full range, as in JPEG."""
_TAPS = {
    1.0: ((1.0, 0.0), (0.5, 0.5)),
    1.5: ((-0.092, 0.818, 0.392, -0.194, 0.076), (0.053, 0.271, 0.352, 0.271, 0.053)),
    2.0: ((-0.097, 0.643, 0.449, 0.121, -0.2, 0.084), (0.059, 0.184, 0.257, 0.257, 0.184, 0.059)),
}
"""By ratio: for the first of a quad's two luma samples, whose mirror image makes the second, and for its chroma.

They were fitted by least squares, so that cubic enlargement gives back a road's pictures as nearly as it can.
"""
_CHANNELS = 48
_DEPTHS = {1.0: (1, 48), 1.5: (3, 96), 2.0: (3, 128)}
"""By ratio: the blocks that run, and the width of the head. Unshrunk views have most cells, so each gets least work."""
_INPUT_LEVELS, _OUTPUT_LEVELS = 16.0, 4.0
"""The grey levels in one unit of the restorer's own."""


class Shrinker(nn.Module):
    """Shrinks and converts colour in one convolution. Its taps are fixed, so any restorer suits it."""

    def __init__(self, ratio: float) -> None:
        super().__init__()
        first, chroma = (torch.tensor(taps) for taps in _TAPS[ratio])
        luma, colours = (first, first.flip(0)), torch.tensor(_YCBCR)
        filters = [(down, across, colours[0]) for down in luma for across in luma]
        filters += [(chroma, chroma, colour) for colour in colours[1:]]
        weight = torch.stack([torch.einsum("y,x,c->yxc", *parts).flatten(1) for parts in filters])[:, None]
        self._stride = round(2 * ratio)
        self.weight: Tensor
        self.bias: Tensor
        self.register_buffer("weight", weight, persistent=False)
        self.register_buffer("bias", torch.tensor([0.0] * 4 + [_ZERO_LEVEL] * 2), persistent=False)

    def forward(self, views: Tensor) -> Tensor:
        # Read as one channel three times as wide, the views need no transposing, which would double the time.
        rows = views.float().flatten(2)[:, None]
        quads = nn.functional.conv2d(rows, self.weight, self.bias, (self._stride, 3 * self._stride))
        return channels_last(quads).clamp(0, 255).round().to(torch.uint8)


class Restorer(nn.Module):
    """Finds what cubic enlargement of decoded views lacks. All ratios share one trunk, and each has its own head."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = conv(_CELL_CHANNELS, _CHANNELS)
        self.blocks = nn.Sequential(*(residual_block(_CHANNELS) for _ in range(max(_DEPTHS.values())[0])))
        self.heads = nn.ModuleDict(
            {
                str(_side_px(ratio)): nn.Sequential(
                    conv(_CHANNELS, width, 1), nn.ReLU(), zero_conv(width, 3 * _side_px(ratio) ** 2, 1)
                )
                for ratio, (_, width) in _DEPTHS.items()
            }
        )

    def forward(self, cells: Tensor, ratio: float) -> Tensor:
        """Return [N, H, W, 3] corrections in grey levels, plus the level that stands for zero."""
        cells = cells.float()
        features = self.stem(channels_first((cells - _ZERO_LEVEL) * (1 / _INPUT_LEVELS)))
        hidden, activation, last = self.heads[str(_side_px(ratio))].children()
        features = activation(hidden(self.blocks[: _DEPTHS[ratio][0]](features)))
        # Folded into the last layer, so that in INT8 it writes the bytes of the result itself.
        levels = nn.functional.conv2d(features, last.weight * _OUTPUT_LEVELS, last.bias * _OUTPUT_LEVELS + _ZERO_LEVEL)
        return untiled(channels_last(levels), _side_px(ratio), 3, cells)


def _side_px(ratio: float) -> int:
    return round(_CELL_PX * ratio)

"""The networks on either side of H.264: linear shrinkers before it, and a restorer after it."""

import itertools

import torch
from torch import Tensor, nn

from .layers import channels_first, channels_last, conv, residual_block, untiled, zeroed

RESTORER_PREFIX = "predicted.restorer"
"""Of its tensors in a checkpoint, and the name of its recipe."""
_CELL_PX, _CELL_CHANNELS, _ZERO_LEVEL = 2, 10, 128
_YCBCR = ((0.299, 0.587, 0.114), (-0.168736, -0.331264, 0.5), (0.5, -0.418688, -0.081312))
"""BT.601 in full range, as in JPEG."""
_TAPS = {
    1.0: ((1.0, 0.0), (0.5, 0.5)),
    1.5: ((-0.092, 0.818, 0.392, -0.194, 0.076), (0.053, 0.271, 0.352, 0.271, 0.053)),
    2.0: ((-0.097, 0.643, 0.449, 0.121, -0.2, 0.084), (0.059, 0.184, 0.257, 0.257, 0.184, 0.059)),
}
"""By ratio: for the first of a cell's two luma samples, whose mirror image makes the second, and for its chroma.

They were fitted by least squares, so that cubic enlargement gives back a road's pictures as nearly as it can.
"""
_TRUNKS = {"unshrunk": (16, 2), "shrunk": (32, 3)}
"""Channels and blocks."""
_PATHS = {1.0: ("unshrunk", 2, 16), 1.5: ("shrunk", 2, 48), 2.0: ("shrunk", 3, 64)}
"""By ratio: the trunk, how many of its blocks run, and the head's width. The more cells, the less work for each."""
_SPARE_CHANNELS, _CELLS_AT_ONCE = 2, {1.0: 8, 1.5: 4, 2.0: 2}
_INPUT_LEVELS, _OUTPUT_LEVELS = 16.0, 8.0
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
        samples = nn.functional.conv2d(rows, self.weight, self.bias, (self._stride, 3 * self._stride))
        return channels_last(samples).clamp(0, 255).round().to(torch.uint8)


class Restorer(nn.Module):
    """Finds what cubic enlargement of decoded views lacks. Each ratio has a head of its own."""

    def __init__(self) -> None:
        super().__init__()
        self.trunks, self.heads = nn.ModuleDict(), nn.ModuleDict()
        for name, (channels, blocks) in _TRUNKS.items():
            layers = (residual_block(channels) for _ in range(blocks))
            self.trunks[name] = nn.Sequential(conv(_CELL_CHANNELS, channels), *layers)
        for ratio, (trunk, _, width) in _PATHS.items():
            side_px = round(_CELL_PX * ratio)
            last = zeroed(conv(width, 3 * side_px**2, 1))
            self.heads[str(side_px)] = nn.Sequential(conv(_TRUNKS[trunk][0], width, 1), nn.ReLU(), last)

    def layers(self, ratio: float) -> list[nn.Module]:
        trunk, blocks, _ = _PATHS[ratio]
        head = self.heads[str(round(_CELL_PX * ratio))]
        return [*itertools.islice(self.trunks[trunk].children(), 1 + blocks), *head.children()]

    def forward(self, cells: Tensor, ratio: float) -> Tensor:
        """Return [N, H, W, 3] corrections in grey levels, plus the level that stands for zero."""
        features = channels_first((cells.float() - _ZERO_LEVEL) / _INPUT_LEVELS)
        for layer in self.layers(ratio):
            features = layer(features)
        return untiled(channels_last(features) * _OUTPUT_LEVELS + _ZERO_LEVEL, round(_CELL_PX * ratio), 3, cells)


class RestorerStage(nn.Module):
    """The restorer at one ratio, in bytes, with its first and last layers laid out as INT8 kernels run fast.

    Those want inputs in fours, and many outputs. So the first takes spare channels, and the last several cells at once.
    """

    @torch.no_grad()
    def __init__(self, restorer: Restorer, ratio: float) -> None:
        super().__init__()
        first, *middle, last = restorer.layers(ratio)
        assert isinstance(first, nn.Conv2d)
        assert isinstance(last, nn.Conv2d)
        self._side_px, self._group = round(_CELL_PX * ratio), _CELLS_AT_ONCE[ratio]
        weight = nn.functional.pad(first.weight / _INPUT_LEVELS, (0, 0, 0, 0, 0, _SPARE_CHANNELS))
        self.first = conv(_CELL_CHANNELS + _SPARE_CHANNELS, first.out_channels)
        self.first.load_state_dict({"weight": weight, "bias": first.bias})
        self.middle = nn.Sequential(*middle)
        # Its outputs run by row of pixels, then by cell, then along the cell's part of that row.
        by_row = last.weight.reshape(self._side_px, -1, last.in_channels) * _OUTPUT_LEVELS
        weight = torch.einsum("rpi,cd->rcpid", by_row, torch.eye(self._group)).flatten(0, 2)[:, :, None]
        bias = last.get_parameter("bias").reshape(self._side_px, 1, -1).repeat(1, self._group, 1).flatten()
        self.last = nn.Conv2d(last.in_channels, len(weight), (1, self._group), (1, self._group))
        self.last.load_state_dict({"weight": weight, "bias": bias * _OUTPUT_LEVELS + _ZERO_LEVEL})

    def forward(self, cells: Tensor) -> Tensor:
        cells = cells.float()
        count, rows, columns = cells.shape[:3]
        features = channels_first(nn.functional.pad(cells - _ZERO_LEVEL, (0, _SPARE_CHANNELS)))
        levels = channels_last(self.last(self.middle(self.first(features))))
        by_row = levels.reshape(count, rows, -1, self._side_px, self._group * self._side_px * 3).transpose(2, 3)
        pixels = by_row.reshape(count, rows * self._side_px, columns * self._side_px, 3)
        return pixels.clamp(0, 255).round().to(torch.uint8)

"""The channel codecs. `edge` adds three small networks to a linear path, and `paper` has those of Table IX."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from .layers import channels_first, channels_last, conv, untiled, zeroed
from .link.codec import FEATURES, Codec, GlobalDecoder
from .link.transform import CELL_PX, CELL_VALUES, DC_LATENTS, LATENTS, grey_levels

CLASSES = 16
SHAPED_LATENTS = 64
_LARGEST_GAIN = 3.0
_SIDE_FEATURES = 48
_DETAIL_LIMIT = 6.0
_TYPICAL_ERROR = 7.0
"""In grey levels. The link's decoder, from which the restorer starts, leaves this much at a step of 50."""
_PAPER_FEATURES, _PAPER_REPEATS = 64, 3


class Gains(nn.Module):
    """A gain for each latent, from its size and its neighbours'. INT8 can round a gain, but not the latent itself."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.body = nn.Sequential(conv(2 * SHAPED_LATENTS, channels, 1), nn.ReLU(), conv(channels, channels), nn.ReLU())
        self.offset = zeroed(conv(channels, SHAPED_LATENTS, 1))
        self.slope = zeroed(conv(channels, SHAPED_LATENTS, 1))

    def forward(self, values: Tensor, quality: Tensor) -> Tensor:
        """`values` are in units of their expected spread, and `quality`, from 0 to 1, says how well each travels."""
        sizes = channels_first(values.abs().clamp(0, 4))
        hidden = self.body(torch.cat([sizes, channels_first(quality)], 1))
        logits = self.offset(hidden) + self.slope(hidden) * sizes - math.log(_LARGEST_GAIN - 1)
        return channels_last(_LARGEST_GAIN * torch.sigmoid(logits))


class Restorer(nn.Module):
    """The link's global decoder and fusion, without the other view, and scaled by each block's expected error."""

    def __init__(self) -> None:
        super().__init__()
        decoder = GlobalDecoder()
        self.detail, self.body = decoder.detail, decoder.body
        self.shading, self.to_cells = decoder.side.shading, decoder.side.to_cells
        self.surroundings = conv(6, _SIDE_FEATURES)
        self.hidden = conv(FEATURES, 64, 1)
        self.correction = zeroed(conv(64, CELL_VALUES, 1))

    def start_from(self, codec: Codec) -> None:
        """Noise is enough like quantisation that the link's trained layers are a good start."""
        decoder, fusion = codec.global_decoder, codec.fusion
        for own, trained in (
            (self.detail, decoder.detail),
            (self.body, decoder.body),
            (self.shading, decoder.side.shading),
            (self.to_cells, decoder.side.to_cells),
            (self.hidden, fusion.from_global),
            (self.correction, fusion.correction),
        ):
            own.load_state_dict(trained.state_dict())
        state = decoder.side.surroundings.state_dict()
        self.surroundings.load_state_dict(state | {"weight": state["weight"][:, :6]})

    def unrounded(self, cells: Tensor, thumbnails: Tensor, block_errors: Tensor) -> Tensor:
        """`block_errors` has a block's expected error in grey levels, noise's share of it, and its latents sent."""
        error, noise_share, count = channels_first(block_errors).split(1, 1)
        scale = (error * (1 / _TYPICAL_ERROR)).clamp(0.2, 8)
        cell_scale = functional.interpolate(scale, scale_factor=2.0)
        gain, image = 0.06 / cell_scale, channels_first(thumbnails)
        contrast = (image - functional.avg_pool2d(image, 3, 1, 1, count_include_pad=False)) * (3 * gain)
        state = [torch.log(scale), torch.log(count + 1) - 2.5, noise_share, functional.avg_pool2d(image, 2) / 64 - 2]
        side = self.shading(contrast.clamp(-_DETAIL_LIMIT, _DETAIL_LIMIT)) + self.surroundings(torch.cat(state, 1))
        side = untiled(channels_last(self.to_cells(functional.relu(side))), 2, FEATURES, block_errors)
        detail = (self.detail(cells.float()) * channels_last(gain)).clamp(-_DETAIL_LIMIT, _DETAIL_LIMIT)
        hidden = functional.relu(self.hidden(self.body(channels_first(detail + side))))
        correction = channels_last(self.correction(hidden)) * channels_last(3 * cell_scale)
        return untiled(cells.float() + correction.clamp(-96, 96), CELL_PX, 3, cells)

    def forward(self, cells: Tensor, thumbnails: Tensor, block_errors: Tensor) -> Tensor:
        return grey_levels(self.unrounded(cells, thumbnails, block_errors))


def fingerprint(basis: Tensor) -> Tensor:
    return basis.diagonal().clone()


class Radio(nn.Module):
    """As constructed, its networks leave the linear path alone."""

    levels: Tensor
    """For each class of blocks, how large each latent after the means tends to be, in eighths of an octave."""
    fingerprint: Tensor
    """Of the link's transform, whose latents those are."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("fingerprint", torch.zeros(LATENTS))
        self.register_buffer("levels", torch.zeros(CLASSES, LATENTS - DC_LATENTS, dtype=torch.int16))
        self.channel_encoder = Gains(32)
        self.channel_decoder = Gains(48)
        self.channel_restorer = Restorer()


def _table_ix(inputs: int, middle_layers: int, outputs: int) -> nn.Sequential:
    middle = (
        nn.Sequential(conv(_PAPER_FEATURES, _PAPER_FEATURES), nn.BatchNorm2d(_PAPER_FEATURES), nn.ReLU())
        for _ in range(middle_layers)
    )
    return nn.Sequential(conv(inputs, _PAPER_FEATURES), nn.ReLU(), *middle, conv(_PAPER_FEATURES, outputs))


class PaperChannelEncoder(nn.Module):
    """It adds to a plain repetition of its input, as the decoder does to the mean of the repeats."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = _table_ix(3, 3, 3 * _PAPER_REPEATS)

    def forward(self, plane: Tensor) -> Tensor:
        centred = plane.float() * (1 / 64) - 2
        return torch.cat([centred] * _PAPER_REPEATS, 3) + channels_last(self.layers(channels_first(centred)))


class PaperChannelDecoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = _table_ix(3 * _PAPER_REPEATS, 5, 3)

    def unrounded(self, plane_values: Tensor) -> Tensor:
        first, second, third = plane_values.split(3, 3)
        correction = channels_last(self.layers(channels_first(plane_values)))
        return ((first + second + third) * (1 / _PAPER_REPEATS) + 2) * 64 + correction * 16

    def forward(self, plane_values: Tensor) -> Tensor:
        return grey_levels(self.unrounded(plane_values))


class PaperRadio(nn.Module):
    """One pair of networks serves the global and the key-area latents."""

    def __init__(self) -> None:
        super().__init__()
        self.channel_encoder = PaperChannelEncoder()
        self.channel_decoder = PaperChannelDecoder()

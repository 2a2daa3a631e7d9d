"""The global and key-area encoders: they choose, block by block, which latents are worth their bits."""

from torch import Tensor, nn

from ..layers import channels_first, channels_last, conv, zero_conv

BANDS = 24
"""Each run of eight latents shares one threshold."""
UNTRAINED_THRESHOLD = 0.66
"""In quantiser steps. A latent below its threshold is sent as zero."""
_SEEN_LATENTS = slice(3, 67)
_CHANNELS = 32


class GlobalEncoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(conv(64, _CHANNELS, 1), nn.ReLU(), conv(_CHANNELS, _CHANNELS), nn.ReLU())
        self.head = zero_conv(_CHANNELS, BANDS, 1)

    def forward(self, latents: Tensor, steps: Tensor) -> tuple[Tensor, Tensor]:
        """Latents and each block's quantiser step to thresholds, and features for the key-area encoder."""
        magnitudes = (latents[..., _SEEN_LATENTS].abs() / steps).clamp(0, 2)
        context = self.body(channels_first(magnitudes))
        return channels_last(self.head(context)) * 0.25 + UNTRAINED_THRESHOLD, channels_last(context)


class KeyEncoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(conv(_CHANNELS, 16), nn.ReLU(), zero_conv(16, BANDS, 1))

    def forward(self, context: Tensor, thresholds: Tensor, key_mask: Tensor) -> Tensor:
        """Revise the thresholds of the blocks in key areas."""
        return thresholds + key_mask * 0.25 * channels_last(self.layers(channels_first(context)))

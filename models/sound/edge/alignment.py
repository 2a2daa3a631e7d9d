"""The alignment classifier of `edge`, with its backward pass written out."""

import torch
from torch import Tensor, nn

from ..layers import TimeConv, level_code
from ..networks import AlignmentClassifier
from .unet import cosine_levels

_WIDTH, _CODE_WIDTH = 64, 16


class Alignment(AlignmentClassifier):
    """The logit is the mean, over the steps, of how well what is heard agrees with what is seen."""

    def __init__(self, channels: int, feature_width: int) -> None:
        super().__init__()
        self._gain = feature_width**0.5
        self.time = nn.Linear(_CODE_WIDTH, _WIDTH)
        self.first, self.second = TimeConv(channels, _WIDTH), TimeConv(_WIDTH, _WIDTH)
        self.video = nn.Sequential(TimeConv(feature_width, _WIDTH), nn.SiLU(), nn.Linear(_WIDTH, _WIDTH + 1))

    def logit(self, latents: Tensor, time: Tensor, video_features: Tensor) -> Tensor:
        return self._layers(latents, time, video_features)[0]

    def gradient(self, latents: Tensor, time: Tensor, video_features: Tensor) -> Tensor:
        logit, first, second, seen = self._layers(latents, time, video_features)
        steps = torch.ones_like(first[..., :1]).sum(1, keepdim=True)
        at_second = seen * _silu_slope(second)
        at_input = self.first.pulled_back(self.second.pulled_back(at_second) * _silu_slope(first))
        return at_input * ((-logit).sigmoid()[:, None, None] * cosine_levels(time)[0] / steps)

    def _layers(self, latents: Tensor, time: Tensor, video_features: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        # Scaled by the signal's share, the gradient fades as the signal does. A sampler divides by that share.
        first = self.first(latents * cosine_levels(time)[0]) + self.time(level_code(time / 999, _CODE_WIDTH))
        second = self.second(nn.functional.silu(first))
        seen, bias = self.video(self._gain * video_features).split([_WIDTH, 1], 2)
        return ((nn.functional.silu(second) * seen).sum(2) + bias[..., 0]).mean(1), first, second, seen


def _silu_slope(inputs: Tensor) -> Tensor:
    gate = inputs.sigmoid()
    return gate * (1 + inputs * (1 - gate))

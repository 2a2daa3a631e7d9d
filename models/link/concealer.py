"""The network that decides how lost blocks are filled. It was trained on lost packets, and no stream depends on it."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..layers import channels_first, channels_last, conv, untiled, zeroed

_FINE, _COARSE = 16, 32
_INPUT_LIMIT, _CHANGE_LIMIT = 4.0, 4.0
"""Both ends are clipped, so that eight bits resolve them on any scene."""
_ERROR_FLOOR = 10.0
"""A guess's trust is the inverse of this plus its mean square error around the hole."""
_FULL_DOUBT = 4.0


class _Block(nn.Module):
    def __init__(self, dilation: int) -> None:
        super().__init__()
        self.first, self.second = conv(_COARSE, _COARSE, dilation=dilation), conv(_COARSE, _COARSE)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.second(functional.relu(self.first(features)))


class Concealer(nn.Module):
    """It corrects a blend of three guesses: from the neighbours, the frame before and the other view.

    Untrained, it weights each by its trust. Trained, it takes colour and fine detail from them apart, since detail
    that is slightly out of place is worse than none.
    """

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(conv(14, _FINE, 1), nn.ReLU(), conv(_FINE, _FINE), nn.ReLU())
        self.context = nn.Sequential(
            conv(_FINE, _COARSE, 2, stride=2), _Block(1), _Block(2), _Block(1), conv(_COARSE, 4 * _FINE, 1)
        )
        self.head = nn.Sequential(nn.ReLU(), conv(_FINE, _FINE), nn.ReLU(), zeroed(conv(_FINE, 8, 1)))

    def forward(self, known: Tensor, guesses: Tensor, trust: Tensor) -> tuple[Tensor, Tensor]:
        """Return each cell's colour, and the shares of its detail that come from the frame before and the other view.

        All are at quarter size. `guesses` holds three RGB pictures, of which the first is true where a cell is `known`.
        """
        blocks = known[:, ::2, ::2]
        known, trust, pictures = _planar(known), _planar(trust), _planar(guesses).split(3, 1)
        total = trust.sum(1, keepdim=True)
        shares = trust / total
        blend = _weighted_sum(pictures, shares)
        best = blend + known * (pictures[0] - blend)
        differences, moved_shares = [picture - best for picture in pictures], shares[:, 1:]
        brightness, sureness = best.mean(1, keepdim=True) / 64 - 2, total.log() / 2 + 2
        inputs = torch.cat([known, brightness, sureness, 2 * moved_shares - 1, torch.cat(differences, 1) / 24], 1)
        fine = self.stem(inputs.clamp(-_INPUT_LIMIT, _INPUT_LIMIT))
        context = channels_first(untiled(channels_last(self.context(fine)), 2, _FINE, blocks))
        changes = _planar(channels_last(self.head(fine + context)).float().clamp(-_CHANGE_LIMIT, _CHANGE_LIMIT))
        # It answers in units of the best guess's error, so it can invent nothing where one guess is exact.
        error = (1 / trust.amax(1, keepdim=True) - _ERROR_FLOOR).relu().sqrt()
        doubt = (error / _FULL_DOUBT).clamp(max=1)
        colours = best + (1 - known) * (
            2 * error * changes[:, :3] + _weighted_sum(differences, doubt * changes[:, 3:6])
        )
        odds = moved_shares * (doubt * changes[:, 6:]).exp()
        return channels_last(colours), channels_last(odds / (odds + 1 - moved_shares))


def _planar(features: Tensor) -> Tensor:
    """Like `channels_first`, which ONNX Runtime would optimise away, and then scale three values at a time."""
    return torch.stack(features.unbind(3), 1)


def _weighted_sum(pictures: Sequence[Tensor], weights: Tensor) -> Tensor:
    first, second, third = (picture * weight for picture, weight in zip(pictures, weights.split(1, 1), strict=True))
    return first + second + third

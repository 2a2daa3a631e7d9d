"""Muon for convolutions. PyTorch's own takes only matrices."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

_MOMENTUM = 0.95
_QUINTIC, _ROUNDS = (3.4445, -4.775, 2.0315), 5
_ADAM_UPDATE_RMS = 0.2
"""Updates are scaled to this, so that one learning rate suits both optimisers."""
_SMALLEST_SIDE = 8


def suits_muon(weight: nn.Parameter) -> bool:
    return weight.ndim > 1 and min(weight.shape[0], weight[0].numel()) >= _SMALLEST_SIDE


def orthogonalised(matrix: Tensor) -> Tensor:
    """Bring every singular value near 1, by Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    first, third, fifth = _QUINTIC
    matrix = matrix / (matrix.norm() + 1e-9)
    for _ in range(_ROUNDS):
        gram = matrix @ matrix.T
        matrix = first * matrix + (third * gram + fifth * gram @ gram) @ matrix
    return matrix


class Muon(torch.optim.Optimizer):
    """It moves a layer equally far in every direction, so a small network learns rare patterns as soon as common."""

    def __init__(
        self, groups: Iterable[dict[str, Any]], weight_decay: float, dtype: torch.dtype = torch.float32
    ) -> None:
        super().__init__(groups, {"lr": 0.0, "weight_decay": weight_decay})
        self._dtype = dtype

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                momentum.lerp_(weight.grad, 1 - _MOMENTUM)
                update = orthogonalised(weight.grad.lerp(momentum, _MOMENTUM).flatten(1).to(self._dtype))
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(
                    update.reshape(weight.shape), alpha=group["lr"] * _ADAM_UPDATE_RMS * max(update.shape) ** 0.5
                )

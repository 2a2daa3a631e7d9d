"""Readying a trained detector for INT8, by the two steps of Nagel et al. (2019)."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...calibration.graphs.layers import CPU_WEIGHT_LIMIT
from ...models.general_detector import GeneralDetector

_LARGEST_GAIN = 16.0
_Layer = TypeVar("_Layer")

Group = tuple[Sequence[nn.Module], Sequence[nn.Module]]
"""The units whose outputs add up to one tensor, and those that read it."""


@torch.no_grad()
def equalise(detector: GeneralDetector, images: Tensor) -> None:
    """Divide each channel by a gain where it is made, and multiply by it where it is read. No answer changes.

    An INT8 tensor has one step for all its channels, and the backbone has a few that run far higher than most.
    """
    peaks = _of_inputs(detector, images, lambda features: features.abs().amax((0, 2, 3)))
    for makers, readers in _groups(detector):
        layers = [_layer(unit, nn.Conv2d) for unit in readers]
        peak = torch.stack([peaks[layer] for layer in layers]).amax(0)
        # A depthwise layer's weights have a step for each channel, and take all of a gain at no cost. Others share it.
        power = 1.0 if all(layer.groups > 1 for layer in layers) else 0.5
        gains = (peak.clamp(min=peak.median() / 2) / peak.median().clamp(min=1e-6)) ** power
        gains = gains.clamp(1 / _LARGEST_GAIN, _LARGEST_GAIN)
        for normalisation in (_layer(unit, nn.BatchNorm2d) for unit in makers):
            normalisation.weight.div_(gains)
            normalisation.bias.div_(gains)
        for layer in layers:
            layer.weight.mul_(gains[:, None, None, None] if layer.groups > 1 else gains[:, None, None])


@torch.no_grad()
def round_weights(detector: GeneralDetector, images: Tensor) -> None:
    """Round them now as a CPU's INT8 will, since here the shift that this gives each channel can be taken out."""
    means = _of_inputs(detector, images, lambda features: features.mean((0, 2, 3), keepdim=True))
    for layer, normalisation in itertools.pairwise(detector.modules()):
        if isinstance(layer, nn.Conv2d) and isinstance(normalisation, nn.BatchNorm2d):
            steps = layer.weight.abs().amax((1, 2, 3), keepdim=True).clamp(min=1e-12) / CPU_WEIGHT_LIMIT
            change = (layer.weight / steps).round() * steps - layer.weight
            layer.weight.add_(change)
            shift = functional.conv2d(means[layer], change.sum((2, 3), keepdim=True), groups=layer.groups)
            normalisation.get_buffer("running_mean").add_(shift.flatten())


def _of_inputs(detector: nn.Module, images: Tensor, measure: Callable[[Tensor], Tensor]) -> dict[nn.Module, Tensor]:
    """A measure of what each convolution is given."""
    measures = {}

    def note(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        measures[layer] = measure(inputs[0])

    with ExitStack() as hooks:
        for layer in detector.modules():
            if isinstance(layer, nn.Conv2d):
                hooks.enter_context(layer.register_forward_pre_hook(note))
        detector.eval()(images)
    return measures


def _groups(detector: GeneralDetector) -> Iterator[Group]:
    backbone, head = detector.backbone, detector.head
    first, second, middle, coarse = ([*stage.children()] for stage in backbone.blocks)
    middle_units, coarse_units = ([[*block.children()] for block in stage] for stage in (middle, coarse))
    start: list[nn.Module] = [backbone.stem, *first, *second]
    for chain in (start, *middle_units, *coarse_units, list(head.merge16), list(head.merge8)):
        yield from (([maker], [reader]) for maker, reader in itertools.pairwise(chain))
    yield [second[-1], head.merge16[-1]], [middle[0], head.merge8]
    yield [*(units[-1] for units in middle_units), head.merge32[-1]], [*middle[1:], coarse[0], head.merge16]
    yield [units[-1] for units in coarse_units], [*coarse[1:], head.merge32]


def _layer(unit: nn.Module, kind: type[_Layer]) -> _Layer:
    return next(layer for layer in unit.modules() if isinstance(layer, kind))

"""The 3D detector's networks, ready for export."""

import itertools

import torch
from torch import nn

from ...engines.parts.objects import OBJECT_STAGES, OBJECTS
from ...engines.parts.part import Manifest
from ...models.checkpoint import OBJECTS_PREFIX, Checkpoint
from ...models.loading import object_modules
from ..exporter import Exporter, PartSource, Request, shipped_checkpoint, weights_id
from ..samples import object_sample_tensors


def _source(given: Checkpoint, request: Request) -> PartSource:
    """The shipped networks, replaced by any in `given`."""
    has_all = all(given.part(f"{OBJECTS_PREFIX}.{name}") for name in OBJECT_STAGES)
    shipped = Checkpoint() if has_all else shipped_checkpoint(OBJECTS)
    checkpoint = Checkpoint(recipes=shipped.recipes | given.recipes)
    for name, module in object_modules(shipped.tensors | given.tensors).items():
        _fold_normalisations(module)
        for key, tensor in module.state_dict(prefix=f"{OBJECTS_PREFIX}.{name}.").items():
            checkpoint.tensors[key] = tensor.half() if tensor.ndim == 4 else tensor
    return PartSource(
        Manifest(part=OBJECTS.name, preset="edge", weights_id=weights_id(checkpoint.tensors), sides=["receiver"]),
        checkpoint,
        object_modules(checkpoint.tensors),
        lambda runners: [object_sample_tensors(runners, 2, 64, 64), object_sample_tensors(runners, 3, 160, 96)],
    )


@torch.no_grad()
def _fold_normalisations(network: nn.Module) -> None:
    """Move each one's gain into its convolution, as export would, so that the graphs can share the stored weights."""
    for layer, normalisation in itertools.pairwise(each for each in network.modules() if not any(each.children())):
        if isinstance(layer, nn.Conv2d) and isinstance(normalisation, nn.BatchNorm2d):
            mean, variance = normalisation.running_mean, normalisation.running_var
            assert mean is not None
            assert variance is not None
            gains = normalisation.weight / (variance + normalisation.eps).sqrt()
            layer.weight.mul_(gains[:, None, None, None])
            if layer.bias is not None:
                layer.bias.mul_(gains)
            mean.mul_(gains)
            normalisation.weight.fill_(1)
            variance.fill_(1 - normalisation.eps)


EXPORTER = Exporter([OBJECTS_PREFIX], _source, lambda checkpoint, manifest: object_modules(checkpoint.tensors))

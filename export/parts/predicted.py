"""Predicted coding's networks, ready for export."""

import cv2
import numpy as np
from torch import nn

from ...engines.parts.part import Manifest
from ...engines.parts.predicted import PREDICTED, RESTORERS, SHRINKERS, ZERO_LEVEL
from ...engines.runner import Runner, Tensors
from ...models.checkpoint import Checkpoint
from ...models.loading import load_weights
from ...models.predicted import RESTORER_PREFIX, Restorer, RestorerStage, Shrinker
from ..exporter import Exporter, PartSource, Request, shipped_checkpoint, weights_id

_SPREAD_LEVELS = {"transmitter": 150, "receiver": 30}
"""Of the noise that is blurred to make a sample. Views span all levels, and cells stay near zero."""


def _source(given: Checkpoint, request: Request) -> PartSource:
    """The restorer in `given`, or else the shipped one."""
    chosen = given if given.tensors else shipped_checkpoint(PREDICTED)
    tensors = {name: tensor.half() if tensor.ndim == 4 else tensor for name, tensor in chosen.tensors.items()}
    checkpoint = Checkpoint(tensors, chosen.recipes)
    manifest = Manifest(part=PREDICTED.name, preset="edge", weights_id=weights_id(tensors))
    return PartSource(
        manifest,
        checkpoint,
        _modules(checkpoint, manifest),
        lambda runners: [_sample(runners, manifest, 1, (32, 32)), _sample(runners, manifest, 2, (152, 88))],
    )


def _modules(checkpoint: Checkpoint, manifest: Manifest) -> dict[str, nn.Module]:
    restorer = Restorer()
    load_weights(restorer, checkpoint.tensors, f"{RESTORER_PREFIX}.")
    modules: dict[str, nn.Module] = {stage.name: Shrinker(ratio).eval() for ratio, stage in SHRINKERS.items()}
    return modules | {stage.name: RestorerStage(restorer, ratio).eval() for ratio, stage in RESTORERS.items()}


def _sample(runners: dict[str, Runner], manifest: Manifest, pairs: int, size: tuple[int, int]) -> Tensors:
    generator, layout, tensors = np.random.default_rng(0), PREDICTED.layout(manifest), {}
    for runner in runners.values():
        (spec,) = runner.stage.inputs
        shape = spec.shape_at(layout.usual_lengths(runner.stage, pairs, size))
        noise = generator.normal(ZERO_LEVEL, _SPREAD_LEVELS[runner.stage.side], shape)
        tensors[spec.name] = np.stack([cv2.blur(view, (3, 3)) for view in noise]).clip(0, 255).astype(np.uint8)
        tensors |= runner(tensors)
    return tensors


EXPORTER = Exporter([PREDICTED.name], _source, _modules, presets=["edge"])

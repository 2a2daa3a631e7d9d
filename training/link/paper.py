"""The `paper` preset's training: steps 1 to 4 of the stereo paper, with the rates and epochs of its Table XI."""

import logging
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from ...engines.parts.link import PAPER_SHRINK, checked_ratio
from ...models.checkpoint import PAPER
from ...models.loading import load_weights
from ...models.paper.networks import PaperCodec
from ..job import Job, Request
from ..loop import Phase
from ..quantised import straight_through
from .codec import Weights, block_pixels, charbonnier
from .crops import Batch, Crops

_PAIRS, _WIDTH_PX, _HEIGHT_PX = 2, 192, 96
_EPOCHS = 38
_Path = Callable[[PaperCodec, Tensor, Tensor], Tensor]
_log = logging.getLogger(__name__)


def eight_bits(values: Tensor) -> Tensor:
    return straight_through(values, values.round().clamp(0, 255))


def _key_views(codec: PaperCodec, views: Tensor, key_pixels: Tensor) -> Tensor:
    """Only the latents inside the key areas are sent."""
    factor = codec.key_encoder.factor
    latents = eight_bits(codec.key_encoder.unrounded(views, key_pixels))
    return codec.key_decoder(latents * key_pixels[:, ::factor, ::factor])


def _rebuilt(codec: PaperCodec, views: Tensor, key_pixels: Tensor) -> Tensor:
    latents = eight_bits(codec.global_encoder.unrounded(views))
    global_views = codec.global_decoder(latents, codec.spynet(latents))
    return codec.fusion.unrounded(global_views, _key_views(codec, views, key_pixels), key_pixels)


def crop_batch(crops: Crops, generator: np.random.Generator) -> Batch:
    return crops.draw(generator, _PAIRS, _WIDTH_PX, _HEIGHT_PX)


def whole_network_rates(codec: PaperCodec) -> list[tuple[nn.Module, float]]:
    keys = [(codec.key_encoder, 2e-5), (codec.key_decoder, 2e-5)] if codec.key_encoder.factor > 1 else []
    global_path = nn.ModuleList([codec.global_encoder, codec.global_decoder])
    return [(global_path, 1e-4), (codec.spynet, 1.25e-5), (codec.fusion, 2e-5), *keys]


def paper_codec(request: Request) -> tuple[PaperCodec, int]:
    """With random weights, for the ratio that was asked for, or else that of the weights to start from."""
    ratio = checked_ratio(PAPER, request.ratio or request.start.recipes.get(PAPER, {}).get("ratio"))
    assert ratio
    return PaperCodec(*PAPER_SHRINK[ratio]), ratio


def paper_job(request: Request) -> Job:
    (codec, request.recipe["ratio"]), start = paper_codec(request), request.start
    if request.quantisation_aware or not all(name.startswith("spynet.") for name in start.part(PAPER)):
        load_weights(codec, start.tensors, f"{PAPER}.")
    elif start.tensors:
        load_weights(codec.spynet, start.tensors, f"{PAPER}.spynet.")
    else:
        _log.warning("The paper starts from a trained SpyNet, and this one is random. --init takes BasicSR's file.")
    phases = _paper_phases(codec.to(request.device), Crops(request.folders, request.device), request.steps)
    return Job(PAPER, codec, phases[-1:] if request.quantisation_aware else phases)


def _paper_phases(codec: PaperCodec, crops: Crops, steps: int) -> list[Phase]:
    def loss(path: _Path, weights: Weights, generator: np.random.Generator, *, keyed: bool = True) -> Tensor:
        batch = crop_batch(crops, generator)
        key_pixels = block_pixels(batch.key_mask) * keyed
        errors = ((path(codec, batch.views, key_pixels) - batch.views) / 255).square()
        whole = charbonnier(errors, torch.ones_like(key_pixels))
        return weights[0] * charbonnier(errors, key_pixels) + weights[1] * whole

    global_path = nn.ModuleList([codec.global_encoder, codec.global_decoder])
    first = [(global_path, 2e-4), (codec.fusion, 1e-4)]
    keys = [(codec.key_encoder, 1e-4), (codec.key_decoder, 2e-4)] if codec.key_encoder.factor > 1 else []
    global_loss, everything = partial(loss, _rebuilt, (0, 1), keyed=False), whole_network_rates(codec)
    schedule = (
        ("global path", 2, first, global_loss),
        ("global path and SpyNet", 10, [*first, (codec.spynet, 2.5e-5)], global_loss),
        ("key-area path", 10, keys, partial(loss, _key_views, (1, 0))),
        ("fusion", 6, [(codec.fusion, 1e-4)], partial(loss, _rebuilt, (1, 0.5))),
        ("end to end, hybrid loss", 7, everything, partial(loss, _rebuilt, (1, 0.5))),
        ("end to end", 3, everything, partial(loss, _rebuilt, (0, 1))),
    )
    return [
        Phase(name, max(1, round(steps * epochs / _EPOCHS)), rates, own)
        for name, epochs, rates, own in schedule
        if rates
    ]

"""The stereo paper's staged schedule and masked Charbonnier losses, with a rate term."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from ...models.link.codec import Codec
from ...models.link.decoders import KEY_FEATURES
from ...models.link.transform import BLOCK_PX, LATENTS, Analysis, Synthesis
from ..loop import Phase
from .crops import Batch, Crops
from .flow import flow_loss
from .rate import RateModel, quantise

_PAIRS, _WIDTH_PX, _HEIGHT_PX = 4, 192, 96
_EPSILON = 1e-3
_ERROR_PER_BIT = 0.09
"""The squared error, in steps, that one bit is worth."""


def charbonnier(squared_errors: Tensor, mask: Tensor) -> Tensor:
    """The paper's sqrt(|error|^2 + epsilon^2), with the squared norm averaged over the masked values."""
    mask = mask.expand_as(squared_errors)
    return ((squared_errors * mask).sum() / mask.sum().clamp(min=1) + _EPSILON**2).sqrt()


def block_pixels(per_block: Tensor) -> Tensor:
    return per_block.repeat_interleave(BLOCK_PX, 1).repeat_interleave(BLOCK_PX, 2)


def encode(codec: Codec, batch: Batch, *, keyed: bool = True) -> tuple[Tensor, Tensor]:
    """Return latents and thresholds."""
    latents = Analysis(codec.transform)(batch.views)
    thresholds, context = codec.global_encoder(latents, batch.steps)
    return latents, codec.key_encoder(context, thresholds, batch.key_mask) if keyed else thresholds


def _decode(codec: Codec, batch: Batch, symbols: Tensor, *, keyed: bool) -> Tensor:
    cells, thumbnails = Synthesis(codec.transform)(symbols * batch.steps)
    block_info = torch.cat([batch.steps, (symbols[..., 3:] != 0).sum(3, keepdim=True), batch.key_mask], 3)
    features = codec.global_decoder(cells, thumbnails, codec.spynet(thumbnails), block_info, batch.step)
    if keyed:
        key_features = codec.key_decoder(features, block_info)
    else:
        key_features = features.new_zeros(*features.shape[:3], KEY_FEATURES)
    return codec.fusion.unrounded(cells, features, key_features, batch.step).clamp(0, 255)


def link_loss(
    codec: Codec, rate: RateModel, batch: Batch, *, key_weight: float, whole_weight: float, keyed: bool
) -> Tensor:
    """Score the rebuilt views on key areas and on the whole frame, and the encoders on error plus bits.

    The decoders get the real quantiser's output. No gradient passes through that, so the encoders are scored on
    the linear path, where the error of the latents is the error of the pixels.
    """
    latents, thresholds = encode(codec, batch, keyed=keyed)
    rebuilt = _decode(codec, batch, quantise(latents, batch.steps, thresholds.detach()), keyed=keyed)
    pixel_errors = ((rebuilt - batch.views) / batch.step).square().mean(3, keepdim=True)
    # One pair of the batch is enough for networks as small as the encoders.
    block_errors, bits = rate(latents[:2], batch.steps[:2], thresholds[:2])
    block_costs = (block_errors + _ERROR_PER_BIT * bits) / LATENTS
    loss = rebuilt.new_zeros(())
    for weight, mask in ((key_weight, batch.key_mask), (whole_weight, torch.ones_like(batch.key_mask))):
        if weight:
            loss = loss + weight * (charbonnier(pixel_errors, block_pixels(mask)) + charbonnier(block_costs, mask[:2]))
    return 10 * loss


def codec_phases(codec: Codec, rate: RateModel, crops: Crops, steps: int, device: torch.device) -> list[Phase]:
    """The paper's steps 1 to 4, sharing `steps` between them."""

    def objective(
        key_weight: float, whole_weight: float, *, keyed: bool = True
    ) -> Callable[[np.random.Generator], Tensor]:
        return lambda generator: link_loss(
            codec,
            rate,
            crops.draw(generator, _PAIRS, _WIDTH_PX, _HEIGHT_PX),
            key_weight=key_weight,
            whole_weight=whole_weight,
            keyed=keyed,
        )

    global_loss, masked_loss = objective(0, 1, keyed=False), objective(1, 0)
    hybrid_loss, plain_loss = objective(1, 0.5), objective(0, 1)

    def with_flow(generator: np.random.Generator) -> Tensor:
        # A clean link hardly needs the flow, so alone it would not keep the flow true.
        return global_loss(generator) + flow_loss(codec.spynet, crops.pairs, generator, device)

    global_path = nn.ModuleList([codec.global_encoder, codec.global_decoder, codec.fusion])
    key_path = nn.ModuleList([codec.key_encoder, codec.key_decoder])
    schedule = (
        ("global path", 0.25, [(global_path, 4e-3), (rate, 3e-2)], global_loss),
        ("global path and SpyNet", 0.01, [(global_path, 2e-4), (codec.spynet, 1e-4)], with_flow),
        ("key-area path", 0.04, [(key_path, 4e-3)], masked_loss),
        ("fusion", 0.02, [(codec.fusion, 1e-3)], hybrid_loss),
        ("end to end, hybrid loss", 0.53, [(global_path, 3e-3), (key_path, 3e-3), (rate, 1e-2)], hybrid_loss),
        ("end to end", 0.15, [(global_path, 6e-4), (key_path, 6e-4)], plain_loss),
    )
    decoders = (codec.global_decoder, codec.key_decoder, codec.fusion)
    return [
        Phase(name, max(1, round(share * steps)), rates, loss, 0.01, by_muon=decoders)
        for name, share, rates, loss in schedule
    ]

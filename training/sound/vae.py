"""Training the mel VAE of `edge`."""

import numpy as np
import torch
from torch import Tensor

from ...models.sound.edge.mel import MelDecoder, MelEncoder
from ...models.sound.layers import refolded
from ..loop import Phase
from .lesson import Lesson

_CROP_FRAMES, _BATCH_CROPS, _FITTED_CROPS = 64, 48, 3000
_ERROR_VARIANCE = 2e-5
"""That of the decoder's likelihood, 0.45 dB squared. So small a one keeps the latents sharp, as in Stable Diffusion."""


def vae_phases(lesson: Lesson) -> list[Phase]:
    """The linear layers start at their optimum. The refinement and the posterior's spread learn by the ELBO."""
    encoder, decoder = lesson.networks["mel_encoder"], lesson.networks["mel_decoder"]
    assert isinstance(encoder, MelEncoder) and isinstance(decoder, MelDecoder)  # noqa: PT018

    def batch(generator: np.random.Generator, crops: int) -> Tensor:
        return lesson.tensor([lesson.clips.crop(generator, _CROP_FRAMES).mel for _ in range(crops)])

    prior_variance = _fit_components(encoder, decoder, batch(np.random.default_rng(0), _FITTED_CROPS))

    def loss(generator: np.random.Generator) -> Tensor:
        mel = batch(generator, _BATCH_CROPS)
        mean, deviation = encoder(mel).detach(), encoder.log_deviation.exp()
        error = (decoder(mean + deviation * lesson.noise(mean, generator)) - mel).square().sum() / (2 * _ERROR_VARIANCE)
        divergence = (mean.square() + deviation.square()) / (2 * prior_variance)
        divergence = divergence - (deviation / prior_variance.sqrt()).log() - 0.5
        return (error + divergence.sum()) / mel.numel()

    rates = [(decoder.refinement, 3e-3), (encoder, 3e-3)]
    return [Phase("mel VAE", lesson.request.steps, rates, loss, by_muon=[decoder.refinement])]


@torch.no_grad()
def _fit_components(encoder: MelEncoder, decoder: MelDecoder, mel: Tensor) -> Tensor:
    """Return each channel's variance.

    The channels are whitened halfway. Unwhitened, diffusion would learn little but loudness, and fully whitened, it
    would spend as much on grain as on the shape of a sound.
    """
    patches = refolded(mel, encoder.mean.in_features).flatten(0, 1).double()
    variances, axes = (part[..., -encoder.mean.out_features :].flip(-1) for part in torch.linalg.eigh(patches.T.cov()))
    spreads = variances.clamp(min=1e-8).sqrt()
    gains = (spreads * spreads.mean()).rsqrt()
    encoder.mean.weight.copy_((axes * gains).T)
    encoder.mean.bias.copy_(-patches.mean(0) @ axes * gains)
    encoder.log_deviation.copy_((gains * _ERROR_VARIANCE**0.5).log())
    decoder.linear.weight.copy_(axes / gains)
    decoder.linear.bias.copy_(patches.mean(0))
    return (spreads * gains).square().float()

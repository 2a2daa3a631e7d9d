"""The stereo paper's step 5: the channel codec, over Gaussian noise of every strength."""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from ..common.errors import SemlinkError
from ..engines.parts.link import LINK
from ..models.checkpoint import PAPER, RADIO_PREFIXES, Checkpoint
from ..models.link.codec import Codec
from ..models.link.transform import LATENTS, Analysis, Synthesis
from ..models.loading import load_weights
from ..models.radio import CLASSES, PaperRadio, Radio, fingerprint
from ..runtime.radio import allocation as linear
from ..runtime.radio.allocation import MEANS, SHAPED, Allocation, Description
from .job import Job, Request
from .link.codec import block_pixels, charbonnier
from .link.crops import Crops
from .link.paper import crop_batch, eight_bits, paper_codec, whole_network_rates
from .loop import Phase

_VIEWS, _WIDTH_PX, _HEIGHT_PX = 6, 144, 96
_SNR_DB = (-3, 22)
_GROUP_SIDE = 3
_FITTING_BATCHES, _FITTING_ROUNDS = 100, 30
_KEY_WEIGHT = 4 ** (linear.KEY_LEVELS / linear.LEVELS_PER_OCTAVE)
_NOISE_FLOOR = 0.2
"""A frame's error is about in proportion to the noise's power plus this."""
_PAPER_EPOCHS = (25, 20)


def _noise_powers(generator: np.random.Generator, like: Tensor) -> Tensor:
    return like.new_tensor(10 ** (generator.uniform(*_SNR_DB, (len(like), 1, 1, 1)) / -10))


def _noise(generator: np.random.Generator, like: Tensor) -> Tensor:
    return torch.from_numpy(generator.standard_normal(like.shape, np.float32)).to(like.device)


def fitted_levels(codec: Codec, crops: Crops, generator: np.random.Generator, batches: int) -> Tensor:
    """Lloyd's algorithm on the energies of squares of blocks, from classes of equal size."""
    draws = (crops.draw(generator, _VIEWS, _WIDTH_PX, _HEIGHT_PX) for _ in range(min(batches, _FITTING_BATCHES)))
    groups = [linear.group_energies(Analysis(codec.transform)(draw.views).cpu().numpy(), _GROUP_SIDE) for draw in draws]
    energies = np.concatenate(groups).reshape(-1, LATENTS - MEANS)
    classes = np.sqrt(energies).sum(1).argsort().argsort() * CLASSES // len(energies)
    table = np.zeros((CLASSES, LATENTS - MEANS), np.int16)
    for _ in range(_FITTING_ROUNDS):
        for number in np.unique(classes):
            table[number] = linear.levels_of(energies[classes == number].mean(0))
        classes = linear.nearest_classes(energies, table)
    return torch.from_numpy(table)


def _shaped(gains: Tensor) -> Tensor:
    return nn.functional.pad(gains, (SHAPED.start, LATENTS - SHAPED.stop), value=1.0)


def radio_loss(radio: Radio, codec: Codec, crops: Crops, generator: np.random.Generator) -> Tensor:
    """The crops share one budget and one power limit, as the parts of a frame do. Each has its own noise."""
    batch = crops.draw(generator, _VIEWS, _WIDTH_PX, _HEIGHT_PX)
    views, key_mask = batch.views[::2], batch.key_mask[::2]
    table, spectrum = radio.levels.cpu().numpy(), linear.to_spectrum(Analysis(codec.transform)(views).cpu().numpy())
    # Log-normal around the share of latents that is sent at 30x.
    count = int(spectrum.size * min(1, np.exp(generator.normal(-2.1, 0.45))))
    description = Description.of(spectrum, table, _GROUP_SIDE)
    allocation = Allocation(description, table, key_mask[..., 0].cpu().numpy() > 0, count)
    spreads, powers, strengths, whitened = (
        torch.from_numpy(array).to(views.device)
        for array in (
            allocation.spreads,
            allocation.placed(allocation.powers),
            allocation.strengths(),
            allocation.placed((spectrum / allocation.spreads).ravel()[allocation.sent]),
        )
    )
    sent = whitened * _shaped(radio.channel_encoder(whitened[..., SHAPED], strengths)) * powers.sqrt()
    relative_noise = _noise_powers(generator, sent)
    noise_power = relative_noise * sent.square().sum() / count
    trust = powers / (powers + noise_power)
    estimates = (sent + noise_power.sqrt() * _noise(generator, sent)) * powers.sqrt() / (powers + noise_power)
    received = estimates * _shaped(radio.channel_decoder(estimates[..., SHAPED], trust[..., SHAPED])) * spreads
    # The means' path has nothing to learn, but their noise grows with the power that the encoder spends.
    means = received[..., :MEANS]
    down, across = (means.new_tensor(linear.dct_basis(length)) for length in means.shape[1:3])
    means = torch.einsum("nijc,ir,jk->nrkc", means, down, across) + means.new_tensor(linear.MID_GREY)
    latents = torch.cat([means, received[..., MEANS:]], 3)
    cells, thumbnails = Synthesis(codec.transform).finished(latents, lambda values: values.clamp(0, 255))
    block_errors = views.new_tensor(allocation.block_errors(trust.detach().cpu().numpy()), dtype=torch.float32)
    restored = radio.channel_restorer.unrounded(cells, thumbnails, block_errors).clamp(0, 255)
    weights = block_pixels(1 + (_KEY_WEIGHT - 1) * key_mask) / (relative_noise + _NOISE_FLOOR)
    return ((restored - views).square() * weights).mean().add(1).log()


def radio_job(request: Request) -> Job:
    """For the link's codec in `start`, or else the shipped one. That stays as it is, since packets depend on it."""
    codec, radio, start, prefix = Codec(), Radio(), request.start, RADIO_PREFIXES["edge"]
    load_weights(codec, (start if start.part("transform") else request.shipped(LINK)).tensors)
    crops = Crops(request.folders, request.device)
    codec.requires_grad_(False).to(request.device)
    if start.part(prefix):
        load_weights(radio, start.tensors, f"{prefix}.")
    else:
        radio.levels = fitted_levels(codec, crops, np.random.default_rng(request.seed), request.steps)
        radio.channel_restorer.start_from(codec)
    radio.fingerprint = fingerprint(codec.transform.basis)
    rates = [(radio.channel_encoder, 3e-3), (radio.channel_decoder, 3e-3), (radio.channel_restorer, 2.5e-3)]
    phase = Phase("channel codec", request.steps, rates, partial(radio_loss, radio, codec, crops), by_muon=[radio])
    return Job(prefix, request.placed(radio), [phase])


def paper_radio_job(request: Request) -> Job:
    """First the channel codec alone, on the error of the latents, and then everything, as in Table XI."""
    (codec, _), radio, start, prefix = paper_codec(request), PaperRadio(), request.start, RADIO_PREFIXES[PAPER]
    if PAPER not in start.recipes:
        raise SemlinkError("The channel codec needs a trained codec. Give --init from `train codec --preset paper`.")
    load_weights(codec, start.tensors, f"{PAPER}.")
    if start.part(prefix):
        load_weights(radio, start.tensors, f"{prefix}.")
    model = nn.ModuleDict({PAPER: codec, prefix: radio}).to(request.device)
    crops = Crops(request.folders, request.device)

    def loss(generator: np.random.Generator, *, end_to_end: bool) -> Tensor:
        batch = crop_batch(crops, generator)
        key_pixels, factor = block_pixels(batch.key_mask), codec.key_encoder.factor
        planes = codec.global_encoder.unrounded(batch.views), codec.key_encoder.unrounded(batch.views, key_pixels)
        masks = torch.ones_like(planes[0][..., :1]), key_pixels[:, ::factor, ::factor]
        planes = eight_bits(planes[0]), eight_bits(planes[1]) * masks[1]
        sent = [radio.channel_encoder(plane) * mask for plane, mask in zip(planes, masks, strict=True)]
        power = sum(each.square().sum() for each in sent) / (sent[0].shape[3] * sum(mask.sum() for mask in masks))
        spread = (power * _noise_powers(generator, sent[0])).sqrt()
        global_latents, key_latents = (
            radio.channel_decoder.unrounded(values + spread * _noise(generator, values) * mask) * mask
            for values, mask in zip(sent, masks, strict=True)
        )
        if not end_to_end:
            return ((global_latents - planes[0]).square().mean() + (key_latents - planes[1]).square().mean()) / 255
        global_latents = eight_bits(global_latents)
        global_views = codec.global_decoder(global_latents, codec.spynet(global_latents))
        rebuilt = codec.fusion.unrounded(global_views, codec.key_decoder(eight_bits(key_latents)), key_pixels)
        return charbonnier(((rebuilt - batch.views) / 255).square(), torch.ones_like(key_pixels))

    alone, together = (max(1, round(request.steps * epochs / sum(_PAPER_EPOCHS))) for epochs in _PAPER_EPOCHS)
    phases = [
        Phase("channel codec", alone, [(radio, 1e-4)], partial(loss, end_to_end=False)),
        Phase("end to end", together, [(radio, 1e-4), *whole_network_rates(codec)], partial(loss, end_to_end=True)),
    ]
    # The codec has changed too, so it goes along, with the recipe that holds its ratio.
    return Job(prefix, model, phases, lambda: Checkpoint(model.state_dict(), {PAPER: start.recipes[PAPER]}))

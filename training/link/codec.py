"""Training the codec: the stereo paper's staged schedule and masked Charbonnier losses, with a rate term."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ...calibration.tables import fit_tables
from ...common.errors import SemlinkError
from ...engines.parts.link import CONCEALER, EDGE_STAGES, LINK
from ...export.exporter import TorchRunner
from ...models.checkpoint import Checkpoint
from ...models.layers import tiles
from ...models.link.codec import BANDS, KEY_FEATURES, Codec
from ...models.link.concealer import Concealer
from ...models.link.transform import BLOCK_PX, DC_LATENTS, LATENTS, Analysis, Synthesis, Transform
from ...models.loading import load_weights
from ...runtime.values.frames import StereoBoxes, StereoPair
from ..data import read_views
from ..job import Job, Request
from ..loop import Phase
from ..teaching.frames import varied_frames
from .crops import Batch, Crops
from .flow import flow_loss

_ROUNDING = 0.44
_SOFTNESS = 0.05
_PAIRS, _WIDTH_PX, _HEIGHT_PX = 4, 192, 96
_EPSILON = 1e-3
_ERROR_PER_BIT = 0.09
"""The squared error, in steps, that one bit is worth."""
_MOST_TABLE_PAIRS, _PLAIN_TABLE_FRAMES = 96, 16
Weights = tuple[float, float]
"""In a loss: that of the key areas, and that of the whole frame."""


def _levels(latents: Tensor, steps: Tensor, thresholds: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return each latent's size in steps, its level if it is sent, and how far it clears its threshold."""
    size = latents.abs() / steps
    return size, (size + _ROUNDING).floor().clamp(min=1), size - thresholds.repeat_interleave(LATENTS // BANDS, 3)


def quantise(latents: Tensor, steps: Tensor, thresholds: Tensor) -> Tensor:
    """Return the integers that the runtime's entropy coder sends."""
    _, level, margin = _levels(latents, steps, thresholds)
    symbols = latents.sign() * level * (margin >= 0)
    symbols[..., :DC_LATENTS] = (latents[..., :DC_LATENTS] / steps).round()
    return symbols


class RateModel(nn.Module):
    """A geometric distribution whose mean follows earlier latents and neighbouring blocks, as the real tables do."""

    def __init__(self) -> None:
        super().__init__()
        count = LATENTS - DC_LATENTS
        self.log_earlier = nn.Parameter(torch.full((count, count), -5.0))
        self.log_neighbours = nn.Parameter(torch.full((2, count), -3.0))
        self.log_floor = nn.Parameter(torch.linspace(-3.0, -8.0, count))

    def forward(self, latents: Tensor, steps: Tensor, thresholds: Tensor) -> tuple[Tensor, Tensor]:
        """Return each block's expected squared error in steps, and its bits, when thresholds act softly."""
        size, level, margin = (part[..., DC_LATENTS:] for part in _levels(latents, steps, thresholds))
        sent = torch.sigmoid(margin / _SOFTNESS) * (size > 0.4)
        error = torch.lerp(size.square(), (size - level).square(), sent)
        magnitude = sent * level
        around = (
            functional.pad(magnitude, (0, 0, 1, 0))[:, :, :-1] + functional.pad(magnitude, (0, 0, 0, 0, 1, 0))[:, :-1]
        )
        same, overall = self.log_neighbours.exp()
        mean = magnitude @ self.log_earlier.exp().triu(1) + self.log_floor.exp()
        mean = mean + same * around + overall * around.mean(3, keepdim=True)
        bits = (1 + magnitude) * torch.log2(1 + mean) - magnitude * torch.log2(mean) + sent
        return error.sum(3, keepdim=True), bits.sum(3, keepdim=True)


class Rotation(nn.Module):
    """Of the block DCT, to one that needs fewer bits. It keeps the means, so that a flat area shows no pattern."""

    start: Tensor

    def __init__(self, start: Tensor) -> None:
        super().__init__()
        self.register_buffer("start", start.clone(), persistent=False)
        self.angles = nn.Parameter(torch.zeros(LATENTS - DC_LATENTS, LATENTS - DC_LATENTS))

    def forward(self) -> Tensor:
        """Return the rotated basis, through Cayley's map."""
        skew = nn.functional.pad(self.angles - self.angles.T, (DC_LATENTS, 0, DC_LATENTS, 0))
        identity = torch.eye(LATENTS, device=skew.device)
        return torch.linalg.solve(identity + skew, identity - skew) @ self.start


def transform_phase(transform: Transform, rotation: Rotation, crops: Crops, steps: int) -> Phase:
    def costs(generator: np.random.Generator) -> Tensor:
        """Rate plus distortion of each latent, smoothed: squared error while it is small, its logarithm after."""
        batch = crops.draw(generator, 16, 96, 96)
        latents = tiles(batch.views.float(), BLOCK_PX, 3) @ rotation()[DC_LATENTS:].T
        return torch.log1p((latents / (0.3 * batch.step)).square()).mean((0, 1, 2))

    @torch.no_grad()
    def finish() -> None:
        # The entropy coder stops at a block's last non-zero latent, so the busiest go first.
        cost = torch.stack([costs(np.random.default_rng(seed)) for seed in range(32)]).sum(0)
        order = torch.argsort(cost, descending=True, stable=True) + DC_LATENTS
        basis = rotation()
        transform.basis = torch.cat([basis[:DC_LATENTS], basis[order]])

    return Phase("transform", steps, [(rotation, 1e-3)], lambda generator: costs(generator).sum(), finish=finish)


def charbonnier(squared_errors: Tensor, mask: Tensor) -> Tensor:
    """The paper's sqrt(|error|^2 + epsilon^2), with the squared norm averaged over the masked values."""
    mask = mask.expand_as(squared_errors)
    return ((squared_errors * mask).sum() / mask.sum().clamp(min=1) + _EPSILON**2).sqrt()


def block_pixels(per_block: Tensor) -> Tensor:
    return per_block.repeat_interleave(BLOCK_PX, 1).repeat_interleave(BLOCK_PX, 2)


def _decode(codec: Codec, batch: Batch, symbols: Tensor, *, keyed: bool) -> Tensor:
    cells, thumbnails = Synthesis(codec.transform)(symbols * batch.steps)
    block_info = torch.cat([batch.steps, (symbols[..., 3:] != 0).sum(3, keepdim=True), batch.key_mask], 3)
    features = codec.global_decoder(cells, thumbnails, codec.spynet(thumbnails), block_info, batch.step)
    if keyed:
        key_features = codec.key_decoder(features, block_info)
    else:
        key_features = features.new_zeros(*features.shape[:3], KEY_FEATURES)
    return codec.fusion.unrounded(cells, features, key_features, batch.step).clamp(0, 255)


def _link_loss(
    codec: Codec, rate: RateModel, crops: Crops, generator: np.random.Generator, *, weights: Weights, keyed: bool = True
) -> Tensor:
    """Score the rebuilt views, and the encoders on error plus bits.

    The decoders get the real quantiser's output. No gradient passes through that, so the encoders are scored on
    the linear path, where the error of the latents is the error of the pixels.
    """
    batch = crops.draw(generator, _PAIRS, _WIDTH_PX, _HEIGHT_PX)
    latents = Analysis(codec.transform)(batch.views)
    thresholds, context = codec.global_encoder(latents, batch.steps)
    thresholds = codec.key_encoder(context, thresholds, batch.key_mask) if keyed else thresholds
    rebuilt = _decode(codec, batch, quantise(latents, batch.steps, thresholds.detach()), keyed=keyed)
    pixel_errors = ((rebuilt - batch.views) / batch.step).square().mean(3, keepdim=True)
    # One pair of the batch is enough for networks as small as the encoders.
    block_errors, bits = rate(latents[:2], batch.steps[:2], thresholds[:2])
    block_costs = (block_errors + _ERROR_PER_BIT * bits) / LATENTS
    loss = rebuilt.new_zeros(())
    for weight, mask in zip(weights, (batch.key_mask, torch.ones_like(batch.key_mask)), strict=True):
        if weight:
            loss = loss + weight * (charbonnier(pixel_errors, block_pixels(mask)) + charbonnier(block_costs, mask[:2]))
    return 10 * loss


def _codec_phases(codec: Codec, rate: RateModel, crops: Crops, steps: int, device: torch.device) -> list[Phase]:
    """The paper's steps 1 to 4, sharing `steps` between them."""
    loss = partial(_link_loss, codec, rate, crops)
    global_loss, masked_loss = partial(loss, weights=(0, 1), keyed=False), partial(loss, weights=(1, 0))
    hybrid_loss, plain_loss = partial(loss, weights=(1, 0.5)), partial(loss, weights=(0, 1))

    def with_flow(generator: np.random.Generator) -> Tensor:
        # A clean link hardly needs the flow, so alone it would not keep the flow true.
        return global_loss(generator) + flow_loss(codec.spynet, crops.pairs, device, generator)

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


def codec_job(request: Request) -> Job:
    codec, rate, start = Codec(), RateModel(), request.start
    if start.part("transform") or request.quantisation_aware:
        load_weights(codec, start.tensors)
    else:
        # As in the paper, SpyNet comes already trained.
        load_weights(codec.spynet, start.tensors or request.shipped(LINK).tensors, "spynet.")
    rotation = Rotation(codec.transform.basis)
    model = request.placed(nn.ModuleDict({"codec": codec, "rate": rate, "rotation": rotation}))
    crops, first_steps = Crops(request.folders, request.device), max(1, request.steps // 10)
    phases = _codec_phases(codec, rate, crops, request.steps - first_steps, request.device)
    if request.quantisation_aware:
        # No checkpoint holds the rate model, so it is fitted again before the encoders answer to it.
        phases = [Phase("rate model", first_steps, [(rate, 3e-2)], phases[-1].loss), phases[-1]]
    else:
        phases.insert(0, transform_phase(codec.transform, rotation, crops, first_steps))
    count = min(_MOST_TABLE_PAIRS, 4 * len(crops.pairs))

    def frames() -> Iterator[tuple[StereoPair, StereoBoxes]]:
        """Whole ones, drawn as training draws them."""
        for index in np.random.default_rng(0).choice(len(crops.pairs), count, p=crops.chances).tolist():
            yield StereoPair(*read_views(crops.pairs[index])), (crops.objects[index], crops.objects[index])

    return Job("codec", model, phases, lambda: _with_tables(codec.cpu(), frames, count))


def tables_job(request: Request) -> Job:
    """A whole link that learns only its entropy tables. It is a block DCT, and every network's answer is zero."""
    if request.start.tensors or request.steps:
        raise SemlinkError("The tables are fitted in one go, to a link with no weights. Leave out --init and --steps.")
    views = varied_frames(request.folders, _PLAIN_TABLE_FRAMES, mono=True)
    link = _with_tables(Codec(), lambda: ((StereoPair(view, view), ((), ())) for view in views), len(views))
    link.tensors |= Concealer().state_dict(prefix=f"{CONCEALER}.")
    return Job("tables", nn.Module(), [], lambda: link)


def _with_tables(
    codec: Codec, frames: Callable[[], Iterable[tuple[StereoPair, StereoBoxes]]], count: int
) -> Checkpoint:
    """With entropy tables for what its encoders send."""
    runners = {name: TorchRunner(EDGE_STAGES[name], stage) for name, stage in codec.stages().items()}
    tables = vars(fit_tables(runners, frames, count))
    return Checkpoint(codec.state_dict() | {f"entropy.{name}": torch.from_numpy(each) for name, each in tables.items()})

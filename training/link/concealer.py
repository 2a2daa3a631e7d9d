"""Training the concealer on what a real receiver is left with when packets of a synthetic drive are lost."""

import math
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor

from ...engines.backend import CPU_BACKEND, Backend, open_backend
from ...engines.bundle.bundle import CHECKPOINT
from ...engines.parts.link import CONCEALER, LINK
from ...export.bundling import export_parts
from ...models.checkpoint import Checkpoint
from ...models.link.concealer import Concealer
from ...models.loading import load_weights
from ...runtime import Receiver, Transmitter
from ...runtime.codec.concealment.blending import Choices, plainly_mended, thumbnail_of
from ...runtime.codec.concealment.warping import Plane, resized, shrunk, spread
from ...runtime.codec.independent.decoder import BlockDecoder
from ...runtime.transport.impairment import Loss
from ...runtime.values.frames import Image
from ..data import all_stereo_paths, read_views, recoloured
from ..job import Job, Request
from ..loop import Phase, computing_in, quickest_dtype
from .flow import guided_views

WIDTH_PX, HEIGHT_PX = 512, 192
_BATCH = 12
_CROP_CELLS = HEIGHT_PX // 4
_STEPS_PER_DRIVE, _MOST_DRIVES = 10, 1200
"""A drive takes as long to make as six steps, so each is kept. That many fill 2 GB."""
_CHANNELS = {"known": 1, "guesses": 9, "trust": 3, "true_colours": 3, "products": 6}
_ERROR_FLOOR = 20.0
_FRAMES = 3
_FASTEST = 4.5
"""A frame's zoom for a disparity of the view's width. It is about 50 km/h on KITTI."""
_WOBBLE_SPAN_PX = 32


def concealer_job(request: Request) -> Job:
    concealer, start, device = Concealer(), request.start, request.device
    if start.part(CONCEALER) or (start.tensors and not start.part("transform")):
        load_weights(concealer, start.tensors, f"{CONCEALER}.")
    pairs, dtype = all_stereo_paths(request.folders), quickest_dtype(device)
    drives, link = min(_MOST_DRIVES, math.ceil(request.steps / _STEPS_PER_DRIVE)), _link_before(concealer, request)

    @cache
    def damaged(number: int) -> list[Plane]:
        generator, views = np.random.default_rng(number), list[Plane]()
        while not views:
            views = _damaged_views(synthetic_drive(pairs[generator.integers(len(pairs))], generator), link, generator)
        return views

    def crop(generator: np.random.Generator) -> Plane:
        views = damaged(int(generator.integers(drives)))
        first = 2 * generator.integers((WIDTH_PX // 4 - _CROP_CELLS) // 2 + 1)
        view = views[generator.integers(len(views))][:, first : first + _CROP_CELLS]
        return view[:: generator.choice([1, 1, 1, -1]), :: generator.choice([1, -1])]

    def loss(generator: np.random.Generator) -> Tensor:
        batch = torch.from_numpy(np.stack([crop(generator) for _ in range(_BATCH)])).to(device).float()
        known, guesses, trust, true_colours, products = batch.split(list(_CHANNELS.values()), 3)
        with computing_in(dtype):
            colours, shares = concealer(known, guesses, trust)
        errors = (1 - known[..., 0]) * ((colours - true_colours).square().mean(3) + detail_error(shares, products))
        # The root keeps a few hopeless crops from deciding every step.
        return (errors.mean((1, 2)) + _ERROR_FLOOR).sqrt().mean()

    hidden = [concealer.stem, concealer.context, concealer.head[:-1]]
    phase = Phase(CONCEALER, request.steps, [(concealer, 4e-3)], loss, 0.05, by_muon=hidden, muon_dtype=dtype)
    return Job(CONCEALER, request.placed(concealer), [phase])


def _link_before(concealer: Concealer, request: Request) -> Backend:
    """It learns behind the codec in `start`, or else the shipped one, and suits any other."""
    if not request.start.part("transform"):
        request.shipped(LINK)
        return open_backend(CPU_BACKEND)
    weakref.finalize(concealer, shutil.rmtree, scratch := Path(tempfile.mkdtemp()))
    Checkpoint(concealer.state_dict(prefix=f"{CONCEALER}.") | request.start.tensors).save(scratch / CHECKPOINT)
    export_parts(scratch / LINK.name, [scratch / CHECKPOINT], part=LINK.name)
    return open_backend(CPU_BACKEND, scratch / LINK.name)


def detail_products(before: Image, other: Image, truth: Image) -> Plane:
    """For each cell, the mean products of these pictures' details, which give any blend's error at 1/16 of the work."""
    greys = [cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY).astype(np.float32) for picture in (before, other, truth)]
    details = [grey - resized(shrunk(grey, 4), grey) for grey in greys]
    return np.dstack([shrunk(details[one] * details[two], 4) for one, two in zip(*np.triu_indices(3), strict=True)])


def detail_error(shares: Tensor, products: Tensor) -> Tensor:
    """The mean square error in each cell of a blend of two details, with `shares` [..., 2]."""
    before, other = shares.unbind(-1)
    factors = before**2, 2 * before * other, -2 * before, other**2, -2 * other, torch.ones_like(other)
    return (torch.stack(factors, -1) * products).sum(-1)


def _damaged_views(frames: Sequence[tuple[Image, Image]], link: Backend, generator: np.random.Generator) -> list[Plane]:
    """Send a drive through a lossy link. Each view with holes gives one array of `_CHANNELS`."""
    transmitter = Transmitter(ratio=generator.uniform(15, 50), coding="independent", detector="none", backend=link)
    receiver = Receiver(backend=link)
    loss = Loss(generator.uniform(0.1, 0.5), int(generator.integers(1, 3)), seed=int(generator.integers(2**32)))
    latest: list[Choices] = []

    def mend(views: Sequence[Choices]) -> tuple[Plane, Plane]:
        latest[:] = views
        return plainly_mended(views)

    assert isinstance(receiver.rebuilder.decoder, BlockDecoder)
    receiver.rebuilder.decoder.mend = mend
    samples = []
    for pair in frames:
        latest.clear()
        for packet in transmitter.encode(*pair):
            if not loss.is_lost():
                receiver.push(packet)
        receiver.flush()
        samples += [_sample(view, truth) for view, truth in zip(latest, pair, strict=False) if not view.known.all()]
    return samples


def _sample(view: Choices, truth: Image) -> Plane:
    before, other = (np.zeros_like(truth) if each.pixels is None else each.pixels for each in view.sources[1:])
    planes = *view.tensors().values(), thumbnail_of(truth), detail_products(before, other, truth)
    return np.concatenate(planes, 2).astype(np.float16)


def synthetic_drive(paths: tuple[Path, Path], generator: np.random.Generator) -> list[tuple[Image, Image]]:
    """A short video from one still pair, as if its cameras had driven up to where they took it.

    The depths that move its windows are model-labelled, by semi-global matching.
    """
    views, window = read_views(paths), np.array([WIDTH_PX, HEIGHT_PX])
    size = np.array(views[0].shape[1::-1])
    corner = np.rint(generator.random(2) * np.maximum(size - window, 0))
    places = np.dstack(np.meshgrid(*map(np.arange, window))) + corner
    is_moving = generator.random() > 0.1
    speed = is_moving * generator.uniform(0, _FASTEST)
    turn_px = is_moving * generator.normal(0, [generator.choice([2, 15]), 2])
    # Leaves, shadows and other traffic follow no camera.
    wobble_px, colour_seed = is_moving * generator.uniform(0, 2), generator.integers(2**32)
    frames = []
    for age in reversed(range(_FRAMES)):
        wobble = generator.normal(0, wobble_px, (*window[::-1] // _WOBBLE_SPAN_PX, 2))
        shift = age * turn_px + cv2.resize(wobble, (WIDTH_PX, HEIGHT_PX), interpolation=cv2.INTER_CUBIC)
        pair = []
        for view, nearness in zip(views, _nearness(paths), strict=True):
            sources = places
            # A pixel's depth is that of the place which it came from, so this settles in a few rounds.
            for _ in range(3):
                zoom = 1 + age * speed * _sampled(nearness, sources / 2, cv2.INTER_LINEAR)[..., None]
                sources = (places - size / 2) * zoom + size / 2 + shift
            exposed = cv2.convertScaleAbs(_sampled(view, sources, cv2.INTER_CUBIC), alpha=generator.normal(1, 0.02))
            pair.append(recoloured(np.asarray(exposed, np.uint8), np.random.default_rng(colour_seed)))
        frames.append((pair[0], pair[1]))
    return [(right[:, ::-1], left[:, ::-1]) for left, right in frames] if generator.random() < 0.5 else frames


@lru_cache(maxsize=256)
def _nearness(paths: tuple[Path, Path]) -> list[Plane]:
    """For each view at half size, its disparity as a share of its width."""
    flows = [flow for _, flow in guided_views(paths)]
    return [spread(np.nan_to_num(abs(flow)), np.isfinite(flow).astype(np.float32)) / flow.shape[1] for flow in flows]


def _sampled(values: Plane, places: Plane, interpolation: int) -> Plane:
    across, down = places.astype(np.float32).transpose(2, 0, 1)
    return cv2.remap(values, across, down, interpolation, borderMode=cv2.BORDER_REFLECT)

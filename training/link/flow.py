"""Training SpyNet without true flow: on how well it warps, guided by semi-global matching."""

from functools import lru_cache, partial
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from ...models.checkpoint import Checkpoint
from ...models.layers import channels_first, other_view
from ...models.link.spynet import SpyNet, doubled, warp
from ...models.loading import load_weights
from ...runtime.values.frames import Image
from ..data import all_stereo_paths, read_views, recoloured, scaled
from ..job import Job, Request
from ..loop import Phase

_PAIRS = 4
_WIDTH_PX, _HEIGHT_PX = 224, 64
_DISPARITIES = 96
_UNKNOWN = -1000.0

Floats = NDArray[np.float32]


def flow_job(request: Request) -> Job:
    model, pairs = nn.ModuleDict({"spynet": (spynet := SpyNet())}), all_stereo_paths(request.folders)
    if request.start.tensors:
        load_weights(model, request.start.tensors)
    phase = Phase("flow", request.steps, [(spynet, 4e-3)], partial(flow_loss, spynet, pairs, request.device))
    return Job("flow", model.to(request.device), [phase], lambda: Checkpoint(model.state_dict()))


def flow_loss(
    spynet: SpyNet, pairs: list[tuple[Path, Path]], device: torch.device, generator: np.random.Generator
) -> Tensor:
    """Draw a batch of thumbnails and score the flow at every level."""
    views = [view for _ in range(_PAIRS) for view in _sample(pairs[generator.integers(len(pairs))], generator)]
    thumbnails, guide_px = (torch.from_numpy(np.stack(part)).to(device).float() for part in zip(*views, strict=True))
    flows = spynet.pyramid_flows(thumbnails)
    flow_px = doubled(flows[-1])
    images = channels_first(thumbnails) / 255
    mismatch = ((warp(other_view(images), flow_px) - images).square().mean(1) + 0.1**2).sqrt().mean()
    loss = 12 * mismatch + 0.3 * flow_px[:, 1].diff(dim=2).abs().mean() + 0.2 * flow_px[:, 1].abs().mean()
    known = (guide_px > _UNKNOWN / 2).float()[:, None]
    for flow in flows:
        cell = known.shape[-1] // flow.shape[-1]
        share = functional.avg_pool2d(known, cell)
        guide = functional.avg_pool2d(guide_px[:, None] * known, cell) / share.clamp(min=1e-3) / cell
        loss = loss + 0.4 * (share * ((flow[:, :1] - guide).square() + 0.01).sqrt()).mean()
    return loss


@lru_cache(maxsize=256)
def guided_views(paths: tuple[Path, Path]) -> tuple[tuple[Image, Floats], ...]:
    """Return both views at half size, each with its model-labelled horizontal flow."""
    left, right = (scaled(view, 0.5) for view in read_views(paths))
    to_left = _disparity_px(right[:, ::-1], left[:, ::-1])[:, ::-1]
    return (left, -_disparity_px(left, right)), (right, to_left.copy())


def _disparity_px(left: Image, right: Image) -> Floats:
    matcher = cv2.StereoSGBM.create(0, _DISPARITIES, 5, 600, 2400, 1, 31, 10, 100, 2, cv2.STEREO_SGBM_MODE_SGBM_3WAY)
    # The matcher skips as many columns as it has disparities, so it gets that many more.
    padded = [np.pad(view, ((0, 0), (_DISPARITIES, 0), (0, 0)), "edge") for view in (left, right)]
    disparity = matcher.compute(padded[0], padded[1])[:, _DISPARITIES:] / np.float32(16)
    return np.where(disparity >= 0, disparity, np.nan).astype(np.float32)


def _sample(paths: tuple[Path, Path], generator: np.random.Generator) -> list[tuple[Image, Floats]]:
    views = guided_views(paths)
    zoom = 0.5 * np.exp(generator.uniform(-0.25, 0.35))
    slack = np.maximum(0, zoom * np.array(views[0][0].shape[1::-1]) - (_WIDTH_PX, _HEIGHT_PX))
    corner = generator.random(2) * slack
    # Sliding the views apart gives the near objects and odd baselines that a road seldom shows.
    slide_px = generator.uniform(-3, 14) * (generator.random() < 0.5)
    upside_down, mirrored = generator.random(2) < (0.3, 0.5)
    colour_seed = generator.integers(2**32)
    sample = []
    for (image, flow), side in zip(views, (-1, 1), strict=True):
        matrix = np.column_stack([np.eye(2) * zoom, -corner - (side * slide_px / 2, 0)])
        size = (_WIDTH_PX, _HEIGHT_PX)
        picture = cv2.warpAffine(cv2.GaussianBlur(image, (3, 3), 0.6), matrix, size, borderMode=cv2.BORDER_REPLICATE)
        guide = cv2.warpAffine(flow, matrix, size, flags=cv2.INTER_NEAREST, borderValue=(np.nan,))
        guide = guide * zoom + side * slide_px
        if mirrored:
            picture, guide = picture[:, ::-1], -guide[:, ::-1]
        if upside_down:
            picture, guide = picture[::-1], guide[::-1]
        picture = recoloured(np.ascontiguousarray(picture, np.uint8), np.random.default_rng(colour_seed))
        sample.append((picture, np.nan_to_num(guide, nan=_UNKNOWN).astype(np.float32)))
    return sample

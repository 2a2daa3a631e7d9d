"""Batches for the codec: stereo crops, each with a key area and quantiser steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ...runtime.inputs.datasets.folders import stereo_paths
from ...runtime.inputs.datasets.labels import labels_for
from ...runtime.values.frames import Box, Image
from ...runtime.values.grid import key_blocks
from ..data import PHOTOGRAPHS, PORTRAITS, crop, photograph, random_corner, read_views, recoloured, scaled

_PHOTOGRAPH_SHARE = 0.08
_LOSSLESS_WEIGHT = 16
"""A JPEG file has lost the fine grain that a codec must learn, so it is drawn less often, and scaled down."""
_LOSSY_SUFFIXES = (".jpg", ".jpeg", ".webp")


@dataclass(frozen=True)
class Batch:
    views: Tensor
    """uint8 [N, H, W, 3], ordered left, right, left, right."""
    key_mask: Tensor
    """[N, rows, columns, 1], 1 for a block in a key area."""
    step: Tensor
    """[N, 1, 1, 1], the background's quantiser step."""
    steps: Tensor
    """[N, rows, columns, 1], each block's step."""


class Crops:
    def __init__(self, folders: Sequence[Path], device: torch.device) -> None:
        self.pairs: list[tuple[Path, Path]] = []
        self.objects: list[list[Box]] = []
        self._device = device
        for folder in folders:
            pairs = stereo_paths(folder)
            labels = labels_for(folder, [left for left, _ in pairs]) or [[] for _ in pairs]
            self.pairs += pairs
            self.objects += [[found.box for found in frame if found.box.label != "region"] for frame in labels]
        self._lossy = np.array([left.suffix.lower() in _LOSSY_SUFFIXES for left, _ in self.pairs])
        weights = np.where(self._lossy, 1, _LOSSLESS_WEIGHT)
        self.chances = weights / weights.sum()

    def draw(self, generator: np.random.Generator, pairs: int, width: int, height: int) -> Batch:
        views, masks = [], []
        for _ in range(pairs):
            pair, boxes = self._window(generator, width, height)
            if not boxes or generator.random() < 0.2:
                x0, y0 = generator.uniform(-0.3, 0.8, 2) * (width, height)
                boxes.append(Box(x0, y0, x0 + generator.uniform(0.3, 0.7) * width, y0 + 0.7 * height))
            views += pair
            masks += [key_blocks(boxes, width, height)[..., None]] * 2
        # Log-normal around the steps of 30x to 50x, with tails that reach 10x and 200x.
        step = np.exp(generator.normal(4.0, 0.65, (pairs, 1, 1, 1))).clip(8, 400).repeat(2, 0)
        key_gain = generator.uniform(1.5, 2.5, (pairs, 1, 1, 1)).repeat(2, 0)
        key_mask = np.stack(masks)
        floats = (key_mask, step, np.where(key_mask, step / key_gain, step))
        return Batch(
            torch.from_numpy(np.stack(views)).to(self._device),
            *(torch.from_numpy(part).to(self._device, torch.float32) for part in floats),
        )

    def _window(self, generator: np.random.Generator, width: int, height: int) -> tuple[list[Image], list[Box]]:
        if generator.random() < _PHOTOGRAPH_SHARE:
            image = photograph(generator.choice(PHOTOGRAPHS + PORTRAITS))
            x0, y0 = random_corner(image, width + 16, height, generator)
            return [crop(image, x0 + shift, y0, width, height) for shift in (0, int(generator.integers(16)))], []
        index = generator.choice(len(self.pairs), p=self.chances)
        views, objects = read_views(self.pairs[index]), self.objects[index]
        shrink = 2 if self._lossy[index] else 1
        span_x, span_y = width * shrink, height * shrink
        x0, y0 = random_corner(views[0], span_x, span_y, generator)
        if objects and generator.random() < 0.3:
            box = objects[generator.integers(len(objects))]
            centre = generator.uniform((box.x0, box.y0), (box.x1, box.y1))
            slack = np.maximum(0, np.subtract(views[0].shape[1::-1], (span_x, span_y)))
            x0, y0 = np.clip(centre - (span_x / 2, span_y / 2), 0, slack).astype(int)
        pair = [scaled(crop(view, x0, y0, span_x, span_y), 1 / shrink) for view in views]
        if generator.random() < 0.2:
            colour_seed = generator.integers(2**32)
            pair = [recoloured(view, np.random.default_rng(colour_seed)) for view in pair]
        corners = [(np.array([box.x0, box.y0, box.x1, box.y1]) - (x0, y0, x0, y0)) / shrink for box in objects]
        return pair, [Box(*box) for box in corners if box[2] > 0 and box[3] > 0 and box[0] < width and box[1] < height]

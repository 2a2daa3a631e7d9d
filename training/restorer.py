"""Training the restorer, on short takes of video that went through the real shrinker and H.264."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..common.errors import SemlinkError
from ..common.progress import tracked
from ..engines.parts.predicted import CELL_PX, MACROBLOCK_PX, RATIOS, ZERO_LEVEL
from ..models.loading import load_weights
from ..models.predicted import RESTORER_PREFIX, Restorer, Shrinker
from ..runtime import open_detector, open_source
from ..runtime.codec.predicted.h264.decoder import Decoder
from ..runtime.codec.predicted.h264.x264 import X264
from ..runtime.codec.predicted.pictures import Scale
from ..runtime.codec.predicted.resampling import plainly_enlarged
from ..runtime.codec.predicted.restoring import cells_of
from ..runtime.codec.predicted.shrinking import framed, planes_of
from ..runtime.inputs.datasets.folders import stereo_paths
from ..runtime.values.frames import Box, Image
from .data import PHOTOGRAPHS, PORTRAITS, crop, photograph, random_corner, recoloured, scaled
from .job import Job, Request
from .loop import Phase

_CROP_CELLS = 28
_SMALLEST_PX = round(_CROP_CELLS * CELL_PX * max(RATIOS))
_REGION_SIDES_PX = (32, 192)
_LARGEST_SIZE = (1280, 384)
_TAKE_FRAMES = 6
_MOST_TAKES_A_SOURCE = 26
_MOST_FRAMES_READ = 3000
_PHOTOGRAPH_SHARE = 0.15
_LOSSY_SCALES = (0.55, 0.85)
"""Shrinking hides the artefacts of a source that was compressed before, which the restorer must not learn to make."""

Take = list[list[Image]]
"""Consecutive frames, each of one view or two."""
_CROPS = {1.0: 7, 1.5: 7, 2.0: 5}
"""In each step, by ratio."""
_CANDIDATES = 4
_KEY_WEIGHT = 2.0
_SMALLEST_ERROR = 8.0
"""Keeps pictures that are nearly perfect from outweighing all others."""
_PEAK_RATE, _WEIGHT_DECAY = 1.5e-3, 0.1
_STEPS_A_TAKE, _MOST_TAKES = 50, 400


@dataclass(frozen=True, eq=False)
class Example:
    cells: NDArray[np.uint8]
    correction: Image
    """What the restorer should give."""
    key_cells: NDArray[np.bool_]
    error: float
    """The mean square error that is left with no restorer."""


def _coded_examples(request: Request) -> dict[float, list[Example]]:
    """By ratio. A source is a video, or a folder of pictures from one camera or two."""
    generator, sources = np.random.default_rng(request.seed), request.folders
    teacher = open_detector(request.teacher) if request.teacher else None
    if teacher and teacher.manifest.non_commercial and not teacher.manifest.imported:
        request.recipe["non_commercial"] = True
    request.recipe["teacher"] = request.teacher and Path(request.teacher).name
    most_takes = min(_MOST_TAKES, 1 + request.steps // _STEPS_A_TAKE)
    count = min(_MOST_TAKES_A_SOURCE, math.ceil(most_takes / len(sources)))
    takes = [take for source in sources for take in _takes(source, count, generator)]
    names = itertools.islice(itertools.cycle(PHOTOGRAPHS + PORTRAITS), math.ceil(_PHOTOGRAPH_SHARE * len(takes)))
    takes += [_filmed(photograph(name), generator) for name in names]
    examples: dict[float, list[Example]] = {ratio: [] for ratio in RATIOS}
    for take in tracked("Coding video", takes):
        take = _varied(take, generator)
        found = [teacher.start(*views)() if teacher else [() for _ in views] for views in take]
        region = _random_region(take[0][0], generator)
        boxes = [[[region, *own] for own in pair] for pair in found]
        for ratio in RATIOS:
            examples[ratio] += _coded(take, boxes, ratio, generator)
    return examples


def _takes(path: Path, count: int, generator: np.random.Generator) -> Iterator[Take]:
    mono = not _is_stereo(path)
    is_lossy = not path.is_dir() or any(path.rglob("*.[jJ][pP]*[gG]"))
    with open_source([path], mono=mono) as source:
        every = max(_TAKE_FRAMES, min(source.frames or 0, _MOST_FRAMES_READ) // count)
        pairs = iter(source)
        for _ in range(count):
            take = [[pair.left] if mono else [pair.left, pair.right] for pair in itertools.islice(pairs, _TAKE_FRAMES)]
            if not take:
                return
            scale = generator.uniform(*_LOSSY_SCALES) if is_lossy else 1.0
            yield _cropped([[scaled(view, scale) for view in views] for views in take], generator)
            for _ in itertools.islice(pairs, every - _TAKE_FRAMES):
                pass


def _is_stereo(path: Path) -> bool:
    try:
        return path.is_dir() and bool(stereo_paths(path))
    except SemlinkError:
        return False


def _cropped(take: Take, generator: np.random.Generator) -> Take:
    """To one size, within what training can use."""
    smallest = np.min([views[0].shape[1::-1] for views in take], 0)
    width, height = np.clip(smallest, _SMALLEST_PX, _LARGEST_SIZE).tolist()
    x0, y0 = random_corner(take[0][0][: smallest[1], : smallest[0]], width, height, generator)
    return [[crop(view, x0, y0, width, height) for view in views] for views in take]


def _filmed(image: Image, generator: np.random.Generator) -> Take:
    """A photograph, as a camera would see it that pans, rolls and zooms."""
    size, (turn, zoom, *pan_px) = image.shape[1::-1], generator.normal(0, [0.5, 0.01, 4, 4])
    take = []
    for time in range(_TAKE_FRAMES):
        move = cv2.getRotationMatrix2D((size[0] / 2, size[1] / 2), time * turn, 1 + time * zoom)
        move[:, 2] += time * np.array(pan_px)
        moved = cv2.warpAffine(image, move, size, None, cv2.INTER_LANCZOS4, cv2.BORDER_REFLECT)
        take.append([np.asarray(moved, np.uint8)])
    return _cropped(take, generator)


def _varied(take: Take, generator: np.random.Generator) -> Take:
    if generator.random() < 0.25:
        take = [[np.ascontiguousarray(view[:, ::-1]) for view in reversed(views)] for views in take]
    if generator.random() < 0.3:
        look = generator.integers(2**32)
        take = [[recoloured(view, np.random.default_rng(look)) for view in views] for views in take]
    return take


def _random_region(view: Image, generator: np.random.Generator) -> Box:
    """Users mark more than the detector knows."""
    width, height = generator.integers(*_REGION_SIDES_PX, 2).tolist()
    x0, y0 = random_corner(view, width, height, generator)
    return Box(x0, y0, x0 + width, y0 + height)


def _coded(
    take: Take, boxes: Sequence[Sequence[Sequence[Box]]], ratio: float, generator: np.random.Generator
) -> Iterator[Example]:
    height, width = take[0][0].shape[:2]
    scale, shrinker = Scale(width, height, ratio), Shrinker(ratio)
    coder, decoder = X264(scale, len(take[0])), Decoder(scale, len(take[0]))
    take_qp, key_offset = generator.triangular(18, 41, 49), generator.uniform(5, 13)
    cell_px = round(CELL_PX * ratio)
    rows, columns = height // cell_px, width // cell_px
    for views, frame_boxes in zip(take, boxes, strict=True):
        qp, units = take_qp + generator.normal(0, 1), []
        for samples, own in zip(shrinker(torch.from_numpy(framed(views, scale))).numpy(), frame_boxes, strict=False):
            areas = [(*scale.spanned(box, MACROBLOCK_PX), qp - key_offset) for box in own]
            units += coder.code(planes_of(samples), qp, areas)
        for view, decoded, own in zip(views, decoder.decode(units), frame_boxes, strict=False):
            inside = np.s_[: rows * cell_px, : columns * cell_px]
            plain = plainly_enlarged(decoded.planes, ratio)[inside]
            yield Example(
                cells_of(decoded, own, scale)[:rows, :columns],
                np.asarray(cv2.addWeighted(view[inside], 1, plain, -1, ZERO_LEVEL)),
                scale.key_mask(own, CELL_PX)[:rows, :columns],
                cv2.norm(view[inside], plain, cv2.NORM_L2SQR) / plain.size,
            )


def restorer_job(request: Request) -> Job:
    restorer, device = Restorer(), request.device
    if request.start.tensors:
        load_weights(restorer, request.start.tensors, f"{RESTORER_PREFIX}.")
    examples = _coded_examples(request)
    areas = {ratio: np.array([example.key_cells.size for example in own]) for ratio, own in examples.items()}

    def loss(generator: np.random.Generator) -> Tensor:
        """The share of each picture's error that is left, so that a decibel counts the same at every rate."""
        shares = []
        for ratio, count in _CROPS.items():
            chosen = generator.choice(len(areas[ratio]), count, p=areas[ratio] / areas[ratio].sum())
            crops = [_drawn_crop(examples[ratio][index], round(CELL_PX * ratio), generator) for index in chosen]
            parts = zip(*crops, strict=True)
            cells, corrections, weights = (torch.from_numpy(np.stack(part)).to(device) for part in parts)
            errors = (restorer(cells, ratio) - corrections).square()
            by_cell = errors.reshape(count, _CROP_CELLS, errors.shape[1] // _CROP_CELLS, _CROP_CELLS, -1).mean((2, 4))
            shares.append((by_cell * weights).mean())
        return torch.stack(shares).mean()

    phase = Phase("restorer", request.steps, [(restorer, _PEAK_RATE)], loss, _WEIGHT_DECAY, by_muon=[restorer])
    return Job(RESTORER_PREFIX, request.placed(restorer), [phase])


def _drawn_crop(example: Example, cell_px: int, generator: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Flat crops teach little, so one with more error is drawn more often, and counts for less each time."""
    corners = generator.integers(np.array(example.key_cells.shape) - _CROP_CELLS + 1, size=(_CANDIDATES, 2))
    side_px = _CROP_CELLS * cell_px
    corrections = [example.correction[top:, left:][:side_px, :side_px] for top, left in corners * cell_px]
    errors = np.array([correction[::5, ::5, 1].var() + 1 for correction in corrections])
    chosen = generator.choice(_CANDIDATES, p=errors / errors.sum())
    cells = tuple(slice(start, start + _CROP_CELLS) for start in corners[chosen])
    weight = errors.mean() / errors[chosen] / max(example.error, _SMALLEST_ERROR)
    weights = np.where(example.key_cells[cells], _KEY_WEIGHT * weight, weight)
    return example.cells[cells], corrections[chosen], weights.astype(np.float32)

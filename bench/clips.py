"""Frames held in memory for measuring, with the areas that are scored, and the scores."""

import itertools
import math
import os
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..common.errors import SemlinkError
from ..runtime import Receiver, Transmitter, open_source
from ..runtime.codec.protocol import WHOLE, Allowed
from ..runtime.inputs.datasets.folders import stereo_paths
from ..runtime.inputs.datasets.labels import LabelledObject, labels_for
from ..runtime.support.psnr import psnr_db
from ..runtime.values.frames import Box, Image, ReceivedFrame, StereoBoxes, StereoPair, box_mask

MAX_FRAMES = 300
_MAX_TRUNCATION = 0.5


@dataclass(frozen=True, eq=False)
class Clip:
    pairs: list[StereoPair]
    fps: float
    vehicles: Sequence[Sequence[Box]] | None
    """Each left view's labelled vehicles, if the source has labels."""

    @property
    def views(self) -> int:
        return 1 if self.pairs[0].right is self.pairs[0].left else 2

    @property
    def raw_bytes_per_s(self) -> float:
        return self.views * self.pairs[0].left.size * self.fps

    @property
    def key_area_name(self) -> str:
        return "labelled vehicles" if self.vehicles else "key areas"

    def stacked(self) -> list[Image]:
        return [stacked(pair) for pair in self.pairs]


@dataclass(frozen=True)
class Score:
    """Means over frames. The key area is the left view's; frames without one are left out of its figures."""

    psnr_db: float
    ssim: float
    key_psnr_db: float | None
    key_ssim: float | None

    @classmethod
    def mean(cls, scores: Sequence["Score"]) -> "Score":
        psnrs_db, ssims, key_psnrs_db, key_ssims = np.array(list(map(astuple, scores)), float).T
        return cls(float(psnrs_db.mean()), float(ssims.mean()), known_mean(key_psnrs_db), known_mean(key_ssims))


def stacked(pair: StereoPair | ReceivedFrame) -> Image:
    return pair.left if pair.right is pair.left else np.vstack([pair.left, pair.right])


def stacked_boxes(frame: ReceivedFrame) -> list[Box]:
    left, right = frame.boxes
    return [*left, *(replace(box, y0=box.y0 + len(frame.left), y1=box.y1 + len(frame.left)) for box in right)]


def vehicle_boxes(objects: Sequence[LabelledObject]) -> list[Box]:
    return [found.box for found in objects if found.box.label == "vehicle" and found.truncation <= _MAX_TRUNCATION]


def check_frame_count(frames: int) -> None:
    if not 1 <= frames <= MAX_FRAMES:
        raise SemlinkError(f"A measurement holds its frames in memory, and takes 1 to {MAX_FRAMES}; got {frames}.")


def load_clip(paths: Sequence[str | os.PathLike[str]], frames: int, *, mono: bool = False) -> Clip:
    check_frame_count(frames)
    with open_source(paths, mono=mono) as source:
        pairs = list(itertools.islice(source, frames))
    folder, labels = Path(paths[0]), None
    if len(paths) == 1 and folder.is_dir() and not mono:
        labels = labels_for(folder, [left for left, _ in stereo_paths(folder)[:frames]])
    return Clip(pairs, source.fps, None if labels is None else list(map(vehicle_boxes, labels)))


def through_link(
    transmitter: Transmitter,
    receiver: Receiver,
    clip: Clip,
    boxes: Sequence[StereoBoxes] | None = None,
    allowed: Allowed = WHOLE,
) -> tuple[list[ReceivedFrame], int]:
    """Return the frame that is shown for each pair, and the bytes that they took. A skipped one shows the last."""
    frames, size_bytes = list[ReceivedFrame](), 0
    for number, pair in enumerate(clip.pairs):
        packets = transmitter.encode(pair.left, pair.right, boxes=boxes[number] if boxes else None)
        size_bytes += sum(map(len, packets))
        decoded = [receiver.rebuilder.decode(coded) for packet in packets for coded in receiver.assembler.push(packet)]
        frames += [finish(allowed) for finish in decoded if finish] or frames[-1:]
    return frames, size_bytes


def score(
    originals: Sequence[Image], rebuilt: Sequence[Image], key_areas: Sequence[Sequence[Box]], views: int = 2
) -> Score:
    """Score stacked pairs."""
    scores = []
    for original, image, boxes in zip(originals, rebuilt, key_areas, strict=True):
        similarity = list(map(ssim_map, np.vsplit(original, views), np.vsplit(image, views)))
        mask = box_mask(boxes, len(original) // views, original.shape[1])
        key = key_psnr_db(original, image, boxes, views), float(similarity[0][mask].mean()) if mask.any() else None
        scores.append(Score(psnr_db(original, image), float(np.mean(similarity, dtype=np.float64)), *key))
    return Score.mean(scores)


def key_psnr_db(original: Image, rebuilt: Image, boxes: Sequence[Box], views: int = 2) -> float:
    """Of the boxes in a stacked pair's left view, or NaN if they cover nothing."""
    mask = box_mask(boxes, len(original) // views, original.shape[1])
    return psnr_db(original[: len(mask)][mask], rebuilt[: len(mask)][mask]) if mask.any() else math.nan


def known_mean(values: ArrayLike) -> float | None:
    """Over those that are not NaN, if there are any."""
    return None if np.isnan(values).all() else float(np.nanmean(np.asarray(values)))


def ssim_map(original: Image, rebuilt: Image) -> NDArray[np.float32]:
    """SSIM (Wang et al., 2004) of each pixel and colour. OpenCV's blur makes it faster than scikit-image's."""

    def local_mean(values: NDArray[np.float32]) -> NDArray[np.float32]:
        return np.asarray(cv2.GaussianBlur(values, (11, 11), 1.5, borderType=cv2.BORDER_REFLECT))

    first, second = original.astype(np.float32), rebuilt.astype(np.float32)
    means = local_mean(first), local_mean(second)
    product, squares = means[0] * means[1], means[0] ** 2 + means[1] ** 2
    covariance, variances = local_mean(first * second) - product, local_mean(first**2 + second**2) - squares
    dark, flat = (0.01 * 255) ** 2, (0.03 * 255) ** 2
    return (2 * product + dark) * (2 * covariance + flat) / ((squares + dark) * (variances + flat))

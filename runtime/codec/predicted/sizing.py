"""Choosing how far to shrink a stream's views. A smaller picture loses detail, and gains a finer quantiser."""

import math
from dataclasses import replace

import cv2
import numpy as np

from ...values.frames import MAX_CODED_PIXELS, MAX_CODED_SIDE_PX, Image
from .h264.encoder import CodedFrame
from .pictures import FACTORS, Scale

_SMALLEST_SIDE_PX = 300
"""Of a coded view's longer side. Below it, fewer frames serve better than smaller ones."""
_QPS_A_HALVING_OF_BYTES, _QPS_A_HALVING_OF_SIZE = 5.7, 8.0
_COARSEST_QPS, _COARSEST_OTHER_QPS = {1.0: (30.5, 43.0), 1.5: (35.0, 45.5)}, (38.5, 47.0)
"""By factor: past this quantiser the next smaller size looks better, on a soft scene and on a sharp one."""
_SOFT_DETAIL, _SHARP_DETAIL = 10.0, 30.0
"""In the units of `detail_of`. Most compressed video is under the first, and a lossless road is near the second."""
_LASTING_QPS, _LASTING_NOVELTIES = 6.0, (0.2, 0.4)
"""Sharp detail that is well predicted is paid for only once, so it is worth this much coarser a quantiser."""
_REDRAWING_QPS = 4.0
"""About what counting the redrawing adds to such a scene's quantiser. It may pass the useless one by that much."""
_FULL_KEY_SHARE = 0.1
"""Key areas are coded finer, so shrinking harms them sooner. With this share of them a scene counts as sharp."""
_USELESS_QP = 48.0
_ROAD_BYTES_A_PIXEL, _ROAD_QP, _ROAD_FPS = 0.0295, 40.5, 10.0
"""Until a scene is known, it is taken for a road seen from a car."""
_REDRAWING_S = 1.0
"""A still scene costs little to keep, but refreshes must draw it again. It is counted as drawn this often."""
_FEWEST_BYTES_A_MACROBLOCK_S = 10.0
"""With fewer, a refresh of a fifth of a second may hold no picture at all."""
_FEWEST_REFRESH_FRAMES, _LONGEST_REFRESH_S = 1.5, 0.45
_STILL_NOVELTY, _MOVING_NOVELTY, _QUICK_FPS = 0.08, 0.3, 15.0
"""Views are coded apart below the first, and together above the second. At first, the frame rate decides."""
_MEMORY_S, _SETTLING_S, _FEWEST_FRAMES = 2.0, 2.0, 1
_MARGIN_QPS, _URGENT_MARGIN_QPS = 1.5, 5.0
"""A new size costs a refresh. It must be better by the first margin, or by the second soon after the last change."""


class Sizer:
    """For one stream. Ask it for each frame's `scale`, and tell it what was `coded`."""

    def __init__(self, width: int, height: int, views: int, largest: tuple[int, int] | None = None) -> None:
        """`largest` is a width and a height that coded views must fit in, padding aside."""
        scales = [Scale(width, height, factor) for factor in FACTORS]
        scales = [scale for scale in scales if is_codable(scale) and _fits(scale, largest)] or scales[-1:]
        large = [scale for scale in scales if max(width, height) / scale.factor >= _SMALLEST_SIDE_PX]
        self._scales, self._views = large or scales[:1], views
        self._scale: Scale | None = None
        self._fps, self._frames_at_scale, self._frames = _ROAD_FPS, 0, 0
        self._need_bytes, self._key_share = 0.0, 0.0
        """What a frame would take unshrunk at `_ROAD_QP`, and its key areas' share, over the last few seconds."""
        self._novelty = self._weight_qps = self._detail = 0.0

    def scale(self, frame_bytes: float, fps: float) -> Scale:
        """For a steady `frame_bytes` at `fps`, not for one frame's own target. Another scale needs a new encoder."""
        self._fps = fps
        is_settled = self._frames_at_scale >= _SETTLING_S * fps
        margin = _MARGIN_QPS if is_settled else _URGENT_MARGIN_QPS
        lasting_qps = self._sharpness() * float(np.interp(self._novelty, _LASTING_NOVELTIES, (_LASTING_QPS, 0)))
        largest = self._best(frame_bytes, lasting_qps, margin).factor
        # Such detail takes seconds to build up, so a settled picture is not thrown away for more of it.
        smallest = self._best(frame_bytes, 0 if is_settled else lasting_qps, -margin).factor
        resizes = self._scale is None or not largest <= self._scale.factor <= smallest
        if resizes or (is_settled and self._scale and self._scale.views_apart != self._wants_views_apart()):
            chosen = replace(self._best(frame_bytes, lasting_qps), views_apart=self._wants_views_apart())
            self._scale, self._frames_at_scale = chosen, 0
        assert self._scale
        return self._scale

    def coded(self, frame: CodedFrame, detail: float) -> None:
        self._frames_at_scale += 1
        if self._scale is None or frame.is_refresh:
            return
        self._frames += 1
        rate = max(1 / self._frames, min(1.0, 1 / (_MEMORY_S * self._fps)))
        need_bytes = frame.change_bytes * (1 + min(1.0, 1 / (_REDRAWING_S * self._fps)) / frame.novelty)
        self._need_bytes += rate * (need_bytes / _share(self._scale, frame.qp) - self._need_bytes)
        self._key_share += rate * (frame.key_share - self._key_share)
        self._novelty += rate * (frame.novelty - self._novelty)
        self._weight_qps += rate * (frame.weight_qps - self._weight_qps)
        self._detail += rate * (detail - self._detail)

    def fewest_frame_bytes(self) -> float:
        """With less than this for a frame, even the smallest size is useless, and frames must be skipped.

        A scene that is not yet known has the benefit of the doubt.
        """
        doubt = 1.0 if self._frames >= _FEWEST_FRAMES else 0.5
        return doubt * self._need() * _share(self._scales[-1], _USELESS_QP)

    def refresh_frames(self) -> float:
        """How many frames' bytes a refresh needs to look like the frames around it, within a bearable delay."""
        frames = 1 / self._novelty if self._frames >= _FEWEST_FRAMES else 0.0
        return max(_FEWEST_REFRESH_FRAMES, min(frames, _LONGEST_REFRESH_S * self._fps))

    def _best(self, frame_bytes: float, lasting_qps: float, margin_qps: float = 0.0) -> Scale:
        key_weight = min(1.0, self._key_share / _FULL_KEY_SHARE) if self._frames >= _FEWEST_FRAMES else 1.0
        sharpness = max(key_weight, self._sharpness())
        for scale in self._scales:
            soft_qp, sharp_qp = _COARSEST_QPS.get(scale.factor, _COARSEST_OTHER_QPS)
            # A heavy key area coarsens the rest on purpose, and shrinking would undo what it gained.
            qp = soft_qp + sharpness * (sharp_qp - soft_qp) + self._weight_qps + lasting_qps
            qp = min(qp, _USELESS_QP + min(lasting_qps, _REDRAWING_QPS)) + margin_qps
            floor_bytes = _FEWEST_BYTES_A_MACROBLOCK_S * self._views * math.prod(scale.macroblocks) / self._fps
            floor_bytes /= 2 ** (max(0.0, margin_qps) / _QPS_A_HALVING_OF_BYTES)
            if frame_bytes >= max(floor_bytes, self._need() * _share(scale, qp)):
                return scale
        return self._scales[-1]

    def _sharpness(self) -> float:
        return float(np.interp(self._detail, (_SOFT_DETAIL, _SHARP_DETAIL), (0, 1)))

    def _wants_views_apart(self) -> bool:
        if self._views == 1 or self._scale is None or self._frames < _FEWEST_FRAMES:
            return self._views > 1 and self._fps > _QUICK_FPS
        return self._novelty < (_MOVING_NOVELTY if self._scale.views_apart else _STILL_NOVELTY)

    def _need(self) -> float:
        if self._frames >= _FEWEST_FRAMES:
            return self._need_bytes
        pixels = self._views * self._scales[0].width * self._scales[0].height
        return _ROAD_BYTES_A_PIXEL * pixels * min(1.0, _ROAD_FPS / self._fps)


def detail_of(view: Image) -> float:
    """The mean square error that halving its width leaves, in the green of every eighth row."""
    rows = np.ascontiguousarray(view[::8, :, 1])
    halved = cv2.resize(rows, (math.ceil(rows.shape[1] / 2), len(rows)), interpolation=cv2.INTER_AREA)
    restored = cv2.resize(halved, rows.shape[::-1], interpolation=cv2.INTER_CUBIC)
    return cv2.norm(rows, restored, cv2.NORM_L2SQR) / rows.size


def is_codable(scale: Scale) -> bool:
    """A receiver must check this before it makes a decoder."""
    if scale.factor not in FACTORS or min(scale.width, scale.height) < scale.factor:
        return False
    width, height = scale.width / scale.factor, scale.height / scale.factor
    return max(width, height) <= MAX_CODED_SIDE_PX and width * height <= MAX_CODED_PIXELS


def _fits(scale: Scale, largest: tuple[int, int] | None) -> bool:
    return largest is None or (scale.width <= largest[0] * scale.factor and scale.height <= largest[1] * scale.factor)


def _share(scale: Scale, qp: float) -> float:
    """Of the bytes that the same frame takes unshrunk at `_ROAD_QP`."""
    return math.pow(2, (_ROAD_QP - qp - _QPS_A_HALVING_OF_SIZE * math.log2(scale.factor)) / _QPS_A_HALVING_OF_BYTES)

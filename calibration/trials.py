"""Measuring what other graphs or engines cost, against FP32, on real frames."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from ..engines.backends.cpu.backend import CpuBackend
from ..engines.bundle.bundle import Bundle
from ..engines.chains import Runners
from ..engines.parts.link import CONCEALER
from ..engines.runner import Runner
from ..runtime.codec.choice import codec_of
from ..runtime.codec.independent.codec import IndependentCodec
from ..runtime.codec.independent.encoder import AnalysedPair
from ..runtime.codec.paper import PaperEncoder
from ..runtime.detection.detector import detect
from ..runtime.support.psnr import psnr_db
from ..runtime.values.frames import Box, Image, StereoBoxes, StereoPair, box_mask
from ..runtime.wire.assembly import CodedFrame
from ..runtime.wire.packets import STEP_UNIT, Body, FrameHeader, sent_bytes
from .parts.lossy_pairs import HoledPair, holed_pairs

_STEPS = (18, 50, 90, 250)
"""About 10x, 30x, 50x and 200x on a road."""
_PAPER_WINDOW_PX = (96, 192)
_DB_PER_LOG_BYTES = 4.5
"""The slope of PSNR against the natural logarithm of bytes, with which a change in size is turned into dB."""


class Trials:
    """Steps and key areas are held fixed, so that neither rate control nor the detector adds noise to a comparison."""

    def __init__(self, bundle: Bundle, pairs: Sequence[StereoPair], coded_pairs: Sequence[StereoPair]) -> None:
        """The detector is tried on `pairs`, and the codec, which is slower, on `coded_pairs`."""
        self._bundle, self._pairs, self._coded_pairs = bundle, pairs, coded_pairs
        fp32 = CpuBackend(bundle, "fp32")
        self._fp32 = fp32.runners("transmitter") | fp32.runners("receiver")
        self._found = self._detected(self._fp32["detector"], pairs)
        found = self._detected(self._fp32["detector"], coded_pairs)
        self._boxes = [
            boxes if any(boxes) else middle_boxes(pair) for pair, boxes in zip(coded_pairs, found, strict=True)
        ]
        self._frames = self._encode(self._fp32)
        self._fp32_db = self._score_db(self._fp32, self._frames)

    def cost(self, runner: Runner) -> float:
        """For the detector, the share of pixels that changed sides. For another stage, the dB that it loses."""
        if runner.stage.name == "detector":
            return self.changed_key_area(runner)
        if runner.stage.name == CONCEALER:
            return float(np.mean([fp32_db - pair.quality_db(runner) for pair, fp32_db in self._holed]))
        return self.cost_db({runner.stage.name: runner})

    def cost_db(self, candidates: Mapping[str, Runner]) -> float:
        """The PSNR lost at equal bytes, when these stages take the place of the FP32 ones."""
        runners = self._fp32 | candidates
        changes_stream = any(runner.stage.side == "transmitter" for runner in candidates.values())
        return self._fp32_db - self._score_db(runners, self._encode(runners) if changes_stream else self._frames)

    def changed_key_area(self, detector: Runner) -> float:
        """The share of all pixels that one of this detector and the FP32 one marks, and the other does not."""
        shares = []
        for pair, *found in zip(self._pairs, self._found, self._detected(detector, self._pairs), strict=True):
            for boxes in zip(*found, strict=True):
                before, after = (box_mask(view_boxes, *pair.left.shape[:2]) for view_boxes in boxes)
                shares.append((before != after).mean())
        return float(np.mean(shares))

    @cached_property
    def _holed(self) -> list[tuple[HoledPair, float]]:
        pairs = holed_pairs(self._coded_pairs, self._fp32["spynet"])
        return [(pair, pair.quality_db(self._fp32[CONCEALER])) for pair in pairs]

    def _detected(self, detector: Runner, pairs: Sequence[StereoPair]) -> list[StereoBoxes]:
        return [detect(detector, pair.left, pair.right, self._bundle.preset.yolo) for pair in pairs]

    def _encode(self, runners: Mapping[str, Runner]) -> list[CodedFrame]:
        frames, factors = [], self._bundle.preset.paper_factors
        for number, (pair, boxes) in enumerate(zip(self._coded_pairs, self._boxes, strict=True)):
            if factors:
                bodies: Sequence[Body] = PaperEncoder(runners, factors).tiles(pair.left, pair.right, boxes)
            else:
                step = _STEPS[number % len(_STEPS)] * STEP_UNIT
                bodies = AnalysedPair.of(runners, pair.left, pair.right, boxes).code(
                    IndependentCodec(self._bundle).tables, step
                )
            header = FrameHeader(0, 0, 0, 0, *pair.left.shape[1::-1])
            frames.append(CodedFrame(header, len(bodies), dict(enumerate(bodies))))
        return frames

    def _score_db(self, runners: Runners, frames: Sequence[CodedFrame]) -> float:
        decoder, scores = codec_of(self._bundle).decoder(runners), []
        for pair, frame in zip(self._coded_pairs, frames, strict=True):
            rebuilt = decoder.finish(frame)
            quality_db = psnr_db(np.stack([pair.left, pair.right]), np.stack([rebuilt.left, rebuilt.right]))
            scores.append(quality_db - _DB_PER_LOG_BYTES * math.log(sent_bytes([*frame.patches, *frame.tiles])))
        return float(np.mean(scores))


def middle_boxes(pair: StereoPair) -> StereoBoxes:
    height, width = pair.left.shape[:2]
    box = Box(0.3 * width, 0.3 * height, 0.7 * width, 0.7 * height)
    return (box,), (box,)


def affordable(bundle: Bundle, pairs: Sequence[StereoPair]) -> Sequence[StereoPair]:
    """The pairs themselves, or for `paper`, which takes a CPU many seconds a pair, the middle of each."""
    if not bundle.preset.paper_ratio:
        return pairs

    def middle(view: Image) -> Image:
        y, x = np.maximum(0, np.subtract(view.shape[:2], _PAPER_WINDOW_PX)) // 2
        return view[y : y + _PAPER_WINDOW_PX[0], x : x + _PAPER_WINDOW_PX[1]]

    return [StereoPair(middle(pair.left), middle(pair.right)) for pair in pairs]


def spread(bundle: Bundle, pairs: Sequence[StereoPair], count: int) -> list[StereoPair]:
    """`edge` codes each at another rate or SNR. `paper` is slow, and gets no pair twice."""
    count = min(count, len(pairs)) if bundle.preset.paper_ratio else count
    return [pairs[turn * len(pairs) // count] for turn in range(count)]

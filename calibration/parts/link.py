"""Measuring what other graphs or engines cost the stereo link."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property

import cv2
import numpy as np

from ...common.progress import progress
from ...engines.backends.cpu.backend import CpuBackend
from ...engines.bundle.bundle import Bundle
from ...engines.chains import Runners
from ...engines.parts.link import CONCEALER
from ...engines.runner import Runner
from ...runtime.codec.choice import IndependentCodec, codec_of, sent_ratios
from ...runtime.codec.concealment.blending import Choices, blended, mended_by, plainly_mended
from ...runtime.codec.concealment.conceal import conceal
from ...runtime.codec.concealment.warping import Plane
from ...runtime.codec.independent.encoder import AnalysedPair
from ...runtime.codec.independent.entropy import PATCH_BLOCKS
from ...runtime.codec.paper import PaperEncoder
from ...runtime.detection.detector import detected
from ...runtime.receiver import Receiver
from ...runtime.support.psnr import psnr_db
from ...runtime.transmitter import Transmitter
from ...runtime.values.frames import Box, StereoBoxes, StereoPair, padded_views
from ...runtime.values.grid import BLOCK_PX
from ...runtime.wire.assembly import CodedFrame
from ...runtime.wire.packets import STEP_UNIT, Body, FrameHeader, sent_bytes
from ..ranges import Ranges, WatchingRunner
from ..trials import GivenRunners, QualityTrials

_LOST_SHARE = 0.2


class HoledPair:
    """For the concealer, which a clean link never runs. Any frame before it is its own picture out of focus."""

    def __init__(self, pair: StereoPair, spynet: Runner, *, has_before: bool) -> None:
        self._views = padded_views(pair.left, pair.right, BLOCK_PX)
        rows, columns = (side_px // BLOCK_PX for side_px in self._views.shape[1:3])
        squares = np.random.default_rng(0).random((2, rows, columns)) > _LOST_SHARE
        arrived = squares.repeat(PATCH_BLOCKS, 1)[:, :rows].repeat(PATCH_BLOCKS, 2)[..., :columns]
        holed = self._views * arrived.repeat(BLOCK_PX, 1).repeat(BLOCK_PX, 2)[..., None]
        before = np.stack([cv2.blur(view, (7, 7)) for view in self._views]) if has_before else None
        conceal(holed, arrived, before, lambda thumbnails: spynet({"thumbnails": thumbnails})["flow_px"], self._keep)

    def quality_db(self, concealer: Runner) -> float:
        filled = map(blended, self._views, self._choices, *mended_by(concealer, self._choices))
        return psnr_db(self._views, np.stack(list(filled)))

    def _keep(self, choices: Sequence[Choices]) -> tuple[Plane, Plane]:
        self._choices = choices
        return plainly_mended(choices)


def holed_pairs(pairs: Sequence[StereoPair], spynet: Runner) -> list[HoledPair]:
    """The first with no frame before, and the last with one."""
    return [HoledPair(pairs[0], spynet, has_before=False), HoledPair(pairs[-1], spynet, has_before=True)]


_CODED_PAIRS = 4
_PAPER_WINDOW_PX = (96, 192)
_WATCHED_RATIOS = (30, 10, 50, 100, 20, 200)
_STEPS = (18, 50, 90, 250)
"""About 10x, 30x, 50x and 200x on a road."""
_DB_PER_LOG_BYTES = 4.5
"""The slope of PSNR against the natural logarithm of bytes, with which a change in size is turned into dB."""


class LinkTrials(QualityTrials):
    """Steps and key areas are held fixed, so that neither rate control nor the detector adds noise to a comparison."""

    def score_db(self, runners: Runners) -> float:
        """PSNR at equal bytes."""
        keeps_stream = all(runners[name] is self.fp32[name] for name in self.bundle.stages("transmitter"))
        decoder, scores = codec_of(self.bundle).decoder(runners), []
        for pair, frame in zip(self._coded_pairs, self._frames if keeps_stream else self._encode(runners), strict=True):
            rebuilt = decoder.finish(frame)
            quality_db = psnr_db(np.stack([pair.left, pair.right]), np.stack([rebuilt.left, rebuilt.right]))
            scores.append(
                quality_db - _DB_PER_LOG_BYTES * math.log(sent_bytes(list(filter(None, frame.bodies.values()))))
            )
        return float(np.mean(scores))

    def stage_cost(self, runner: Runner) -> float:
        if runner.stage.name == CONCEALER:
            return float(np.mean([fp32_db - pair.quality_db(runner) for pair, fp32_db in self._holed]))
        return super().stage_cost(runner)

    def ranges(self, watchers: Mapping[str, WatchingRunner]) -> Ranges:
        """From frames that go through a real transmitter and receiver."""
        backend, pairs = GivenRunners(self.bundle, watchers), affordable(self.bundle, self.footage.pairs)
        ratios, receiver = sent_ratios(self.bundle, _WATCHED_RATIOS), Receiver(backend=backend)
        for turn in range(max(len(pairs), len(ratios))):
            progress("Measuring ranges")
            pair = pairs[turn % len(pairs)]
            height, width = pair.left.shape[:2]
            # The region runs the key-area networks even on frames in which the detector finds nothing.
            region = Box(0.4 * width, 0.4 * height, 0.6 * width, 0.8 * height)
            ratio = ratios[turn % len(ratios)]
            transmitter = Transmitter(
                ratio=ratio, coding="independent", regions=[region], expected_loss=0, backend=backend
            )
            for packet in transmitter.encode(pair.left, pair.right):
                receiver.push(packet)
            # Rate control may run the encoders at several steps. Only the last counts, as the one that was sent.
            for watcher in (each for each in watchers.values() if each.stage.side == "transmitter"):
                for seen in watcher.by_frame.values():
                    del seen[turn:-1]
        ranges = {name: watcher.ranges(self.range_percentile) for name, watcher in watchers.items()}
        if concealer := watchers.get(CONCEALER):
            for holed in holed_pairs(pairs, watchers["spynet"]):
                holed.quality_db(concealer)
            ranges[CONCEALER] = concealer.ranges(100)
        return ranges

    @cached_property
    def _coded_pairs(self) -> Sequence[StereoPair]:
        """The gate tries a few."""
        pairs = self.footage.pairs
        return spread(self.bundle, affordable(self.bundle, pairs), _CODED_PAIRS) if self.is_gating else pairs

    @cached_property
    def _boxes(self) -> list[StereoBoxes]:
        found = zip(self._coded_pairs, detected(CpuBackend(self.bundle, "fp32"), self._coded_pairs), strict=True)
        return [boxes if any(boxes) else middle_boxes(pair) for pair, boxes in found]

    @cached_property
    def _frames(self) -> list[CodedFrame]:
        return self._encode(self.fp32)

    @cached_property
    def _holed(self) -> list[tuple[HoledPair, float]]:
        pairs = holed_pairs(self._coded_pairs, self.fp32["spynet"])
        return [(pair, pair.quality_db(self.fp32[CONCEALER])) for pair in pairs]

    def _encode(self, runners: Mapping[str, Runner]) -> list[CodedFrame]:
        frames, factors = [], self.bundle.preset.paper_factors
        for number, (pair, boxes) in enumerate(zip(self._coded_pairs, self._boxes, strict=True)):
            if factors:
                bodies: Sequence[Body] = PaperEncoder(runners, factors).tiles(pair.left, pair.right, boxes)
            else:
                step, tables = _STEPS[number % len(_STEPS)] * STEP_UNIT, IndependentCodec(self.bundle).tables
                bodies = AnalysedPair.of(runners, pair.left, pair.right, boxes).code(tables, step)
            header = FrameHeader(0, 0, 0, 0, *pair.left.shape[1::-1])
            frames.append(CodedFrame(header, len(bodies), dict(enumerate(bodies))))
        return frames


def middle_boxes(pair: StereoPair) -> StereoBoxes:
    height, width = pair.left.shape[:2]
    box = Box(0.3 * width, 0.3 * height, 0.7 * width, 0.7 * height)
    return (box,), (box,)


def affordable(bundle: Bundle, pairs: Sequence[StereoPair]) -> Sequence[StereoPair]:
    """The pairs themselves, or for `paper`, which takes a CPU many seconds a pair, the middle of each."""
    return [middle_of(pair, _PAPER_WINDOW_PX) for pair in pairs] if bundle.preset.paper_ratio else pairs


def middle_of(pair: StereoPair, window_px: tuple[int, int]) -> StereoPair:
    """At most so many rows and columns."""
    top, left = np.maximum(0, np.subtract(pair.left.shape[:2], window_px)) // 2
    window = np.s_[top : top + window_px[0], left : left + window_px[1]]
    return StereoPair(pair.left[window], pair.right[window])


def spread(bundle: Bundle, pairs: Sequence[StereoPair], count: int) -> list[StereoPair]:
    """`edge` codes each at another rate or SNR. `paper` is slow, and gets no pair twice."""
    count = min(count, len(pairs)) if bundle.preset.paper_ratio else count
    return [pairs[turn * len(pairs) // count] for turn in range(count)]

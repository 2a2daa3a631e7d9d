"""Measuring what other graphs cost the channel codec, under fixed noise."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from ...engines.chains import Runners
from ...engines.parts.link import LINK
from ...runtime.radio.transceivers import codec_for, symbols_at
from ...runtime.stream.budget import DEFAULT_RATIO
from ...runtime.support.psnr import psnr_db
from ...runtime.values.frames import StereoPair
from ..ranges import WatchingRunner
from ..trials import QualityTrials, fp32_runners
from .link import affordable, middle_boxes, spread

_SNRS_DB = (6, 18, 0, 12)
_WATCHED_PAIRS = 8


class RadioTrials(QualityTrials):
    """The link's stages stay in FP32, and the key area in the middle. Each pair meets another SNR."""

    @cached_property
    def fp32(self) -> Runners:
        return fp32_runners(self.bundle.sibling(LINK)) | fp32_runners(self.bundle)

    @property
    def frames(self) -> int:
        return min(_WATCHED_PAIRS, super().frames)

    def score_db(self, runners: Runners) -> float:
        """PSNR at equal power."""
        pairs = affordable(self.bundle, self.footage.pairs)
        return self._score_db(runners, spread(self.bundle, pairs, len(_SNRS_DB)) if self.is_gating else pairs)

    def watch(self, watchers: Mapping[str, WatchingRunner]) -> None:
        pairs = spread(self.bundle, affordable(self.bundle, self.footage.pairs), _WATCHED_PAIRS)
        self._score_db(self.fp32 | watchers, pairs)

    def _score_db(self, runners: Runners, pairs: Sequence[StereoPair]) -> float:
        codec, scores = codec_for(self.bundle, runners), []
        for number, pair in enumerate(pairs):
            (height, width, _), boxes = pair.left.shape, middle_boxes(pair)
            symbols = symbols_at(DEFAULT_RATIO, pair.left)
            description, values = codec.encode(pair.left, pair.right, boxes, symbols, 2 * symbols)
            noise_power = float(np.square(values).mean()) * 10 ** (-_SNRS_DB[number % len(_SNRS_DB)] / 10)
            values += noise_power**0.5 * np.random.default_rng(number).standard_normal(len(values), np.float32)
            views = codec.decode(width, height, boxes, description, values, noise_power)
            assert views is not None
            scores.append(psnr_db(np.stack([pair.left, pair.right]), views[:, :height, :width]))
        return float(np.mean(scores))

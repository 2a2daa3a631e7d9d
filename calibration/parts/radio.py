"""Calibrating the channel codec, and measuring what other graphs cost it, under fixed noise."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ...engines.backends.cpu.backend import CpuBackend
from ...engines.bundle.radio_bundle import RadioBundle
from ...engines.runner import Runner
from ...runtime.radio.transceivers import codec_for, symbols_at
from ...runtime.stream.budget import DEFAULT_RATIO
from ...runtime.support.psnr import psnr_db
from ...runtime.values.frames import StereoPair
from ..calibrate import CalibrationReport, check_detail, check_request, gate_stages
from ..ranges import median_ranges, stage_watchers
from ..trials import affordable, middle_boxes, spread

_SNRS_DB = (6, 18, 0, 12)
_WATCHED_PAIRS = 8


class RadioTrials:
    """The link's stages stay in FP32, and the key area in the middle. Each pair meets another SNR."""

    def __init__(self, bundle: RadioBundle, pairs: Sequence[StereoPair]) -> None:
        self._bundle, self._pairs = bundle, pairs
        link, radio = CpuBackend(bundle.link(), "fp32"), CpuBackend(bundle, "fp32")
        self._fp32 = link.runners("transmitter") | link.runners("receiver")
        self._fp32 |= radio.runners("transmitter") | radio.runners("receiver")
        self._fp32_db = self.score_db({}, pairs)

    def cost(self, runner: Runner) -> float:
        return self.cost_db({runner.stage.name: runner})

    def cost_db(self, candidates: Mapping[str, Runner]) -> float:
        """The PSNR lost at equal power, when these stages take the place of the FP32 ones."""
        return self._fp32_db - self.score_db(candidates, self._pairs)

    def score_db(self, candidates: Mapping[str, Runner], pairs: Sequence[StereoPair]) -> float:
        codec, scores = codec_for(self._bundle, self._fp32 | candidates), []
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


def calibrate_radio(
    bundle: RadioBundle,
    pairs: Sequence[StereoPair],
    progress: Callable[[str], None] = lambda work: None,
    *,
    method: str = "minmax",
    sensitivity: bool = False,
) -> CalibrationReport:
    """Like `calibrate`. The report's `link_cost_db` is for the channel codec's stages."""
    check_request(bundle, method)
    check_detail(pairs)
    coded = affordable(bundle, pairs)
    progress("measuring the channel codec's ranges")
    trials = RadioTrials(bundle, spread(bundle, coded, len(_SNRS_DB)))
    watchers = stage_watchers(bundle, method)
    trials.score_db(watchers, watched := spread(bundle, coded, _WATCHED_PAIRS))
    frames = min(len(watched), len(pairs))
    return gate_stages(bundle, median_ranges(watchers), trials, progress, frames, method, sensitivity=sensitivity)

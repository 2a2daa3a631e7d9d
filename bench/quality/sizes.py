"""Fitting the planner's forecasts to the real encoder, and scoring the sizes that they choose."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from ...common.errors import SemlinkError
from ...engines.backend import Backend
from ...engines.parts.predicted import PREDICTED
from ...runtime.codec.plans import QPS
from ...runtime.codec.predicted.h264.decoder import Decoder
from ...runtime.codec.predicted.h264.x264 import X264
from ...runtime.codec.predicted.pictures import FACTORS, Scale
from ...runtime.codec.predicted.restoring import restore
from ...runtime.codec.predicted.shrinking import shrink
from ...runtime.codec.predicted.spectrum import Fit, Spectrum, curves, spectrum_of
from ...runtime.values.frames import Image

_FACTORS, _QPS = FACTORS[:5], np.array([20, 28, 35, 42, 49])
_FRAMES, _SEARCHED_FRAMES = 5, 150
_FRAMES_A_REFRESH, _BUDGETS = 18, 5
_DB = 10 / np.log(10)
Logs = NDArray[np.float64]
"""Natural logarithms, by factor and quantiser."""


@dataclass(frozen=True, eq=False)
class Sample:
    """What a few frames took, and how they came out, at each size and quantiser."""

    scales: Sequence[Scale]
    spectrum: Spectrum
    refresh_bytes: Logs
    frame_bytes: Logs
    errors: Logs


@dataclass(frozen=True)
class SizeScore:
    bytes_percent: float
    error_db: float
    """The two forecasts' root mean square misses."""
    mean_loss_db: float
    worst_loss_db: float
    """Of the size that the forecasts choose, beside the best one at the same bytes."""


def busiest(views: Iterable[Image]) -> list[Image]:
    """The run of frames that changes most, near the start. A still one would say nothing of prediction."""
    frames = list(itertools.islice(views, _SEARCHED_FRAMES))
    if len(frames) < _FRAMES or len({frame.shape for frame in frames}) > 1:
        raise SemlinkError(f"The planner is measured on video: at least {_FRAMES} frames of one size.")
    changes = [cv2.norm(*pair, cv2.NORM_L1) for pair in itertools.pairwise(frames)]
    start = max(range(len(frames) - _FRAMES + 1), key=lambda start: min(changes[start : start + _FRAMES - 1]))
    return frames[start : start + _FRAMES]


def measure(views: Sequence[Image], backend: Backend) -> Sample:
    part = backend.sibling(PREDICTED, or_shipped=True)
    runners = {**part.runners("transmitter"), **part.runners("receiver")}
    scales, rows = [Scale(views[0].shape[1], views[0].shape[0], factor) for factor in _FACTORS], []
    for scale in scales:
        planes = [shrink(runners, [view], scale)[0] for view in views]
        for qp in _QPS:
            coder, decoder, sizes_bytes = X264(scale, 1), Decoder(scale, 1), list[int]()
            for own in planes:
                units = coder.code(own, qp, [], refresh=not sizes_bytes)
                sizes_bytes.append(sum(len(unit.data) for unit in units))
                decoded = decoder.decode(units)
            error = cv2.norm(restore(runners, decoded, [()], scale)[0], views[-1], cv2.NORM_L2SQR) / views[-1].size
            frame_bytes = np.mean(sizes_bytes[2:]) + sizes_bytes[0] / _FRAMES_A_REFRESH
            rows.append((sizes_bytes[0], frame_bytes, max(error, 0.01)))
    return Sample(scales, spectrum_of(views[-1]), *np.log(rows).T.reshape(3, len(scales), -1))


def fitted(samples: Sequence[Sample]) -> Fit:
    """Mostly so that it ranks the sizes that are nearly best. Their level is corrected while a stream runs."""
    from scipy.optimize import least_squares

    def misses(values: NDArray[np.float64]) -> NDArray[np.float64]:
        parts = []
        for sample in samples:
            size_bytes, errors = _foretold(sample, Fit(*np.exp(values)))
            parts += [(size_bytes - sample.refresh_bytes).ravel(), 3 * (errors - sample.errors).ravel()]
            for real, foretold in _at_equal_bytes(sample, size_bytes, errors):
                weights = np.exp(-_DB * (real - real.min()))
                parts.append(40 * weights * (foretold - real - np.average(foretold - real, weights=weights)))
        return np.concatenate(parts)

    return Fit(*np.exp(least_squares(misses, np.zeros(len(astuple(Fit())))).x).round(2).tolist())


def score(sample: Sample, fit: Fit) -> SizeScore:
    size_bytes, errors = _foretold(sample, fit)
    losses_db = [_DB * (real[own.argmin()] - real.min()) for real, own in _at_equal_bytes(sample, size_bytes, errors)]
    return SizeScore(
        float(100 * np.sqrt(np.mean((size_bytes - sample.refresh_bytes) ** 2))),
        float(_DB * np.sqrt(np.mean((errors - sample.errors) ** 2))),
        float(np.mean(losses_db)),
        float(np.max(losses_db)),
    )


def _foretold(sample: Sample, fit: Fit) -> tuple[Logs, Logs]:
    logs = np.log([curves(sample.spectrum, scale, fit) for scale in sample.scales])[..., _QPS - QPS[0]]
    return logs[:, 0], logs[:, 1]


def _at_equal_bytes(sample: Sample, size_bytes: Logs, errors: Logs) -> Iterable[tuple[Logs, Logs]]:
    """For each budget, the real and the foretold errors of the sizes that can meet it."""

    def at(budget: float, spent: Logs, values: Logs) -> Logs:
        return np.array([np.interp(-budget, -row, own) for row, own in zip(spent, values, strict=True)])

    spent = sample.frame_bytes
    for budget in np.linspace(spent[2, -1], spent[0, 2], _BUDGETS):
        if (can := (spent[:, -1] <= budget) & (budget <= spent[:, 0])).any():
            real = at(budget, spent, sample.errors)[can]
            # A stream learns its novelty at the size that it has.
            own_budget = at(budget, spent, size_bytes)[can][real.argmin()]
            yield real, at(own_budget, size_bytes, errors)[can]

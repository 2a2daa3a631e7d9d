"""What the planner is told of a stream's scene: the spectrum's forecasts, corrected by what frames really took."""

import math
import statistics
from collections import deque

import numpy as np

from ...values.frames import Image
from ..plans import QPS, Option, Scene, Size
from .h264.encoder import RIGHT_SHARE, CodedFrame
from .pictures import FACTORS, Scale
from .spectrum import Fit, curves, shrinking_error, spectrum_of

LOOKS_PER_S = 5
"""For key areas, which are followed in between, and at the spectrum."""
_FIRST_NOVELTY = 0.65
"""Until a second frame has been seen. It is a road's at 10 frames a second, and less at higher rates."""
_STILL_NOVELTY = 0.15
"""Views are coded apart below this, which is quicker too, and together again above twice as much."""


class Survey:
    """For views of one size. Ask it for the `scene`, and tell it what was `coded`.

    A scene's novelty is the share of a refresh's bytes that a predicted frame takes to keep up with it.
    """

    def __init__(self, view: Image, views: int) -> None:
        self.shape, self._views = view.shape, views
        self._spectra = deque([spectrum_of(view)], maxlen=3)
        self._novelties: deque[float] = deque(maxlen=3)
        """The mean of each tenth of a second. The middle one counts, so that one cut changes nothing."""
        self._lately: list[float] = []
        self._unseen = 0
        """Frames since the last look at the spectrum."""
        self._weights: deque[float] = deque(maxlen=3 * LOOKS_PER_S)
        self._latest: tuple[Scale, CodedFrame] | None = None
        self._options: dict[Scale, Option] = {}
        self._fps, self._gain, self._overhead = 1.0, 1.0, (1.0, 0.0)

    def scene(self, largest: Size | None, fps: float) -> Scene:
        self._fps, (height, width) = fps, self.shape[:2]
        present, frame = self._latest or (None, None)
        is_still = self._novelty < _STILL_NOVELTY * (2 if present is None or present.views_apart else 1)
        scales = [Scale(width, height, factor, is_still and self._views > 1) for factor in FACTORS]
        scales = [scale for scale in scales if scale.is_codable]
        scales = [scale for scale in scales if scale.fits(largest)] or scales[-1:]
        if present is None or frame is None:
            return Scene(0, list(map(self._option, scales)))
        if present not in scales and any(scale.factor == present.factor for scale in scales):
            scales = sorted([present, *scales], key=lambda scale: scale.factor)
        options = list(map(self._option, scales))
        header_bytes = round(self._overhead[1])
        return Scene(header_bytes, options, self._option(present), frame.held_qp, frame.key_share, min(self._weights))

    def coded(
        self, view: Image, scale: Scale, frame: CodedFrame, growth: float, fixed_bytes: float, *, is_surprised: bool
    ) -> None:
        """Packets make a frame `growth` times as large, and add `fixed_bytes`. After a surprise it starts afresh."""
        is_first = self._latest is None
        self._latest, self._overhead = (scale, frame), (growth, fixed_bytes)
        if is_surprised:
            self._spectra.clear()
            self._novelties.clear()
            self._lately = []
        self._unseen += 1
        if self._unseen >= self._fps / LOOKS_PER_S or frame.is_refresh or is_surprised:
            self._spectra += [] if is_first and self._spectra else [spectrum_of(view)]
            self._weights.append(frame.weight)
            self._unseen, self._options = 0, {}
        share = frame.plain_bytes / float(np.interp(frame.qp, QPS, curves(self._spectra[-1], scale, Fit())[0]))
        if frame.is_refresh:
            self._gain = share / self._count(scale)
            return
        self._lately.append(share / self._count(scale) / self._gain)
        if 2 * len(self._lately) >= self._fps / LOOKS_PER_S or not self._novelties:
            self._novelties.append(statistics.fmean(self._lately))
            self._lately, self._options = [], {}

    @property
    def _novelty(self) -> float:
        return statistics.median(self._novelties or [_FIRST_NOVELTY * min(1, 10 / self._fps)])

    def _option(self, scale: Scale) -> Option:
        if scale not in self._options:
            spectrum, (growth, fixed_bytes) = np.mean(self._spectra, 0), self._overhead
            refresh_bytes, errors = curves(spectrum, scale, Fit())
            refresh_bytes = refresh_bytes * self._count(scale) * growth * self._gain
            is_parted = self._latest is not None and scale.views_apart > self._latest[0].views_apart
            change_bytes = refresh_bytes * self._novelty * (RIGHT_SHARE if is_parted else 1)
            size = math.ceil(scale.width / scale.factor), math.ceil(scale.height / scale.factor)
            self._options[scale] = Option(
                size,
                refresh_bytes + fixed_bytes,
                change_bytes + fixed_bytes,
                errors,
                shrinking_error(spectrum, scale),
                scale,
            )
        return self._options[scale]

    def _count(self, scale: Scale) -> float:
        """How many times the left view's bytes a frame takes."""
        return 1 + (self._views - 1) * (1 if scale.views_apart else RIGHT_SHARE)

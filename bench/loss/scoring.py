"""What a viewer saw of a clip that was played over a link: quality as shown, delay, and time frozen."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ...runtime.support.psnr import psnr_db
from ...runtime.values.frames import Box, Image, StereoPair
from ..clips import Clip, key_psnr_db, known_mean, stacked

IN_TIME_S = 0.3
_FREEZE_FRAMES, _FREEZE_S = 3, 0.15
"""A picture is frozen if it stays for this many intervals, and for this much longer than one."""
_GREY = 128


@dataclass(frozen=True, eq=False)
class Programme:
    """A clip, played forth and back for `frames` pairs."""

    clip: Clip
    key_areas: Sequence[Sequence[Box]]
    frames: int

    def place(self, number: int) -> int:
        last = len(self.clip.pairs) - 1
        return last - abs(number % max(1, 2 * last) - last)

    def pair(self, number: int) -> StereoPair:
        return self.clip.pairs[self.place(number)]


@dataclass
class Viewing:
    """Give it each picture as it is shown. A frame that is not counts as the one before, or as grey."""

    programme: Programme
    psnrs_db: list[float] = field(default_factory=list)
    key_psnrs_db: list[float] = field(default_factory=list)
    delays_s: list[float] = field(default_factory=list)
    """NaN for a frame that was not shown."""
    size_bytes: int = 0
    worst: tuple[float, Image] | None = None
    """Of the pictures that were shown, with its PSNR."""
    _picture: Image | None = None

    def show(self, number: int, picture: Image, delay_s: float) -> None:
        self._hold_until(number)
        self._picture = picture
        self._score(delay_s)
        if self.worst is None or self.psnrs_db[-1] < self.worst[0]:
            self.worst = self.psnrs_db[-1], picture

    def finish(self, size_bytes: int) -> "Viewing":
        self._hold_until(self.programme.frames)
        self.size_bytes, self._picture = size_bytes, None
        return self

    @property
    def frozen_s(self) -> float:
        """The whole of each freeze, from the first picture on."""
        interval_s = 1 / self.programme.clip.fps
        shown_s = [n * interval_s + delay_s for n, delay_s in enumerate(self.delays_s) if not math.isnan(delay_s)]
        stays_s = (b - a for a, b in itertools.pairwise([*(shown_s or [0]), len(self.delays_s) * interval_s]))
        return sum(stay_s for stay_s in stays_s if stay_s > max(_FREEZE_FRAMES * interval_s, interval_s + _FREEZE_S))

    def _hold_until(self, number: int) -> None:
        while len(self.delays_s) < number:
            self._score(math.nan)

    def _score(self, delay_s: float) -> None:
        programme, number = self.programme, len(self.delays_s)
        original, boxes = stacked(programme.pair(number)), programme.key_areas[programme.place(number)]
        picture = np.full_like(original, _GREY) if self._picture is None else self._picture
        self.psnrs_db.append(psnr_db(original, picture))
        self.key_psnrs_db.append(key_psnr_db(original, picture, boxes, programme.clip.views))
        self.delays_s.append(delay_s)


@dataclass(frozen=True)
class LossRow:
    """Over the frames of every seed."""

    coder: str
    loss: float
    burst: int
    size_bytes: int
    delivered: float
    psnr_db: float
    key_psnr_db: float | None
    worst_psnr_db: float
    worst_shown_psnr_db: float | None
    in_time: float
    """The share of all frames that were shown within `IN_TIME_S`."""
    delay_p50_ms: float | None
    delay_p99_ms: float | None
    frozen: float
    """The share of the time."""

    @classmethod
    def of(cls, coder: str, loss: float, burst: int, viewings: Sequence[Viewing]) -> "LossRow":
        whole, key, delays_s = np.hstack([(each.psnrs_db, each.key_psnrs_db, each.delays_s) for each in viewings])
        shown = ~np.isnan(delays_s)
        p50_ms, p99_ms = np.percentile(1e3 * delays_s[shown], [50, 99]).tolist() if shown.any() else (None, None)
        return cls(
            coder,
            loss,
            burst,
            size_bytes=round(np.mean([each.size_bytes for each in viewings])),
            delivered=float(shown.mean()),
            psnr_db=float(whole.mean()),
            key_psnr_db=known_mean(key),
            worst_psnr_db=float(whole.min()),
            worst_shown_psnr_db=float(whole[shown].min()) if shown.any() else None,
            in_time=float(np.mean(delays_s <= IN_TIME_S)),
            delay_p50_ms=p50_ms,
            delay_p99_ms=p99_ms,
            frozen=min(1.0, sum(each.frozen_s for each in viewings) * viewings[0].programme.clip.fps / len(whole)),
        )

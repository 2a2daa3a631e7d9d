"""The budgets at which semlink is measured."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..engines.backend import Backend
from ..engines.bundle.bundle import Bundle
from ..runtime import ReceivedFrame, Receiver, Transmitter
from ..runtime.codec.choice import sent_ratios
from ..runtime.stream.budget import check_budget, parse_bitrate
from .clips import Clip, through_link

USUAL_RATIOS = (10, 30, 50, 100, 200)


@dataclass(frozen=True)
class Rate:
    """A ratio or a bitrate, with the other settings that decide what a transmitter sends."""

    ratio: float | None = None
    bitrate: float | None = None
    coding: str = "auto"
    expected_loss: float | None = None

    def __post_init__(self) -> None:
        check_budget(self.ratio, self.bitrate)

    def __str__(self) -> str:
        return f"{self.bitrate / 1e6:g} Mbit/s" if self.bitrate else f"{self.ratio:g}x"

    def as_ratio(self, raw_bytes_per_s: float) -> float:
        return self.ratio or 8 * raw_bytes_per_s / (self.bitrate or 1)

    def options(self) -> list[str]:
        """As `semlink transmit` takes them."""
        return [f"--{name.replace('_', '-')}={value}" for name, value in vars(self).items() if value is not None]

    def transmitter(self, backend: Backend, fps: float, **settings: Any) -> Transmitter:
        return Transmitter(**vars(self), fps=fps, backend=backend, **settings)

    def send(self, clip: Clip, backend: Backend, **settings: Any) -> tuple[list[ReceivedFrame], int]:
        """As `through_link`, between two new ends. `settings` are the transmitter's."""
        transmitter = self.transmitter(backend, clip.fps, mono=clip.views == 1, **settings)
        return through_link(transmitter, Receiver(backend=backend), clip)


def reachable(bundle: Bundle, rates: Sequence[Rate]) -> Sequence[Rate]:
    """These, unless the bundle's codec sends a ratio of its own whatever it is asked for."""
    return list(map(Rate, sent_ratios(bundle, ()))) or rates


def chosen_rates(
    backend: Backend,
    ratios: Sequence[float] | None,
    bitrates: Sequence[str] | None,
    coding: str = "auto",
    expected_loss: float | None = None,
    usual: Sequence[Rate] = tuple(map(Rate, USUAL_RATIOS)),
) -> list[Rate]:
    """With neither ratios nor bitrates: the `usual` ones, or the one ratio of a preset that has no rate control."""
    budgets = [*((ratio, None) for ratio in ratios or ()), *((None, parse_bitrate(text)) for text in bitrates or ())]
    others = [(rate.ratio, rate.bitrate) for rate in reachable(backend.bundle, usual)]
    return [Rate(*budget, coding, expected_loss) for budget in dict.fromkeys(budgets or others)]

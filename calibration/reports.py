"""What calibration and verification find. A calibration's report is kept in its bundle."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from pydantic import BaseModel

from ..engines.parts.part import GraphKind
from .gate import GraphReport
from .graphs.layers import Range


@dataclass(frozen=True)
class Check:
    name: str
    precision: str
    error: float | None
    """None for an output of the wrong shape, or one that is not finite."""
    limit: float
    measure: str = ""
    """For a stage's output: whether the error is the `largest` difference, or the `RMS` of all."""
    unit: str = ""
    typical: float = 1.0
    """What an error with no unit is a share of."""

    @property
    def passed(self) -> bool:
        return self.error is not None and self.error <= self.limit

    def text(self, amount: float) -> str:
        """An error or a limit, with its unit. A whole part's check says in its name whether that is dB."""
        unit = self.unit or ("dB" if "dB" in self.name.split() else "")
        return f"{amount:.3g} {unit}" if unit else f"{100 * amount / (self.typical or 1):.3g} %"


class StageReport(BaseModel):
    graphs: dict[GraphKind, GraphReport]
    ranges: dict[str, Range]


class Report(BaseModel):
    costs_field: ClassVar[str]
    """The field that holds, for each kind of graph, what all stages cost together."""
    frames: int
    method: str
    stages: Mapping[str, StageReport]

    def cost_text(self, stage: str, cost: float) -> str:
        return f"{cost:.3f} dB"

    def summary(self, title: str) -> list[str]:
        """Sentences on the whole part, which `title` names."""
        return [f"The {title} loses {decibels_by_kind(getattr(self, self.costs_field))}."]


class CalibrationReport(Report):
    costs_field = "link_cost_db"
    link_cost_db: dict[GraphKind, float]


class ChangeReport(Report):
    """For a part that finds things, and whose costs are shares of those."""

    costs_field = "change"
    change: dict[GraphKind, float]

    def cost_text(self, stage: str, cost: float) -> str:
        return f"{cost:.1%} of what it finds"

    def summary(self, title: str) -> list[str]:
        changes = ", ".join(f"{change:.1%} in {kind}" for kind, change in self.change.items())
        return [f"What the {title} finds changes by {changes}."]


def decibels_by_kind(costs_db: Mapping[GraphKind, float]) -> str:
    return ", ".join(f"{round(cost_db, 2) + 0:.2f} dB in {kind}" for kind, cost_db in costs_db.items())

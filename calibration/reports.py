"""What calibration finds. Its report is kept in the bundle."""

from typing import Literal

from pydantic import BaseModel

from ..engines.stages import GraphKind
from .graphs.layers import Range

CostUnit = Literal["dB", "dB of log-mel", "of what it finds", "of output"]
"""The last is the error of one pass over the reference. It and the one before are shares."""


class GraphReport(BaseModel):
    layers: int
    wider_layers: list[str]
    """Those that cost too much in this precision."""
    cost: float
    cost_of_all_layers: float
    sensitivity: dict[str, float] = {}
    """What each layer costs when it alone is in this precision."""


class StageReport(BaseModel):
    graphs: dict[GraphKind, GraphReport]
    ranges: dict[str, Range]
    unit: CostUnit = "dB"
    left_out: dict[GraphKind, str] = {}
    """The kinds in whose place a wider graph runs, each with the reason."""


class Report(BaseModel):
    frames: int
    method: str
    unit: CostUnit = "dB"
    costs: dict[GraphKind, float] = {}
    """With all stages calibrated together. Empty for a part that is too slow to try whole."""
    stages: dict[str, StageReport]

    def cost_text(self, stage: str, cost: float) -> str:
        return _text(cost, self.stages[stage].unit)

    def summary(self, title: str) -> list[str]:
        """Sentences on the whole part, which `title` names."""
        costs = ", ".join(f"{_text(cost, self.unit)} in {kind}" for kind, cost in self.costs.items())
        lines = [f"The cost to the {title} is {costs}." if costs else f"The {title} was tried on one pass a stage."]
        for name, stage in self.stages.items():
            for reason in dict.fromkeys(stage.left_out.values()):
                kinds = ", ".join(kind for kind, found in stage.left_out.items() if found == reason)
                lines.append(f"{name} stays wider in {kinds}: {reason}.")
        return lines


def _text(cost: float, unit: CostUnit) -> str:
    return f"{round(cost, 3) + 0:.3f} {unit}" if unit.startswith("dB") else f"{cost:.2%} {unit}"

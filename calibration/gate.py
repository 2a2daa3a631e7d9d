"""The quality gate on one stage: its costliest layers go back to a wider type until it passes."""

import copy
import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from pydantic import BaseModel

from ..engines.backends.cpu.backend import OnnxRunner
from ..engines.bundle.bundle import data_file, graph_file
from ..engines.bundle.external_data import is_external, read_values, write_data
from ..engines.checks import deviations
from ..engines.lint import check_graph
from ..engines.parts.part import GraphKind
from ..engines.runner import Runner, Tensors
from ..engines.stages import Stage
from .graphs.kinds import GraphMaker
from .graphs.layers import layer_names, main_precision

NOT_FINITE_COST = 99.0
_ROOM_TO_SPARE = 1.25


class GraphReport(BaseModel):
    layers: int
    wider_layers: list[str]
    """Those that cost too much in this precision."""
    cost: float
    """In the unit of its part's trials."""
    cost_of_all_layers: float
    sensitivity: dict[str, float] = {}
    """What each layer costs when it alone is in this precision."""


@dataclass(frozen=True)
class ExternalData:
    source: Path
    """The folder with the FP32 graph's data."""
    scratch: Path


@dataclass
class Gate:
    stage: Stage
    maker: GraphMaker
    trial: Callable[[Runner], float] | None
    """What a runner costs in real use. With none, the cost is its error on the reference, as a share of the output."""
    reference: Tensors
    max_groups: int = 20
    """A deep stage's layers are tried in so many runs of neighbours, so that the search stays short."""
    ranks_on_reference: bool = False
    """Whether one pass, and not a trial, says which layers to widen first."""
    data: ExternalData | None = None
    reports: dict[GraphKind, GraphReport] = field(default_factory=dict)
    _given_up: set[GraphKind] = field(default_factory=set)
    """The kinds that fail even with every layer wider, and for which the FP32 graph itself serves."""

    def graph(self, kind: GraphKind, wider: Collection[str]) -> onnx.ModelProto:
        """Its external data, if it has any, replaces that of the last graph of its kind."""
        fp32_layers = self.reports["fp16"].wider_layers if "fp16" in self.reports else ()
        graph = copy.deepcopy(self.maker.fp32) if kind in self._given_up else self.maker.graph(kind, wider, fp32_layers)
        if (data := self.data) and any(map(is_external, graph.graph.initializer)):
            write_data(graph, lambda tensor: read_values(tensor, data.source), data.scratch / self._data_file(kind))
        return graph

    def runner(self, kind: GraphKind, wider: Collection[str]) -> Runner:
        graph, data_folder = self.graph(kind, wider), self.data.scratch / kind if self.data else None
        return OnnxRunner(self.stage, main_precision(graph), graph.SerializeToString(), kind, data_folder)

    def files(self, kind: GraphKind) -> dict[str, bytes | Path]:
        """The graph that passed, by its name in the bundle."""
        graph = self.graph(kind, self.reports[kind].wider_layers).SerializeToString()
        if kind != "int8":
            check_graph(f"{self.stage.name} in {kind}", graph)
        data = {self._data_file(kind): self.data.scratch / self._data_file(kind)} if self.data else {}
        return {graph_file(self.stage.name, kind): graph, **data}

    def run(self, kind: GraphKind, limit: float) -> GraphReport:
        """Widen layers, those that help most first, until the stage passes."""
        layers, wider = layer_names(self.maker.fp32), []
        excess, cost = self._excess(kind, [], limit)
        first_cost, size = cost, math.ceil(len(layers) / self.max_groups)
        if excess > 1 and layers:
            groups = [layers[start : start + size] for start in range(0, len(layers), size)]
            ranking_limit = None if self.ranks_on_reference else limit
            for group in sorted(groups, key=lambda group: self._excess(kind, group, ranking_limit)):
                wider += group
                excess, cost = self._excess(kind, wider, limit)
                if excess <= 1:
                    break
        if excess > 1:
            # Between eight-bit tensors, ONNX Runtime quantises even a float layer's weights by itself.
            self._given_up.add(kind)
            _, cost = self._excess(kind, wider, limit)
        self.reports[kind] = GraphReport(
            layers=len(layers), wider_layers=wider, cost=round(cost, 4), cost_of_all_layers=round(first_cost, 4)
        )
        return self.reports[kind]

    def add_sensitivity(self, progress: Callable[[str], None]) -> None:
        """Measure each layer alone in TensorRT's INT8."""
        assert self.trial
        for layer in (layers := layer_names(self.maker.fp32)):
            progress(f"trying {layer} of {self.stage.name} alone")
            others = set(layers) - {layer}
            graph = self.maker.graph("int8-tensorrt", others, others).SerializeToString()
            cost = self.trial(OnnxRunner(self.stage, "int8", graph, "int8-tensorrt"))
            self.reports["int8-tensorrt"].sensitivity[layer] = round(cost, 4)

    def _excess(self, kind: GraphKind, wider: Collection[str], limit: float | None) -> tuple[float, float]:
        """Return how far the graph is from passing, which it does up to 1, and its cost. No limit means no trial.

        It must also pass on the reference tensors, as it will have to at every loading, with room to spare.
        """
        runner = self.runner(kind, wider)
        found = deviations(runner, self.reference, exact=False)
        if any(each.error is None for each in found):
            return math.inf, NOT_FINITE_COST
        excess = max(_ROOM_TO_SPARE * (each.error or 0.0) / each.limit for each in found)
        if self.trial is None or limit is None:
            return excess, max((each.error or 0.0) / _size(self.reference[each.output]) for each in found)
        cost = self.trial(runner)
        return max(cost / limit, excess), cost

    def _data_file(self, kind: GraphKind) -> str:
        return data_file(self.stage.name, kind)


def _size(tensor: NDArray[Any]) -> float:
    return float(np.sqrt(np.square(tensor, dtype=np.float64).mean())) or 1.0

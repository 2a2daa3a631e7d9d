"""The quality gate on one stage: its costliest layers go back to a wider type until it passes."""

import copy
import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path

import onnx

from ..common.progress import progress
from ..engines.backends.cpu.backend import OnnxRunner
from ..engines.bundle.bundle import data_file, graph_file
from ..engines.bundle.external_data import read_values, write_data
from ..engines.checks import deviations
from ..engines.lint import check_graph
from ..engines.runner import Runner, Tensors
from ..engines.stages import GraphKind, Precision, Stage
from .graphs.dynamic_cpu import dynamic_int8_from_fp32
from .graphs.fp16 import fp16_from_fp32
from .graphs.layers import Ranges, layer_names, main_precision
from .graphs.qdq_cpu import int8_from_fp32
from .graphs.qdq_tensorrt import tensorrt_int8_from_fp32
from .reports import GraphReport

CALIBRATED_KINDS: tuple[GraphKind, ...] = ("int8", "fp16", "int8-tensorrt")
"""FP16 comes before TensorRT's INT8, which falls back on it."""
NOT_FINITE_COST = 99.0
_ROOM_TO_SPARE = 1.25


@dataclass(frozen=True)
class GraphMaker:
    """Makes each kind of graph from a stage's FP32 graph, its ranges, and the layers that are kept wider."""

    fp32: onnx.ModelProto
    ranges: Ranges
    has_attention: bool = False
    """For networks of matrix products and attention, whose tensors are in no real units."""
    is_dynamic: bool = False
    """Whether the CPU's INT8 takes each range as it runs."""

    def graph(self, kind: GraphKind, wider: Collection[str], fp32_layers: Collection[str] = ()) -> onnx.ModelProto:
        """The `wider` layers of TensorRT's INT8 run in FP16, but for `fp32_layers`. Those of the others run in FP32."""
        fp32, narrow = self.fp32, set(layer_names(self.fp32)) - set(wider)
        if kind == "int8":
            return dynamic_int8_from_fp32(fp32, narrow) if self.is_dynamic else int8_from_fp32(fp32, self.ranges, wider)
        if kind == "fp16":
            return fp16_from_fp32(fp32, narrow, with_attention=self.has_attention)
        int8 = tensorrt_int8_from_fp32(fp32, self.ranges, narrow)
        return fp16_from_fp32(int8, set(wider) - set(fp32_layers), with_attention=self.has_attention)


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
    data_folders: tuple[Path, Path] | None = None
    """For a graph with external data: the folder that has it, and a scratch one."""
    reports: dict[GraphKind, GraphReport] = field(default_factory=dict)
    _given_up: set[GraphKind] = field(default_factory=set)
    """The kinds that fail even with every layer wider, and for which the FP32 graph itself serves."""

    def runner(self, kind: GraphKind, wider: Collection[str]) -> Runner:
        graph, data = self._written(kind, wider)
        return OnnxRunner(self.stage, main_precision(graph), graph.SerializeToString(), kind, data and data.parent)

    def precision(self, kind: GraphKind) -> Precision:
        """That of the graph that passed."""
        return main_precision(self._graph(kind, self.reports[kind].wider_layers))

    def files(self, kind: GraphKind) -> dict[str, bytes | Path]:
        """The graph that passed, by its name in the bundle."""
        name, (model, data) = self.stage.name, self._written(kind, self.reports[kind].wider_layers)
        graph = model.SerializeToString()
        if kind != "int8":
            check_graph(f"{name} in {kind}", graph)
        return {graph_file(name, kind): graph, **({data_file(name, kind): data} if data else {})}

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

    def add_sensitivity(self) -> None:
        """Measure each layer alone in TensorRT's INT8."""
        assert self.trial
        for layer in (layers := layer_names(self.maker.fp32)):
            progress(f"Trying {layer} of {self.stage.name} alone")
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
            return excess, max((each.error or 0.0) / (each.typical or 1.0) for each in found)
        cost = self.trial(runner)
        return max(cost / limit, excess), cost

    def _graph(self, kind: GraphKind, wider: Collection[str]) -> onnx.ModelProto:
        fp32_layers = self.reports["fp16"].wider_layers if "fp16" in self.reports else ()
        return copy.deepcopy(self.maker.fp32) if kind in self._given_up else self.maker.graph(kind, wider, fp32_layers)

    def _written(self, kind: GraphKind, wider: Collection[str]) -> tuple[onnx.ModelProto, Path | None]:
        """The graph, and any file of external data. That replaces the file of the last graph of its kind."""
        graph = self._graph(kind, wider)
        if not self.data_folders:
            return graph, None
        source, scratch = self.data_folders
        data = scratch / data_file(self.stage.name, kind)
        write_data(graph, lambda tensor: read_values(tensor, source), data)
        return graph, data

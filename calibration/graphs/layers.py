"""The layers of a graph whose precision calibration chooses."""

from collections import Counter
from collections.abc import Mapping

import onnx

from ...engines.build.sizing import layer_precisions
from ...engines.stages import Precision

Range = tuple[float, float]
Ranges = Mapping[str, Range]


def layer_names(model: onnx.ModelProto) -> list[str]:
    """Convolutions, and products with a matrix of weights."""
    ranks = {tensor.name: len(tensor.dims) for tensor in model.graph.initializer}
    return [
        node.name
        for node in model.graph.node
        if node.op_type in ("Conv", "MatMul")
        and ranks.get(node.input[1]) == (4 if node.op_type == "Conv" else 2)
        and all(name in ranks for name in node.input[1:])
    ]


def main_precision(model: onnx.ModelProto) -> Precision:
    """The one that most of its weights are in."""
    weights: Counter[Precision] = Counter({"fp32": 0})
    for precision, count in layer_precisions(model.graph).values():
        weights[precision] += count
    return weights.most_common(1)[0][0]

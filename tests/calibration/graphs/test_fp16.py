import numpy as np
import onnx.parser
import pytest
from onnx import numpy_helper
from semlink.calibration.graphs.fp16 import fp16_from_fp32
from semlink.engines.backends.cpu.backend import OnnxRunner
from semlink.engines.stages import Stage, TensorSpec

STAGE = Stage("there and back", "receiver", (TensorSpec("x", (1, 1)),), (TensorSpec("y", (1, 1)),))


def through(layers, value):
    """Multiply by 1024 and divide again, with these layers in FP16."""
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["" : 17]> g (float[1,1] x) => (float[1,1] y)'
        "{ large = MatMul(x, up) y = MatMul(large, down) }"
    )
    for node, factor in zip(model.graph.node, (1024, 1 / 1024), strict=True):
        node.name = node.input[1]
        model.graph.initializer.append(numpy_helper.from_array(np.full((1, 1), factor, np.float32), node.name))
    runner = OnnxRunner(STAGE, "fp16", fp16_from_fp32(model, layers).SerializeToString(), "fp16")
    return runner({"x": np.full((1, 1), value, np.float32)})["y"].item()


@pytest.mark.parametrize(("value", "in_fp16"), [(1 + 2**-12, 1), (100, np.inf)])
def test_the_cpu_shows_the_rounding_and_the_overflow_that_a_gpu_would_have(value, in_fp16):
    assert through([], value) == value
    assert through(["up", "down"], value) == in_fp16

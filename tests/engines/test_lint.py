import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import numpy_helper
from semlink.common.errors import SemlinkError
from semlink.engines.build.building import build
from semlink.engines.bundle.bundle import TENSORRT_GRAPHS, Bundle, graph_file, open_parts
from semlink.engines.lint import faults, for_tensorrt
from semlink.engines.parts.link import EDGE_STAGES

CONSTANTS = {
    "scale": np.float32(0.1),
    "no_scale": np.float32(0),
    "half_scale": np.float16(0.1),
    "scales": np.full(4, 0.1, np.float32),
    "zero": np.int8(0),
    "three": np.int8(3),
    "unsigned_zero": np.uint8(0),
    "zeros": np.zeros(4, np.int8),
    "weights": np.ones((4, 4, 1, 1), np.int8),
    "float_weights": np.ones((4, 4, 1, 1), np.float32),
    "bias": np.ones(4, np.int32),
    "grid": np.zeros((1, 8, 8, 2), np.float32),
    "half_grid": np.zeros((1, 8, 8, 2), np.float16),
    "factors": np.ones(4, np.float32),
}
HALF, FLOAT, UINT8, DOUBLE = 10, 1, 2, 11


def model(nodes, opset=17, output="float"):
    header = f'<ir_version: 9, opset_import: ["" : {opset}]>'
    parsed = onnx.parser.parse_model(f"{header} g (float[1,4,8,8] x) => ({output}[] y) {{ {nodes} }}")
    parsed.graph.initializer.extend(numpy_helper.from_array(np.asarray(v), name) for name, v in CONSTANTS.items())
    return parsed


def rounded(source, result, grid="scale, zero"):
    return f"q = QuantizeLinear({source}, {grid}) {result} = DequantizeLinear(q, {grid}) "


def convolution(axis):
    return f"w = DequantizeLinear<axis={axis}>(weights, scales, zeros) y = Conv(x, w)"


MUST_FAIL = {
    "opset is 20": model("y = GridSample(x, grid)", opset=20),
    "warps in FP16": model(f"h = Cast<to={HALF}>(x) g = GridSample(h, half_grid) y = Cast<to={FLOAT}>(g)"),
    "types do not agree": model(f"h = Cast<to={HALF}>(x) y = Add(x, h)"),
    "is not int8": model(rounded("x", "y", "scale, unsigned_zero")),
    "wants biases in float": model("b = DequantizeLinear(bias, scale) y = Conv(x, float_weights, b)"),
    "zero point that is not zero": model(rounded("x", "y", "scale, three")),
    "not a positive number": model(rounded("x", "y", "no_scale, zero")),
    "scale that is not FP32": model(
        f"h = Cast<to={HALF}>(x) " + rounded("h", "y", "half_scale, zero"), opset=19, output="float16"
    ),
    "constant scale": model("s = Abs(scale) " + rounded("x", "y", "s, zero")),
    "activation per channel": model(rounded("x", "y", "scales, zeros")),
    "wrong axis": model(convolution(axis=1)),
    "between a convolution and its activation": model(
        "c = Conv(x, float_weights) " + rounded("c", "d") + "y = Relu(d)"
    ),
    "uses uint8": model(f"u = Cast<to={UINT8}>(x) y = Cast<to={FLOAT}>(u)"),
    "without Round and Clip": model(f"y = Cast<to={UINT8}>(x)", output="uint8"),
    "float64": model(f"d = Cast<to={DOUBLE}>(x) y = Cast<to={FLOAT}>(d)"),
    "antialiased": model("y = Resize<antialias=1>(x, , factors)", opset=18),
    "NonZero 'y' is missing from JetPack 6": model("y = NonZero(x)", output="int64"),
    "DFT 'y' is missing from JetPack 6": model("y = DFT(x)"),
}


@pytest.mark.parametrize("fault", MUST_FAIL)
def test_a_graph_that_tensorrt_would_get_wrong_fails(fault):
    assert any(fault in found for found in faults(MUST_FAIL[fault]))


@pytest.mark.parametrize("nodes", ["y = GridSample(x, grid)", rounded("x", "y"), convolution(axis=0)])
def test_their_sound_twins_pass(nodes):
    assert faults(model(nodes)) == []


@pytest.mark.parametrize("kind", TENSORRT_GRAPHS.values())
def test_every_shipped_graph_for_tensorrt_passes(kind):
    bundle = Bundle.open()
    assert [fault for stage in EDGE_STAGES for fault in faults(for_tensorrt(bundle.graph(stage, kind)))] == []


@pytest.mark.parametrize("target", ["cpu", "orin-nano", "server"])
def test_every_build_runs_the_lint(gpu, bundle_copy, target, monkeypatch):
    monkeypatch.chdir(bundle_copy.parent)
    bundle = Bundle.open(bundle_copy)
    bundle.write({graph_file("analysis", "fp32"): MUST_FAIL["opset is 20"].SerializeToString()})
    with pytest.raises(SemlinkError, match=r"analysis.* is not safe for TensorRT: its opset is 20"):
        build(bundle, target, precision="fp32")


@pytest.mark.parametrize(
    ("part", "stage"), [("link", "fusion"), ("radio", "channel_restorer"), ("sound", "video_encoder")]
)
def test_the_shape_of_a_uint8_input_is_a_fault_until_it_is_taken_after_the_cast(part, stage):
    stored = open_parts(None, part)[part].graph(stage, "fp16")
    assert any(found.startswith("Shape") and "uses uint8" in found for found in faults(onnx.load_from_string(stored)))
    onnx.checker.check_model(for_tensorrt(stored))
    assert faults(for_tensorrt(stored)) == []

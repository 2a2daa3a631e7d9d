import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from semlink.calibration.calibrate import calibrate
from semlink.calibration.gate import CALIBRATED_KINDS, GraphMaker
from semlink.calibration.graphs.layers import integer_weights
from semlink.calibration.ranges import METHODS
from semlink.calibration.reports import Report
from semlink.calibration.trials import INT8_LIMIT_DB
from semlink.calibration.verify import verify
from semlink.engines.backend import open_backend
from semlink.engines.bundle.bundle import CALIBRATION_REPORT, Bundle
from semlink.engines.parts.link import EDGE_STAGES
from semlink.runtime import SemlinkError, StereoPair
from support import stereo_pairs


@pytest.mark.parametrize("stage", EDGE_STAGES)
def test_every_shipped_graph_follows_from_one_set_of_ranges(stage):
    bundle = Bundle.open()
    report = Report.model_validate_json(bundle.read(CALIBRATION_REPORT)).stages[stage]
    maker = GraphMaker(onnx.load_from_string(bundle.graph(stage, "fp32")), report.ranges)
    for kind in CALIBRATED_KINDS:
        shipped = onnx.load_from_string(bundle.graph(stage, kind))
        assert maker.graph(kind, report.graphs[kind].wider_layers, report.graphs["fp16"].wider_layers) == shipped
        onnx.checker.check_model(shipped, full_check=True)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.long
def test_a_layer_that_costs_too_much_stays_wider_and_is_reported(bundle_copy, method):
    pairs = stereo_pairs(2, 256, 128)
    report = calibrate(Bundle.open(bundle_copy), pairs, method=method, sensitivity=method == "minmax")
    for kind in ("int8", "int8-tensorrt"):
        synthesis = report.stages["synthesis"].graphs[kind]
        assert synthesis.wider_layers
        assert synthesis.cost <= INT8_LIMIT_DB < synthesis.cost_of_all_layers
        assert report.stages["key_decoder"].graphs[kind].wider_layers == []
    assert Report.model_validate_json(Bundle.open(bundle_copy).read(CALIBRATION_REPORT)) == report
    assert {check.passed for check in verify(open_backend(bundle=bundle_copy), pairs)} == {True}
    if method == "minmax":
        assert max(synthesis.sensitivity, key=synthesis.sensitivity.get) in synthesis.wider_layers
        assert len(report.stages["spynet"].graphs[kind].sensitivity) == report.stages["spynet"].graphs[kind].layers


def test_only_min_max_lets_a_stray_value_set_the_range():
    values = np.random.default_rng(0).normal(size=100_000).astype(np.float32)
    values[0] = 50
    highs = {name: method(values)[1] for name, method in METHODS.items()}
    assert highs["minmax"] == 50
    assert 3 < highs["percentile"] < 5
    assert 2.5 < highs["entropy"] < 12


@pytest.mark.parametrize("method", METHODS)
def test_a_constant_tensor_has_a_finite_range(method):
    assert METHODS[method](np.zeros(500, np.float32)) == (0, 0)
    assert METHODS[method](np.full(500, 3, np.float32)) == (3, 3)


def test_blank_frames_do_not_spoil_a_bundle(bundle_copy):
    black = np.zeros((96, 96, 3), np.uint8)
    with pytest.raises(SemlinkError, match="too plain"):
        calibrate(Bundle.open(bundle_copy), [StereoPair(black, black)])
    assert Bundle.open(bundle_copy).manifest == Bundle.open().manifest


def test_the_shipped_bundle_is_never_changed():
    with pytest.raises(SemlinkError, match="not to be changed"):
        calibrate(Bundle.open(), stereo_pairs(1))


@given(seed=st.integers(0, 999))
def test_rounded_weights_fit_seven_bits_and_still_ignore_a_flat_area(seed):
    weight = np.random.default_rng(seed).normal(size=(4, 5, 3, 3))
    weight -= weight.mean((2, 3), keepdims=True)
    integers, scales = integer_weights(weight, 63)
    assert np.abs(integers).max() <= 64
    assert (integers.sum((2, 3)) == 0).all()
    assert (np.abs(integers - weight / scales[:, None, None, None]) <= 1).all()

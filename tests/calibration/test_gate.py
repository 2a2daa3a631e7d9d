import onnx
from semlink.calibration.gate import Gate, GraphMaker
from semlink.calibration.reports import Report
from semlink.engines.bundle.bundle import CALIBRATION_REPORT
from semlink.engines.checks import deviations


def test_a_stage_that_fails_even_with_every_layer_wider_keeps_its_fp32_graph(int8):
    bundle, reference = int8.bundle, int8.reference
    ranges = Report.model_validate_json(bundle.read(CALIBRATION_REPORT)).stages["fusion"].ranges
    fp32 = onnx.load_from_string(bundle.graph("fusion", "fp32"))
    gate = Gate(bundle.stages()["fusion"], GraphMaker(fp32, ranges), lambda runner: 1.0, reference)
    report = gate.run("int8", 0.1)
    assert onnx.load_from_string(gate.files("int8")["int8/fusion.onnx"]) == fp32
    assert all(each.passed for each in deviations(gate.runner("int8", report.wider_layers), reference, exact=True))

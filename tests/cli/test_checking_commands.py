import json
import re
import shutil

import numpy as np
import onnx
import pytest
from detector_files import MARK, by_column, write_detector
from onnx import numpy_helper
from semlink.cli.main import app
from semlink.engines.bundle.bundle import Bundle, graph_file
from semlink.engines.parts.detector import DETECTOR
from semlink.runtime import StereoPair
from support import semlink, semlink_here, semlink_json, write_folder


def test_verify_checks_the_link_too_when_given_frames(source):
    checks = semlink_json("verify", "--part", "link", "--data", source)["checks"]
    assert {check["passed"] for check in checks} == {True}
    assert "link: dB lost" in [check["name"] for check in checks]


def test_verify_fails_and_names_a_stage_that_computes_wrongly(bundle_copy):
    bundle = Bundle.open(bundle_copy)
    model = onnx.load_from_string(bundle.graph("analysis", "fp32"))
    basis = max(model.graph.initializer, key=lambda tensor: tensor.ByteSize())
    basis.CopyFrom(numpy_helper.from_array(-numpy_helper.to_array(basis), basis.name))
    bundle.write({graph_file("analysis", "fp32"): model.SerializeToString()})
    done = semlink("verify", bundle_copy, "--precision", "fp32", "--json")
    assert done.returncode == 1
    assert [check["name"] for check in json.loads(done.stdout)["checks"] if not check["passed"]] == [
        "analysis: latents"
    ]


def test_doctor_fails_when_the_cpu_backend_cannot_run(bundle_copy):
    (bundle_copy / graph_file("analysis", "int8")).unlink()
    done = semlink("doctor", "--bundle", bundle_copy, "--json")
    (problem,) = [finding for finding in json.loads(done.stdout)["findings"] if finding["state"] == "problem"]
    assert (done.returncode, problem["subject"]) == (1, "backend onnxruntime")
    assert "export the bundle again" in problem["detail"]


def test_verify_gives_each_error_a_unit_and_a_verdict(capsys):
    app(["verify", "--part", "link", "--side", "receiver"], standalone_mode=False)
    rows = {line.split()[1]: line for line in capsys.readouterr().out.splitlines() if ": " in line}
    assert "latents" not in rows
    for output, unit in (("rebuilt", "levels"), ("flow_px", "px"), ("features", "%")):
        assert re.search(rf"RMS +\S+ {unit} +\S+ {unit} +ok", rows[output])


def test_build_prints_no_empty_column_and_estimates_only_for_a_jetson(capsys, tmp_path):
    printed = []
    for target in (["cpu"], ["orin-nano", "--out", str(tmp_path / "board")]):
        app(["build", "--part", "radio", "--size", "64x64", "--target", *target], standalone_mode=False)
        printed.append(capsys.readouterr().out)
    assert [("Measured ms" in text, "Orin Nano" in text) for text in printed] == [(True, False), (False, True)]


def test_one_cameras_pictures_calibrate_and_verify(source, tmp_path):
    own, (pictures, _) = shutil.copytree(Bundle.open(None, DETECTOR).folder, tmp_path / "own"), sorted(source.iterdir())
    assert semlink_here("calibrate", own, "--data", pictures, "--mono", "--frames", 2)["detector"]["frames"] == 2
    checks = semlink_here("verify", own, "--data", pictures, "--mono")["checks"]
    assert (checks[-1]["name"], checks[-1]["passed"]) == ("detector: share of key area changed", True)


@pytest.mark.parametrize(
    ("colour", "line"), [(MARK, "Boxes: 2 forklift, 2 wooden pallet, 2 dog."), (90, "Boxes: none in")]
)
def test_the_summary_counts_boxes_by_class(tmp_path, capsys, colour, line):
    view = np.full((128, 256, 3), colour, np.uint8)
    source, detector = (
        write_folder(tmp_path / "in", [StereoPair(view, view)] * 2),
        write_detector(tmp_path / "a.onnx", by_column),
    )
    app(["transmit", str(source), "--to", str(tmp_path / "a.sem"), "--detector", str(detector)], standalone_mode=False)
    assert line in capsys.readouterr().out

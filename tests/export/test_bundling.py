import itertools

import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper
from semlink.calibration.parts.link import LinkTrials
from semlink.calibration.reports import Report
from semlink.calibration.trials import Footage
from semlink.cli.main import app
from semlink.common.errors import SemlinkError
from semlink.engines.bundle.bundle import (
    CALIBRATION_REPORT,
    CHECKPOINT,
    REFERENCE_TENSORS,
    SHIPPED_BUNDLE,
    Bundle,
    graph_file,
    open_parts,
)
from semlink.engines.parts.detector import DETECTOR
from semlink.engines.parts.link import EDGE_STAGES, ENTROPY_TABLES
from semlink.export.bundling import export_detector, export_parts
from semlink.export.exporter import shipped_checkpoint
from semlink.export.graphs import check_parity
from semlink.models.checkpoint import Checkpoint, read_checkpoints
from semlink.models.detector import Detector
from semlink.runtime import open_source
from support import KITTI, needs_data, semlink_here, semlink_json


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    semlink_here("export", "--part", "link", "--out", folder)
    return folder


def assert_same_graphs(folder, precision, *, rtol, integer_atol):
    """Another processor rounds sums differently, so weights are compared as numbers and not as bytes."""
    for stage in EDGE_STAGES:
        made, shipped = (onnx.load(root / graph_file(stage, precision)).graph for root in (folder, SHIPPED_BUNDLE))
        assert list(made.node) == list(shipped.node), stage
        for tensors in zip(made.initializer, shipped.initializer, strict=True):
            ours, theirs = map(numpy_helper.to_array, tensors)
            atol = 1e-6 if ours.dtype.kind == "f" else integer_atol
            np.testing.assert_allclose(ours.astype(float), theirs, rtol, atol, err_msg=f"{stage} {tensors[0].name}")


@pytest.mark.long
def test_the_shipped_graphs_are_what_export_makes(exported):
    made, shipped = Bundle.open(exported), Bundle.open()
    assert made.weights_id == shipped.weights_id
    assert made.read(CHECKPOINT) == shipped.read(CHECKPOINT)
    np.testing.assert_equal(made.arrays(ENTROPY_TABLES), shipped.arrays(ENTROPY_TABLES))
    assert_same_graphs(exported, "fp32", rtol=1e-5, integer_atol=0)


@needs_data
@pytest.mark.long
def test_the_shipped_ranges_are_those_of_the_training_frames():
    """Another test derives the graphs from these ranges, and the slow one below repeats the gate's search too."""
    bundle, source = Bundle.open(), open_source(KITTI / "train")
    report = Report.model_validate_json(bundle.read(CALIBRATION_REPORT))
    stride = max(1, source.frames // report.frames)
    pairs = list(itertools.islice(source, 0, stride * report.frames, stride))
    trials = LinkTrials(bundle, Footage(pairs))
    for stage, ranges in trials.ranges(trials.watchers(report.method)).items():
        shipped = report.stages[stage].ranges
        assert list(ranges) == list(shipped)
        np.testing.assert_allclose(list(ranges.values()), list(shipped.values()), 0.03, 1e-3, err_msg=stage)


@needs_data
@pytest.mark.slow
def test_the_shipped_int8_graphs_are_what_calibrate_and_build_make(exported):
    semlink_here("calibrate", exported, "--data", KITTI / "train")
    assert Bundle.open(exported).manifest.files.keys() == Bundle.open().manifest.files.keys()
    for kind in ("int8", "fp16", "int8-tensorrt"):
        assert_same_graphs(exported, kind, rtol=0.03, integer_atol=3)
    built = semlink_json("build", exported, "--target", "cpu", "--size", "64x64")["stages"]
    assert {name: stage["precision"] for name, stage in built.items()} == Bundle.open().manifest.precisions["int8"]


def test_the_parity_check_can_fail():
    bundle = Bundle.open()
    sample, graph = bundle.arrays(REFERENCE_TENSORS), bundle.read(graph_file("spynet", "fp32"))
    assert check_parity(EDGE_STAGES["spynet"], graph, [sample]) < 2e-3
    sample["flow_px"][0, 0, 0, 0] += 0.01
    with pytest.raises(SemlinkError, match="spynet differs from PyTorch"):
        check_parity(EDGE_STAGES["spynet"], graph, [sample])


@pytest.mark.parametrize(
    ("change", "cause"),
    [(lambda bias: bias + 1, "holds other weights"), (lambda bias: bias[1:], "of shape"), (torch.log, "not finite")],
)
def test_export_harms_no_bundle_with_other_or_bad_weights(bundle_copy, tmp_path, change, cause):
    name = "fusion.from_key.bias"
    changed = change(read_checkpoints([SHIPPED_BUNDLE / CHECKPOINT]).tensors[name])
    Checkpoint({name: changed}).save(tmp_path / "weights")
    with pytest.raises(SemlinkError, match=cause):
        export_parts(bundle_copy, [tmp_path / "weights"], part="link")
    assert Bundle.open(bundle_copy).manifest == Bundle.open().manifest


def test_export_never_writes_among_other_files(source):
    with pytest.raises(SemlinkError, match="is not a bundle"):
        export_parts(source, part="link")


def test_export_keeps_every_part_and_says_which_carry_the_shipped_terms(tmp_path, capsys, caplog):
    own = Checkpoint(Detector().state_dict(prefix="detector."), {"detector": {"data": ["yard"]}})
    own.save(tmp_path / "own")
    options = ["--part", "detector", "--part", "predicted", "--weights", tmp_path / "own", "--out", tmp_path / "out"]
    app(["export", *map(str, options)], standalone_mode=False)
    terms = {name: bundle.manifest.non_commercial for name, bundle in open_parts(tmp_path / "out").items()}
    assert terms == {"detector": False, "predicted": True}
    printed = capsys.readouterr()
    assert "Shipped weights fill the predicted codec" in caplog.text + printed.err
    assert "shipped weights: predicted." in " ".join(printed.out.split())

    own.recipes["detector"]["init"] = shipped_checkpoint(DETECTOR).recipes
    assert export_detector(own, tmp_path / "tuned").manifest.non_commercial


def test_every_shipped_part_states_its_terms():
    assert {bundle.manifest.non_commercial for bundle in open_parts().values()} == {True}

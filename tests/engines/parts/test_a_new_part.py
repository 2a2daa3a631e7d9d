"""A part that the source has never heard of, with one line in each of three tables, goes through every command."""

import pytest
import toy_part as toy
from semlink.calibration.parts.table import TRIALS
from semlink.engines.bundle.bundle import open_parts
from semlink.engines.parts.table import PARTS
from semlink.export.parts.table import EXPORTERS
from support import semlink_here, stereo_pairs, write_folder


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A folder with `bundle` and `data`, and what export and calibrate printed."""
    folder = tmp_path_factory.mktemp("toy")
    with pytest.MonkeyPatch.context() as patch:
        for table, entry in ((PARTS, toy.TOY), (EXPORTERS, toy.EXPORTER), (TRIALS, toy.ToyTrials)):
            patch.setitem(table, "toy", entry)
        toy.checkpoint().save(folder / "weights")
        exported = semlink_here("export", "--part", "toy", "--weights", folder / "weights", "--out", folder / "bundle")
        data = write_folder(folder / "data", stereo_pairs(2))
        yield folder, exported["toy"], semlink_here("calibrate", folder / "bundle", "--data", data)["toy"]


def test_it_is_exported_and_calibrated(made):
    folder, exported, calibrated = made
    assert list(exported["differences"]) == list(calibrated["stages"]) == list(toy.STAGES)
    assert set(open_parts(folder / "bundle")["toy"].manifest.precisions["fp16"].values()) == {"fp16"}


@pytest.mark.parametrize("backend", ["onnxruntime", "tensorrt-on-cpu", "torch"])
def test_it_is_verified(made, backend):
    report = semlink_here("verify", made[0] / "bundle", "--data", made[0] / "data", "--backend", backend)["toy"]
    assert (report["passed"], report["checks"][-1]["name"]) == (True, "toy: dB lost")


def test_it_is_built(made):
    built = semlink_here("build", made[0] / "bundle", "--target", "cpu", "--size", "64x64")
    assert list(built["toy"]["stages"]) == list(toy.STAGES)
    assert len(list((made[0] / "bundle" / "toy").rglob("*.engine"))) == len(toy.STAGES) + 1
    assert list(built["toy"]["fused"]) == ["restore"]


def test_it_is_packed_for_a_jetson(made, tmp_path):
    semlink_here("build", made[0] / "bundle", "--target", "orin-nano", "--size", "64x64", "--out", tmp_path)
    assert list(open_parts(tmp_path)["toy"].stages()) == ["blur"]
    assert semlink_here("verify", tmp_path)["passed"]


def test_its_chain_becomes_an_ensemble(made, tmp_path):
    pytest.importorskip("tritonclient.grpc")
    semlink_here("build", made[0] / "bundle", "--target", "triton", "--size", "64x64", "--out", tmp_path)
    assert {model.name.partition("-")[0] for model in tmp_path.iterdir()} == {*toy.STAGES, "receiver"}


def test_doctor_runs_it(made):
    findings = semlink_here("doctor", "--bundle", made[0] / "bundle")["findings"]
    assert [each["state"] for each in findings if each["subject"] == "toy"] == ["ok"]

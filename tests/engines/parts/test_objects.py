"""The 3D detector through training, export, calibrate, build and verify."""

import shutil

import pytest
from semlink.engines.bundle.bundle import OBJECTS_FOLDER, Bundle
from semlink.engines.bundle.objects_bundle import SHIPPED_OBJECTS, ObjectsBundle
from semlink.engines.parts.link import OBJECT_STAGES
from semlink.runtime import SemlinkError
from support import KITTI, ROOT, built_with_rtx, needs_data, semlink_here


@pytest.fixture
def two_frames(tmp_path):
    for path in KITTI.glob("train/*/00000[12].*"):
        (tmp_path / "data" / path.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, tmp_path / "data" / path.parent.name)
    return tmp_path / "data"


@needs_data
def test_a_users_own_detector_goes_from_training_to_engines(bundle_copy, two_frames, tmp_path):
    start, weights, part = SHIPPED_OBJECTS / "checkpoint.safetensors", [], ("--part", "objects")
    for network in OBJECT_STAGES:
        semlink_here("train", network, "--data", two_frames, "--init", start, "--out", tmp_path / network, "--steps", 1)
        weights += ["--weights", tmp_path / network]
    semlink_here("export", *part, *weights, "--out", bundle_copy)
    assert Bundle.open(bundle_copy).manifest == Bundle.open().manifest
    assert ObjectsBundle.open(bundle_copy).weights_id != ObjectsBundle.open().weights_id
    semlink_here("calibrate", bundle_copy, *part, "--data", two_frames)
    built = semlink_here("build", bundle_copy, *part, "--target", "cpu", "--size", "64x64")
    assert list(built["objects"]["stages"]) == list(OBJECT_STAGES)
    assert semlink_here("verify", bundle_copy, *part, "--data", two_frames)["passed"]


def test_the_describer_asks_for_3d_labels(source, tmp_path):
    with pytest.raises(SemlinkError, match="needs image_2, label_2 and calib"):
        semlink_here("train", "describer", "--data", source, "--out", tmp_path / "weights")


@pytest.mark.parametrize("precision", [*(pytest.param(p, marks=pytest.mark.slow) for p in ("fp32", "fp16")), "int8"])
def test_every_stage_builds_with_the_real_builder(bundle_copy, precision):
    shutil.copytree(SHIPPED_OBJECTS, bundle_copy / OBJECTS_FOLDER)
    assert built_with_rtx(bundle_copy, precision, part="objects") == list(OBJECT_STAGES)


def test_the_manuals_finder_runs():
    names = {}
    exec((ROOT / "docs" / "objects.md").read_text().split("```python\n")[1].split("```")[0], names)
    assert names["find"](None, None, None)[0].bottom_centre_m == (-2, 1.35, 9)

"""What every declared part promises. A part that joins the table is tested here with no further word."""

import shutil

import numpy as np
import pytest
from semlink.calibration.calibrate import calibrate
from semlink.calibration.verify import verify
from semlink.common.errors import SemlinkError
from semlink.common.progress import listening
from semlink.engines.backend import backend_for, open_backend
from semlink.engines.bundle.bundle import (
    CHECKPOINT,
    SHIPPED_BUNDLE,
    TENSORRT_GRAPHS,
    Bundle,
    open_parts,
    shipped_bundles,
)
from semlink.engines.bundle.packing import pack_sides
from semlink.engines.doctor import diagnose_part
from semlink.engines.parts.link import LINK
from semlink.engines.parts.table import PARTS
from semlink.runtime.serving.batching import BatchingBackend
from support import KITTI, built_with_rtx, needs_data, semlink_here, stereo_pairs

INNER_PARTS = [name for name, part in PARTS.items() if not part.is_outer]


@pytest.fixture(params=PARTS)
def part(request):
    return PARTS[request.param]


@pytest.fixture
def shipped(part):
    return Bundle.open(None, part)


@pytest.fixture
def copied(part, shipped, bundle_copy):
    """In a folder with the link and no other part."""
    if not part.is_outer:
        shutil.copytree(shipped.folder, bundle_copy / part.folder)
    return Bundle.open(bundle_copy, part)


def test_it_opens_from_the_bundles_folder_and_from_its_own(part, shipped):
    assert {Bundle.open(folder, part).folder for folder in (SHIPPED_BUNDLE, shipped.folder)} == {shipped.folder}
    assert [each.engine_folder for each in open_parts().values()].count(shipped.engine_folder) == 1
    if part.stream_weights:
        assert shipped_bundles(part)[shipped.stream_weights_id].folder == shipped.folder


@pytest.mark.parametrize("name", INNER_PARTS)
def test_a_bundle_that_lacks_it_says_how_to_add_it_or_lends_the_shipped_one(name, bundle_copy):
    part, link = PARTS[name], open_backend(bundle=bundle_copy)
    with pytest.raises(SemlinkError, match=f"has no {part.title}.*semlink export --part {name}"):
        link.sibling(part)
    assert link.sibling(part, or_shipped=True).bundle.folder == SHIPPED_BUNDLE / name
    with pytest.raises(SemlinkError, match="Give the folder that holds it"):
        Bundle.open(SHIPPED_BUNDLE / name, LINK)
    assert diagnose_part(name, None).state == "absent"


def test_a_sibling_has_the_same_backend_and_precision(part):
    sibling = open_backend("tensorrt-on-cpu", precision="fp16").sibling(part)
    assert (sibling.bundle.part, sibling.name, sibling.precision) == (part, "tensorrt-on-cpu", "fp16")
    assert sibling.sibling(LINK).precision == "fp16"


@pytest.mark.parametrize("name", [name for name, bundle in open_parts().items() if "receiver" in bundle.declared_sides])
def test_the_batcher_shares_its_stages_and_chains_and_closes_them(name, int8):
    part = PARTS[name]
    with BatchingBackend(int8, 2, 0, 1) as link:
        shared, direct = link.sibling(part), int8.sibling(part).runners("receiver")
        assert link.sibling(part) is shared
        queued = shared.runners("receiver")
        for stage, runner in queued.items():
            np.testing.assert_equal(runner(shared.reference), direct[stage](shared.reference))
        for stage, chain in queued.chains.items():
            np.testing.assert_equal(chain(shared.reference), direct.chains[stage](shared.reference))
    with pytest.raises(SemlinkError, match="stopping"):
        runner(shared.reference)


@pytest.mark.parametrize("case", ["onnxruntime fp32", "tensorrt-on-cpu fp16", "tensorrt-on-cpu int8", "torch fp32"])
def test_every_stage_passes_verification(shipped, case):
    if "torch" in case:
        pytest.importorskip("torch")
    checks = verify(backend_for(shipped, *case.split()))
    assert [check.passed for check in checks] == [True for stage in shipped.stages().values() for _ in stage.outputs]


def test_cut_to_one_side_it_runs_and_is_refused_for_calibration_at_once(part, shipped, tmp_path):
    for side in shipped.declared_sides:
        cut = Bundle.open(pack_sides(shipped, [side], tmp_path / side), part)
        assert (cut.stages(), cut.stream_weights_id) == (shipped.stages(side), shipped.stream_weights_id)
        assert not (cut.folder / CHECKPOINT).exists()
        assert {check.passed for check in verify(backend_for(cut))} == {True}
        with pytest.raises(SemlinkError, match="Use the whole bundle"), listening(lambda work, *_: pytest.fail(work)):
            calibrate(cut, stereo_pairs(1))


def test_doctor_finds_it_damaged(part, copied):
    assert diagnose_part(part.name, copied).state == "ok"
    for graph in copied.folder.glob(f"*/{next(iter(copied.stages()))}.onnx"):
        graph.unlink()
    assert diagnose_part(part.name, copied).state == "problem"


@pytest.mark.long
@pytest.mark.parametrize(
    "precisions", [pytest.param(["fp32"], marks=pytest.mark.slow), ["fp16", "int8"]], ids=" and ".join
)
def test_the_real_builder_builds_every_graph_once(part, copied, bundle_copy, precisions):
    """Precisions that share a graph share its engine."""
    for precision in precisions:
        assert built_with_rtx(bundle_copy, precision, part=part.name) == list(copied.stages())
    kinds = [TENSORRT_GRAPHS[precision] for precision in precisions]
    graphs = {(stage, copied.stored_kind(stage, kind)) for stage in copied.stages() for kind in kinds}
    assert len(list(bundle_copy.rglob("*.engine"))) == len(graphs)


@pytest.mark.long
@pytest.mark.parametrize("name", INNER_PARTS)
def test_export_gives_a_bundle_from_before_it_the_shipped_one(name, bundle_copy):
    semlink_here("export", "--part", name, "--out", bundle_copy)
    assert list(parts := open_parts(bundle_copy)) == ["link", name]
    assert parts[name].weights_id == Bundle.open(None, PARTS[name]).weights_id
    assert parts["link"].manifest == Bundle.open().manifest


@pytest.mark.long
@needs_data
@pytest.mark.parametrize(("name", "networks"), [("objects", ["proposer", "describer"]), ("radio", ["channel"])])
def test_a_users_own_goes_from_training_to_engines(name, networks, bundle_copy, tmp_path):
    shipped, data, weights, part = Bundle.open(None, PARTS[name]), tmp_path / "data", [], ("--part", name)
    for path in KITTI.glob("train/*/00000[12].*"):
        (data / path.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, data / path.parent.name)
    for network in networks:
        start, out = shipped.folder / CHECKPOINT, tmp_path / network
        semlink_here("train", network, "--data", data, "--init", start, "--out", out, "--steps", 1)
        weights += ["--weights", out]
    semlink_here("export", *part, *weights, "--out", bundle_copy)
    assert Bundle.open(bundle_copy, PARTS[name]).weights_id != shipped.weights_id
    semlink_here("calibrate", bundle_copy, *part, "--data", data)
    built = semlink_here("build", bundle_copy, *part, "--target", "cpu", "--size", "64x64")
    assert list(built[name]["stages"]) == list(shipped.stages())
    checks = semlink_here("verify", bundle_copy, *part, "--data", data)[name]["checks"]
    assert checks[-1]["name"].startswith(f"{name}: ")

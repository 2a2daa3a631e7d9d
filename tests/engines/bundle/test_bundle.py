import json

import pytest
from semlink.common.errors import SemlinkError
from semlink.common.files import staged
from semlink.engines.backend import open_backend
from semlink.engines.build.building import build
from semlink.engines.bundle.bundle import MANIFEST, REFERENCE_TENSORS, Bundle, array_bytes, graph_file
from semlink.engines.parts.link import EDGE_STAGES


def edit_manifest(folder, **fields):
    (folder / MANIFEST).write_text(json.dumps(json.loads((folder / MANIFEST).read_text()) | fields))


def test_a_folder_without_a_manifest_is_no_bundle(tmp_path):
    with pytest.raises(SemlinkError, match="is not a bundle"):
        Bundle.open(tmp_path)


@pytest.mark.parametrize(("fields", "cause"), [({"version": 99}, "Upgrade"), ({"weights_id": 5}, "not a bundle's")])
def test_a_wrong_manifest_is_refused(bundle_copy, fields, cause):
    edit_manifest(bundle_copy, **fields)
    with pytest.raises(SemlinkError, match=cause):
        Bundle.open(bundle_copy)


def test_a_changed_graph_is_never_loaded(bundle_copy):
    with (bundle_copy / graph_file("fusion", "int8")).open("ab") as file:
        file.write(b"\0")
    with pytest.raises(SemlinkError, match=r"fusion\.onnx is missing, or differs"):
        open_backend(bundle=bundle_copy).runners("receiver")


def test_an_absent_precision_is_an_error_and_not_a_fallback(bundle_copy):
    edit_manifest(bundle_copy, precisions={})
    assert open_backend(bundle=bundle_copy).precision == "fp32"
    with pytest.raises(SemlinkError, match="semlink calibrate"):
        open_backend(bundle=bundle_copy, precision="int8")
    with pytest.raises(SemlinkError, match="--precision int8 or fp32"):
        open_backend(precision="fp16")
    with pytest.raises(SemlinkError, match="Choose from onnxruntime"):
        open_backend("abacus")


@pytest.mark.parametrize("precision", ["int8", "fp32"])
def test_a_stage_that_computes_something_else_is_refused(bundle_copy, precision):
    bundle = Bundle.open(bundle_copy)
    reference = bundle.arrays(REFERENCE_TENSORS)
    bundle.write({REFERENCE_TENSORS: array_bytes(reference | {"features": -reference["features"]})})
    with pytest.raises(SemlinkError, match="global_decoder gives a wrong 'features'"):
        open_backend(bundle=bundle_copy, precision=precision).runner(EDGE_STAGES["global_decoder"])


def test_built_engines_are_loaded_until_their_graph_changes(bundle_copy):
    built = build(Bundle.open(bundle_copy), "cpu", size=(64, 64), side="transmitter").stages
    assert list(built) == ["analysis", "global_encoder", "key_encoder"]
    engine = built["analysis"].engine
    assert engine.is_relative_to(bundle_copy)
    engine.write_bytes(b"damaged")
    with pytest.raises(SemlinkError, match="is damaged"):
        open_backend(bundle=bundle_copy).runner(EDGE_STAGES["analysis"])

    bundle = Bundle.open(bundle_copy)
    bundle.write({graph_file("analysis", "int8"): bundle.read(graph_file("analysis", "fp32"))})
    assert open_backend(bundle=bundle_copy).runner(EDGE_STAGES["analysis"]).stage.name == "analysis"


def test_the_shipped_bundle_builds_into_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    built = build(Bundle.open(), "cpu", size=(64, 64))
    assert {*tmp_path.rglob("*.engine")} == {*(stage.engine for stage in built.stages.values()), *built.fused.values()}
    assert list(built.stages) == list(EDGE_STAGES)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def write_half():
        with staged(tmp_path / "result") as scratch:
            scratch.write_text("half")
            raise OSError("disk full")

    (tmp_path / "result").write_text("old")
    with pytest.raises(OSError, match="disk full"):
        write_half()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]

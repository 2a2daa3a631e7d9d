"""Building for a GPU, with the double of TensorRT's builder."""

import json

import pytest
from doubles.simulation import simulated_gpu
from semlink.calibration.verify import verify
from semlink.common.progress import listening
from semlink.engines.backend import open_backend
from semlink.engines.backends.tensorrt import machine
from semlink.engines.build import building
from semlink.engines.build.building import build
from semlink.engines.bundle.bundle import CHECKPOINT, Bundle, graph_file
from semlink.runtime import Receiver, SemlinkError, Transmitter
from support import pushed, stereo_pair

SMALL = {"size": (160, 96), "side": "transmitter"}


@pytest.fixture
def bundle(bundle_copy):
    return Bundle.open(bundle_copy)


@pytest.mark.long
def test_auto_keeps_the_faster_precision_of_each_stage(gpu, bundle, monkeypatch):
    def pretended_ms(request, runner):
        return {"int8": 1 if runner.stage.name == "key_encoder" else 3, "fp16": 2}[runner.precision]

    monkeypatch.setattr(building._Request, "run_ms", pretended_ms)
    stages = build(bundle, "server", **SMALL).stages
    expected = {"analysis": "fp16", "global_encoder": "fp16", "key_encoder": "int8"}
    assert {name: stage.precision for name, stage in stages.items()} == expected
    assert stages["key_encoder"].run_ms == {"int8": 1, "fp16": 2}
    with Transmitter(bundle=bundle.folder, coding="independent", detector="none") as transmitter:
        assert (transmitter.report()["precision"], transmitter.report()["stage_precisions"]) == ("mixed", expected)


@pytest.mark.long
def test_auto_leaves_out_a_precision_that_does_not_build_and_says_so(gpu, bundle, monkeypatch, caplog):
    monkeypatch.setenv("DOUBLE_TENSORRT_FAULT", "builder refuses int8")
    assert {stage.precision for stage in build(bundle, "server", **SMALL).stages.values()} == {"fp16"}
    assert "Leaving out global_encoder in int8" in caplog.text
    with pytest.raises(SemlinkError, match=r"could not build (analysis|global_encoder) in int8: Error Code 10"):
        build(bundle, "server", precision="int8", **SMALL)


@pytest.mark.long
def test_a_stopped_build_resumes_and_shares_its_timings(gpu, bundle):
    def stop_at_the_second(work, *_):
        if work.startswith("Building global_encoder"):
            raise KeyboardInterrupt

    def built_now(**options):
        work = []
        with listening(lambda line, *_: work.append(line)):
            build(bundle, "server", precision="fp16", **(SMALL | options))
        return list(dict.fromkeys(line.split()[1] for line in work))

    with pytest.raises(KeyboardInterrupt), listening(stop_at_the_second):
        build(bundle, "server", precision="fp16", **SMALL)
    assert open_backend(bundle=bundle.folder).name == "onnxruntime"
    assert built_now() == ["global_encoder", "key_encoder"]
    (timings,) = bundle.folder.glob("tensorrt/timing-*.cache")
    assert timings.read_bytes() == b"." * 3

    assert built_now() == []
    next(bundle.folder.glob("tensorrt/key_encoder-*.engine")).write_bytes(b"damaged")
    bundle.write({graph_file("analysis", "fp16"): bundle.graph("analysis", "fp32")})
    assert built_now() == ["analysis", "key_encoder"]
    assert len(built_now(batch=2)) == 3


@pytest.mark.parametrize(
    ("fault", "message"),
    [("builder crashes", "it crashed with SIGSEGV"), ("builder runs out of memory", "out of memory.*smaller --size")],
)
def test_a_builder_that_dies_gives_one_message(gpu, bundle, monkeypatch, fault, message):
    monkeypatch.setenv("DOUBLE_TENSORRT_FAULT", fault)
    with pytest.raises(SemlinkError, match=message):
        build(bundle, "server", precision="fp16", **SMALL)
    assert not list(bundle.folder.rglob("*.engine"))


def test_an_unsupported_version_is_refused(bundle, tmp_path):
    with simulated_gpu(tmp_path, version="8.6.2"), pytest.raises(SemlinkError, match=r"8\.6\.2.*JetPack 6\.1"):
        build(bundle, "server")


@pytest.mark.long
def test_a_packed_transmitter_builds_verifies_and_sends_on_the_board(gpu, tmp_path, monkeypatch):
    packed = build(Bundle.open(), "orin-nano", out=tmp_path / "packed").packed
    assert not [path for path in packed.rglob("*") if path.name in (CHECKPOINT, "fusion.onnx") or "engine" in path.name]

    (tmp_path / "model").write_text("NVIDIA Jetson Orin Nano Developer Kit\0")
    monkeypatch.setattr(machine, "_DEVICE_MODEL", tmp_path / "model")
    engine = build(Bundle.open(packed), "orin-nano", precision="int8", size=(160, 96)).stages["analysis"].engine
    assert json.loads(engine.read_bytes().split(b"\n")[0].split(b" ", 1)[1])["workspace_bytes"] == 512 * 2**20
    assert {check.passed for check in verify(open_backend(bundle=packed))} == {True}
    pair = stereo_pair()
    with Transmitter(bundle=packed) as transmitter:
        assert transmitter.report()["backend"] == "tensorrt"
        assert len(pushed(Receiver(), transmitter.encode(pair.left, pair.right))) == 1
    with pytest.raises(SemlinkError, match="has no receiver"):
        Receiver(bundle=packed)


def test_packing_never_replaces_a_whole_bundle_or_other_files(bundle, source):
    for out, cause in ((bundle.folder, "other sides"), (source, "is not a bundle")):
        with pytest.raises(SemlinkError, match=cause):
            build(Bundle.open(), "orin-nx", size=(64, 64), out=out)
    assert Bundle.open(bundle.folder).manifest == Bundle.open().manifest

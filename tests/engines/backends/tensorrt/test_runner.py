"""The TensorRT backend's own code, on a simulated GPU."""

import gc
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256

import numpy as np
import pytest
from doubles.simulation import simulated_gpu
from semlink.engines.backend import open_backend
from semlink.engines.build.building import build
from semlink.engines.bundle.bundle import SHIPPED_BUNDLE, Bundle
from semlink.engines.bundle.engine_store import Recipe, write_sealed
from semlink.engines.chains import StagesInTurn
from semlink.engines.parts.detector import DETECTOR
from semlink.engines.parts.link import LINK
from semlink.engines.runner import borrowed
from semlink.runtime import Box, Receiver, SemlinkError, Transmitter, receive, transmit
from semlink.runtime.codec.choice import codec_of
from semlink.runtime.wire.assembly import Assembler
from support import pushed, stereo_pair, stereo_pairs

REGIONS = [Box(30, 20, 90, 60)]


@pytest.fixture(scope="module")
def built_once(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built") / "bundle"
    shutil.copytree(SHIPPED_BUNDLE, folder, ignore=shutil.ignore_patterns("sound"))
    with simulated_gpu(folder.parent):
        for part in (LINK, DETECTOR):
            build(Bundle.open(folder, part), "server", precision="fp16", size=(160, 96))
    return folder


@pytest.fixture
def built(built_once, tmp_path):
    return shutil.copytree(built_once, tmp_path / "bundle")


def encode(transmitter, number=0, size=(160, 96)):
    pair = stereo_pair(*size, number)
    return transmitter.encode(pair.left, pair.right)


def engine_of(bundle, stage):
    (path,) = bundle.glob(f"tensorrt/{stage}-*.engine")
    return path


def test_built_engines_become_the_default_and_both_loops_run_on_them(gpu, built, tmp_path):
    with Transmitter(bundle=built, ratio=15) as transmitter, Receiver(bundle=built) as receiver:
        transmit(transmitter, stereo_pairs(3), tmp_path / "clip.sem")
        receive(receiver, tmp_path / "clip.sem", tmp_path / "out")
        for report in (transmitter.report(), receiver.report()):
            assert (report["backend"], report["precision"], report["frames"]) == ("tensorrt", "fp16", 3)
    assert len(list(tmp_path.glob("out/image_2/*.png"))) == 3
    assert gpu.is_clean


def test_a_steady_receiver_allocates_nothing_replays_graphs_and_downloads_only_pixels(gpu, built):
    transmitter = Transmitter(backend="onnxruntime", regions=REGIONS)
    with Receiver(bundle=built) as receiver:
        for number in range(2):
            pushed(receiver, encode(transmitter, number))
        gpu.counts.clear()
        pushed(receiver, encode(transmitter, 2))
    assert (gpu.counts["allocations"], gpu.counts["graph launches"], gpu.counts["downloads"]) == (0, 1, 1)


def test_where_capture_fails_the_results_are_the_same(gpu, built, monkeypatch):
    def outputs():
        backend = open_backend("tensorrt", built)
        runner = backend.runners("transmitter")["analysis"]
        return [runner({"views": np.roll(backend.reference["views"], shift, 1)}) for shift in range(4)]

    with_graphs = outputs()
    assert gpu.counts.pop("graph launches") > 0
    monkeypatch.setenv("DOUBLE_TENSORRT_FAULT", "capture fails")
    np.testing.assert_equal(outputs(), with_graphs)
    assert gpu.counts["graph launches"] == 0


def test_the_flow_of_a_lossy_frame_outlasts_its_concealment(gpu, built, int8):
    pair, backend = stereo_pair(160, 96), open_backend("tensorrt", built)
    packets = Transmitter(ratio=10, expected_loss=0, backend=int8).encode(pair.left, pair.right)
    assembler = Assembler([backend.bundle.weights_id])
    for packet in packets[:-1]:
        assembler.push(packet)
    decoder = codec_of(backend.bundle).decoder(backend.runners("receiver"))
    assert decoder.finish(*assembler.flush()).lost_fraction > 0
    assert np.asarray(decoder.flow_px).shape == (2, 12, 20, 2)


def test_an_overwritten_output_is_refused(gpu, built):
    backend = open_backend("tensorrt", built)
    runners = backend.runners("receiver")
    stale = runners["synthesis"].resident(backend.reference)
    runners["synthesis"].resident(backend.reference)
    with pytest.raises(ValueError, match="overwritten"):
        runners["spynet"](stale)


@pytest.mark.parametrize("seam", ["cuda-bindings", "pycuda"])
def test_one_thread_may_open_another_run_and_a_third_close(built, tmp_path, seam):
    def in_a_new_thread(work):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(work).result()

    with simulated_gpu(tmp_path, seam) as gpu:
        transmitter = in_a_new_thread(lambda: Transmitter(bundle=built))
        assert in_a_new_thread(lambda: encode(transmitter))
        assert not gpu.is_clean
        in_a_new_thread(transmitter.close)
        assert gpu.is_clean
        with pytest.raises(SemlinkError, match="is closed"):
            encode(transmitter)


def test_an_end_that_is_never_closed_gives_its_memory_back(gpu, built):
    encode(Transmitter(bundle=built))
    gc.collect()
    assert gpu.counts["allocations"] > 0
    assert gpu.is_clean


def test_python_exits_cleanly_with_an_end_still_open(gpu, built):
    script = """
import atexit, sys
from doubles import cuda_driver, device
from semlink.engines.parts.detector import DETECTOR
from semlink.engines.parts.link import LINK
from semlink.runtime import Transmitter
device.installed = device.Device()
vars(cuda_driver.driver).update(cuda_driver.FUNCTIONS)
left_open = Transmitter(bundle=sys.argv[1])
print(left_open.report()["backend"], device.installed.is_clean)
atexit._run_exitfuncs()
print(device.installed.is_clean)
"""
    done = subprocess.run([sys.executable, "-c", script, built], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "tensorrt False\nTrue\n", "")


def test_a_frame_outside_the_profile_names_the_fix_and_harms_nothing(gpu, built):
    with Transmitter(bundle=built) as transmitter:
        with pytest.raises(SemlinkError, match=r"up to 160x96.*`semlink build --target server --size"):
            encode(transmitter, size=(320, 96))
        assert encode(transmitter)


@pytest.mark.parametrize("fault", ["cut off", "one bit", "foreign", "another stage"])
def test_a_damaged_or_foreign_engine_names_the_fix(gpu, built, fault):
    engine = engine_of(built, "analysis")
    whole = engine.read_bytes()
    if fault in ("cut off", "one bit"):
        engine.write_bytes(whole[:-100] if fault == "cut off" else whole[:-1] + bytes([whole[-1] ^ 1]))
    else:
        write_sealed(engine, b"ftrt" * 99 if fault == "foreign" else engine_of(built, "key_encoder").read_bytes())
    with pytest.raises(SemlinkError, match=r"is damaged, or was not built here.*`semlink build --target server`"):
        Transmitter(bundle=built)


def test_an_engine_that_computes_wrongly_is_never_used(gpu, built, monkeypatch):
    monkeypatch.setenv("DOUBLE_TENSORRT_FAULT", "wrong results")
    with pytest.raises(SemlinkError, match="gives a wrong"):
        Receiver(bundle=built)


@pytest.mark.parametrize("seam", ["cuda-bindings", "pycuda"])
@pytest.mark.parametrize("free_bytes", [0, 200_000])
def test_running_out_of_memory_names_the_fix(built, tmp_path, seam, free_bytes):
    with simulated_gpu(tmp_path, seam) as gpu:
        gpu.free_bytes = free_bytes
        with pytest.raises(SemlinkError, match=r"ran out of memory.*smaller --size"):
            Receiver(bundle=built)


@pytest.mark.parametrize("change", ["gpu", "version"])
@pytest.mark.long
def test_a_stale_engine_is_rebuilt_and_never_loaded(built, tmp_path, change, caplog):
    with simulated_gpu(tmp_path, version="11.4.0" if change == "version" else "10.3.0") as gpu:
        if change == "gpu":
            gpu.name = "Another GPU"
        backend = open_backend("tensorrt", built)
        backend.runner(backend.bundle.stages()["analysis"]).close()
    assert len(list(built.glob("tensorrt/analysis-*.engine"))) == 2
    assert "Building one" in caplog.text


def test_concealment_and_frames_with_no_key_area_cost_no_cuda_graph(gpu, built, int8):
    for engine in built.glob("tensorrt/rebuild*.engine"):
        engine.unlink()
    transmitter = Transmitter(ratio=10, expected_loss=0, coding="independent", backend=int8)
    with Receiver(bundle=built) as receiver:
        for _ in range(3):
            gpu.counts.clear()
            frames = []
            for boxes, kept in ((REGIONS, None), (REGIONS, -1), ([], None)):
                pair = stereo_pair()
                frames += pushed(receiver, transmitter.encode(pair.left, pair.right, boxes=(boxes, boxes))[:kept])
    assert [frame.lost_fraction > 0 for frame in frames] == [False, True, False]
    assert (gpu.counts["captures"], gpu.counts["graph launches"] >= 14) == (0, True)


@pytest.mark.long
@pytest.mark.parametrize("fault", ["", "fusing is slow"])
def test_a_chain_is_fused_only_where_that_is_no_slower(gpu, built, monkeypatch, fault):
    monkeypatch.setenv("DOUBLE_TENSORRT_FAULT", fault)
    fused = build(Bundle.open(built), "server", precision="fp16", size=(160, 96), side="receiver").fused
    chains = open_backend("tensorrt", built).runners("receiver").chains
    assert [name for name, runner in chains.items() if not isinstance(runner, StagesInTurn)] == list(fused)
    assert len(fused) == (0 if fault else 2)


def test_an_engine_that_an_earlier_release_planned_keeps_its_name(gpu, built):
    backend, stage = open_backend("tensorrt", built), Bundle.open().stages()["analysis"]
    planned = (
        '{"target":"server","precision":"fp16","workspace_mb":4096,'
        '"usual_size":[64,64],"largest_size":[64,64],"batch":1}'
    )
    key = sha256(f"{backend.bundle.graph_hash('analysis', 'fp16')} {planned} {backend.environment}".encode())
    engine = backend.engine(stage, Recipe.model_validate_json(planned))
    assert (engine.path.name, engine.recipe.narrow) == (f"analysis-fp16-{key.hexdigest()[:16]}.engine", ())


def test_borrowed_latents_are_the_pinned_halves_and_outlast_their_runner(gpu, built):
    backend = open_backend("tensorrt", built)
    runner = backend.runner(backend.bundle.stages()["analysis"])
    expected, latents = runner(backend.reference)["latents"], borrowed(runner.resident(backend.reference)["latents"])
    runner.close()
    assert (latents.dtype, latents.ctypes.data in gpu.pinned) == (np.float16, True)
    np.testing.assert_array_equal(latents, expected)
    del latents
    assert gpu.is_clean

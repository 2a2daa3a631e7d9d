"""What goes wrong on a freshly installed Jetson or server, each on the doubles."""

import os
import subprocess
import sys

import pytest
from doubles.simulation import simulated_gpu
from semlink.engines.backend import open_backend
from semlink.engines.backends import providers
from semlink.engines.backends.cpu import library
from semlink.engines.backends.tensorrt import machine
from semlink.engines.backends.tensorrt.lane import Lane
from semlink.engines.backends.tensorrt.library import import_tensorrt
from semlink.engines.build.building import build
from semlink.engines.bundle.bundle import Bundle
from semlink.engines.doctor import diagnose
from semlink.engines.parts.link import EDGE_STAGES
from semlink.runtime import SemlinkError

SEAMS = ["cuda-bindings", "pycuda"]


@pytest.fixture
def aborting_onnxruntime(tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "onnxruntime.py").write_text("import os; os.abort()")
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path / 'site'}{os.pathsep}{os.environ.get('PYTHONPATH', '')}")
    monkeypatch.delitem(sys.modules, "onnxruntime", raising=False)
    library.import_fault.cache_clear()
    yield
    sys.modules.pop("onnxruntime", None)
    library.import_fault.cache_clear()


def test_nothing_that_tensorrt_needs_imports_onnx_runtime(aborting_onnxruntime):
    script = """
import semlink.calibration.verify, semlink.cli.main, semlink.engines.build.building, semlink.engines.doctor
from semlink.engines.build.sizing import size_stage
from semlink.engines.bundle.bundle import Bundle
print(size_stage(Bundle.open(), Bundle.open().stages()["fusion"], "fp16", (64, 64)).gmacs > 0)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "True\n"), done.stderr


def test_doctor_outlives_an_onnx_runtime_that_aborts(aborting_onnxruntime):
    found = {finding.subject: finding for finding in diagnose()}
    assert found["ONNX Runtime"].state == "problem"
    assert "some cores are offline" in found["ONNX Runtime"].detail
    assert found["backend onnxruntime"].state == "absent"


def test_with_cores_offline_the_cpu_backend_says_why_it_cannot_run(aborting_onnxruntime, tmp_path, monkeypatch):
    (tmp_path / "offline").write_text("4-5\n")
    monkeypatch.setattr(library, "_OFFLINE_CORES", tmp_path / "offline")
    monkeypatch.setattr(library.platform, "machine", lambda: "aarch64")
    with pytest.raises(SemlinkError, match=r"crashes when it is imported.*nvpmodel"):
        open_backend("onnxruntime").runners("transmitter")


@pytest.mark.parametrize("seam", SEAMS)
def test_in_a_container_a_jetson_is_known_by_its_gpu(tmp_path, seam):
    with simulated_gpu(tmp_path, seam) as gpu:
        assert (machine.jetson_model(), machine.this_machine().name) == (None, "server")
        gpu.is_integrated, gpu.name = True, "Orin"
        assert (machine.jetson_model(), machine.this_machine().name) == ("Orin sm87", "orin-nano")
        gpu.name = "NVIDIA Thor"
        assert machine.this_machine().name == "thor"


@pytest.mark.parametrize("seam", SEAMS)
def test_the_primary_context_is_retained_once(tmp_path, seam):
    with simulated_gpu(tmp_path, seam) as gpu:
        for _ in range(3):
            Lane().close()
        assert gpu.counts["context retains"] == 1


def test_a_driver_older_than_tensorrts_cuda_is_named_with_the_extra_that_fits(gpu, tmp_path, monkeypatch):
    about = tmp_path / "site" / "tensorrt_cu13_libs-11.4.0.dist-info"
    about.mkdir(parents=True)
    (about / "METADATA").write_text("Name: tensorrt_cu13_libs\nVersion: 11.4.0\n")
    monkeypatch.syspath_prepend(about.parent)
    assert "Simulated GPU" in open_backend("tensorrt").environment
    gpu.driver_version = 12040
    with pytest.raises(SemlinkError, match=r"for CUDA 13.*CUDA 12\.4 at most.*driver 580.*\[gpu-cu12\]"):
        build(Bundle.open(), "server")


def test_a_tensorrt_that_cannot_start_shows_its_log(gpu, monkeypatch):
    backend, stage = open_backend("tensorrt", precision="fp16"), EDGE_STAGES["analysis"]
    backend.load(stage).close()
    monkeypatch.setenv("DOUBLE_TENSORRT_FAULT", "cannot start")
    for each, doing in ((stage, "start"), (EDGE_STAGES["fusion"], "build")):
        with pytest.raises(SemlinkError, match=rf"could not {doing}.*failure with error: 35.*returned nullptr"):
            backend.load(each)


def test_a_missing_dla_compiler_is_not_blamed_on_the_environment(tmp_path, monkeypatch):
    (tmp_path / "tensorrt.py").write_text("raise ImportError('libnvdla_compiler.so: cannot open shared object file')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(SemlinkError, match="apt install nvidia-l4t-dla-compiler") as raised:
        import_tensorrt("tensorrt")
    assert "venv" not in str(raised.value)


def test_the_tensorrt_provider_builds_without_tf32(monkeypatch):
    monkeypatch.delenv("NVIDIA_TF32_OVERRIDE", raising=False)
    monkeypatch.setattr(providers.CudaProviderBackend, "__init__", lambda self: None)
    monkeypatch.setattr(providers.CudaProviderBackend, "load", lambda self, stage: os.environ["NVIDIA_TF32_OVERRIDE"])
    assert providers.TensorRtProviderBackend().load(EDGE_STAGES["analysis"]) == "0"
    assert "NVIDIA_TF32_OVERRIDE" not in os.environ

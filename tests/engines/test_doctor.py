import os
import sys

import onnxruntime
import pytest
from semlink.common.errors import SemlinkError
from semlink.engines.backend import open_backend
from semlink.engines.backends.tensorrt import machine
from semlink.engines.doctor import clashes, diagnose


@pytest.fixture
def jetson(tmp_path, monkeypatch):
    (tmp_path / "model").write_text("NVIDIA Jetson Orin NX Engineering Reference Developer Kit\0")
    monkeypatch.setattr(machine, "_DEVICE_MODEL", tmp_path / "model")
    (tmp_path / "nvpmodel").write_text("#!/bin/sh\necho 'NV Power Mode: 15W'; echo 2\n")
    (tmp_path / "nvpmodel").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")


def test_a_jetson_is_told_its_target_its_power_mode_and_the_next_step(gpu, jetson):
    found = {finding.subject: finding for finding in diagnose()}
    assert found["GPU"].detail == "Simulated GPU sm87, through cuda-bindings"
    assert found["Jetson"].detail.endswith("--target orin-nx")
    assert found["power mode"].detail.startswith("15W; for full speed")
    assert found["backend onnxruntime"].state == "ok"
    assert found["backend tensorrt"].detail.endswith("semlink build --target orin-nx")


def test_a_missing_tensorrt_names_the_fix_and_is_a_problem_on_a_jetson(jetson, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    with pytest.raises(SemlinkError, match=r"TensorRT is missing.*--system-site-packages.*pip install"):
        open_backend("tensorrt")
    assert {each.subject: each.state for each in diagnose()}["backend tensorrt"] == "problem"


def test_packages_that_overwrite_each_other_are_named_with_the_fix(jetson):
    assert list(clashes({"onnxruntime": "1.23.0", "opencv-python": "4", "numpy": "2.0"})) == []
    installed = {"onnxruntime": "1.23.0", "onnxruntime-gpu": "1.23.0", "numpy": "2.0"}
    found = list(clashes(installed | {"opencv-python": "4", "opencv-python-headless": "4"}))
    assert [each.subject for each in found] == ["ONNX Runtime", "OpenCV", "NumPy"]
    assert all("Run: pip " in each.detail for each in found)


@pytest.mark.filterwarnings("ignore:Specified provider")
@pytest.mark.parametrize("name", ["onnxruntime-cuda", "onnxruntime-tensorrt"])
def test_a_provider_that_is_listed_but_does_not_load_is_an_error(name, monkeypatch):
    if "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        pytest.skip("needs the CPU build of ONNX Runtime")
    with pytest.raises(SemlinkError, match="Swap it for the GPU one"):
        open_backend(name)
    listed = ["TensorrtExecutionProvider", "CUDAExecutionProvider"]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: listed)
    with pytest.raises(SemlinkError, match="would have run on the CPU"):
        open_backend(name).runners("transmitter")


@pytest.mark.parametrize("name", ["onnxruntime-cuda", "onnxruntime-tensorrt"])
def test_the_libraries_from_pip_are_loaded_without_a_word_on_standard_output(name, monkeypatch, capsys):
    listed = ["TensorrtExecutionProvider", "CUDAExecutionProvider"]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: listed)
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: print("Failed to load one"))
    open_backend(name)
    assert capsys.readouterr() == ("", "Failed to load one\n")

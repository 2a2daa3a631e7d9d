"""With the CPU as its device. The contract tests cover the rest, and with `-m gpu` a real one."""

import numpy as np
import pytest
import torch
from semlink.calibration.verify import verify
from semlink.engines.bundle.bundle import Bundle, open_parts
from semlink.export import torch_cuda
from semlink.runtime import SemlinkError


@pytest.fixture
def on_cpu(monkeypatch):
    monkeypatch.setattr(torch_cuda.TorchCudaBackend, "device", "cpu")


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_with_no_gpu_it_is_refused():
    with pytest.raises(SemlinkError, match=r"finds no GPU.*--backend torch"):
        torch_cuda.TorchCudaBackend(Bundle.open())


@pytest.mark.parametrize("part", ["link", "predicted"])
def test_every_stage_passes_verification_in_fp16(on_cpu, part):
    checks = verify(torch_cuda.TorchCudaBackend(open_parts()[part]))
    assert "fp16" in {check.precision for check in checks}
    assert [check for check in checks if not check.passed] == []


@pytest.mark.parametrize("can_capture", [True, False])
def test_a_chain_is_captured_once_a_size_or_else_runs_eagerly(on_cpu, monkeypatch, caplog, can_capture):
    def captured(work):
        captures.append(work)
        if not can_capture:
            raise RuntimeError("operation not permitted when stream is capturing")
        return work

    captures, backend = [], torch_cuda.TorchCudaBackend(Bundle.open(), "fp32")
    monkeypatch.setattr(torch_cuda, "captured", captured)
    chain, doubled = (
        backend.chain("rebuild"),
        {name: np.concatenate([each] * 2) for name, each in backend.reference.items()},
    )
    for inputs in [backend.reference] * 3 + [doubled] * 3:
        np.testing.assert_allclose(chain(inputs)["rebuilt"].astype(int), inputs["rebuilt"], atol=1)
    assert (len(captures), "without a CUDA graph" in caplog.text) == ((2, False) if can_capture else (1, True))

import pytest
import torch
from semlink.training.loop import quickest_dtype
from semlink.training.muon import Muon, orthogonalised


@pytest.mark.parametrize("shape", [(16, 144), (64, 16)])
def test_weak_and_strong_directions_come_out_alike(shape):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    result = orthogonalised(left @ torch.diag(torch.logspace(0, -2, 16)) @ right)
    strengths = (left.T @ result @ right.T).diagonal()
    assert 0.6 < strengths.min() <= strengths.max() < 1.25


def test_it_fits_a_convolution():
    torch.manual_seed(0)
    truth, layer = (torch.nn.Conv2d(8, 8, 3, bias=False) for _ in range(2))
    images, optimiser = torch.randn(4, 8, 12, 12), Muon([{"params": [layer.weight]}], weight_decay=0)
    for step in range(400):
        optimiser.param_groups[0]["lr"] = 0.02 * (1 - step / 400)
        optimiser.zero_grad()
        (layer(images) - truth(images).detach()).square().mean().backward()
        optimiser.step()
    torch.testing.assert_close(layer.weight, truth.weight, atol=0.01, rtol=0)


def test_a_hosts_bfloat16_has_no_say_on_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    assert [quickest_dtype(torch.device(name)) for name in ("cpu", "cuda")] == [torch.bfloat16, torch.float32]

import itertools
import os

import pytest
import torch
from semlink.engines.parts.link import PAPER_SHRINK
from semlink.models.checkpoint import CheckpointError, read_checkpoints
from semlink.models.paper.networks import FullSpyNet, PaperCodec
from semlink.models.radio import PaperRadio
from support import ROOT


def test_the_channel_codec_has_the_layers_of_table_ix():
    for network, widths in zip(PaperRadio().children(), ([3, *[64] * 4, 9], [9, *[64] * 6, 3]), strict=True):
        shapes = [layer.weight.shape for layer in network.modules() if isinstance(layer, torch.nn.Conv2d)]
        assert shapes == [(after, before, 3, 3) for before, after in itertools.pairwise(widths)]
        assert sum(isinstance(layer, torch.nn.BatchNorm2d) for layer in network.modules()) == len(widths) - 3


def basicsr_weights():
    """Random ones, but for the last level, which adds a fixed flow of (3, -1) to the doubled zero before it."""
    channels, weights = (8, 32, 64, 32, 16, 2), {}
    for level in range(6):
        for layer in range(5):
            name, shape = f"basic_module.{level}.basic_module.{2 * layer}", (channels[layer + 1], channels[layer], 7, 7)
            weights[f"{name}.weight"] = torch.randn(shape) * 0.01 * (layer < 4)
            weights[f"{name}.bias"] = torch.zeros(shape[0])
    return weights | {"basic_module.5.basic_module.8.bias": torch.tensor([3.0, -1.0])}


def test_the_manual_gives_the_true_parameter_counts():
    manual = (ROOT / "docs" / "paper.md").read_text()
    for name, stage in PaperCodec(*PAPER_SHRINK[30]).stages().items():
        (row,) = [line for line in manual.splitlines() if line.startswith(f"| `{name}`")]
        assert f"| {sum(weight.numel() for weight in stage.parameters()):,} |" in row


@pytest.mark.parametrize("wrap", [lambda weights: {"params": weights}, dict])
def test_a_basicsr_spynet_is_imported(tmp_path, wrap):
    torch.save(wrap(basicsr_weights()), tmp_path / "spynet.PTH")
    spynet = FullSpyNet()
    spynet.load_state_dict(read_checkpoints([tmp_path / "spynet.PTH"], "paper").part("paper.spynet"))
    # 48 rows are stretched to 64 inside, so vertical flow shrinks by that much on the way out.
    flow_px = spynet(torch.rand(2, 48, 96, 3) * 255)
    torch.testing.assert_close(flow_px, torch.tensor([3.0, -0.75]).expand(2, 48, 96, 2))


def test_another_layout_is_refused_by_the_key_that_it_lacks(tmp_path):
    weights = basicsr_weights()
    del weights["basic_module.2.basic_module.4.bias"]
    torch.save({"params": weights}, tmp_path / "spynet.pth")
    with pytest.raises(CheckpointError, match=r"no basic_module\.2\.basic_module\.4\.bias"):
        read_checkpoints([tmp_path / "spynet.pth"], "paper")


def test_no_code_in_a_checkpoint_is_run(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"params": MakesAFolder()}, tmp_path / "spynet.pth")
    with pytest.raises(CheckpointError, match="not a file of plain tensors"):
        read_checkpoints([tmp_path / "spynet.pth"], "paper")
    assert not (tmp_path / "ran").exists()

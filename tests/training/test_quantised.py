import pytest
import torch
from semlink.engines.bundle.bundle import CHECKPOINT, SHIPPED_BUNDLE
from semlink.models.checkpoint import read_checkpoints
from semlink.training.quantised import round_like_int8
from support import semlink_json, stereo_pairs, write_folder


def test_a_convolution_rounds_going_forwards_and_learns_going_backwards():
    layer = torch.nn.Conv2d(2, 1, 1, bias=False)
    layer.weight.data = torch.tensor([63.0, 1.4]).reshape(1, 2, 1, 1)
    round_like_int8(layer)
    output = layer(torch.tensor([127.0, 2.6]).reshape(1, 2, 1, 1))
    output.backward()
    assert output.item() == 63 * 127 + 1 * 3
    assert layer.weight.grad.ravel().tolist() == [127, 3]


@pytest.mark.long
def test_fine_tuning_starts_from_the_shipped_weights_and_moves_them_a_little(tmp_path):
    data = write_folder(tmp_path / "data", stereo_pairs(2, 256, 128))
    semlink_json("train", "codec", "--qat", "--data", data, "--out", tmp_path / "tuned", "--steps", 6)
    shipped, tuned = (read_checkpoints([path]) for path in (SHIPPED_BUNDLE / CHECKPOINT, tmp_path / "tuned"))
    assert tuned.recipes["codec"]["quantisation_aware"]
    assert torch.equal(tuned.tensors["transform.basis"], shipped.tensors["transform.basis"])
    name = "global_decoder.body.0.weight"
    assert 0 < (tuned.tensors[name] - shipped.tensors[name]).abs().max() < 1e-3

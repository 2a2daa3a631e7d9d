import pytest
import torch
from safetensors.torch import save
from semlink.engines.parts.link import Preset
from semlink.export.exporter import TorchRunner
from semlink.export.samples import sample_tensors
from semlink.models.checkpoint import Checkpoint, CheckpointError, read_checkpoints
from semlink.models.layers import other_view
from semlink.models.link.codec import Codec
from semlink.models.link.concealer import Concealer
from semlink.models.link.spynet import warp


def test_an_untrained_codec_is_a_lossless_linear_path():
    modules = {"concealer": Concealer(), **Codec().stages()}
    runners = {name: TorchRunner(stage, modules[name]) for name, stage in Preset().stages.items()}
    tensors = sample_tensors(Preset(), runners, 1, 72, 64)
    assert (tensors["rebuilt"] == tensors["views"]).all()


def test_warping_reads_each_pixel_from_where_its_flow_points():
    features = torch.arange(35.0).reshape(1, 1, 5, 7)
    flow_px = torch.tensor([1.5, -1.0]).reshape(1, 2, 1, 1).expand(1, 2, 5, 7)
    torch.testing.assert_close(warp(features, flow_px)[..., 1:, :5], features[..., 1:, :5] + 1.5 - 7)


def test_views_swap_within_their_own_pair():
    assert other_view(torch.arange(4)).tolist() == [1, 0, 3, 2]


def test_a_checkpoint_keeps_its_tensors_and_recipes(tmp_path):
    Checkpoint({"a.b": torch.ones(2)}, {"flow": {"seed": 3}}).save(tmp_path / "weights")
    read = read_checkpoints([tmp_path / "weights"])
    assert (read.part("a")["b"].tolist(), read.recipes) == ([1, 1], {"flow": {"seed": 3}})


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "not a semlink checkpoint"),
        (b"PK\x03\x04 a pickle", "not a semlink checkpoint"),
        (save({"a": torch.ones(1)}), "not a semlink checkpoint"),
        (save({"a": torch.ones(1)}, {"semlink": '{"version": 2}'}), "newer"),
    ],
    ids=["empty", "pickle", "another project's", "newer"],
)
def test_a_foreign_checkpoint_is_refused(data, cause, tmp_path):
    (tmp_path / "weights").write_bytes(data)
    with pytest.raises(CheckpointError, match=cause):
        read_checkpoints([tmp_path / "weights"])

"""The paper's networks from plain state dicts."""

import pytest
import torch
from semlink.export.exporter import Request
from semlink.export.parts.table import EXPORTERS
from semlink.models.checkpoint import CheckpointError, read_checkpoints
from semlink.models.paper.networks import PaperCodec


@pytest.fixture(scope="module")
def weights():
    return PaperCodec(6, 2).state_dict()


@pytest.fixture
def loaded(tmp_path):
    def load(tensors, **options):
        torch.save(tensors, tmp_path / "weights.pth")
        given = read_checkpoints([tmp_path / "weights.pth"], "paper")
        return EXPORTERS["link"].source(given, Request(preset="paper", **options))

    return load


def test_a_whole_one_fills_every_network(loaded, weights):
    source = loaded({"state_dict": weights})
    assert not source.manifest.untrained
    assert torch.equal(source.networks["fusion"].layers[2].weight, weights["fusion.layers.2.weight"])


def test_a_mismatch_lists_what_is_missing_unexpected_and_of_another_shape(loaded, weights):
    renamed = {name.replace("fusion.layers.2.", "fusion.last."): each for name, each in weights.items()}
    with pytest.raises(
        CheckpointError, match=r"Missing: fusion\.layers\.2\.weight, .*Unexpected: fusion\.last\.weight"
    ):
        loaded(renamed)
    with pytest.raises(CheckpointError, match=r"--ratio 50\..*Of another shape: global_encoder\.compress"):
        loaded(weights, ratio=50)


def test_mmagics_spynet_lands_on_the_same_layers_and_leaves_the_rest_untrained(loaded, weights):
    theirs = {"mean": torch.zeros(1, 3, 1, 1)}
    for level in range(6):
        for layer in range(5):
            for kind in ("weight", "bias"):
                ours = weights[f"spynet.levels.{level}.{2 * layer}.{kind}"]
                theirs[f"basic_module.{level}.basic_module.{layer}.conv.{kind}"] = ours
    source = loaded(theirs)
    assert source.manifest.untrained
    assert all(
        torch.equal(each, weights[f"spynet.{name}"]) for name, each in source.networks["spynet"].state_dict().items()
    )

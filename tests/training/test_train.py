import numpy as np
import pytest
import torch
from semlink.common.errors import SemlinkError
from semlink.models.checkpoint import read_checkpoints
from semlink.training import loop
from semlink.training.link.codec import charbonnier
from semlink.training.train import train
from support import label_line, refusal, semlink_here, semlink_json, stereo_pairs, write_folder, write_labels


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = write_folder(tmp_path_factory.mktemp("data"), stereo_pairs(2, 256, 128), ("image_2", "image_3"))
    return write_labels(folder, 2, label_line("Car", 40, 40, 140, 100))


def interrupt_at(step):
    def progress(phase, done, total, loss):
        if done == step:
            raise KeyboardInterrupt

    return progress


@pytest.mark.parametrize(
    ("network", "steps", "stop"), [("detector", 4, 2), ("flow", 4, 2), ("concealer", 4, 2), ("codec", 10, 3)]
)
@pytest.mark.long
def test_a_resumed_run_ends_with_the_weights_of_an_unbroken_one(data, tmp_path, monkeypatch, network, steps, stop):
    monkeypatch.setattr(loop, "_SAVE_INTERVAL_S", 0)
    train(network, [data], tmp_path / "whole", steps=steps, device="cpu")
    with pytest.raises(KeyboardInterrupt):
        train(network, [data], tmp_path / "parts", steps=steps, device="cpu", progress=interrupt_at(stop))
    with pytest.raises(SemlinkError, match="other settings"):
        train(network, [data], tmp_path / "parts", steps=steps, device="cpu", seed=1)
    done = []
    train(network, [data], tmp_path / "parts", steps=steps, device="cpu", progress=lambda *step: done.append(step[1]))
    assert done[0] == stop + 1
    assert (tmp_path / "parts").read_bytes() == (tmp_path / "whole").read_bytes()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["parts", "whole"]


def test_training_replaces_its_own_checkpoint_but_no_other_file_and_never_its_start(data, tmp_path):
    out, others = tmp_path / "flow.safetensors", b"weights from elsewhere"
    command = "train", "flow", "--data", data, "--out", out, "--steps", 1
    out.write_bytes(others)
    assert "--overwrite" in refusal(*command)
    assert out.read_bytes() == others
    semlink_here(*command, "--overwrite")
    assert "never replaces its own input" in refusal(*command, "--init", out, "--overwrite")
    semlink_here(*command, "--seed", 7)
    assert read_checkpoints([out]).recipes["flow"]["seed"] == 7
    assert list(tmp_path.iterdir()) == [out]


@pytest.mark.long
def test_the_detector_learns(tmp_path):
    pairs, losses = stereo_pairs(2, 256, 128), []
    for pair in pairs:
        pair.left[40:100, 40:140] = (255, 200, 0)
    data = write_labels(write_folder(tmp_path / "data", pairs), 2, label_line("Car", 40, 40, 140, 100))
    train("detector", [data], tmp_path / "out", steps=80, progress=lambda *step: losses.append(step[3]))
    assert np.mean(losses[-5:]) < 0.8 * np.mean(losses[:5])


@pytest.mark.long
def test_a_users_own_codec_goes_from_training_to_a_stream(data, tmp_path):
    weights, bundle = tmp_path / "codec.safetensors", tmp_path / "bundle"
    semlink_here("train", "codec", "--data", data, "--out", weights, "--steps", 12, "--seed", 5)
    assert read_checkpoints([weights]).recipes["codec"]["seed"] == 5
    semlink_here("export", "--part", "link", "--weights", weights, "--out", bundle)
    semlink_here("calibrate", bundle, "--data", data)
    semlink_here("build", bundle, "--target", "cpu", "--size", "256x128")
    assert semlink_json("transmit", data, "--to", tmp_path / "a.sem", "--bundle", bundle)["precision"] == "int8"
    assert semlink_json("receive", tmp_path / "a.sem", "--out", tmp_path / "out", "--bundle", bundle)["frames"] == 2
    assert "other weights" in refusal("receive", tmp_path / "a.sem", "--out", tmp_path / "out")


def test_a_detector_needs_labels(source, tmp_path):
    with pytest.raises(SemlinkError, match="no label_2"):
        train("detector", [source], tmp_path / "out")


def test_the_masked_loss_ignores_what_lies_outside_the_mask():
    assert charbonnier(torch.tensor([9.0, 9.0, 1e6]), torch.tensor([1.0, 1.0, 0.0])).item() == pytest.approx(3)

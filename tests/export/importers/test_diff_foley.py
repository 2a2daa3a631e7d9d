"""Reading Diff-Foley's files. No real checkpoint is opened: these have its keys and shapes."""

import dataclasses
import hashlib
import re
import shutil
import sys
import types
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import torch
from semlink.common.errors import SemlinkError
from semlink.common.progress import listening
from semlink.engines.parts.sound import SOUND_PRESETS
from semlink.export.importers import diff_foley
from semlink.export.importers.diff_foley import import_diff_foley
from stand_ins import CAVP, CLASSIFIER, LDM, key_table, mark_of, needs_vectors, state_dict, write_checkpoints

pytestmark = [needs_vectors, pytest.mark.long]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return write_checkpoints(tmp_path_factory.mktemp("diff-foley"))


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "diff_foley_ckpt")


def marks(network):
    return {name: int(tensor[(0,) * tensor.ndim]) for name, tensor in network.state_dict().items()}


def test_every_tensor_is_used_once_and_lands_where_diffusers_has_it(folder):
    networks = import_diff_foley(str(folder.parent), embedded_classifier=True)
    assert networks.stages().keys() == SOUND_PRESETS["diff-foley"].stages.keys()
    theirs = [mark_of(key) for file in (CAVP, LDM, CLASSIFIER) for key in state_dict(file)]
    assert sorted(marks(networks).values()) == sorted(theirs)
    assert marks(networks["unet"].model) == {ours: mark_of(key) for key, ours, _ in key_table("unet_to_diffusers")}
    vae = marks(networks["mel_encoder"]) | marks(networks["mel_decoder"])
    assert vae == {ours: mark_of(key) for key, ours, _ in key_table("vae_to_diffusers")}


def test_what_training_left_beside_the_weights_is_passed_over(folder, monkeypatch):
    home = "pytorch_lightning.callbacks.model_checkpoint"
    callback = type("ModelCheckpoint", (), {"__module__": home})
    with monkeypatch.context() as patch:
        for name in ("pytorch_lightning", home):
            patch.setitem(sys.modules, name, types.SimpleNamespace(ModelCheckpoint=callback))
        torch.save({"state_dict": state_dict(CLASSIFIER), "callbacks": {callback: {"best": 1}}}, folder / CLASSIFIER)
    wrapped = {f"module.{key}": tensor for key, tensor in state_dict(CAVP).items()} | {"logit_scale": torch.ones(())}
    torch.save({"state_dict": wrapped, "loss": np.float64(0.5)}, folder / CAVP, _use_new_zipfile_serialization=False)
    # As NumPy 1 spelled it.
    (folder / CAVP).write_bytes((folder / CAVP).read_bytes().replace(b"numpy._core.", b"numpy.core."))
    networks = import_diff_foley(str(folder))
    assert marks(networks["video_encoder"])["projection.bias"] == mark_of("video_project_head.bias")
    assert marks(networks["alignment"])["head.bias"] == mark_of("model.classifier.bias")


def test_a_pickle_that_calls_a_function_is_refused_and_not_run(folder, tmp_path):
    class Copier:
        def __reduce__(self):
            return shutil.copyfile, (str(folder / LDM), str(tmp_path / "copied"))

    torch.save({"state_dict": state_dict(CAVP), "extra": Copier()}, folder / CAVP)
    with pytest.raises(SemlinkError, match=r"asks to run shutil\.copyfile.* It was not run"):
        import_diff_foley(str(folder))
    assert not (tmp_path / "copied").exists()


def with_bias(value):
    return lambda path: torch.save({"state_dict": state_dict(CAVP) | {"video_project_head.bias": value}}, path)


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (Path.unlink, f"has no {CAVP}"),
        (lambda path: shutil.rmtree(path.parent), "There is no folder"),
        (lambda path: path.write_bytes(path.read_bytes()[:50_000]), "is cut short"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"), "not a PyTorch checkpoint"),
        (lambda path: torch.save([1, 2], path), "holds no state_dict"),
        (lambda path: shutil.copy(path.with_name(CLASSIFIER), path), "no tensor video_encoder.conv1.conv.weight"),
        (with_bias("text"), "no tensor video_project_head.bias"),
        (with_bias(torch.zeros(256)), "video_project_head.bias has shape [256], where [512] is needed"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(folder, spoil, complaint):
    spoil(folder / CAVP)
    with pytest.raises(SemlinkError, match=re.escape(complaint)):
        import_diff_foley(str(folder))


def test_the_hubs_files_come_from_one_revision_and_must_have_their_hashes(folder, monkeypatch):
    asked, work = set(), []

    def download(name, file, revision):
        asked.add((name, revision))
        return str(folder.parent / file)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    with pytest.raises(SemlinkError, match=f"{CAVP} does not have its published SHA-256"):
        import_diff_foley(None)
    files = [
        dataclasses.replace(file, sha256=hashlib.sha256((folder / file.name).read_bytes()).hexdigest())
        for file in diff_foley._FILES
    ]
    monkeypatch.setattr(diff_foley, "_FILES", files)
    with listening(lambda line, *_: work.append(line)):
        assert "unet" in import_diff_foley(None)
    assert asked == {("SimianLuo/Diff-Foley", "b17ddbe76e6d42f4b4135eeb443b1c1644267e3e")}
    assert {f"Fetching {LDM}", f"Reading {LDM}"} <= set(work)


def test_without_the_hub_it_asks_for_a_folder(monkeypatch):
    def download(*arguments, **options):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    with pytest.raises(SemlinkError, match=f"Could not fetch {CAVP}.* give a folder"):
        import_diff_foley(None)

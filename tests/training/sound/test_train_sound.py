import json
import math

import numpy as np
import pytest
import torch
from semlink.bench.sound.judging import SoundJudge
from semlink.bench.sound.steering import PROMPTS
from semlink.common.errors import SemlinkError
from semlink.models.checkpoint import read_checkpoints
from semlink.runtime.sound.text.prompts import word_key, words_of
from semlink.training import loop
from semlink.training.sound import diffusion, vae
from semlink.training.sound.cvalp import contrast
from semlink.training.sound.data.wordings import known_sounds, known_words, paraphrase
from semlink.training.train import train
from sound_support import RATE, clicks, moving_pictures, tone, write_clip
from support import semlink_here
from transformers import AutoTokenizer, T5Config, T5EncoderModel


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    write_clip(folder / "siren" / "a.wav", sound=tone(800))
    write_clip(folder / "zither_plucked" / "a.wav", sound=clicks([0.1, 0.4], 0.7))
    write_clip(folder / "dog_bark" / "a.wav", sound=tone(150, 0.3))
    write_clip(folder / "a.mkv", moving_pictures(50), sound=clicks([0.5, 1.3], 2))
    write_clip(folder / "silent.mp4", moving_pictures(2))
    return folder


@pytest.fixture(scope="module")
def text_model(tmp_path_factory):
    """A tiny T5 with random weights, and a tokenizer of single letters."""
    folder = tmp_path_factory.mktemp("t5")
    pieces = [[piece, -1.0] for piece in ("<pad>", "</s>", "<unk>", "▁", "▁unheard", *"abcdefghijklmnopqrstuvwxyz")]
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "T5Tokenizer", "extra_ids": 0}))
    definition = {"version": "1.0", "added_tokens": [], "model": {"type": "Unigram", "unk_id": 2, "vocab": pieces}}
    (folder / "tokenizer.json").write_text(json.dumps(definition))
    torch.manual_seed(0)
    T5EncoderModel(
        T5Config(
            vocab_size=len(AutoTokenizer.from_pretrained(folder)),
            d_model=16,
            d_kv=4,
            d_ff=16,
            num_layers=1,
            num_heads=2,
        )
    ).save_pretrained(folder)
    return str(folder)


@pytest.fixture(autouse=True)
def _small_batches(monkeypatch):
    monkeypatch.setattr(vae, "_FITTED_CROPS", 40)
    monkeypatch.setattr(diffusion, "_CAMERA_MOVES", 2)
    monkeypatch.setattr(diffusion, "_TAKES", 1)
    monkeypatch.setattr(diffusion, "_BATCH_STEPS", {True: 256, False: 64})
    monkeypatch.setattr(diffusion, "_FITTED_CROPS", 10)


@pytest.mark.long
def test_a_users_own_clips_go_from_training_to_sound(data, text_model, tmp_path, caplog):
    files = {
        name: tmp_path / f"{name}.safetensors" for name in ("cvalp", "vae", "unet", "alignment", "inverter", "vocoder")
    }
    frozen = ["--init", files["cvalp"], "--init", files["vae"]]
    options = {"cvalp": ["--text-model", text_model], "unet": [*frozen, "--mixer", "average"], "alignment": frozen}
    for name, file in files.items():
        semlink_here("train", name, "--data", data, "--out", file, "--steps", 2, *options.get(name, []))
    assert "silent.mp4, which has no sound" in caplog.text
    keys = read_checkpoints([files["cvalp"]]).tensors["sound.text_encoder.keys"]
    assert list(read_checkpoints([files["unet"]]).recipes["sound.unet"]["sounds"]) == [
        "dog bark",
        "siren",
        "zither plucked",
    ]
    assert {word_key("zither"), word_key("unheard")} <= set(keys.tolist())

    with pytest.raises(SemlinkError, match="trained on top of another"):
        semlink_here("export", "--part", "sound", "--weights", files["cvalp"], "--out", tmp_path / "mixed")
    weights = [argument for file in files.values() for argument in ("--weights", file)]
    semlink_here("export", "--part", "sound", *weights, "--agent-attention", "--out", tmp_path / "own")
    semlink_here(
        "foley",
        data / "a.mkv",
        "--prompt",
        "zither",
        "--steps",
        2,
        "--bundle",
        tmp_path / "own",
        "--out",
        tmp_path / "a.wav",
    )
    assert (tmp_path / "a.wav").stat().st_size > 2 * 2 * RATE


@pytest.mark.parametrize("network", ["unet", "vae", "inverter", "vocoder"])
@pytest.mark.long
def test_a_resumed_run_ends_with_the_weights_of_an_unbroken_one(data, tmp_path, monkeypatch, network):
    def interrupt(phase, done, total, loss):
        raise KeyboardInterrupt

    monkeypatch.setattr(loop, "_SAVE_INTERVAL_S", 0)
    train(network, [data], tmp_path / "whole", steps=2, device="cpu")
    with pytest.raises(KeyboardInterrupt):
        train(network, [data], tmp_path / "parts", steps=2, device="cpu", progress=interrupt)
    train(network, [data], tmp_path / "parts", steps=2, device="cpu")
    assert (tmp_path / "parts").read_bytes() == (tmp_path / "whole").read_bytes()


@pytest.mark.long
def test_the_judge_learns(data, tmp_path):
    train("judge", [data], tmp_path / "judge", steps=32)
    judge = SoundJudge(tmp_path / "judge")
    assert judge.named(judge([tone(780), clicks([0.2], 0.5)])) == ["siren", "zither plucked"]


@pytest.mark.parametrize(
    ("network", "subfolder", "options", "cause"),
    [
        ("alignment", "siren", {}, "learns from videos"),
        ("cvalp", "siren", {}, "has neither"),
        ("judge", "siren", {}, "needs 2 to"),
        ("vocoder", "absent", {}, "no folder"),
        ("vae", "", {"preset": "paper"}, "frozen"),
        ("inverter", "", {"preset": "paper"}, "GLA-Grad"),
        ("unet", "", {"mixer": "sum"}, "--mixer"),
        ("flow", "", {"mixer": "concat"}, "--mixer is for other networks: train unet"),
        ("unet", "", {"vae": "folder"}, "train unet --preset paper or alignment --preset paper"),
        ("channel", "", {"quantisation_aware": True}, "train detector or flow or codec"),
        ("flow", "", {"preset": "paper"}, "no flow of its own"),
    ],
)
def test_training_that_cannot_work_is_refused(data, tmp_path, network, subfolder, options, cause):
    with pytest.raises(SemlinkError, match=cause):
        train(network, [data / subfolder], tmp_path / "out", **options)


def test_contrast_is_equation_1_both_ways():
    first, second = torch.eye(2), torch.tensor([[1.0, 0.0], [0.6, 0.8]])
    rows = math.log1p(math.exp(6 - 10)) + math.log1p(math.exp(0 - 8))
    columns = math.log1p(math.exp(0 - 10)) + math.log1p(math.exp(6 - 8))
    assert contrast(first, second).item() == pytest.approx((rows + columns) / 4, rel=1e-4)
    assert contrast(first, second, ["dog", "dog"]).item() == 0


def test_the_classes_of_clips_are_listed_and_free_text_is_not():
    sounds = known_sounds(["zither", "", "rain", "struck wood", "struck felt", "rain"])
    assert list(sounds) == ["rain", "drumstick hitting things", "zither"]
    assert "hitting felt" in sounds["drumstick hitting things"]
    assert known_sounds(f"take {number}" for number in range(65)) == {}


def test_training_varies_its_wordings_and_never_sees_those_that_are_scored():
    random, known = np.random.default_rng(0), set(known_words())
    seen = {tuple(words_of(paraphrase(name, random))) for name in PROMPTS for _ in range(100)}
    assert len(seen) > 1000
    assert {word for wording in seen for word in wording} <= known
    assert [prompt for prompts in PROMPTS.values() for prompt in prompts if set(words_of(prompt)) <= known] == []

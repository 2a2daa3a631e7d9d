import json
import math
from unittest import mock

import numpy as np
import pytest
import torch
from semlink.bench.sound.judging import SoundJudge
from semlink.bench.sound.steering import PROMPTS
from semlink.common.errors import SemlinkError
from semlink.engines.parts.sound import EDGE_SOUND
from semlink.models.checkpoint import read_checkpoints
from semlink.models.loading import load_weights
from semlink.models.sound.edge.presets import edge_networks
from semlink.runtime.sound.spectra import DB_PER_UNIT, MelScale
from semlink.runtime.sound.text.prompts import word_key, words_of
from semlink.training import loop
from semlink.training.sound import cvalp, diffusion, vae
from semlink.training.sound.cvalp import contrast
from semlink.training.sound.data.clips import Clips
from semlink.training.sound.data.wordings import known_sounds, known_words, paraphrase
from semlink.training.train import train
from sound_support import RATE, clicks, moving_pictures, tone, write_clip
from support import semlink_here
from transformers import AutoTokenizer, T5Config, T5EncoderModel

STEPS = {"cvalp": 8, "vae": 2, "unet": 5, "alignment": 12, "inverter": 6, "vocoder": 8}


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


@pytest.fixture(scope="module", autouse=True)
def _small_batches():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(vae, "_FITTED_CROPS", 40)
        patch.setattr(cvalp, "_SOUNDS", 6)
        patch.setattr(cvalp, "_VIDEOS", 1)
        patch.setattr(diffusion, "_CAMERA_MOVES", 2)
        patch.setattr(diffusion, "_TAKES", 1)
        patch.setattr(diffusion, "_BATCH_STEPS", {True: 256, False: 64})
        patch.setattr(diffusion, "_FITTED_CROPS", 10)
        yield


@pytest.fixture(scope="module")
def files(data, text_model, tmp_path_factory):
    """Each network's checkpoint, after a few steps on one batch."""
    folder = tmp_path_factory.mktemp("weights")
    files = {name: folder / f"{name}.safetensors" for name in STEPS}
    frozen = ["--init", files["cvalp"], "--init", files["vae"]]
    options = {"cvalp": ["--text-model", text_model], "unet": [*frozen, "--mixer", "average"], "alignment": frozen}
    with one_batch():
        for name, file in files.items():
            semlink_here("train", name, "--data", data, "--out", file, "--steps", STEPS[name], *options.get(name, []))
    return files


def one_batch():
    """A few steps learn much of one batch, and next to nothing of a whole set."""
    return mock.patch.object(loop, "_draws", lambda phase, seed, steps: (np.random.default_rng(0) for _ in steps))


def first_loss(network, data, init, out, **options):
    """It is scored before anything is learnt."""

    def stop(phase, done, total, loss):
        raise KeyboardInterrupt(loss)

    with one_batch(), pytest.raises(KeyboardInterrupt) as stopped:
        train(network, [data], out, init=init, progress=stop, **options)
    return stopped.value.args[0]


@pytest.mark.long
@pytest.mark.parametrize(
    ("network", "most_share"),
    [("cvalp", 0.6), ("unet", 0.85), ("alignment", 0.6), ("inverter", 0.994), ("vocoder", 0.998)],
)
def test_a_checkpoint_has_less_loss_than_untrained_weights(data, text_model, files, tmp_path, network, most_share):
    frozen = [files["cvalp"], files["vae"]] if network in ("unet", "alignment") else []
    options = {"cvalp": {"text_model": text_model}, "unet": {"mixer": "average"}}.get(network, {})
    untrained, trained = (
        first_loss(network, data, init, tmp_path / "out", **options) for init in (frozen, [*frozen, files[network]])
    )
    assert trained < most_share * untrained


@pytest.mark.long
def test_the_trained_vae_gives_a_spectrogram_back(files):
    networks, tensors = edge_networks(), read_checkpoints([files["vae"]]).tensors
    mel = torch.from_numpy(MelScale(EDGE_SOUND.mel_range_hz).mel(clicks([0.3, 0.8], 1.024)))[None]
    for half in ("mel_encoder", "mel_decoder"):
        load_weights(networks[half], tensors, f"sound.{half}.")
    error_db = DB_PER_UNIT * (networks["mel_decoder"](networks["mel_encoder"](mel)) - mel).abs().mean()
    assert error_db < 2


def test_a_clip_with_no_sound_is_left_out_by_name(data, caplog):
    assert len(Clips([data], EDGE_SOUND, pictures=False).all) == 4
    assert "silent.mp4, which has no sound" in caplog.text


@pytest.mark.long
def test_a_users_own_clips_go_from_training_to_sound(data, files, tmp_path):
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

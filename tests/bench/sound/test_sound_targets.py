"""The shipped sound, on real held-out clips. The figures in the manual come from more of them."""

import PIL.Image
import pytest
from semlink.bench.sound.judging import SoundJudge
from semlink.runtime.inputs.video import read_audio
from sound_support import needs_sounds
from support import DATA, KITTI, needs_data, semlink_json


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    data = ["--data", DATA / "sounds", "--data", DATA / "hits", "--per-class", 2]
    only = ["--only", "text", "--only", "video", "--only", "vocoders"]
    return semlink_json("eval", "sound", *data, *only, "--out", tmp_path_factory.mktemp("sound") / "sound.png")


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    data = ["--data", DATA / "sounds", "--data", DATA / "hits", "--only", "both"]
    return semlink_json("eval", "sound", *data, "--out", tmp_path_factory.mktemp("both") / "sound.png")["both"]


@needs_sounds
def test_text_steers(report):
    text = report["text"]
    assert (text["clips"], text["all_real_clips"]) == (30, 249)
    assert text["named_all_real"] >= 0.7
    assert text["named_generated"] >= 0.9 * text["named_all_real"]
    assert text["chance_with_negative"] < 0.7 * text["chance_without_negative"]


@needs_sounds
def test_video_steers(report):
    timing = report["video"]["timing"]
    assert timing["generated"]["onset_f1"] >= max(0.45, 1.5 * timing["wrong_video"]["onset_f1"])


@needs_sounds
@pytest.mark.long
@pytest.mark.parametrize("name", ["dog bark", "car horn", "person sneeze"])
def test_the_prompt_says_what_is_heard_and_the_video_when(both, name):
    scores = both[name]
    assert scores["onset_f1"] >= 0.5
    assert scores["named_generated"] >= 0.85 * scores["named_real"]


@needs_sounds
@pytest.mark.long
@pytest.mark.parametrize("name", ["rain", "engine idling"])
def test_a_steady_sound_does_not_pulse(both, name):
    assert abs(both[name]["rise_at_events_db"]) < 1


@needs_sounds
def test_the_mel_inverter_beats_griffin_lim_and_only_once_trained(report):
    plain, trained, untrained = (
        report["vocoders"][name] for name in ("griffin-lim", "mel-inverter", "mel-inverter, untrained")
    )
    assert trained["stft_distance"] <= 0.9 * plain["stft_distance"] < 0.9 * untrained["stft_distance"]
    assert trained["frechet_distance"] <= plain["frechet_distance"]


@needs_sounds
def test_gla_grad_is_as_true_to_the_mel_as_griffin_lim(report):
    errors_db = {name: row["log_mel_error_db"] for name, row in report["vocoders"].items()}
    assert errors_db["gla-grad"] <= 1.1 * errors_db["griffin-lim"]


@needs_sounds
def test_the_report_names_its_evaluator_and_draws_spectrograms(report):
    assert "15-class" in report["evaluator"]
    assert "do not compare" in report["note"]
    assert len(PIL.Image.open(report["picture"]).convert("RGB").getcolors(2**24)) > 200


@needs_data
def test_the_kitti_clip_is_captioned_with_cars_and_sounds_like_an_engine(tmp_path):
    sent = semlink_json("transmit", KITTI / "clip", "--to", tmp_path / "a.sem", "--sound")
    received = semlink_json("receive", tmp_path / "a.sem", "--out", tmp_path / "a.mp4", "--sound")
    assert "cars" in received["sound"]["prompt"]
    assert (sent["ratio"] >= 30, sent["sound"]["kbit_per_s"] < 20, received["sound"]["seconds"]) == (True, True, 1.2)
    judge = SoundJudge()
    assert judge.named(judge([read_audio(tmp_path / "a.mp4")])) == ["engine idling"]

import pytest
from semlink.runtime.inputs.audio import read_audio
from sound_support import RATE, moving_pictures, write_clip
from support import refusal, semlink_json


@pytest.fixture
def video(tmp_path):
    return write_clip(tmp_path / "%d 'é'.mp4", moving_pictures(13))


def test_foley_reports_what_really_ran(video, tmp_path):
    options = ["--prompt", "rain", "--negative", "a dog", "--seed", 3, "--window", 2, "--steps", 2]
    report = semlink_json("foley", video, "--out", tmp_path / "new" / "%03d.wav", *options)
    assert len(read_audio(tmp_path / "new" / "%03d.wav")) == report["seconds"] * RATE == 0.52 * RATE
    assert (report["prompts"], report["stage_precisions"]["unet"], report["untrained"]) == (["rain"], "int8", False)
    assert {"negative": "a dog", "seed": 3, "window_s": 2.048, "steps": 2}.items() <= report["settings"].items()


def test_options_for_sound_need_the_flag(source, recording, tmp_path):
    assert "Add --sound" in refusal("transmit", source, "--to", tmp_path / "a.sem", "--prompt", "rain")
    assert "Add --sound" in refusal("receive", recording, "--out", tmp_path / "out", "--seed", 1)


def test_a_bundle_with_no_sound_is_named(video, bundle_copy, tmp_path):
    assert "--part sound" in refusal("foley", video, "--out", tmp_path / "a.wav", "--bundle", bundle_copy)

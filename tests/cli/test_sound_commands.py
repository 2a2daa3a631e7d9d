import pytest
from semlink.cli.main import app
from semlink.runtime.inputs.video import read_audio
from semlink.runtime.sound.text import model_captions
from sound_support import RATE, moving_pictures, write_clip
from support import refusal, semlink_here, semlink_json
from typer.testing import CliRunner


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


def test_foley_lists_the_sounds_and_reports_one_that_it_does_not_know(video, tmp_path):
    assert "helicopter, jackhammer" in " ".join(CliRunner().invoke(app, ["foley", "--help"]).output.split())
    report = semlink_json("foley", video, "--out", tmp_path / "a.wav", "--prompt", "wind", "--steps", 1)
    assert report["unknown_prompts"] == {"wind": "rain"}


def test_a_captioner_that_would_go_unused_is_refused(video, source, tmp_path):
    assert "only one" in refusal(
        "foley", video, "--out", tmp_path / "a.wav", "--prompt", "rain", "--captioner", tmp_path
    )
    assert "Add --sound" in refusal("transmit", source, "--to", tmp_path / "a.sem", "--captioner", tmp_path)


def test_a_recording_of_a_file_waits_for_its_captions(source, tmp_path, monkeypatch):
    monkeypatch.setattr(model_captions, "_load", lambda model: lambda picture: f"rain by {model}")
    report = semlink_here("transmit", source, "--to", tmp_path / "a.sem", "--sound", "--captioner", "stub")
    assert report["sound"]["prompt"] == "rain by stub"

"""The shipped sound, on real held-out clips. The figures in the manual come from more of them."""

import shutil

import numpy as np
import PIL.Image
import pytest
from semlink.bench.sound.judging import SoundJudge
from semlink.engines.backend import open_backend
from semlink.engines.parts.sound import EDGE_SOUND, SOUND
from semlink.runtime.inputs.datasets.sound_clips import find_clips
from semlink.runtime.inputs.video import read_audio
from semlink.runtime.sound.spectra import Colour, MelScale
from sound_support import needs_sounds
from support import DATA, KITTI, needs_data, semlink_json


def evaluated(folder, *options):
    return semlink_json("eval", "sound", "--data", DATA / "sounds", *options, "--out", folder / "sound.png")


@pytest.fixture(scope="module")
def hits(tmp_path_factory):
    """Every other video."""
    (folder := tmp_path_factory.mktemp("hits")).joinpath("val").mkdir()
    videos = {f"val/{path.name}" for path in sorted((DATA / "hits" / "val").iterdir())[::2]}
    for video in videos:
        shutil.copy(DATA / "hits" / video, folder / video)
    heading, *rows = (DATA / "hits" / "onsets.csv").read_text().splitlines(keepends=True)
    (folder / "onsets.csv").write_text(heading + "".join(row for row in rows if row.split(",")[0] in videos))
    return folder


@pytest.fixture(scope="module")
def report(hits, tmp_path_factory):
    only = ["--only", "text", "--only", "video"]
    return evaluated(tmp_path_factory.mktemp("sound"), "--data", hits, "--per-class", 2, *only)


@pytest.fixture(scope="module")
def vocoders(tmp_path_factory):
    return evaluated(tmp_path_factory.mktemp("vocoders"), "--per-class", 1, "--only", "vocoders")["vocoders"]


@pytest.fixture(scope="module")
def both(hits, tmp_path_factory):
    return evaluated(tmp_path_factory.mktemp("both"), "--data", hits, "--only", "both")["both"]


@needs_sounds
@pytest.mark.long
def test_text_steers(report):
    text = report["text"]
    assert (text["clips"], text["all_real_clips"]) == (30, 249)
    assert text["named_all_real"] >= 0.7
    assert text["named_generated"] >= 0.9 * text["named_all_real"]
    assert text["chance_with_negative"] < 0.7 * text["chance_without_negative"]


@needs_sounds
@pytest.mark.long
def test_video_steers(report):
    timing = report["video"]["timing"]
    assert timing["generated"]["onset_f1"] >= max(0.45, 1.5 * timing["wrong_video"]["onset_f1"])


@needs_sounds
@pytest.mark.long
def test_the_alignment_classifier_tells_a_sounds_own_video_from_another(report):
    accuracy = {row: each["alignment_accuracy"] for row, each in report["video"]["timing"].items()}
    assert min(accuracy["real"], accuracy["generated"]) > accuracy["wrong_video"] + 0.3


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
def test_a_steady_sound_is_heard_and_does_not_pulse(both, name):
    assert both[name]["named_generated"] >= 0.7
    assert abs(both[name]["rise_at_events_db"]) < 1


@needs_sounds
@pytest.mark.long
def test_the_mel_inverter_beats_griffin_lim_and_only_once_trained(vocoders):
    plain, trained, untrained = (vocoders[name] for name in ("griffin-lim", "mel-inverter", "mel-inverter, untrained"))
    assert trained["stft_distance"] <= 0.9 * plain["stft_distance"] < 0.9 * untrained["stft_distance"]
    assert trained["frechet_distance"] <= plain["frechet_distance"]


@needs_sounds
@pytest.mark.long
def test_gla_grad_is_as_true_to_the_mel_as_griffin_lim(vocoders):
    errors_db = {name: row["log_mel_error_db"] for name, row in vocoders.items()}
    assert errors_db["gla-grad"] <= 1.1 * errors_db["griffin-lim"]


@needs_sounds
def test_wavegrad_finds_the_noise_in_real_sound_better_than_before_training():
    """GLA-Grad's Griffin-Lim hides what its network does, so that is scored alone."""
    backend, scale = open_backend(part=SOUND), MelScale(EDGE_SOUND.mel_range_hz)
    wavegrad, random, shares = backend.runner(EDGE_SOUND.stages["vocoder"]), np.random.default_rng(0), []
    for clip in find_clips(DATA / "sounds", "val")[::16]:
        mel = scale.mel(waveform := np.resize(read_audio(clip.path), 2**14))
        white = Colour(scale.magnitudes(mel)).removed(waveform).clip(-8, 8)
        noisy = 0.8 * white + 0.6 * (noise := random.standard_normal(len(white), np.float32))
        found = wavegrad({"waveform": noisy[None], "signal_level": np.float32([0.8]), "mel": mel[None]})
        # Untrained, it gives the best guess for white sound, which is 0.6 of what it hears.
        shares.append(np.square(found["waveform_noise"][0] - noise).mean() / np.square(0.6 * noisy - noise).mean())
    assert np.mean(shares) < 0.975


@needs_sounds
@pytest.mark.long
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

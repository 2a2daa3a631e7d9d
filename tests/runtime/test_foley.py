import av
import numpy as np
import pytest
from semlink.engines.backend import open_backend
from semlink.engines.parts.sound import SOUND
from semlink.engines.runner import Runner
from semlink.runtime import Foley, SemlinkError, SoundSettings
from semlink.runtime.inputs.video import read_audio, read_video
from semlink.runtime.sound.spectra import stft
from sound_support import RATE, moving_pictures, rms, tags, tone, write_clip

PICTURES = list(moving_pictures(25))


@pytest.fixture(scope="module")
def backend():
    return open_backend(part=SOUND)


@pytest.fixture(scope="module")
def foley(backend):
    return Foley(SoundSettings(steps=4), backend=backend)


def test_one_seed_gives_one_sound_and_another_gives_another(backend):
    first, again, other = (
        Foley(SoundSettings(seed=seed, steps=6), backend=backend).generate(PICTURES, 25, "rain") for seed in (1, 1, 2)
    )
    np.testing.assert_array_equal(first, again)
    assert abs(np.corrcoef(first, other)[0, 1]) < 0.2
    assert (first.dtype, len(first)) == (np.float32, RATE)


@pytest.mark.parametrize(
    "settings",
    [
        {"sampler": "ddim"},
        {"guidance": "compositional"},
        {"negative": "rain"},
        {"alignment_weight": 60},
        {"vocoder": "griffin-lim"},
        {"vocoder": "gla-grad"},
    ],
    ids=str,
)
def test_each_setting_has_an_effect(backend, foley, settings):
    sound = Foley(SoundSettings(steps=4, **settings), backend=backend).generate(PICTURES, 25, "a siren")
    assert 0.001 < rms(sound) < 0.8
    assert not np.allclose(sound, foley.generate(PICTURES, 25, "a siren"), atol=1e-3)


def test_the_video_weight_pulls_a_steady_prompt_towards_the_quiet_of_a_video_with_no_blows(backend):
    free, some, much = (
        rms(Foley(SoundSettings(steps=4, video_weight=weight), backend=backend).generate(PICTURES, 25, "a siren"))
        for weight in (0, 1, 3)
    )
    assert free > 2 * some > 4 * much > 0


@pytest.mark.parametrize("vocoder", ["mel-inverter", "griffin-lim", "gla-grad"])
def test_windows_join_with_no_click_and_no_gap(backend, vocoder):
    foley = Foley(SoundSettings(window_s=1, steps=10, vocoder=vocoder), backend=backend)
    sounds = list(foley.soundtrack([(PICTURES[0], 0, 12)], "an engine idling"))
    spectra = np.abs(stft(np.concatenate([sound.samples for sound in sounds])))
    joins = [round(sound.time_s * RATE / 256) + after for sound in sounds[1:] for after in (0, 1)]
    treble_db, whole_db = (10 * np.log10(np.square(spectra[:, first:]).sum(1)) for first in (300, 0))
    assert len(joins) >= 14
    for level_db in (treble_db, whole_db):
        around_db = np.mean([level_db[np.add(joins, apart)] for apart in (-5, -4, 4, 5)])
        assert -2.5 < level_db[joins].mean() - around_db < 1


@pytest.mark.parametrize(
    ("name", "options", "out"),
    [
        ("a.mp4", {"fps": 50}, "out.wav"),
        ("a.MOV", {"fps": 50, "sound": tone(440, 3)}, "out.MP4"),
        ("a.mkv", {"fps": 50}, "out.mp4"),
        ("a.mp4", {"fps": 50}, "out.mkv"),
        ("a.avi", {"fps": 50, "codec": "mpeg4"}, "out.mov"),
        ("a.gif", {"fps": 50, "codec": "gif"}, "out.mp4"),
    ],
)
def test_half_a_second_of_any_video_gets_half_a_second_of_tagged_sound(foley, tmp_path, name, options, out):
    foley.write(write_clip(tmp_path / name, PICTURES, **options), tmp_path / out, "a chainsaw")
    sound = read_audio(tmp_path / out)
    assert len(sound) / RATE == pytest.approx(0.5, abs=0.02)
    assert rms(sound[-1600:]) > 0.003
    assert "generated" in tags(tmp_path / out)["comment"]
    if out != "out.wav":
        assert [time_s for _, time_s in read_video(tmp_path / out)] == pytest.approx(np.arange(25) / 50, abs=1e-3)


def test_a_variable_frame_rate_keeps_its_length(foley, tmp_path):
    times_s = [0, 0.04, 0.05, 0.5, 1.4, 1.44, 1.48]
    foley.write(write_clip(tmp_path / "a.mkv", PICTURES[:7], times_s=times_s), tmp_path / "out.mp4", "rain")
    assert len(read_audio(tmp_path / "out.mp4")) / RATE == pytest.approx(1.52, abs=0.04)
    assert [time_s for _, time_s in read_video(tmp_path / "out.mp4")] == pytest.approx(times_s, abs=1e-3)


def test_a_rotated_video_sounds_like_an_upright_one_and_stays_upright(foley, tmp_path):
    for turns in (0, 1):
        lying = [np.rot90(picture, -turns) for picture in PICTURES]
        foley.write(
            write_clip(tmp_path / f"{turns}.mp4", lying, codec="libx264rgb", turns=turns), tmp_path / f"{turns}.mov"
        )
    np.testing.assert_array_equal(read_audio(tmp_path / "0.mov"), read_audio(tmp_path / "1.mov"))
    np.testing.assert_array_equal([picture for picture, _ in read_video(tmp_path / "1.mov")], PICTURES)


@pytest.mark.parametrize(
    "prompt",
    ["", "a dog barks " * 5000, "犬が吠えている", "%s {0} \0 <b>"],
    ids=["empty", "long", "japanese", "markup"],
)
def test_any_prompt_gives_sound(foley, prompt):
    assert rms(foley.generate(PICTURES[:13], 25, prompt)) > 1e-5


def test_one_tiny_picture_gives_sound(foley):
    assert len(foley.generate([np.zeros((1, 3, 3), np.uint8)], 1000)) == 16


def test_a_captioner_of_ones_own_takes_the_place_of_ours(backend):
    foley = Foley(
        SoundSettings(steps=2),
        captioner=lambda picture, time_s, boxes: "rain" if time_s < 0.5 else "a dog",
        backend=backend,
    )
    foley.generate(PICTURES, 25)
    assert foley.report()["prompts"] == ["rain", "a dog"]


def test_bad_input_is_named_and_harms_nothing(foley, tmp_path):
    video, out = write_clip(tmp_path / "a.mp4", PICTURES), tmp_path / "out.mp4"
    out.write_text("earlier")
    (tmp_path / "text.mp4").write_text("not a video")
    cases = [
        (tmp_path / "absent.mp4", out, "no video file"),
        (tmp_path / "text.mp4", out, "not a readable video"),
        (write_clip(tmp_path / "only.wav", sound=tone(440)), out, "holds no video"),
        (write_clip(tmp_path / "gap.mkv", PICTURES[:2], times_s=[0, 1e6]), out, "times are damaged"),
        (video, video, "the video itself"),
        (video, tmp_path / "out.xyz", "Give a file"),
    ]
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for source, target, cause in cases:
        with pytest.raises(SemlinkError, match=cause):
            foley.write(source, target, "rain", overwrite=True)
    with pytest.raises(SemlinkError, match="add --overwrite"):
        foley.write(video, out, "rain")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_video_that_starts_late_has_its_sound_in_step(foley, tmp_path):
    video = write_clip(tmp_path / "a.mkv", PICTURES, times_s=[5 + number / 25 for number in range(25)])
    foley.write(video, tmp_path / "out.mkv", "rain")
    with av.open(str(tmp_path / "out.mkv")) as container:
        starts_s = [float(stream.start_time * stream.time_base) for stream in container.streams]
    assert starts_s[0] == pytest.approx(starts_s[1], abs=1e-3)


def test_the_caption_detector_runs_on_the_chosen_backend_and_is_closed(monkeypatch):
    closed = {}
    monkeypatch.setattr(Runner, "close", lambda runner: closed.update({runner.stage.name: runner.precision}))
    with Foley(SoundSettings(steps=2), backend=open_backend(precision="fp32", part=SOUND)) as foley:
        foley.generate(PICTURES[:2], 25)
        assert "detector" not in closed
    assert closed["detector"] == "fp32"

import numpy as np
import pytest
from semlink.runtime import SemlinkError
from semlink.runtime.inputs.datasets.sound_clips import find_clips
from semlink.runtime.inputs.video import read_audio
from sound_support import RATE, moving_pictures, pitch_hz, rms, tone, write_clip


@pytest.fixture
def folder(tmp_path):
    for name in (
        "Train/Dog_Bark/a.WAV",
        "Train/b.mp4",
        "Train/c.flac",
        "Train/.hidden/d.wav",
        "Train/._b.mp4",
        "val/e.wav",
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    return tmp_path


def captions(folder):
    return {clip.path.name: clip.caption for clip in find_clips(folder, "train")}


def test_only_the_split_is_read_and_captions_come_from_subfolders_and_text_files(folder):
    (folder / "Train" / "B.TXT").write_text("\ufeffa café\r\nat noon\r\n", "utf-8")
    assert (
        captions(folder) == captions(folder / "Train") == {"a.WAV": "dog bark", "b.mp4": "a café at noon", "c.flac": ""}
    )


@pytest.mark.parametrize(
    "text",
    [
        'file,caption\nTrain/b.mp4,"rain, heavy"\nval/e.wav,other\n',
        "\ufeff\r\n Caption ; FILE \r\n;\r\nrain, heavy;train\\B.MP4\r\n\r\n",
        "file\tcaption\r./Train/b.mp4\train, heavy\t\r",
        "sep=;\r\nfile;caption\r\nTrain/b.mp4;rain, heavy\r\n",
        'Clips; recorded, 2024;;\n\nfile,caption\nTrain/b.mp4,"rain, heavy"\n',
    ],
)
def test_a_table_is_read_however_it_was_saved(folder, text):
    (folder / "Captions.CSV").write_bytes(text.encode())
    assert captions(folder)["b.mp4"] == "rain, heavy"


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("captions.csv", b"file,caption\nTrain/b.mp4,rain, heavy\n", "line 2 has 3 cells"),
        ("captions.csv", b"file,caption\nTrain/x.mp4,rain\n", "no such clip"),
        ("captions.csv", b"file,caption\nb.mp4,rain\n", "no such clip"),
        ("captions.csv", b"file,caption\nTrain/b.mp4,rain\nTrain/b.mp4,fire\n", "a second caption"),
        ("captions.csv", b"Train/b.mp4,rain\n", "names the columns"),
        ("captions.csv", "file,caption\n".encode("utf-16"), "not UTF-8"),
        ("onsets.csv", b"file,seconds\nTrain/b.mp4,soon\n", "line 2 has 'soon'"),
    ],
)
def test_a_table_that_is_unclear_is_refused(folder, name, data, cause):
    (folder / name).write_bytes(data)
    with pytest.raises(SemlinkError, match=cause):
        captions(folder)


def test_onsets_may_have_decimal_commas(folder):
    (folder / "onsets.csv").write_text("file;seconds;material\nTrain/b.mp4;2,5;None\nTrain/b.mp4;1;Wood\n")
    assert [clip.events for clip in find_clips(folder, "train") if clip.events] == [((1, "wood"), (2.5, ""))]


def test_stereo_at_another_rate_keeps_its_pitch_and_level(tmp_path):
    sound = read_audio(write_clip(tmp_path / "a.wav", sound=[tone(440, rate=44_100)] * 2, rate=44_100))
    assert (len(sound), pitch_hz(sound), rms(sound)) == (RATE, 440, pytest.approx(0.5 / np.sqrt(2), rel=0.01))


def test_sound_counts_from_the_first_picture(tmp_path):
    video = write_clip(tmp_path / "a.mkv", moving_pictures(2), times_s=[0.25, 0.5], sound=tone(440))
    assert len(read_audio(video)) == 0.75 * RATE
    assert read_audio(write_clip(tmp_path / "silent.mp4", moving_pictures(2))) is None

import numpy as np
import pytest
from semlink.runtime import ReceivedFrame, SemlinkError, open_source
from semlink.runtime.outputs.sinks import open_sink
from semlink.runtime.support.psnr import psnr_db
from support import stereo_pair, stereo_pairs, write_folder


def write(path, numbers, size=(161, 97), jump_s=0):
    with open_sink(path) as sink:
        for number in numbers:
            pair = stereo_pair(*size, number)
            time_s = 5 + number / 10 + jump_s * (number > 1)
            sink.frame(ReceivedFrame(pair.left, pair.right, number, time_s, ((), ()), 0.0))
    return path


def stems(folder):
    return [int(path.stem) for path in sorted((folder / "image_3").iterdir())]


def test_a_folder_is_lossless_and_numbered_by_frame(tmp_path):
    write(tmp_path, [0, 2])
    assert stems(tmp_path) == [0, 2]
    np.testing.assert_array_equal(list(open_source(tmp_path))[1].right, stereo_pair(161, 97, 2).right)


def test_a_restarted_stream_overwrites_nothing(tmp_path):
    assert stems(write(tmp_path, [0, 1, 0, 1])) == [0, 1, 2, 3]


def test_a_second_run_replaces_the_first_but_only_once_it_has_a_frame(tmp_path):
    write(tmp_path, range(3))
    assert stems(write(tmp_path, [])) == [0, 1, 2]
    assert stems(write(tmp_path, [0])) == [0]


def test_someone_elses_frames_are_never_replaced(tmp_path):
    write_folder(tmp_path, stereo_pairs(1), ("image_2", "image_3"))
    with pytest.raises(SemlinkError, match="did not write"):
        write(tmp_path, [0])


@pytest.mark.parametrize("name", ["a.mp4", "a.MKV", "new/50%d: 'x'.mov"])
def test_a_video_keeps_odd_sizes_colours_and_times(tmp_path, name):
    pairs = list(open_source(write(tmp_path / name, [0, 1, 3, 0])))
    assert [pair.time_s for pair in pairs] == pytest.approx([0, 0.1, 0.3, 0.5], abs=2e-3)
    assert psnr_db(stereo_pair(161, 97, 3).right, pairs[2].right) > 38


def test_a_clock_that_is_set_years_ahead_does_not_stop_the_video(tmp_path):
    times_s = [pair.time_s for pair in open_source(write(tmp_path / "a.mp4", [0, 1, 3], jump_s=9e11))]
    assert times_s == pytest.approx([0, 0.1, 0.2], abs=2e-3)


@pytest.mark.parametrize("name", ["a.avi", "a.png", "file", "file/inside"])
def test_an_output_that_cannot_be_written_is_refused_at_once(tmp_path, name):
    (tmp_path / "file").touch()
    with pytest.raises(SemlinkError, match="Cannot write"):
        write(tmp_path / name, [])


@pytest.mark.parametrize("name", ["folder", "a.mp4"])
def test_one_camera_alone_is_written_as_one_view(tmp_path, name):
    view = stereo_pair(161, 97).left
    with open_sink(tmp_path / name) as sink:
        sink.frame(ReceivedFrame(view, view, 0, 0.0, ((), ()), 0.0))
    (pair,) = open_source(tmp_path / name, mono=True)
    assert psnr_db(view, pair.left) > 38
    assert not list(tmp_path.rglob("image_3"))

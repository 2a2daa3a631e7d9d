import itertools
import json
import shutil
from dataclasses import replace

import av
import numpy as np
import pytest
from full_disk import disk_with_room
from semlink.common.output_rule import OutputRule
from semlink.runtime import Object3D, ReceivedFrame, SemlinkError, open_source
from semlink.runtime.outputs.sinks import open_sink
from semlink.runtime.support.psnr import psnr_db
from semlink.runtime.values.frames import LinkFigures
from support import stereo_pair, stereo_pairs, write_folder

CAR = Object3D("Car", 0.9, (10, 10, 60, 50))


def frame_of(number, time_s, objects=False):
    pair = stereo_pair(161, 97, number)
    return ReceivedFrame(pair.left, pair.right, number, time_s, ((), ()), 0.0, objects=[CAR] if objects else None)


def write(path, numbers, jump_s=0, **how):
    with open_sink(path, **how) as sink:
        for number in numbers:
            sink.frame(frame_of(number, 5 + number / 10 + jump_s * (number > 1), how.get("objects")))
    return path


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def times_s(video):
    with av.open(str(video)) as container:
        return [frame.time for frame in container.decode(video=0)]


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
    pairs = list(open_source(write(tmp_path / name, [0, 1, 3, 0], chroma=444)))
    assert [pair.time_s for pair in pairs] == pytest.approx([0, 0.1, 0.3, 0.5], abs=2e-3)
    assert psnr_db(stereo_pair(161, 97, 3).right, pairs[2].right) > 38


def test_a_clock_that_is_set_years_ahead_does_not_stop_the_video(tmp_path):
    assert times_s(write(tmp_path / "a.mp4", [0, 1, 3], jump_s=9e11)) == pytest.approx([0, 0.1, 0.2], abs=2e-3)


@pytest.mark.parametrize("name", ["a.avi", "a.png", "live.m3u8", "a.rrd", "a.264", "file", "file/inside"])
def test_an_output_that_cannot_be_written_is_refused_at_once(tmp_path, name):
    (tmp_path / "file").touch()
    with pytest.raises(SemlinkError, match="Cannot write"):
        write(tmp_path / name, [])


@pytest.mark.parametrize("name", ["folder", "a.mp4"])
def test_one_camera_alone_is_written_as_one_view(tmp_path, name):
    view = stereo_pair(161, 97).left
    with open_sink(tmp_path / name, chroma=444) as sink:
        sink.frame(ReceivedFrame(view, view, 0, 0.0, ((), ()), 0.0))
    (pair,) = open_source(tmp_path / name, mono=True)
    assert psnr_db(view, pair.left) > 38
    assert not list(tmp_path.rglob("image_3"))


@pytest.mark.parametrize("name", ["run.2", "take.v2", "ratio0.5", "my.data/"])
def test_a_folder_may_have_a_dot_in_its_name(tmp_path, name):
    write(f"{tmp_path}/{name}", [0])
    assert stems(tmp_path / name) == [0]


@pytest.mark.parametrize("name", ["http://127.0.0.1/live", "rtmp://127.0.0.1/live", ""])
def test_what_is_no_output_makes_no_folder(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SemlinkError, match="Cannot write"):
        write(name, [0])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["live", "live.mkv", "live.jsonl"])
def test_a_second_live_run_keeps_all_of_the_first(tmp_path, name):
    write(tmp_path / name, range(3), objects=True, rule=OutputRule(live=True))
    before, rule = contents(tmp_path), OutputRule(live=True)
    write(tmp_path / name, range(2), objects=True, rule=rule)
    assert before.items() < contents(tmp_path).items()
    assert rule.written[tmp_path / name].name.startswith("live.2")
    with pytest.raises(SemlinkError, match="add --overwrite"):
        write(tmp_path / name, range(2), objects=True)


@pytest.mark.parametrize("name", ["out", "out.mp4"])
def test_a_rerun_without_objects_leaves_what_a_first_run_would(tmp_path, name):
    write(tmp_path / "again" / name, range(3), objects=True)
    write(tmp_path / "again" / name, range(2))
    write(tmp_path / "once" / name, range(2))
    again, once = (
        {path.relative_to(tmp_path / run) for path in (tmp_path / run).rglob("*")} for run in ("again", "once")
    )
    assert again == once


def test_corrected_labels_outlive_a_rerun(tmp_path, caplog):
    label = write(tmp_path, range(2), objects=True) / "label_2" / "000001.txt"
    label.write_text(corrected := label.read_text().replace("Car", "Van"))
    with pytest.raises(SemlinkError, match=r"label_2 .* has been edited"):
        write(tmp_path, [0], objects=True)
    write(tmp_path, [0], rule=OutputRule(overwrite=True))
    assert label.read_text() == corrected
    assert "label_2 was kept" in caplog.text


@pytest.mark.parametrize("name", ["out", "out.mp4", "out.mkv"])
def test_a_full_disk_is_named_and_costs_no_earlier_output(tmp_path, name):
    write(tmp_path / name, range(3))
    before = contents(tmp_path)
    with pytest.raises(SemlinkError, match=f"Cannot write .*{name}: File too large"), disk_with_room(9000):
        write(tmp_path / name, range(9))
    assert before.items() <= contents(tmp_path).items()


def test_several_outputs_get_the_same_frames(tmp_path):
    names = "a.mp4", "a.mkv", "a", "a.objects.jsonl"
    for count in (2, 3):
        mp4, mkv, folder, lines = write([tmp_path / name for name in names], range(count), objects=True)
        assert (
            len(times_s(mp4)) == len(times_s(mkv)) == len(stems(folder)) == len(lines.read_text().splitlines()) == count
        )
    assert {path.name for path in tmp_path.iterdir()} == set(names)


@pytest.mark.parametrize("sound", [False, True])
@pytest.mark.parametrize("name", ["a.mp4", "a.mov", "a.mkv"])
def test_a_video_has_every_picture_on_time_and_a_kill_costs_under_a_second(tmp_path, name, sound):
    wanted_s, killed = [number / 12 for number in range(40) if number not in (2, 17, 18)], tmp_path / f"killed-{name}"
    with open_sink(tmp_path / name, sound=sound, rule=OutputRule(live=True)) as sink:
        for number, time_s in enumerate(wanted_s):
            sink.frame(frame_of(number, time_s))
            if number == 14:
                assert len(times_s(tmp_path / name)) >= 6
            if sound and number == 14:
                sink.sound(np.zeros(8000, np.float32), 0.0)
        shutil.copyfile(tmp_path / name, killed)
    assert times_s(tmp_path / name) == pytest.approx(wanted_s, abs=1e-3)
    assert times_s(killed)[-1] > wanted_s[-1] - 1
    with av.open(str(tmp_path / name)) as container:
        assert container.streams.video[0].guessed_rate == 12


@pytest.mark.parametrize("name", ["a.mp4", "a.mov", "a.mkv"])
def test_the_default_video_is_one_that_any_player_shows_and_reads_back_at_its_odd_size(tmp_path, name):
    with av.open(str(write(tmp_path / name, [0]))) as container:
        codec = container.streams.video[0].codec_context
        assert (codec.pix_fmt, codec.width, codec.height) == ("yuv420p", 322, 98)
        assert (codec.colorspace, codec.color_primaries, codec.color_trc, codec.color_range) == (6, 1, 13, 1)
    (pair,) = open_source(tmp_path / name)
    assert psnr_db(stereo_pair(161, 97).right, pair.right) > 30


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_video_and_a_folder_keep_each_frames_number_and_date(tmp_path, name):
    sent = [(number, 1_700_000_000_000_000_001 + number * 10**8) for number in (3, 4, 35)]
    with open_sink([tmp_path / name, tmp_path / "folder"]) as sink:
        for number, time_ns in sent:
            sink.frame(replace(frame_of(0, time_ns / 1e9), number=number, time_ns=time_ns))
    with av.open(str(tmp_path / name)) as container:
        assert container.metadata["creation_time"].startswith("2023-11-14T22:13:20")
        inside = [bytes(frame.side_data[-1]) for frame in container.decode(video=0)]
    assert [(each["frame"], each["time_ns"]) for each in (json.loads(data[16:]) for data in inside)] == sent
    assert stems(tmp_path / "folder") == [3, 4, 35]
    assert (tmp_path / "folder" / "times.txt").read_text().split()[2] == "1700000003.500000001"
    assert np.diff([pair.time_s for pair in open_source(tmp_path / "folder")]) == pytest.approx([0.1, 3.1], abs=1e-5)


@pytest.mark.parametrize("live", [False, True])
def test_a_rigs_cameras_share_no_file(tmp_path, live):
    names = "all", "{camera}-own", "{camera}.mkv", "plain.mp4"
    with open_sink([tmp_path / name for name in names], rule=OutputRule(live=live)) as sink:
        for camera, number in (("front", 5), ("rear", 0), ("front", 6), ("rear", 2), ("rear", 3)):
            sink.frame(replace(frame_of(number, number / 10), camera=camera))
    for camera, numbers in (("front", [5, 6]), ("rear", [0, 2, 3])):
        assert stems(tmp_path / "all" / camera) == stems(tmp_path / f"{camera}-own") == numbers
        for video in (f"{camera}.mkv", f"plain.{camera}.mp4"):
            assert times_s(tmp_path / video) == pytest.approx([(each - numbers[0]) / 10 for each in numbers], abs=2e-3)
    assert len(list(tmp_path.iterdir())) == 7


def frames_in(path):
    if path.suffix == ".jsonl":
        return len([json.loads(line) for line in path.read_text().splitlines()])
    return len(list(open_source(path)))


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("full_from", [0, 8])
@pytest.mark.parametrize("name", ["out", "out.mp4", "out.mkv", "out.jsonl", "out.mcap"])
def test_a_full_disk_costs_a_live_run_only_the_frames_that_it_counts(tmp_path, monkeypatch, name, full_from, overwrite):
    if name == "out.mcap":
        pytest.importorskip("foxglove")
    monkeypatch.setattr("semlink.runtime.outputs.sinks.RETRY_S", 0)
    rule, numbers = OutputRule(live=True, overwrite=overwrite), iter(range(99))
    frame = frame_of(0, 0.0, objects=True)
    with open_sink(tmp_path / name, objects=name != "out.mp4", rule=rule) as sink:

        def write(count):
            for number in itertools.islice(numbers, count):
                sink.frame(replace(frame, number=number, time_s=number / 10))

        write(full_from)
        with disk_with_room(0):
            write(8)
        assert sink.is_failing
        write(3)
        assert not sink.is_failing
    assert sink.unwritten_frames == 8
    kept = sum(map(frames_in, rule.written.values()))
    # FFmpeg holds a picture until the next one shows its length.
    assert full_from + 3 - kept in ((0, 1) if name in ("out.mp4", "out.mkv") else (0,))
    assert len(rule.written) == (2 if full_from and name not in ("out", "out.jsonl") else 1)


@pytest.mark.parametrize("name", ["a.mp4", "a.mov", "a.mkv"])
def test_a_video_of_two_unlike_views_reads_back_as_a_pair(tmp_path, name):
    left = stereo_pair(160, 96).left
    with open_sink(tmp_path / name) as sink:
        sink.frame(ReceivedFrame(left, 255 - left[::-1], 0, 0.0, ((), ()), 0.0))
    (pair,) = open_source(tmp_path / name)
    assert psnr_db(left, pair.left) > 30


def test_times_are_changed_only_where_a_restarted_transmitter_counts_from_0_again(tmp_path):
    with open_sink(tmp_path) as sink:
        for stream_id, time_s in ((1, 5.0), (1, 4.5), (1, 5.5), (2, 0.0), (2, 0.25), (3, 1.7e9), (4, 1.6e9)):
            sink.frame(replace(frame_of(0, time_s), link=LinkFigures(stream_id, 0, 0, 0, 0)))
    assert list(map(float, (tmp_path / "times.txt").read_text().split())) == [5, 4.5, 5.5, 6.5, 6.75, 1.7e9, 1.6e9]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_video_that_fills_the_disk_keeps_its_whole_pictures(tmp_path, name):
    with disk_with_room(100_000), open_sink(tmp_path / name, rule=OutputRule(live=True)) as sink:
        for number in range(30):
            sink.frame(frame_of(number, number / 10))
    assert 6 < 29 - sink.unwritten_frames <= len(list(open_source(tmp_path / name))) <= 30 - sink.unwritten_frames < 30

"""Read back with the MCAP project's own reader, which is not the library that writes."""

import json
import shutil
from collections import defaultdict
from dataclasses import replace

import cv2
import numpy as np
import pytest
from full_disk import disk_with_room
from semlink.runtime import Box, Calibration, Object3D, ReceivedFrame, SemlinkError, open_source
from semlink.runtime.outputs.sinks import open_sink
from semlink.runtime.support.psnr import psnr_db
from semlink.runtime.values.object3d import projected
from support import stereo_pair

pytest.importorskip("foxglove")
reader = pytest.importorskip("mcap.reader")
decoder = pytest.importorskip("mcap_protobuf.decoder")

PAIR = stereo_pair()
CALIBRATION = Calibration(*([[700, 0, 80, shift], [0, 700, 48, 0.2], [0, 0, 1, 0.003]] for shift in (45, -335)))
CAR = Object3D("Car", 0.9, (10, 20, 60, 50), (5, 20, 55, 50), (1, 0.8, 20), (1.5, 1.7, 4.2), 0.6)


def frame_of(number, time_s):
    boxes = [Box(8, 16, 64, 56, "vehicle")], []
    return ReceivedFrame(PAIR.left, PAIR.right, number, time_s, boxes, 0.25, CALIBRATION, [CAR])


@pytest.fixture(scope="module")
def topics(tmp_path_factory):
    path, found = tmp_path_factory.mktemp("mcap") / "a.mcap", defaultdict(list)
    with open_sink(path, objects=True, sound=True) as sink:
        for number, time_s in enumerate([7.0, 7.5, 8.0, 0.0]):
            sink.frame(frame_of(number, time_s))
            sink.statistics(lambda: {"packets": {"lost": 3}, "latency_ms": None})
        sink.sound(np.full(160, 0.5, np.float32), 0.0)
    with path.open("rb") as file:
        for schema, channel, message in reader.make_reader(file).iter_messages():
            decode = decoder.DecoderFactory().decoder_for(channel.message_encoding, schema) or json.loads
            found[channel.topic].append((schema.name, message.log_time / 1e9, decode(message.data)))
    return dict(found)


def xyz(vector):
    return np.array([vector.x, vector.y, vector.z])


def test_both_views_keep_their_colours_and_capture_times(topics):
    for topic, view in (("/left/image", PAIR.left), ("/right/image", PAIR.right)):
        assert [each[:2] for each in topics[topic]] == [("foxglove.CompressedImage", t) for t in (7, 7.5, 8, 8.5)]
        assert psnr_db(view, cv2.imdecode(np.frombuffer(topics[topic][0][2].data, np.uint8), 1)[..., ::-1]) > 32


def test_a_cube_seen_through_the_files_own_cameras_lands_on_the_object(topics):
    (cube,) = topics["/objects/scene"][0][2].entities[0].cubes
    turn = cube.pose.orientation
    rotation = cv2.Rodrigues(2 * np.arccos(turn.w) * xyz(turn) / np.linalg.norm(xyz(turn)))[0]
    corner_m = xyz(cube.pose.position) + rotation @ xyz(cube.size) / 2
    places_m = {each.child_frame_id: xyz(each.translation) for each in topics["/tf"][0][2].transforms}
    for side in ("left", "right"):
        camera = topics[f"/{side}/camera_info"][0][2]
        ray = np.reshape(camera.K, (3, 3)) @ (corner_m - places_m[camera.frame_id])
        assert ray[:2] / ray[2] == pytest.approx(projected(CAR.corners_m()[0], getattr(CALIBRATION, side)))
    assert -camera.P[3] / camera.P[0] == pytest.approx(CALIBRATION.baseline_m)


def test_boxes_sound_and_figures_are_there(topics):
    for topic, text, corner in (("/left/key_areas", "vehicle", (8, 16)), ("/right/objects", "Car", (5, 20))):
        drawn = topics[topic][0][2]
        assert (drawn.texts[0].text, (drawn.points[0].points[0].x, drawn.points[0].points[0].y)) == (text, corner)
    assert [(time_s, each["packets"]["lost"]) for _, time_s, each in topics["/link/statistics"]] == [(7, 3), (8, 3)]
    assert topics["/link/frame"][3][2] == {"frame": 3, "time_s": 0, "time_ns": 0, "lost_fraction": 0.25}
    assert len(topics["/generated_sound"][0][2].data) == 320


def images_in(path):
    with path.open("rb") as file:
        found = reader.make_reader(file, decoder_factories=[decoder.DecoderFactory()])
        return [(message.log_time, image) for *_, message, image in found.iter_decoded_messages(["/right/image"])]


def test_a_kill_loses_no_frame_and_leaves_a_file_that_needs_no_repair(tmp_path):
    with open_sink(tmp_path / "a.mcap") as sink:
        for number in range(3):
            sink.frame(frame_of(number, number / 10))
        killed = shutil.copyfile(tmp_path / "a.mcap", tmp_path / "killed.mcap")
    assert len(images_in(killed)) == len(list(open_source(killed))) == 3
    with (tmp_path / "a.mcap").open("rb") as file:
        assert reader.make_reader(file).get_summary().chunk_indexes


def test_a_bags_stamps_and_frames_come_out_as_they_went_in(tmp_path):
    stamps_ns = [1_700_000_000_123_456_789 + step for step in (0, 201, 33_333_333, 8 * 3600 * 10**9)]
    with open_sink([tmp_path / "a.mcap", tmp_path / "a.jsonl"], objects=True) as sink:
        for number, time_ns in enumerate(stamps_ns):
            sink.frame(replace(frame_of(7 * number, time_ns / 1e9), time_ns=time_ns, frame_ids=("zed_l", "zed_r")))
    found = [
        (log_ns, image.timestamp.ToNanoseconds(), image.frame_id) for log_ns, image in images_in(tmp_path / "a.mcap")
    ]
    assert found == [(time_ns, time_ns, "zed_r") for time_ns in stamps_ns]
    lines = map(json.loads, (tmp_path / "a.jsonl").read_text().splitlines())
    assert [(line["frame"], line["time_ns"]) for line in lines] == list(zip((0, 7, 14, 21), stamps_ns, strict=True))


def test_a_full_disk_is_named(tmp_path):
    def write():
        with open_sink(tmp_path / "a.mcap") as sink:
            for number in range(9):
                sink.frame(frame_of(number, number / 10))

    with pytest.raises(SemlinkError, match=r"Cannot write .*a\.mcap: File too large"), disk_with_room(30_000):
        write()
    assert images_in(tmp_path / "a.mcap")


def test_it_is_a_source_in_turn(tmp_path):
    with open_sink(tmp_path / "a.mcap", objects=True) as sink:
        for number in range(3):
            sink.frame(frame_of(number, number / 10))
    pairs = list(open_source(tmp_path / "a.mcap"))
    assert [pair.time_s for pair in pairs] == pytest.approx([0, 0.1, 0.2])
    assert psnr_db(PAIR.right, pairs[2].right) > 32
    assert pairs[0].calibration.baseline_m == pytest.approx(CALIBRATION.baseline_m)

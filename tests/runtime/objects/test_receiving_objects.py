import json
from dataclasses import replace

import av
import numpy as np
import pytest
from object_support import CAR, one_car, rig
from semlink.runtime import Receiver, SemlinkError, StereoFinder, Transmitter, receive, transmit
from semlink.runtime.objects import kitti_text
from semlink.runtime.radio import RadioReceiver, RadioTransmitter
from support import label_line, pushed, semlink_here, stereo_pair, stereo_pairs

OWN = ("--boxes", "--finder", "object_support:one_car")


@pytest.fixture
def calibrated(tmp_path, int8):
    pairs = [replace(pair, calibration=rig()) for pair in stereo_pairs(2)]
    transmit(Transmitter(backend=int8), pairs, tmp_path / "calibrated.sem")
    return tmp_path / "calibrated.sem"


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_a_folder_gets_kitti_results_and_json_lines_and_a_later_run_clears_them(calibrated, tmp_path, int8):
    out = tmp_path / "out"
    assert semlink_here("receive", calibrated, "--out", out, *OWN)["objects"]["found"] == 2
    assert [path.read_text() for path in sorted((out / "label_2").iterdir())] == [kitti_text([CAR])] * 2
    last = lines(out / "objects.jsonl")[1]
    assert (last["frame"], last["time_s"], last["objects"][0]["centre_m"]) == (1, 0.1, [0.5, 0.3, 12])
    receive(Receiver(objects=lambda *_: [], backend=int8), calibrated, out, frames=1)
    assert [(path.name, path.read_text()) for path in (out / "label_2").iterdir()] == [("000000.txt", "")]
    receive(Receiver(backend=int8), calibrated, out)
    assert not [*out.rglob("label_2/*"), *out.rglob("*.jsonl")]


def test_true_labels_and_other_peoples_lines_are_never_replaced(calibrated, tmp_path, int8):
    receive(Receiver(objects=one_car, backend=int8), calibrated, tmp_path / "out")
    labels, notes = tmp_path / "out" / "label_2" / "000000.txt", tmp_path / "notes.jsonl"
    for path in (labels, notes):
        path.write_text(label_line("Car", 1, 2, 30, 40))
    for out in (tmp_path / "out", notes):
        with pytest.raises(SemlinkError, match="semlink did not write"):
            receive(Receiver(objects=one_car, backend=int8), calibrated, out)
    receive(Receiver(backend=int8), calibrated, tmp_path / "out")
    assert labels.read_text() == notes.read_text() == label_line("Car", 1, 2, 30, 40)


def test_a_video_shows_the_boxes_in_both_views_and_has_its_lines_beside_it(calibrated, tmp_path, int8):
    pictures = []
    for name, objects in (("plain", False), ("boxes", one_car)):
        receive(Receiver(objects=objects, backend=int8), calibrated, tmp_path / f"{name}.mp4")
        with av.open(tmp_path / f"{name}.mp4") as video:
            pictures.append(next(video.decode()).to_ndarray(format="rgb24").astype(int))
    changed = np.abs(pictures[0] - pictures[1]).max(2) > 80
    assert changed[:, :160].sum() > changed[:, 160:].sum() > 100
    assert [path.name for path in tmp_path.glob("*.jsonl")] == ["boxes.objects.jsonl"]


def test_without_calibration_the_boxes_are_2d_and_the_reason_is_given_once(recording, tmp_path, int8, caplog):
    receiver = Receiver(objects=True, backend=int8)
    receive(receiver, recording, tmp_path / "found.jsonl")
    assert "no calibration" in receiver.report()["objects"]["only_2d"]
    assert caplog.text.count("only 2D") == 1
    assert len(lines(tmp_path / "found.jsonl")) == 4


def test_the_receivers_calibration_file_gives_metres_to_a_stream_without_one(recording, tmp_path):
    matrices = {"P2": rig().left, "P3": rig().right}
    (tmp_path / "calib.txt").write_text("".join(f"{k}: {' '.join(map(str, v.flat))}\n" for k, v in matrices.items()))
    report = semlink_here("receive", recording, "--out", tmp_path / "o.jsonl", *OWN, "--calib", tmp_path / "calib.txt")
    assert report["objects"]["only_2d"] is None
    assert lines(tmp_path / "o.jsonl")[0]["objects"][0]["size_m"] == list(CAR.size_m)


def test_one_camera_gives_its_own_reason(int8):
    pair, receiver = stereo_pair(), Receiver(objects=True, backend=int8)
    pushed(receiver, Transmitter(mono=True, backend=int8).encode(pair.left, pair.left, calibration=rig()))
    assert "one camera" in receiver.report()["objects"]["only_2d"]


def test_a_radio_receiver_finds_objects_too(int8):
    pair = stereo_pair()
    symbols = RadioTransmitter(backend=int8).encode(pair.left, pair.right, calibration=rig())
    assert [frame.objects for frame in RadioReceiver(objects=one_car, backend=int8).push(symbols)] == [[CAR]]


@pytest.mark.parametrize(
    ("options", "message"), [(("--out", "o", *OWN[1:]), "Add --boxes"), (("--out", "o.jsonl"), "Give --boxes")]
)
def test_options_that_need_boxes_say_so(recording, options, message):
    with pytest.raises(SemlinkError, match=message):
        semlink_here("receive", recording, *options)


def test_a_bundle_from_before_the_detector_says_how_to_add_it(bundle_copy):
    with pytest.raises(SemlinkError, match="export --part objects"):
        Receiver(objects=True, bundle=bundle_copy)


def test_plain_frames_of_the_smallest_and_odd_sizes_hold_nothing():
    with StereoFinder() as finder:
        for size, level in (((64, 64), 0), ((65, 1001), 128), ((375, 1242), 255)):
            view = np.full((*size, 3), level, np.uint8)
            assert finder(view, view.copy(), rig(*size[::-1])) == []

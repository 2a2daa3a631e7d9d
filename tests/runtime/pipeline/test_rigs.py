"""Several cameras through the real loops, from a file that lists them or from a program that pushes frames."""

import threading
import time
from collections import Counter

import numpy as np
import pytest
from semlink.runtime import (
    Box,
    Listener,
    Object3D,
    Receiver,
    Rig,
    SemlinkError,
    Sender,
    Transmitter,
    open_rig,
    receive,
    transmit,
)
from semlink.runtime.inputs.cameras.live import CameraError
from semlink.runtime.inputs.sources import Source
from semlink.runtime.pipeline import rig_file
from semlink.runtime.support.psnr import psnr_db
from semlink.runtime.support.yaml_file import YamlFile
from semlink.runtime.transport.recording import RecordingReader
from semlink.runtime.wire.packets import parse_packet
from support import semlink_here, stereo_pair, stereo_pairs, wait_until, write_folder

RIG = """\
defaults: {detector: none}
cameras:
  - {name: front, source: [front/left, front/right], weight: 4}
  - name: rear
    source: rear/left
    mono: yes
    fps: 5
    regions: [[0, 30, 64, 60]]
"""
PAIRS = {"front": stereo_pairs(12, 256, 160), "rear": stereo_pairs(6, 128, 96)}


@pytest.fixture
def listed(tmp_path):
    for name, pairs in PAIRS.items():
        write_folder(tmp_path / name, pairs)
    (tmp_path / "rig.yaml").write_text(RIG)
    return tmp_path / "rig.yaml"


def test_a_rigs_file_goes_through_a_recording_under_one_ceiling(listed, tmp_path, int8):
    semlink_here("transmit", "--rig", listed, "--to", tmp_path / "a.sem", "--bitrate", "300k")
    frames = []
    receive(Receiver(backend=int8), tmp_path / "a.sem", tmp_path / "out", on_frame=frames.append)
    assert Counter(frame.camera for frame in frames) == {"front": 12, "rear": 6}
    assert all(psnr_db(PAIRS[frame.camera][frame.number].left, frame.left) > 25 for frame in frames)
    assert {(frame.boxes[0], frame.right is frame.left) for frame in frames if frame.camera == "rear"} == {
        ((Box(0, 30, 64, 60),), True)
    }
    assert sorted(path.name for path in (tmp_path / "out").iterdir() if path.is_dir()) == ["front", "rear"]
    with RecordingReader(tmp_path / "a.sem") as reader:
        times_s, sizes = np.transpose([(parse_packet(each).header.time_s, len(each)) for each in reader.packets()])
    assert max(8 * sizes[(times_s >= start_s) & (times_s < start_s + 0.999)].sum() for start_s in times_s) <= 300e3


def test_cameras_share_their_networks(int8):
    rig = Rig(bitrate="1M", backend=int8)
    first, second = rig.add("a"), rig.add("b", classes="person")
    assert first.networks is second.networks
    assert first.key_areas.detector.runner is second.key_areas.detector.runner


@pytest.mark.parametrize(
    ("typed", "mistake", "message"),
    [
        ("weight: 4", "wieght: 4", "line 3: there is no setting 'wieght'. Did you mean weight?"),
        ("weight: 4", "weight: 40", "line 3: A weight must be"),
        ("fps: 5", "fps: 7,5", "line 7: The frame rate must be .* got '7,5'"),
        ("mono: yes", "mono: maybe", "line 6: mono must be true or false"),
        ("name: rear", "name: Front", "line 4: two cameras are named"),
        ("name: rear", "name: ../rear", "line 4: A camera's name must start"),
        ("    source: rear/left\n", "", "line 4: this camera has no source"),
        ("rear/left", "nowhere", "line 5: There is no folder"),
        ("rear/left", "ftp://camera", "line 5: .* is not a source"),
        ("[[0, 30, 64, 60]]", "[[0, 30, 64]]", "line 8: A region is four numbers"),
        ("fps: 5", "classes: person", "line 4: Classes need a detector"),
        ("    fps", "\tfps", "line 7, is not YAML"),
        ("cameras:\n", "cameras:\n" + "  - {name: a, source: b}\n" * 7, "line 11: there are 9 cameras"),
    ],
)
def test_a_mistake_in_the_file_is_named_with_its_line(listed, int8, typed, mistake, message):
    listed.write_text(RIG.replace(typed, mistake))
    with pytest.raises(SemlinkError, match=message):
        open_rig(listed, bitrate="1M", backend=int8)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_reads_the_same(listed, encoding):
    def read():
        return [each.settings for each in rig_file.read_rig(YamlFile(listed, "camera", ""))]

    clean = read()
    listed.write_bytes(RIG.replace("\n", " \r\n").replace("mono: yes", "Mono: TRUE").encode(encoding))
    assert read() == clean


def test_a_camera_that_is_missing_at_the_start_joins_when_it_is_back(listed, monkeypatch, int8):
    tries, opened = [], rig_file.open_source

    def flaky(names, *arguments, **options):
        if names != ["/dev/video77"]:
            return opened(names, *arguments, **options)
        tries.append(names)
        if len(tries) < 3:
            raise CameraError("It is unplugged.")
        return Source(lambda: iter(PAIRS["rear"]), 10, None, mono=True)

    monkeypatch.setattr(rig_file, "open_source", flaky)
    monkeypatch.setattr(rig_file, "_RETRY_S", 0.01)
    listed.write_text(RIG.replace("rear/left", "/dev/video77"))
    rig, sources = open_rig(listed, bitrate="1M", backend=int8)
    transmit(rig, sources, listed.with_suffix(".sem"), frames=3)
    assert [own["frames"] for own in rig.report()["cameras"].values()] == [3, 3]


def test_a_file_beside_a_camera_keeps_its_pace_and_its_frames_in_a_recording(tmp_path, int8):
    rig, started_s = Rig(bitrate="200k", coding="predicted", backend=int8), time.monotonic()
    for name in ("file", "camera"):
        rig.add(name, mono=True, detector="none")
    transmit(rig, {"file": PAIRS["front"], "camera": iter(())}, tmp_path / "a.sem")
    assert rig.report()["cameras"]["file"]["frames"] == 12
    assert time.monotonic() - started_s >= 1.1


def test_a_camera_that_breaks_stops_no_other(tmp_path, int8):
    broken = threading.Event()

    def front():
        assert broken.wait(60)
        yield from PAIRS["front"][:3]

    def rear():
        yield PAIRS["rear"][0]
        broken.set()
        raise SemlinkError("The cable has come off.")

    rig, frames = Rig(bitrate="1M", backend=int8), []
    for name in PAIRS:
        rig.add(name, detector="none")
    with pytest.raises(SemlinkError, match="cable"):
        transmit(rig, {"front": front(), "rear": rear()}, tmp_path / "a.sem")
    receive(Receiver(backend=int8), tmp_path / "a.sem", on_frame=frames.append)
    assert Counter(frame.camera for frame in frames) == {"front": 3, "rear": 1}


def test_a_program_pushes_frames_steers_and_talks_without_waiting(tmp_path, int8):
    (key := tmp_path / "key").write_text(bytes(range(32)).hex())
    view, box, frames = stereo_pair(128, 96).left, Box(8, 8, 40, 40, "mine"), []
    receiver = Receiver(
        steer=lambda left, right, calibration: [Object3D("crate", 0.9, (60, 20, 100, 70))], backend=int8
    )
    transmitter = Transmitter(bitrate="300k", mono=True, detector="none", backend=int8)
    with (
        Listener(receiver, "udp://127.0.0.1:0", key_file=key) as listener,
        Sender(transmitter, listener.address, key_file=key) as sender,
    ):

        def push_until(condition):
            def pushed():
                sender.push(view, boxes=[box], time_s=len(frames) / 10)
                frames.extend(listener.frames(0.2))
                return frames and condition()

            wait_until(pushed)

        change, still = listener.change({"bitrate": "200k"}), listener.still()
        listener.send("drive", b"left")
        sender.send("battery", b"87", reliable=True)
        push_until(lambda: change.done() and still.done() and len(frames[-1].boxes[0]) == 2)
        assert (change.result()["bitrate"], sender.state()["bitrate"]) == (200e3, 200e3)
        assert still.result().picture.shape == view.shape
        assert ({each.label for each in frames[-1].boxes[0]}, frames[-1].objects) == ({"mine", "crate"}, None)
        assert [(each.name, each.data) for each in sender.take(30) + listener.take(30)] == [
            ("drive", b"left"),
            ("battery", b"87"),
        ]
        sender.change({"bitrate": "100k"})
        push_until(lambda: listener.state()["bitrate_limit"] == listener.state()["bitrate"] == 100e3)
        with pytest.raises(SemlinkError, match="semlink's own"):
            sender.send("semlink.state", b"")
        with pytest.raises(SemlinkError, match="uint8 RGB"):
            sender.push(view[..., 0])
    with pytest.raises(SemlinkError, match="closed"):
        sender.push(view)


def test_pushed_frames_all_reach_a_recording(tmp_path, int8):
    with Sender(Transmitter(bitrate="300k", detector="none", backend=int8), tmp_path / "a.sem") as sender:
        for number in range(40):
            sender.push(PAIRS["rear"][0].left, PAIRS["rear"][0].right, time_ns=10**18 + 10**8 * number)
    with Listener(Receiver(backend=int8), tmp_path / "a.sem") as listener:
        frames = [frame for some in iter(lambda: listener.frames(60), []) for frame in some]
    assert [(frame.number, frame.time_ns) for frame in frames] == [(n, 10**18 + 10**8 * n) for n in range(40)]

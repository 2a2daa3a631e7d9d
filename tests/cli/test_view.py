import io
import os
from collections import defaultdict

import numpy as np
import PIL.Image
import pytest
from semlink.runtime import Box, Calibration, Object3D, ReceivedFrame, Receiver, SemlinkError, Transmitter
from semlink.runtime.support.psnr import psnr_db
from support import pushed, semlink_here, stereo_pairs

CALIBRATION = Calibration(*([[100, 0, 80, shift], [0, 100, 48, 0], [0, 0, 1, 0]] for shift in (0, -50)))
CAR = Object3D("Car", 0.9, (10, 10, 60, 50), None, (1, 0.5, 12), (1.5, 1.6, 4), 0.7)


@pytest.fixture(autouse=True)
def _headless_and_without_analytics(monkeypatch):
    monkeypatch.setenv("CI", "1")
    monkeypatch.setenv("RERUN_STRICT", "1")
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "FORCE_RERUN_ANALYTICS"):
        monkeypatch.delenv(name, raising=False)
    pytest.importorskip("rerun")


def read_back(path, camera=""):
    """For each entity and component, its values in order of time, and those times."""
    from rerun.chunk import RrdReader

    found = defaultdict(list)
    for chunk in RrdReader(path).stream():
        for row in chunk.to_record_batch().drop_columns("log_time").to_pylist() if not chunk.is_static else ():
            for column, value in row.items():
                if ":" in column and value is not None:
                    found[chunk.entity_path, column.split(":")[1]].append((row["time"].total_seconds(), value))
    rows = {name: sorted(values, key=lambda each: each[0]) for name, values in found.items()}
    return {name: [value for _, value in own] for name, own in rows.items()}, [
        time_s for time_s, _ in rows[f"{camera}/left/picture", "blob"]
    ]


def test_a_saved_view_holds_what_was_received(tmp_path, int8, monkeypatch):
    from semlink.runtime.outputs.viewer import Viewer, open_stream

    monkeypatch.delenv("CI")
    answers = iter([[], [CAR], [], [], []])
    receiver, frames, sizes = Receiver(objects=lambda *_: next(answers), backend=int8), [], []
    with open_stream(tmp_path / "a.rrd") as stream:
        assert os.environ["CI"]
        receiver.rebuilder.keeps_flow = True
        viewer = Viewer(stream)
        for pairs in (stereo_pairs(5), stereo_pairs(1)):
            transmitter = Transmitter(ratio=6, expected_loss=0, backend=int8)
            for number, pair in enumerate(pairs):
                boxes = [Box(8, 16, 40, 48)], []
                packets = transmitter.encode(pair.left, pair.right, boxes=boxes, calibration=CALIBRATION)
                sizes.append(sum(map(len, packets)))
                frames += pushed(receiver, {2: [], 3: packets[:-1]}.get(number, packets)) + receiver.flush()
        # All are rebuilt before any is shown, as when the receiver runs ahead.
        for frame in frames:
            viewer.show(frame)
    values, times_s = read_back(tmp_path / "a.rrd")

    def series(path):
        return [value for (value,) in values[path, "scalars"]]

    assert times_s == pytest.approx([0, 0.1, 0.3, 0.4, 0.5])
    for name in ("left", "right"):
        shown = PIL.Image.open(io.BytesIO(bytes(values[f"/{name}/picture", "blob"][0][0])))
        assert psnr_db(np.asarray(shown), getattr(frames[0], name)) > 35
    assert (values["/left/key_areas", "centers"][0], values["/right/key_areas", "centers"][0]) == ([[24, 32]], [])
    assert series("/bitrate/received")[0] == pytest.approx(8e-6 * sizes[1] / 0.1)
    assert series("/loss/frames") == [0, 0, 1, 0, 0]
    assert series("/loss/concealed") == [0, 0, 100 * frames[2].lost_fraction, 0, 0]
    assert [share > 0 for share in series("/loss/packets")] == [False, False, True, False, False]
    assert min(series("/latency/rebuilding")) > 0
    flow_px = np.frombuffer(bytes(values["/flow", "buffer"][0][0]), np.float32)
    assert len(flow_px) == 20 * 12
    assert np.median(flow_px) > 5
    assert values["/space/objects", "centers"] == [[], [[1, 0.5, 12]], [], [], []]
    # Rerun's box, turned by its quaternion, has the object's own corners.
    ((_, sine, _, cosine),), (half,) = (values["/space/objects", name][1] for name in ("quaternions", "half_sizes"))
    ahead = np.array([cosine**2 - sine**2, 0, -2 * sine * cosine]) * half[0]
    assert ahead + CAR.centre_m == pytest.approx(CAR.corners_m()[[0, 1, 4, 5]].mean(0), abs=1e-5)


def test_a_rigs_cameras_are_shown_apart(tmp_path):
    from semlink.runtime.outputs.viewer import Viewer, open_stream

    (pair,) = stereo_pairs(1)
    with open_stream(tmp_path / "a.rrd") as stream:
        viewer = Viewer(stream)
        for number, camera in enumerate(("front", "rear", "front", "rear", "front")):
            viewer.show(ReceivedFrame(pair.left, pair.left, number, 1.7e9 + number / 4, ((), ()), 0, camera=camera))
    assert read_back(tmp_path / "a.rrd", "/front")[1] == [0, 0.5, 1]
    assert read_back(tmp_path / "a.rrd", "/rear")[1] == [0, 0.5]


@pytest.mark.parametrize(("out", "saved"), [("out", "out/view.rrd"), ("out.mkv", "out.rrd")])
def test_with_no_display_the_view_is_saved_beside_the_output(tmp_path, recording, out, saved):
    assert semlink_here("receive", recording, "--out", tmp_path / out, "--view")["frames"] == 4
    assert len(read_back(tmp_path / saved)[1]) == 4


def test_the_demo_shows_its_latency(tmp_path, source):
    semlink_here("demo", source, "--out", tmp_path / "demo", "--view")
    values, times_s = read_back(tmp_path / "demo" / "demo.rrd")
    assert len(times_s) == 4
    assert all(latency_ms > 0 for (latency_ms,) in values["/latency/capture_to_output", "scalars"])


def test_a_radio_has_a_view_too(tmp_path, source):
    semlink_here("transmit", source, "--to", tmp_path / "a.sigmf", "--frames", 2)
    semlink_here("receive", tmp_path / "a.sigmf", "--view-file", tmp_path / "a.rrd")
    assert len(read_back(tmp_path / "a.rrd")[1]) == 2


def test_a_view_that_cannot_be_had_is_refused_and_spoils_nothing(tmp_path, recording):
    with pytest.raises(SemlinkError, match="no display"):
        semlink_here("receive", recording, "--view")
    with pytest.raises(SemlinkError, match=r"ends in \.rrd"):
        semlink_here("receive", recording, "--view-file", recording)
    (tmp_path / "a.rrd").write_text("earlier")
    with pytest.raises(SemlinkError, match="add --overwrite"):
        semlink_here("receive", recording, "--view-file", tmp_path / "a.rrd")
    assert [path.read_text() for path in tmp_path.glob("*.rrd")] == ["earlier"]

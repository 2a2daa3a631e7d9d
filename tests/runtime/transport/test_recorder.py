"""Recordings of a live link, on the simulated clock."""

import numpy as np
import pytest
from full_disk import disk_with_room
from real_link import RealLink
from semlink.common.output_rule import OutputRule
from semlink.runtime import Receiver, Transmitter, receive
from semlink.runtime.transport import recording
from semlink.runtime.transport.recording import Recorder, RecordingReader
from semlink.runtime.wire.packets import Slices, parse_packet
from support import stereo_pair


@pytest.fixture(autouse=True)
def _no_wait(monkeypatch):
    monkeypatch.setattr(recording, "RETRY_S", 0)


def record(link, recorder, duration_s):
    """Return the frames that came."""
    frames = []

    def deliver(delivery):
        frames.append(delivery.frame)
        recorder.write(delivery.frame)
        recorder.state_needs("", link.assembler)

    link.run(duration_s, deliver)
    return frames


def stored(path):
    """Each frame's number, and whether it is a refresh."""
    with RecordingReader(path) as reader:
        packets = map(parse_packet, reader.packets())
        return {each.header.number: each.body.is_refresh for each in packets if isinstance(each.body, Slices)}


@pytest.mark.parametrize("full_from_s", [0, 2])
def test_a_full_disk_costs_counted_frames_and_the_recording_goes_on_from_a_refresh(tmp_path, full_from_s):
    link, path = RealLink(delay_s=0.02, bitrate=2e5), tmp_path / "a.sem"
    with Recorder(path, rule=OutputRule(live=True)) as recorder:
        frames = record(link, recorder, full_from_s)
        with disk_with_room(path.stat().st_size + 100 if full_from_s else 0):
            frames += (missed := record(link, recorder, 2))
        assert recorder.is_failing
        assert sum(frame.is_predicted_refresh for frame in missed) <= 1, "a full disk must not flood the link"
        frames += record(link, recorder, 2)
    kept = stored(path)
    assert all(is_refresh or number - 1 in kept for number, is_refresh in kept.items())
    assert recorder.unwritten_frames == len(frames) - len(kept) <= len(missed) + 4


def test_a_recording_that_joins_late_begins_with_a_refresh(tmp_path):
    link = RealLink(delay_s=0.02, bitrate=2e5, one_way=True)
    link.play(0.5)
    with Recorder(tmp_path / "a.sem", rule=OutputRule(live=True)) as recorder:
        record(link, recorder, 3)
    assert next(iter(stored(tmp_path / "a.sem").values()))
    assert recorder.unwritten_frames == 0


@pytest.mark.parametrize("fps", [1, 10])
def test_a_recording_of_a_clean_two_way_link_has_a_refresh_in_every_10_s_and_few_more(tmp_path, fps):
    link = RealLink(delay_s=0.02, bitrate=2e5, fps=fps)
    with Recorder(tmp_path / "a.sem", rule=OutputRule(live=True)) as recorder:
        record(link, recorder, 32)
    gaps_s = np.diff([number for number, is_refresh in stored(tmp_path / "a.sem").items() if is_refresh]) / fps
    assert len(gaps_s) >= 3
    assert 7 <= min(gaps_s[1:]) <= max(gaps_s) <= 10


def test_a_live_camera_into_a_recording_outlasts_a_full_disk_too(tmp_path, int8):
    transmitter, path = Transmitter(bitrate="200k", coding="predicted", backend=int8), tmp_path / "a.sem"
    pair = stereo_pair()
    with Recorder(path, rule=OutputRule(live=True)) as outlet:

        def send(count):
            for _ in range(count):
                transmitter.budget.follow(outlet.allowance())
                outlet.send(transmitter.encode(pair.left, pair.right))

        send(2)
        with disk_with_room(0):
            send(2)
        send(4)
        # One frame finds the room, and the next is a refresh.
        assert outlet.report()["unwritten_frames"] == 3
    frames = []
    receive(Receiver(backend=int8), path, on_frame=frames.append)
    assert [(frame.number, frame.lost_fraction) for frame in frames] == [(0, 0), (1, 0), (5, 0), (6, 0), (7, 0)]

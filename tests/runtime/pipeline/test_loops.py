import threading

import numpy as np
import pytest
from semlink.runtime import Receiver, SemlinkError, Sender, StereoPair, Transmitter, receive, transmit
from semlink.runtime.codec.protocol import WHOLE
from semlink.runtime.pipeline import transmit_loop
from semlink.runtime.pipeline.receive_loop import HURRY_FRAMES, MAX_BACKLOG_FRAMES, TimeShares, finished
from semlink.runtime.stream.reception import Reception
from semlink.runtime.wire.assembly import PacketCounts
from support import stereo_pairs


def replayed(backend, path):
    frames = []
    receive(Receiver(backend=backend), path, on_frame=frames.append)
    return frames


def test_a_generator_may_fill_the_same_arrays_again(int8, tmp_path):
    def camera():
        left, right = np.empty((2, 64, 64, 3), np.uint8)
        for level in range(0, 200, 20):
            left[:], right[:] = level, level + 10
            yield StereoPair(left, right)

    transmit(Transmitter(ratio=5, backend=int8), camera(), tmp_path / "a.sem")
    levels = [(frame.left.mean(), frame.right.mean()) for frame in replayed(int8, tmp_path / "a.sem")]
    np.testing.assert_allclose(levels, [(level, level + 10) for level in range(0, 200, 20)], atol=1.5)


def test_a_pair_may_be_a_tuple_and_a_bitrate_text(int8, tmp_path):
    transmitter = Transmitter(bitrate="0.8M", backend=int8)
    transmit(transmitter, [(pair.left, pair.right) for pair in stereo_pairs(2)], tmp_path / "a.sem")
    assert transmitter.report()["bytes"] == pytest.approx(19_000, abs=1000)
    with pytest.raises(SemlinkError, match="StereoPair"):
        transmit(transmitter, [stereo_pairs(1)[0].left], tmp_path / "b.sem")


def test_the_budget_follows_the_frames_own_times_and_not_a_stated_rate(int8):
    transmitter = Transmitter(bitrate=8e5, fps=60, coding="independent", backend=int8)
    sent = [transmitter.encode(pair.left, pair.right, time_s=pair.time_s) for pair in stereo_pairs(3)]
    assert sum(map(len, sent[-1])) == pytest.approx(9500, abs=500)


def test_a_cameras_recording_outlives_a_refused_frame_and_a_second_run(int8, tmp_path):
    def camera():
        yield from (pairs := stereo_pairs(3))
        yield StereoPair(pairs[0].left, pairs[0].right, float("nan"))

    for _ in range(2):
        with pytest.raises(SemlinkError, match=r"time_s.*can be read from .*camera"):
            transmit(Transmitter(backend=int8), camera(), tmp_path / "camera.sem")
    assert [len(replayed(int8, path)) for path in tmp_path.glob("camera*.sem")] == [3, 3]


def test_one_receiver_reads_a_file_twice(int8, recording):
    receiver, frames = Receiver(backend=int8), []
    for _ in range(2):
        receive(receiver, recording, on_frame=frames.append)
    np.testing.assert_array_equal([frame.left for frame in frames[:4]], [frame.left for frame in frames[4:]])


def test_a_gap_in_a_stream_with_sound_swells_no_frame():
    transmitter, (pair,) = Transmitter(ratio=10, sound=True, prompt="rain"), stereo_pairs(1)
    times_s = [0, 0.1, 0.2, 90.2, 90.3]
    sizes = [sum(map(len, transmitter.encode(pair.left, pair.right, time_s=time_s))) for time_s in times_s]
    assert max(sizes) <= 2 * pair.left.size / 10


def paced(monkeypatch, times_s, *, coding_s=0.0, reading_s=0.0, may_skip=True):
    """Each pair's own time and the clock's, as it leaves."""

    class Clock:
        now_s = 0.0

        def wait(self, wait_s):
            self.now_s += max(0, wait_s)

    def source():
        for time_s in times_s:
            clock.wait(reading_s)
            yield None, time_s

    clock, left = Clock(), []
    monkeypatch.setattr(transmit_loop, "steady_time_s", lambda: clock.now_s)
    for _, time_s in transmit_loop.Pacer(10, lambda origin_s: None, may_skip=may_skip).paced(source(), clock):
        left.append((time_s, clock.now_s))
        clock.wait(coding_s)
    return np.transpose(left)


@pytest.mark.parametrize("jump_s", [3600, -3600])
def test_a_jump_in_a_sources_times_is_not_waited_out(monkeypatch, jump_s):
    _, clock_s = paced(monkeypatch, [0, 0.1, jump_s, jump_s + 0.1])
    np.testing.assert_allclose(clock_s, [0, 0.1, 0.2, 0.3], atol=1e-6)


def test_a_slow_coder_skips_pairs_and_its_delay_stays_short(monkeypatch):
    own_s, clock_s = paced(monkeypatch, np.arange(300) / 10, coding_s=0.25)
    assert len(own_s) == pytest.approx(120, abs=4)
    assert (clock_s - own_s)[10:-1].max() <= 0.1 + 1e-6


def test_a_slow_source_loses_no_pair(monkeypatch):
    assert len(paced(monkeypatch, np.arange(50) / 10, reading_s=0.3)[0]) == 50


def test_a_receiver_that_is_behind_hurries_before_it_drops():
    def run(count):
        tally, drained = Reception(PacketCounts()), threading.Event()

        def decoded():
            for number in range(count):
                yield lambda allowed, number=number: (number, allowed.is_hurried)
            drained.set()

        with finished(decoded(), tally) as frames:
            assert drained.wait(60)
            return list(frames), (tally.hurried_frames, tally.dropped_frames)

    assert run(HURRY_FRAMES)[1] == (0, 0)
    assert run(MAX_BACKLOG_FRAMES)[1] == (MAX_BACKLOG_FRAMES - 1, 0)
    frames, (_, dropped) = run(MAX_BACKLOG_FRAMES + 2)
    assert (frames[0], frames[-1], dropped) == ((2, True), (MAX_BACKLOG_FRAMES + 1, False), 2)


def test_streams_share_the_time_equally_whatever_their_rates():
    shares, spent_s = TimeShares(), {"fast": 0.0, "slow": 0.0}
    for tick in range(120):
        for name in ("fast", "slow")[: 1 + (tick % 3 == 0)]:
            spent_s[name] += shares.frame_s(name, tick / 30) * (tick >= 30)
    assert list(spent_s.values()) == pytest.approx([0.75, 0.75])
    assert [shares.frame_s("fast", tick / 30) for tick in range(120, 200)][-1] == pytest.approx(1 / 60)


@pytest.mark.parametrize(("finish_ms", "is_whole"), [(None, True), (np.inf, True), (8, False)])
def test_only_a_live_frame_has_a_deadline(finish_ms, is_whole):
    with finished([lambda allowed: allowed], finish_ms and Reception(PacketCounts(), finish_ms)) as frames:
        (allowed,) = frames
    assert (allowed == WHOLE) == is_whole
    assert is_whole or allowed.rest_s <= min(0.008, allowed.key_s)


def test_a_slow_coder_sends_a_file_more_slowly_and_whole(monkeypatch):
    own_s, clock_s = paced(monkeypatch, np.arange(50) / 10, coding_s=0.25, may_skip=False)
    np.testing.assert_allclose([own_s, clock_s], np.outer([0.1, 0.25], np.arange(50)), atol=1e-6)


def test_a_sender_takes_the_keywords_of_transmit_and_refuses_a_bad_link_at_once(int8, tmp_path):
    transmitter, sizes, (pair,) = Transmitter(detector="none", backend=int8), [], stereo_pairs(1)
    with Sender(transmitter, tmp_path / "a.sem", on_frame=sizes.append) as sender:
        sender.push(pair.left, pair.right)
    assert 0 < sum(sizes) < (tmp_path / "a.sem").stat().st_size
    with pytest.raises(SemlinkError, match="Cannot read the key"):
        Sender(transmitter, tmp_path / "b.sem", key_file=tmp_path / "none.key")

import itertools
import math

import numpy as np
import pytest
from filler import patch_packets
from semlink.runtime import SemlinkError
from semlink.runtime.transport.impairment import Channel, Impairments, Loss, Trace
from semlink.runtime.transport.recording import RecordingWriter
from semlink.runtime.transport.relay import relay_recording


def losses(loss, count=20_000):
    return [loss.is_lost() for _ in range(count)]


def burst_lengths(lost):
    return [len(list(run)) for is_lost, run in itertools.groupby(lost) if is_lost][:-1]


def numbers(datagrams):
    return [int(datagram) for datagram in datagrams]


@pytest.mark.parametrize("share", [0.1, 0.3])
@pytest.mark.parametrize(("burst", "varied"), [(1, False), (4, False), (4, True)])
def test_the_share_and_the_bursts_are_as_asked(share, burst, varied):
    lost = losses(Loss(share, burst, varied=varied))
    lengths = burst_lengths(lost)
    assert np.mean(lost) == pytest.approx(share, rel=0.12)
    assert np.mean(lengths) == pytest.approx(burst if burst > 1 else 1 / (1 - share), rel=0.1)
    assert (set(lengths) == {4}) == (burst == 4 and not varied)


def test_a_seed_repeats_and_another_differs():
    assert losses(Loss(0.1, seed=1), 200) == losses(Loss(0.1, seed=1), 200) != losses(Loss(0.1, seed=2), 200)


def test_reordering_and_duplicates_lose_nothing():
    channel = Channel(Impairments(reorder=0.1, duplicate=0.1))
    for number in range(500):
        channel.push(b"%d" % number, number / 1000)
    arrived = numbers(channel.arrived(math.inf))
    assert set(arrived) == set(range(500))
    assert arrived != sorted(arrived)
    assert len(arrived) == 500 + channel.counts.duplicated > 530


def test_jitter_keeps_the_order_within_its_bounds():
    channel = Channel(Impairments(delay_s=0.05, jitter_s=0.02))
    for number in range(100):
        channel.push(b"%d" % number, 0)
    assert not channel.arrived(0.05)
    assert numbers(channel.arrived(0.07)) == list(range(100))


def test_the_queue_drains_at_the_capacity_and_overflows():
    channel = Channel(Impairments(capacity_bps=80_000, queue_s=0.45))
    for _ in range(10):
        channel.push(bytes(1000), 0)
    assert channel.deadline_s == pytest.approx(0.1)
    assert [len(channel.arrived(now_s)) for now_s in (0.25, 10)] == [2, 3]
    assert channel.counts.overflowed == 5


def test_capacities_count_from_the_first_datagram():
    channel, delays_s = Channel(Impairments(capacities=[(0, 80_000), (2, 40_000)])), []
    for now_s in (100, 101, 102):
        channel.push(bytes(1000), now_s)
        delays_s.append(channel.deadline_s - now_s)
        channel.arrived(math.inf)
    assert delays_s == pytest.approx([0.1, 0.1, 0.2])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"loss": 10}, "share from 0 to 1"),
        ({"loss": math.nan}, "share from 0 to 1"),
        ({"loss": 0.9, "burst": 4}, "at most 0.80"),
        ({"burst": 0}, "1 packet or more"),
        ({"reorder": -1}, "to reorder"),
        ({"delay_s": -1}, "A delay"),
        ({"capacity_bps": 0}, "capacity"),
    ],
)
def test_impossible_settings_are_refused(settings, message):
    with pytest.raises(SemlinkError, match=message):
        Channel(Impairments(**settings))


def test_a_trace_lets_bytes_pass_at_its_times_wastes_unused_chances_and_repeats(tmp_path):
    (tmp_path / "trace").write_bytes(b"\xef\xbb\xbf10\r\n10\r\n\r\n 50\r\n900\r\n")
    channel, arrivals_s = Channel(Impairments(trace=Trace.read(tmp_path / "trace"))), []
    for now_s, count in ((5.0, 8), (5.8, 1), (5.92, 1)):
        for _ in range(count):
            channel.push(bytes(722), now_s)
    while (now_s := channel.deadline_s) < 99:
        arrivals_s += [round(now_s - 5, 3)] * len(channel.arrived(now_s))
    assert (arrivals_s, channel.counts.overflowed) == ([0.01] * 4 + [0.05] * 2 + [0.9, 0.95], 2)


@pytest.mark.parametrize("text", ["", "0\n0", "5\n4", "1.5", "-1", "time,bytes\n1,1500", "\0\xff", "9" * 5000])
def test_a_file_that_is_no_trace_is_refused_with_the_right_form(tmp_path, text):
    (tmp_path / "trace").write_text(text)
    with pytest.raises(SemlinkError, match="whole millisecond"):
        Trace.read(tmp_path / "trace")


def test_a_rigs_recording_passes_at_its_own_pace_whatever_its_cameras_clocks(tmp_path):
    with RecordingWriter(tmp_path / "rig.sem") as writer:
        for number in range(50):
            for stream, start_s in enumerate((0, 1.7e9)):
                writer.send(patch_packets(number, 1000, stream, start_s + number / 10))
    for capacity_bps, overflowed in ((2e5, 0), (8e4, pytest.approx(45, abs=6))):
        counts = relay_recording(tmp_path / "rig.sem", tmp_path / "out.sem", Impairments(capacity_bps=capacity_bps))
        assert counts.overflowed == overflowed

import math
import secrets
from copy import copy

import numpy as np
import pytest
from filler import WEIGHTS, patch_packets
from hypothesis import given
from hypothesis import strategies as st
from real_link import RealLink
from semlink.runtime.transport.impairment import Channel, Impairments
from semlink.runtime.transport.seen_runs import SeenRuns
from semlink.runtime.wire.feedback.control import Answer, Probe, Report, Request, Wants, control_bytes, parse_control
from semlink.runtime.wire.inbound import MAX_HELD_PACKETS, MAX_PEERS, REPORT_SHARE, Inbound
from semlink.runtime.wire.outbound import Outbound
from semlink.runtime.wire.packets import End, FrameHeader, frame_packets

KEY = bytes(range(32))


def rate_bps(link, frames):
    """On the wire, while those frames were sent."""
    start_s, end_s = frames[0].captured_s, frames[-1].captured_s + 1 / link.fps
    return 8 * sum(len(datagram) for time_s, datagram in link.sent if start_s <= time_s < end_s) / (end_s - start_s)


def allowed_bps(link):
    allowance = link.outbound.allowance(link.far_s(link.now_s))
    return min(allowance.rate_bps, allowance.draining_bps)


def leaving(outbound, packet, now_s=0.0):
    outbound.queue([packet], now_s)
    return outbound.datagrams(now_s)[0]


def test_the_layouts_are_the_documented_ones():
    report = Report(b"receiver", 1, 2, 3.0, True, ((b"mark", 2.999),))
    answer = Answer(b"receiver", 1, 3.0, -1e-6, 0.0, 1e-6)
    start = b"receiver".hex() + "01000000"
    assert control_bytes(report)[:-4] == bytes.fromhex(
        f"5343 01 02 {start} 02000000 c0c62d0000000000 6d61726b e8030000"
    )
    assert control_bytes(answer)[:-4] == bytes.fromhex(
        f"5343 01 03 {start} c0c62d0000000000 ffffffffffffffff 0000000000000000 0100000000000000"
    )
    request, probe = Request(b"receiver", 1, 3.0, b"mark", Wants(7, True, ((1, 2, 3),))), Probe(1, 9)
    assert control_bytes(request)[:-4] == bytes.fromhex(
        f"5343 01 04 {start} c0c62d0000000000 6d61726b 07000000 01 01 0200 0300"
    )
    assert control_bytes(probe)[:-4] == bytes.fromhex("5343 01 05 0000000000000000 01000000 09000000") + bytes(136)
    messages = [report, answer, request, probe]
    assert [parse_control(control_bytes(message)) for message in messages] == messages


@pytest.mark.parametrize(
    "path",
    [
        {},
        {"fps": 30, "key": KEY},
        {"loss": 0.1, "burst": 4},
        {"delay_s": 0.15, "queue_s": 5},
        {"jitter_s": 0.02, "reorder": 0.1, "duplicate": 0.05},
    ],
)
def test_when_capacity_halves_delay_is_normal_within_two_seconds_and_the_rate_comes_back(path):
    link = RealLink(bitrate=2e6, capacity_bps=2.2e6, clock={"ahead_s": -500}, **{"delay_s": 0.02, **path})

    def longest_s(frames):
        """Loss delays a frame's end, and one in ten frames' start, with no queue on the path."""
        if "loss" in path:
            return np.percentile([each.frame.first_s - each.captured_s for each in frames], 90)
        return max(each.delay_s for each in frames)

    normal_s = longest_s(link.play(3)[-10:])
    link.forward.capacity_bps = 1.1e6
    frames = link.play(5)
    settled = [frame for frame in frames if frame.captured_s >= 3 + 2]
    assert longest_s(frames[:10]) > normal_s + 0.05 > longest_s(settled)
    assert 0.8e6 < rate_bps(link, settled) < 1.15e6
    link.forward.capacity_bps = 2.2e6
    link.play(3)
    assert allowed_bps(link) > 1.8e6


def test_a_queue_too_short_to_stand_lowers_the_rate_too():
    link = RealLink(bitrate=4e6, capacity_bps=2e6, queue_s=0.02)
    link.play(2)
    before, after = copy(link.forward.counts), link.forward.counts
    assert len(link.play(1)) == 10
    # At the full bitrate, half would overflow. A real frame now and then passes its size by more than the queue holds.
    assert after.overflowed - before.overflowed < 0.02 * (after.packets - before.packets)


@pytest.mark.parametrize("loss", [0, 0.1, 0.3])
def test_loss_in_both_directions_is_measured_and_not_taken_for_congestion(loss):
    link, estimates = RealLink(bitrate=2e6, loss=loss, duplicate=0.1, reorder=0.1, delay_s=0.02), []
    for _ in range(8):
        link.play(1)
        estimates.append(link.outbound.path.loss)
    assert np.mean(estimates[2:]) == pytest.approx(loss, rel=0.3)
    assert link.outbound.allowance(link.now_s).rate_bps > 2e6


def test_a_longer_route_is_not_taken_for_congestion():
    link = RealLink(bitrate=2e6, delay_s=0.01)
    link.play(2)
    link.forward = Channel(Impairments(delay_s=0.3))
    link.play(2)
    link.play(1)
    assert allowed_bps(link) > 2e6
    link.play(0.5)
    assert sum(3.65 < frame.captured_s < 4.65 for frame in link.clean) == 10


@pytest.mark.parametrize("key", [None, KEY])
def test_a_one_way_link_carries_the_whole_budget_and_nothing_else(key):
    link = RealLink(bitrate=1e6, key=key, one_way=True)
    assert len(link.play(1)) == 10
    assert (link.outbound.answers, link.inbound.states) == (0, {})


@pytest.mark.parametrize("ahead_s", [-3600.0, 0.25, 1.8e9])
def test_a_skewed_and_drifting_clock_is_found_within_the_stated_uncertainty(ahead_s):
    link = RealLink(bitrate=2e5, clock={"ahead_s": ahead_s, "drift": 1e-4}, delay_s=0.01, jitter_s=0.01)
    link.back = Channel(Impairments(delay_s=0.04))
    link.play(20)
    offset = link.inbound.states[link.stream]
    assert abs(offset.ahead_s - (link.far_s(link.now_s) - link.now_s)) <= offset.uncertainty_s < 0.035
    # Capture times began at 0 on the receiver's clock.
    assert abs(offset.origin_s) <= offset.uncertainty_s


@given(st.lists(st.tuples(st.integers(0, 2), st.sampled_from([0, 60, 1100]), st.floats(0, 0.1))), st.booleans())
def test_a_receiver_is_no_amplifier(arrivals, is_sealed):
    key = KEY if is_sealed else None
    inbound, outbound, now_s, balance = Inbound(bytes(12), key), Outbound(bytes(12), key), 0.0, [0.0] * 3
    inbound.wants = lambda *_: Wants(0, True, ((0, 0, 1),) * 20)
    for number, (source, size_bytes, gap_s) in enumerate(arrivals):
        now_s += gap_s
        datagram = leaving(outbound, patch_packets(number, size_bytes + 1)[0], now_s)
        inbound.push(datagram, source, now_s)
        balance[source] += REPORT_SHARE * len(datagram)
        for report, address in inbound.reports(now_s) + inbound.requests(now_s):
            balance[address] -= len(report)
        assert min(balance) >= 0


def test_forged_and_plain_packets_get_no_report_and_leave_no_state():
    inbound, (packet,) = Inbound(bytes(12), KEY), patch_packets(0, 1000)
    forged = leaving(Outbound(bytes(12), bytes(32)), packet)
    assert [inbound.push(datagram, 0, 0) for datagram in (packet, forged, b"noise")] == [[], [], []]
    assert (inbound.refusals.unsealed, inbound.refusals.unopened, inbound.refusals.malformed) == (1, 1, 1)
    assert (inbound.reports(1), inbound.deadline_s) == ([], math.inf)


def test_many_sources_and_unanswered_packets_take_bounded_room():
    inbound, outbound = Inbound(bytes(12), KEY), Outbound(bytes(12), KEY)
    for source in range(MAX_HELD_PACKETS + 100):
        inbound.push(leaving(outbound, patch_packets(source, 1000)[0]), source, 0)
    assert (len(inbound.reports(1)), inbound.refusals.unanswered) == (MAX_PEERS, 100)


def test_a_sealed_transmitter_heeds_no_plain_replayed_or_reflected_report():
    link = RealLink(bitrate=2e5, key=KEY)
    link.play(0.5)
    plain = control_bytes(Report(bytes(8), link.stream, 0, 0, True, ()))
    assert [link.outbound.push(datagram, 9, 9) for datagram in (plain, link.returned[0], link.sent[0][1])] == [None] * 3
    assert link.outbound.rejected == 3


def recorded_run():
    link = RealLink(bitrate=2e5, key=KEY)
    link.play(1)
    return link, [datagram for _, datagram in link.sent]


def replayed(link, datagrams):
    return [packet for datagram in datagrams for packet in link.inbound.push(datagram, "transmitter", link.now_s)]


def test_a_replay_shows_nothing_to_the_receiver_that_saw_it():
    link, recorded = recorded_run()
    link.restart_transmitter()
    link.play(0.5)
    assert replayed(link, recorded) == []
    assert link.inbound.refusals.replayed == len(recorded)


def test_a_replay_shows_nothing_to_a_restarted_receiver_that_has_been_answered():
    link, recorded = recorded_run()
    link.restart_transmitter()
    link.restart_receiver()
    link.play(0.5)
    assert replayed(link, recorded) == []
    assert len(link.play(1.5)) == 15
    assert link.inbound.refusals.rejected == len(recorded)


def test_a_replay_shows_nothing_to_a_receiver_that_has_just_started():
    link, recorded = recorded_run()
    link.restart_transmitter()
    link.restart_receiver()
    assert replayed(link, recorded) == []
    assert len(link.play(0.5)) == 5


def test_a_one_way_receiver_refuses_after_a_restart_what_it_has_seen_and_takes_the_rest():
    transmitter = Outbound(secrets.token_bytes(12), KEY)
    packets = [packet for number in range(6) for packet in patch_packets(number, 500)]
    end = frame_packets(FrameHeader(1, WEIGHTS, 6, 0, 64, 64), [End()])
    datagrams = [leaving(transmitter, packet) for packet in packets + 3 * end]

    def shown(datagrams):
        inbound = Inbound(secrets.token_bytes(12), KEY, one_way=True, memory=SeenRuns())
        return [packet for datagram in datagrams for packet in inbound.push(datagram, "transmitter", 0)]

    assert shown(datagrams[:4]) == packets[:4]
    assert shown(datagrams[:7]) == packets[4:] + end
    assert shown(datagrams) == []

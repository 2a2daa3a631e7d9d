import math
import secrets

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from semlink.runtime.transport.impairment import Channel, Impairments
from semlink.runtime.transport.seen_runs import SeenRuns
from semlink.runtime.wire.feedback.congestion import FORGET_S
from semlink.runtime.wire.feedback.control import Answer, Report, control_bytes, parse_control
from semlink.runtime.wire.inbound import MAX_HELD_PACKETS, MAX_PEERS, REPORT_SHARE, Inbound
from semlink.runtime.wire.outbound import Outbound
from semlink.runtime.wire.packets import End, FrameHeader, frame_packets
from simulated_link import WEIGHTS, SimulatedLink, filler

KEY = bytes(range(32))
CUT = Impairments(loss=1)


def rate_bps(link, frames):
    return 8 * link.fps * np.mean([frame.size_bytes for frame in frames])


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
    assert [parse_control(control_bytes(message)) for message in (report, answer)] == [report, answer]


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
    link = SimulatedLink(budget_bps=2e6, capacity_bps=2.2e6, ahead_s=-500, **{"delay_s": 0.02, **path})
    normal_s = max(frame.delay_s for frame in link.run(3))
    link.forward.capacity_bps = 1.1e6
    frames = link.run(5)
    settled = [frame for frame in frames if frame.captured_s >= 3 + 2]
    assert max(frame.delay_s for frame in frames) > normal_s + 0.1
    assert max(frame.delay_s for frame in settled) < normal_s + 0.05
    assert 0.8e6 < rate_bps(link, settled) < 1.15e6
    link.forward.capacity_bps = 2.2e6
    assert rate_bps(link, link.run(3)[-5:]) > 1.8e6


def test_a_queue_too_short_to_stand_lowers_the_rate_too():
    link = SimulatedLink(budget_bps=4e6, capacity_bps=2e6, queue_s=0.02)
    assert all(frame.is_whole for frame in link.run(3)[-10:])


@pytest.mark.parametrize("loss", [0, 0.1, 0.3])
def test_loss_in_both_directions_is_measured_and_not_taken_for_congestion(loss):
    link, estimates = SimulatedLink(budget_bps=2e6, loss=loss, duplicate=0.1, reorder=0.1, delay_s=0.02), []
    for _ in range(8):
        frames = link.run(1)
        estimates.append(link.outbound.allowance().loss)
    assert np.mean(estimates[2:]) == pytest.approx(loss, rel=0.3)
    assert rate_bps(link, frames) > 1.95e6


def test_a_longer_route_is_not_taken_for_congestion():
    link = SimulatedLink(budget_bps=2e6, delay_s=0.01)
    link.run(2)
    link.forward = Channel(Impairments(delay_s=0.3))
    assert rate_bps(link, link.run(3)[-10:]) > 1.95e6


@pytest.mark.parametrize("key", [None, KEY])
def test_a_one_way_link_carries_the_whole_budget_and_nothing_else(key):
    link = SimulatedLink(budget_bps=1e6, key=key)
    link.back = Channel(CUT)
    link.start_receiver(one_way=True)
    frames = link.run(1)
    assert [frame.is_whole for frame in frames] == [True] * 10
    assert (link.outbound.answers, link.inbound.offsets) == (0, {})


def test_a_limit_is_forgotten_when_reports_stop():
    link = SimulatedLink(budget_bps=1e6, capacity_bps=5e5)
    link.run(2)
    link.back = Channel(CUT)
    link.run(FORGET_S - 1)
    assert link.outbound.allowance().rate_bps < 5e5
    link.run(1.5)
    assert link.outbound.allowance().rate_bps == math.inf


@pytest.mark.parametrize("ahead_s", [-3600.0, 0.25, 1.8e9])
def test_a_skewed_and_drifting_clock_is_found_within_the_stated_uncertainty(ahead_s):
    link = SimulatedLink(budget_bps=2e5, ahead_s=ahead_s, drift=1e-4, delay_s=0.01, jitter_s=0.01)
    link.back = Channel(Impairments(delay_s=0.04))
    link.run(20)
    offset = link.inbound.offsets[link.stream]
    assert abs(offset.ahead_s - (link.far_s(link.now_s) - link.now_s)) <= offset.uncertainty_s < 0.035
    # Capture times began at 0 on the receiver's clock.
    assert abs(offset.origin_s) <= offset.uncertainty_s


@given(st.lists(st.tuples(st.integers(0, 2), st.sampled_from([0, 60, 1100]), st.floats(0, 0.1))), st.booleans())
def test_a_receiver_is_no_amplifier(arrivals, is_sealed):
    key = KEY if is_sealed else None
    inbound, outbound, now_s, balance = Inbound(bytes(12), key), Outbound(bytes(12), key), 0.0, [0.0] * 3
    for number, (source, size_bytes, gap_s) in enumerate(arrivals):
        now_s += gap_s
        datagram = outbound.datagram(filler(number, size_bytes + 1)[0], now_s)
        inbound.push(datagram, source, now_s)
        balance[source] += REPORT_SHARE * len(datagram)
        for report, address in inbound.reports(now_s):
            balance[address] -= len(report)
        assert min(balance) >= 0


def test_forged_and_plain_packets_get_no_report_and_leave_no_state():
    inbound, (packet,) = Inbound(bytes(12), KEY), filler(0, 1000)
    forged = Outbound(bytes(12), bytes(32)).datagram(packet, 0)
    assert [inbound.push(datagram, 0, 0) for datagram in (packet, forged, b"noise")] == [[], [], []]
    assert (inbound.refusals.unsealed, inbound.refusals.unopened, inbound.refusals.malformed) == (1, 1, 1)
    assert (inbound.reports(1), inbound.deadline_s) == ([], math.inf)


def test_many_sources_and_unanswered_packets_take_bounded_room():
    inbound, outbound = Inbound(bytes(12), KEY), Outbound(bytes(12), KEY)
    for source in range(MAX_HELD_PACKETS + 100):
        inbound.push(outbound.datagram(filler(source, 1000)[0], 0), source, 0)
    assert (len(inbound.reports(1)), inbound.refusals.unanswered) == (MAX_PEERS, 100)


def test_a_sealed_transmitter_heeds_no_plain_replayed_or_reflected_report():
    link = SimulatedLink(budget_bps=2e5, key=KEY)
    link.run(0.5)
    plain = control_bytes(Report(bytes(8), link.stream, 0, 0, True, ()))
    assert [link.outbound.push(datagram, 9, 9) for datagram in (plain, link.returned[0], link.sent[0])] == [None] * 3
    assert link.outbound.rejected == 3


@pytest.mark.parametrize("key", [None, KEY])
@pytest.mark.parametrize("restart", [SimulatedLink.start_transmitter, SimulatedLink.start_receiver])
def test_after_either_end_restarts_whole_frames_return_at_once(key, restart):
    link = SimulatedLink(budget_bps=1e6, key=key, delay_s=0.05)
    link.run(1.075)
    restart(link)
    assert sum(frame.is_whole for frame in link.run(0.5)) >= 4
    assert link.stream in link.inbound.offsets


def recorded_run():
    link = SimulatedLink(budget_bps=2e5, key=KEY)
    link.run(1)
    return link, list(link.sent)


def replayed(link, datagrams):
    return [packet for datagram in datagrams for packet in link.inbound.push(datagram, "transmitter", link.now_s)]


def test_a_replay_shows_nothing_to_the_receiver_that_saw_it():
    link, recorded = recorded_run()
    link.start_transmitter()
    link.run(0.5)
    assert replayed(link, recorded) == []
    assert link.inbound.refusals.replayed == len(recorded)


def test_a_replay_shows_nothing_to_a_restarted_receiver_that_has_been_answered():
    link, recorded = recorded_run()
    link.start_transmitter()
    link.start_receiver()
    link.run(0.5)
    assert replayed(link, recorded) == []
    assert len(link.run(1.5)) == 15
    assert link.inbound.refusals.rejected == len(recorded)


def test_a_replay_shows_nothing_to_a_receiver_that_has_just_started():
    link, recorded = recorded_run()
    link.start_transmitter()
    link.start_receiver()
    assert replayed(link, recorded) == []
    assert len(link.run(0.5)) == 5


def test_a_one_way_receiver_refuses_after_a_restart_what_it_has_seen_and_takes_the_rest():
    transmitter = Outbound(secrets.token_bytes(12), KEY)
    packets = [packet for number in range(6) for packet in filler(number, 500)]
    end = frame_packets(FrameHeader(1, WEIGHTS, 6, 0, 64, 64), [End()])
    datagrams = [transmitter.datagram(packet, 0) for packet in packets + 3 * end]

    def shown(datagrams):
        inbound = Inbound(secrets.token_bytes(12), KEY, one_way=True, memory=SeenRuns())
        return [packet for datagram in datagrams for packet in inbound.push(datagram, "transmitter", 0)]

    assert shown(datagrams[:4]) == packets[:4]
    assert shown(datagrams[:7]) == packets[4:] + end
    assert shown(datagrams) == []

"""Repair, outages and restarts, on the simulated link."""

import numpy as np
import pytest
from filler import WEIGHTS, patch_packets, slices
from real_link import RealLink, fullest_second_bits, picture_bps
from semlink.bench.loss.simulation import SimulatedLink
from semlink.runtime.transport.impairment import Channel, Impairments, Trace
from semlink.runtime.wire.assembly import Assembler
from semlink.runtime.wire.feedback.control import Request, Wants, control_bytes, packet_mark, parse_control
from semlink.runtime.wire.inbound import Inbound
from semlink.runtime.wire.outbound import REFRESH_GAP_S
from semlink.runtime.wire.packets import MAX_FRAME_PACKETS, NO_WEIGHTS, PREDICTED, FrameHeader, checksum, frame_packets
from support import DATA

KEY = bytes(range(32))
CUT, OPEN = Impairments(loss=1), Impairments(delay_s=0.02)
LTE = DATA / "traces" / "ATT-LTE-driving-2016.up"


def sent_bytes(link, start_s):
    return sum(len(datagram) for time_s, datagram in link.sent if time_s >= start_s)


@pytest.mark.parametrize(
    ("path", "latest_s", "least_bps"),
    [
        ({"loss": 0.1}, 0.25, 7e5),
        ({"loss": 0.1, "burst": 4, "key": KEY}, 0.25, 6e5),
        ({"loss": 0.1, "fps": 30}, 0.25, 7e5),
        ({"loss": 0.3}, 0.45, 4.2e5),
        ({"loss": 0.1, "delay_s": 0.075}, 0.45, 5.5e5),
        ({"loss": 0.1, "one_way": True, "expected_loss": 0.1}, 0.35, 5.8e5),
    ],
)
def test_lost_packets_are_made_good_in_time_and_inside_the_bitrate(path, latest_s, least_bps):
    link = RealLink(**{"delay_s": 0.02, **path})
    link.play(2)
    frames = [frame for frame in link.play(16) if 2 <= frame.captured_s < 17]
    assert len(frames) >= 0.99 * 15 * link.fps
    assert np.percentile([frame.delay_s for frame in frames], 99) < latest_s
    assert picture_bps(link, frames) > least_bps
    assert fullest_second_bits(link) <= 1e6


def test_a_path_that_loses_nothing_carries_no_parity_and_no_resending():
    link = RealLink(delay_s=0.02, capacity_bps=1.3e6)
    link.play(1)
    link.sent.clear()
    assert len(link.play(3)) == 30
    assert {datagram[3] for _, datagram in link.sent if datagram.startswith(b"SL")} == {10}
    assert (link.outbound.resent_packets, link.outbound.refreshes) == (0, 0)


def test_bursts_are_measured():
    link = RealLink(delay_s=0.02, loss=0.1, burst=4, bitrate=3e6)
    link.play(8)
    assert link.outbound.path.burst == pytest.approx(4, abs=1)


def test_independent_frames_are_resent_too():
    link, frames = SimulatedLink(Impairments(loss=0.1, delay_s=0.02), 10), []
    link.start_transmitter(lambda number, _: patch_packets(number, 30_000, time_s=number / 10), 30)
    link.start_receiver(Assembler([WEIGHTS]))
    link.run(4, frames.append)
    assert [each.frame.is_whole for each in frames[1:]] == [True] * 29


def test_a_transmitter_of_stream_2_is_asked_for_nothing_and_not_waited_for():
    inbound, packet = Inbound(bytes(12)), patch_packets(0, 1000)[0]
    inbound.wants, older = lambda *_: Wants(0, True, ()), packet[:2] + b"\2" + packet[3:-4]
    inbound.push(older + checksum(older), "older", 0)
    inbound.push(packet, "newer", 0)
    assert [address for _, address in inbound.requests(1)] == ["newer"]


@pytest.mark.parametrize("key", [None, KEY])
def test_a_flood_of_requests_neither_passes_the_bitrate_nor_causes_a_storm_of_refreshes(key):
    link = RealLink(delay_s=0.02, key=key)
    link.play(0.5)
    token = bytes(8) if key else parse_control(link.returned[0]).token
    for _ in range(300):
        newest, mark = link.clean[-1].frame.header.number, packet_mark(link.sent[-1][1])
        wants = Wants(newest, True, tuple((frame, 0, MAX_FRAME_PACKETS) for frame in range(9)))
        link.outbound.push(control_bytes(Request(token, link.stream, 1e6, mark, wants)), link.now_s, link.now_s)
        link.play(0.01)
    assert fullest_second_bits(link) <= 1e6
    assert link.outbound.refreshes <= 3 / REFRESH_GAP_S
    assert (link.outbound.resent_packets == 0) == (link.outbound.rejected == 300) == bool(key)


def test_a_frame_that_the_decoder_refuses_brings_one_refresh():
    link = RealLink(delay_s=0.075)
    link.play(1)
    link.assembler.note_decoded(link.clean[-1].frame, wants_refresh=True)
    while not any(each.frame.is_predicted_refresh for each in link.play(0.1)) and link.now_s < 2:
        pass
    link.assembler.note_decoded(link.clean[-1].frame, wants_refresh=False)
    link.play(2)
    assert sum(each.frame.is_predicted_refresh for each in link.clean[1:]) == 1


@pytest.mark.parametrize("outage_s", [0.25, 1.0, 9.0])
@pytest.mark.parametrize("key", [None, KEY])
def test_an_outage_is_sent_little_and_ends_with_a_new_picture(outage_s, key):
    link = RealLink(delay_s=0.02, key=key)
    link.play(1.03)
    link.forward = Channel(CUT)
    link.play(outage_s)
    assert sent_bytes(link, 1.4) < 0.07 * 125_000 * outage_s
    link.forward, end_s = Channel(OPEN), link.now_s
    frames = link.play(2)
    assert next(frame for frame in frames if frame.captured_s >= end_s).shown_s < end_s + 0.5
    assert picture_bps(link, frames[-10:]) > 8e5


def test_a_refresh_that_an_outage_cut_short_is_not_shown_before_the_next():
    link, shown = SimulatedLink(Impairments(delay_s=0.02), 10), []

    def code(number, _):
        header = FrameHeader(1, NO_WEIGHTS, min(number, 11), number * 10**8, 64, 64, PREDICTED)
        packets = frame_packets(header, slices(4000, is_refresh=number in (0, 10, 25)))
        return packets[:1] if number == 10 else [] if 10 < number < 25 else packets

    link.start_transmitter(code, 26)
    link.start_receiver(Assembler([NO_WEIGHTS]))
    link.run(3.5, shown.append)
    assert [each.frame.header.number for each in shown] == [*range(10), 11]


def test_several_streams_share_one_ceiling_and_each_is_repaired_and_refreshed_alone():
    link, frames, needs = SimulatedLink(Impairments(loss=0.1, delay_s=0.02), 10, bitrate=1e6), [], set()
    link.sent = []
    link.on_sent = lambda datagram: link.sent.append((link.now_s, datagram))

    def code(number, allowance):
        needs.update(allowance.refresh_ids)
        for stream, camera in enumerate(("front", "rear"), 1):
            header = FrameHeader(stream, NO_WEIGHTS, number, number * 10**8, 64, 64, PREDICTED, camera)
            link.outbound.queue(frame_packets(header, slices(5000, number < 2, seed=number)), link.now_s)
        return []

    link.start_transmitter(code, 40)
    link.start_receiver(Assembler([NO_WEIGHTS]))
    link.run(3, frames.append)
    assert needs == set()
    link.assembler.ask_for_refresh("rear")
    link.run(2, frames.append)
    assert needs == {2}
    assert sum(each.frame.is_whole for each in frames) >= 78
    assert fullest_second_bits(link) <= 1e6
    assert link.inbound.states[1].round_trip_s == pytest.approx(0.04, abs=0.002)
    assert link.inbound.states[2].limit_bps == 1e6


def test_with_only_the_way_back_cut_pictures_go_on_slowly():
    link = RealLink(delay_s=0.02)
    link.play(1)
    link.back = Channel(CUT)
    assert max(np.diff([frame.shown_s for frame in link.play(10)] + [link.now_s])) < 2


@pytest.mark.parametrize("key", [None, KEY])
@pytest.mark.parametrize("restart", [RealLink.restart_transmitter, RealLink.restart_receiver])
@pytest.mark.parametrize(("one_way", "within_s"), [(False, 0.5), (True, 2.0)])
@pytest.mark.parametrize("at_s", [0.12, 1.075])
def test_after_either_end_restarts_a_clean_picture_is_soon_back(key, restart, one_way, within_s, at_s):
    link = RealLink(delay_s=0.02, key=key, one_way=one_way)
    link.play(at_s)
    restart(link)
    assert link.play(within_s)[0].shown_s <= at_s + within_s
    assert one_way or link.stream in link.inbound.states


@pytest.mark.parametrize("key", [None, KEY])
@pytest.mark.parametrize("heard_s", [0, 1])
def test_a_receiver_that_joins_late_or_comes_back_is_served_in_half_a_second(key, heard_s):
    link = RealLink(delay_s=0.02, key=key)
    link.play(heard_s)
    link.forward = Channel(CUT)
    link.play(6.04)
    link.forward, start_s = Channel(OPEN), link.now_s
    link.restart_receiver()
    assert link.play(0.5)[0].shown_s <= start_s + 0.5


@pytest.mark.parametrize("at_s", [3.0, 3.05])
def test_when_capacity_falls_to_a_quarter_delay_and_rate_are_soon_those_of_such_a_link(at_s):
    link, thin = (RealLink(delay_s=0.02, capacity_bps=capacity_bps) for capacity_bps in (1.1e6, 275e3))
    link.play(at_s)
    link.forward.capacity_bps /= 4
    frames = [frame for frame in link.play(4) if frame.captured_s >= at_s + 1.5]
    usual = thin.play(8)[-50:]
    assert max(frame.delay_s for frame in frames) < max(frame.delay_s for frame in usual) + 0.05
    assert picture_bps(link, frames) > 0.8 * picture_bps(thin, usual)


@pytest.mark.skipif(not LTE.is_file(), reason="needs the trace in ../shared/data")
@pytest.mark.long
def test_on_the_lte_trace_four_frames_in_five_are_shown_in_time():
    link = RealLink(bitrate=4e6, delay_s=0.02, trace=Trace.read(LTE))
    assert sum(frame.delay_s <= 0.3 for frame in link.play(120)) >= 0.8 * 1200

"""Paths that blind or flood a link, with the real transmitter on small pictures and a simulated clock."""

from copy import copy

import numpy as np
import pytest
from paths import Narrow, Policer
from real_link import RealLink
from semlink.runtime.transport.impairment import Channel, Impairments
from semlink.runtime.wire.inbound import Inbound

KEY = bytes(range(32))
CUT = Impairments(loss=1)


class Link(RealLink):
    def __init__(self, **options):
        super().__init__(**{"delay_s": 0.02, **options})

    def play(self, duration_s):
        """Return the count of whole frames, and the rate that was sent."""
        shown = []
        self.sent.clear()
        self.run(duration_s, shown.append)
        return sum(each.frame.is_whole for each in shown), 8 * sum(
            len(datagram) for _, datagram in self.sent
        ) / duration_s


@pytest.mark.parametrize(
    ("rate_bps", "bucket_bytes"), [(256e3, 16_000), (256e3, 3000), pytest.param(700e3, 30_000, marks=pytest.mark.long)]
)
def test_behind_a_policer_few_packets_are_dropped_after_ten_seconds(rate_bps, bucket_bytes):
    link = Link()
    link.forward = Policer(rate_bps, bucket_bytes)
    link.play(10)
    before, after = copy(link.forward.counts), link.forward.counts
    whole, sent_bps = link.play(15)
    assert after.overflowed - before.overflowed <= 0.15 * (after.packets - before.packets)
    assert (whole > 140, sent_bps > 0.7 * rate_bps) == (True, True)


@pytest.mark.parametrize("path", [{"loss": 0.1}, {"loss": 0.3}, {"loss": 0.3, "burst": 4}])
def test_a_radio_s_loss_is_taken_for_no_policer_and_no_narrow_path(path):
    link = Link(**path)
    for _ in range(10):
        link.play(1)
        assert link.outbound.path.control.rate_bps > 1e6
    assert not link.outbound.report()["halved"]


@pytest.mark.parametrize(("forward_s", "back_s"), [(0.17, 0.17), (0.32, 0.02)])
def test_a_step_in_delay_costs_under_five_seconds_of_rate(forward_s, back_s):
    link = Link(capacity_bps=2e6)
    link.play(1)
    _, before_bps = link.play(2)
    link.forward = Channel(Impairments(delay_s=forward_s, capacity_bps=2e6))
    link.back = Channel(Impairments(delay_s=back_s))
    link.play(5)
    assert link.play(2)[1] > 0.95 * before_bps


def test_jitter_is_not_taken_for_a_queue():
    whole, sent_bps = Link(jitter_s=0.15).play(10)
    assert (whole > 90, sent_bps > 2 / 3 * 1e6) == (True, True)


@pytest.mark.long
def test_a_queue_is_still_found_beneath_jitter():
    link, shown = Link(jitter_s=0.15, capacity_bps=4e5, queue_s=10), []
    link.play(8)
    link.run(8, shown.append)
    assert len(shown) > 70
    assert np.percentile([each.delay_s for each in shown], 90) < 0.5


@pytest.mark.parametrize("key", [None, KEY])
def test_a_path_that_drops_large_datagrams_gets_halves_inside_the_bitrate(key):
    link = Link(key=key)
    link.forward = Narrow(1000)
    link.play(4)
    whole, sent_bps = link.play(2)
    assert (whole, link.outbound.report()["halved"]) == (20, True)
    assert 7e5 < sent_bps <= 1e6 - 8 * 28 * len(link.sent) / 2


def test_when_the_way_back_dies_video_goes_on_one_way_until_it_returns():
    link = Link(bitrate=3e5, key=KEY)
    link.play(1)
    recorded, link.back = [datagram for _, datagram in link.sent], Channel(CUT)
    link.play(10)
    whole, sent_bps = link.play(4)
    assert (whole, sent_bps > 2.3e5) == (40, True)
    assert [link.inbound.push(datagram, "transmitter", link.now_s) for datagram in recorded] == [[]] * len(recorded)
    link.back = Channel(Impairments(delay_s=0.02))
    assert link.play(1)[0] >= 9
    assert link.outbound.allowance(link.now_s).has_feedback


def test_a_one_way_receiver_that_was_once_answered_takes_a_transmitter_that_cannot_answer():
    link = Link(bitrate=3e5, key=KEY)
    link.inbound = link._gatherer._inbound = Inbound(bytes(12), KEY, one_way=True)
    link.play(1)
    assert link.outbound.answers
    link.back = Channel(CUT)
    link.restart_transmitter()
    link.play(2)
    assert link.play(2)[0] == 20


@pytest.mark.parametrize(("is_one_way", "cut_s"), [(False, 1.0), (True, 0.3)])
def test_the_end_outlasts_an_outage(is_one_way, cut_s):
    link = Link(bitrate=3e5, pairs=10)
    link.back = Channel(CUT) if is_one_way else link.back
    link.play(0.92)
    link.forward = Channel(CUT)
    link.play(cut_s)
    link.forward = Channel(Impairments())
    link.play(1)
    assert (link.assembler.ended, link.inbound.is_anyone_sending(link.now_s)) == (True, False)
    assert link.outbound.settled_s < link.now_s

"""Messages between the real ends, beside video, on the simulated link and on loopback."""

import random
import threading
from dataclasses import replace

import numpy as np
import pytest
from real_link import RealLink, fullest_second_bits, picture_bps
from semlink.runtime import SemlinkError
from semlink.runtime.transport.impairment import Channel, Impairments
from semlink.runtime.transport.udp import UdpListener, UdpSender
from semlink.runtime.wire import messages
from semlink.runtime.wire.feedback.control import Parcel, Piece, control_bytes, parse_control
from semlink.runtime.wire.messages import NEW_PEER, Messenger, check_user_name

KEY = bytes(range(32))
both_ways = pytest.mark.parametrize("forward", [True, False])


def ends(link, forward):
    """The sender's and the taker's."""
    return (link.outbound.messages, link.inbound.messages)[:: 1 if forward else -1]


def met(**options):
    link = RealLink(**{"delay_s": 0.02, "key": KEY, **options})
    link.play(1)
    for end in ends(link, True):
        assert [message.name for message in end.take(reserved=True)] == [NEW_PEER]
    return link


def data_of(taken):
    return [message.data for message in taken]


def delays_s(link, forward, count, name="pose", **options):
    """Of 100 bytes about 30 times a second, to the next 2 ms, by the simulation's own clock."""
    (sender, taker), sent_s, delays = ends(link, forward), [], []
    for step in range(17 * count + 250):
        if len(delays) == count:
            break
        if step % 17 == 0 and len(sent_s) < count:
            sender.send(name, b"%100d" % len(sent_s), **options)
            sent_s.append(link.now_s)
        link.play(0.002)
        delays += [link.now_s - sent_s[int(each.data)] for each in taker.take(reserved=name != "pose")]
    assert len(delays) == count
    return delays


def test_the_layout_is_the_documented_one():
    parcel = Parcel(b"receiver", 9, b"transmit", (Piece(1, 7, 2, 3.0, "go", b"\xff"),))
    start = f"5343 01 06 {b'receiver'.hex()} 09000000 {b'transmit'.hex()}"
    assert control_bytes(parcel)[:-4] == bytes.fromhex(f"{start} 01 07000000 0200 c0c62d0000000000 02 0100 676f ff")
    assert parse_control(control_bytes(parcel)) == parcel


@both_ways
def test_of_ten_thousand_at_a_tenth_lost_each_comes_once_and_in_order_inside_the_bitrate(forward):
    link, taken = met(loss=0.1, duplicate=0.05, reorder=0.05), []
    sender, taker = ends(link, forward)
    sent = [b"%d" % number for number in range(10_000)]
    for start in range(0, len(sent), 100):
        for data in sent[start : start + 100]:
            sender.send("count", data)
        link.play(0.1)
        taken += taker.take()
    link.play(2)
    assert (data_of(taken + taker.take()), sender.unconfirmed) == (sent, 0)
    assert fullest_second_bits(link) <= 1e6
    assert len(link.clean) > 110


def test_at_a_tenth_lost_a_setting_comes_in_time():
    assert max(delays_s(met(loss=0.1), False, 200, "semlink.settings")) < 0.3 - 0.033


@pytest.mark.parametrize(("fps", "capacity_bps"), [(10, np.inf), (30, np.inf), (10, 1.1e6), (30, 9e5)])
def test_video_that_fills_the_link_holds_up_no_message(fps, capacity_bps):
    link = met(fps=fps, capacity_bps=capacity_bps)
    delays_s(link, True, 10)
    idle_s = 0.02 + 8 * 200 / capacity_bps
    assert np.percentile(delays_s(link, True, 150), 99) < idle_s + 0.02
    sent_bps = 8 * sum(len(datagram) for time_s, datagram in link.sent if time_s > link.now_s - 2) / 2
    assert sent_bps > 0.75 * min(1e6, capacity_bps)


@pytest.mark.long
def test_they_cost_video_little_on_a_path_with_jitter():
    link = met(jitter_s=0.15)
    delays_s(link, True, 200)
    assert picture_bps(link, link.clean[-30:]) > 2 / 3 * 1e6


@both_ways
def test_the_age_is_true_whatever_the_clocks_say(forward):
    link = met(clock={"ahead_s": -3600.0})
    sender, taker = ends(link, forward)
    sender.send("a", b"")
    link.play(0.25)
    sender.send("b", b"", reliable=False)
    link.play(0.5)
    assert [message.age_s for message in taker.take()] == pytest.approx([0.75, 0.5], abs=0.002)


@both_ways
def test_only_the_newest_of_each_name_is_taken_and_never_an_older_one(forward):
    link, taken = met(loss=0.1, reorder=0.3, reorder_s=0.05, duplicate=0.1), []
    sender, taker = ends(link, forward)
    for number in range(200):
        sender.send("speed", b"%d" % number, reliable=False)
        link.play(0.01)
        taken += map(int, data_of(taker.take()))
    assert len(taken) > 100
    assert taken == sorted(set(taken))
    for name in "aabb" * 10:
        sender.send(name, b"", reliable=False)
        link.play(0.02)
    assert sorted(message.name for message in taker.take() if message.name != "speed") == ["a", "b"]


def test_a_large_one_leaves_room_for_video_and_holds_up_no_small_one():
    link, still = met(loss=0.02), random.Random(0).randbytes(200_000)
    link.outbound.messages.send("still", still, bulk=True)
    assert np.percentile(delays_s(link, True, 40, "semlink.state"), 90) < 0.06
    assert len(link.play(3)) >= 28
    assert data_of(link.inbound.messages.take()) == [still]
    assert fullest_second_bits(link) <= 1e6


@both_ways
def test_a_new_run_is_announced_and_gets_whole_what_was_not_confirmed(forward):
    link, large = met(), bytes(range(256)) * 400
    ends(link, forward)[0].send("old", b"confirmed")
    link.play(0.2)
    ends(link, forward)[0].send("large", large, bulk=True)
    link.play(0.3)
    (link.restart_receiver if forward else link.restart_transmitter)()
    sender, taker = ends(link, forward)
    sender.send("new", b"after")
    link.play(4)
    assert data_of(taker.take()) == [b"after", large]
    assert [[each.name for each in end.take(reserved=True)] for end in (sender, taker)] == [[NEW_PEER]] * 2


@both_ways
def test_they_outlast_an_outage_and_need_no_video(forward):
    link = met()
    link.coder.is_paused = True
    sender, taker = ends(link, forward)
    link.forward, link.back = Channel(Impairments(loss=1)), Channel(Impairments(loss=1))
    sender.send("go", b"1")
    link.play(12)
    link.forward, link.back = Channel(Impairments()), Channel(Impairments())
    link.play(1)
    assert data_of(taker.take()) == [b"1"]
    link.play(10)
    sender.send("go", b"2")
    link.play(0.01)
    assert data_of(taker.take()) == [b"2"]


def test_those_that_nobody_takes_wait_at_the_sender_and_block_no_setting(monkeypatch):
    monkeypatch.setattr(messages, "MAX_WAITING_MESSAGES", 5)
    link = met()
    sender, taker = ends(link, False)
    for number in range(10):
        sender.send("n", b"%d" % number)
        link.play(0.1)
    with pytest.raises(SemlinkError, match="Too many messages wait"):
        sender.send("n", b"")
    sender.send("semlink.settings", b"{}")
    link.play(0.1)
    assert data_of(taker.take(reserved=True)) == [b"{}"]
    assert data_of(taker.take() + taker.take()) == [b"%d" % number for number in range(10)]
    link.play(0.1)
    assert sender.unconfirmed == 0


def test_forged_replayed_and_reflected_ones_change_nothing():
    link = met()
    for end in ends(link, True):
        end.send("go", b"")
        end.send("speed", b"", reliable=False)
    link.play(0.2)
    recorded = [datagram for _, datagram in link.sent] + link.returned
    assert [len(end.take()) for end in ends(link, True)] == [2, 2]
    for restart in (lambda: None, link.restart_transmitter, link.restart_receiver):
        restart()
        link.play(0.5)
        tokens = [end.peer for end in ends(link, True)]
        pieces = (Piece(5, 999, 0, 0, "speed", b""),)
        plain = [control_bytes(Parcel(tokens[side], 0, tokens[1 - side], pieces)) for side in (0, 1)]
        for datagram in [*recorded, *plain, *(each[:-1] + bytes([each[-1] ^ 1]) for each in recorded)]:
            link.outbound.push(datagram, link.now_s, link.now_s)
            link.inbound.push(datagram, "transmitter", link.now_s)
        assert [(end.take(), end.peer) for end in ends(link, True)] == [([], token) for token in tokens]


@pytest.mark.parametrize(
    "fault",
    [{"name": ""}, {"name": "a\n"}, {"name": "semlink.x"}, {"kind": 0, "name": NEW_PEER}, {"kind": 21}, {"kind": 9}],
)
def test_a_parcel_with_a_malformed_piece_is_refused_whole(fault):
    end, good = Messenger(lambda: 0.0), Piece(1, 0, 0, 0, "go", b"")
    end.meet(b"peer")
    assert (end.push((good, replace(good, number=1, **fault))), end.take()) == (False, [])
    assert (end.push((good,)), len(end.take())) == (True, 1)


@pytest.mark.parametrize(
    ("name", "data", "options", "cause"),
    [
        ("é" * 33, b"", {}, "1 to 64 bytes"),
        (7, b"", {}, "printable text"),
        ("a", "text", {}, "must be bytes"),
        ("a", bytes(1001), {"reliable": False}, "at most 1,000 bytes"),
        ("a", bytes(16385), {}, "at most 16,384 bytes"),
    ],
    ids=range(5),
)
def test_past_a_limit_the_sender_is_told_at_once(name, data, options, cause):
    with pytest.raises(SemlinkError, match=cause):
        Messenger(lambda: 0.0).send(name, data, **options)


def test_reserved_names_are_not_for_users():
    check_user_name("semlinked")
    with pytest.raises(SemlinkError, match="semlink's own"):
        check_user_name("semlink.settings")


def test_they_cross_real_sockets_before_any_frame():
    done = threading.Event()

    def listen():
        while not done.is_set():
            listener.read(float("inf"))

    with UdpListener("udp://127.0.0.1:0", KEY) as listener, UdpSender(listener.name, 0.1, KEY, 1e6) as sender:
        (reading := threading.Thread(target=listen)).start()
        try:
            sender.messages.send("up", b"1")
            listener.messages.send("down", b"2")
            assert data_of(listener.messages.take(60) + sender.messages.take(60)) == [b"1", b"2"]
        finally:
            done.set()
            reading.join()

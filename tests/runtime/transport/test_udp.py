import itertools
import math
import queue
import select
import socket
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

import numpy as np
import pytest
from semlink.runtime import Listener, Receiver, SemlinkError, StereoPair, Transmitter, receive, transmit
from semlink.runtime.inputs.sources import Source
from semlink.runtime.transport import links, udp
from semlink.runtime.transport.impairment import Impairments
from semlink.runtime.transport.keys import read_key, write_key
from semlink.runtime.transport.relay import relay_udp
from semlink.runtime.transport.sockets import listening_socket, socket_link
from semlink.runtime.wire.outbound import Allowance
from semlink.runtime.wire.packets import is_end, packet_place
from semlink.runtime.wire.sealing import Direction, Opener
from support import pushed, stereo_pairs, wait_until


@contextmanager
def listening(receiver, link="udp://127.0.0.1:0", **options):
    """Yield the address and the list that frames go into. Leaving waits for the receiver to end by itself."""
    addresses, frames, stop = queue.SimpleQueue(), [], threading.Event()
    with ThreadPoolExecutor(1) as pool:
        options |= {"stop": stop, "on_listening": addresses.put, "on_frame": frames.append}
        receiving = pool.submit(receive, receiver, link, **options)
        try:
            yield addresses.get(timeout=60), frames
            receiving.result(60)
        finally:
            stop.set()


def send(address, packets):
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        for packet in packets:
            sender.sendto(packet, ("127.0.0.1", urlsplit(address).port))


def vacant_link():
    with listening_socket("udp://127.0.0.1:0") as spare:
        return socket_link(spare)


def test_a_file_waits_for_a_receiver_that_is_still_starting_on_this_machine(int8, caplog):
    link, receiver = vacant_link(), Receiver(backend=int8)
    with ThreadPoolExecutor(1) as pool:
        sending = pool.submit(transmit, Transmitter(backend=int8), stereo_pairs(2), link)
        while "Waiting" not in caplog.text and not sending.done():
            wait([sending], 0.01)
        wait([sending], 0.5)
        with listening(receiver, link) as (_, frames):
            sending.result()
    assert [frame.number for frame in frames] == [0, 1]


@pytest.mark.parametrize(("source", "waits"), [(list, True), (iter, False)])
def test_with_no_receiver_a_file_is_sent_in_the_end_and_a_camera_at_once(int8, caplog, monkeypatch, source, waits):
    monkeypatch.setattr(udp, "_LONGEST_START_S", 0.1)
    sent = []
    transmit(Transmitter(backend=int8), source(stereo_pairs(1)), vacant_link(), on_frame=sent.append)
    assert (len(sent), "Waiting" in caplog.text) == (1, waits)


def test_udp_carries_the_same_pictures_as_memory(int8):
    transmitter, receiver, pairs = Transmitter(backend=int8), Receiver(backend=int8), stereo_pairs(4)
    # A live link's boxes and control messages depend on timing, so a second transmitter would code other bytes.
    code, sent = transmitter.code, []
    transmitter.code = lambda *given, **named: sent.append(code(*given, **named)) or sent[-1]
    with listening(receiver) as (address, frames):
        transmit(transmitter, pairs, address)
    expected = pushed(Receiver(backend=int8), [packet for packets in sent for packet in packets])
    assert len(expected) == 4
    np.testing.assert_array_equal([frame.right for frame in frames], [frame.right for frame in expected])
    assert receiver.report()["packets"]["lost"] == 0


def test_noise_is_counted_and_silence_releases_a_broken_frame(int8):
    (pair,), receiver = stereo_pairs(1), Receiver(backend=int8)
    packets = Transmitter(ratio=10, expected_loss=0, backend=int8).encode(pair.left, pair.right)
    with listening(receiver, frames=1) as (address, frames):
        send(address, [b"", b"hello", bytes(9000), *packets[:-1]])
    assert 0 < frames[0].lost_fraction < 0.5
    assert receiver.report()["packets"] == {"lost": 1, "recovered": 0, "late": 0, "rejected": 3}


def test_with_an_idle_timeout_the_receiver_outlives_a_transmitter(int8):
    transmitters = [Transmitter(backend=int8) for _ in range(2)]
    with listening(Receiver(backend=int8), idle_timeout_s=50, frames=4) as (address, frames):
        for transmitter in transmitters:
            transmit(transmitter, stereo_pairs(2), address)
    assert [frame.number for frame in frames] == [0, 1, 0, 1]


def test_hearing_nothing_is_an_error(int8):
    with pytest.raises(SemlinkError, match="No frame came"):
        receive(Receiver(backend=int8), "udp://127.0.0.1:0", idle_timeout_s=0.1)


def test_a_port_in_use_is_named(int8):
    with socket.socket(type=socket.SOCK_DGRAM) as holder:
        holder.bind(("127.0.0.1", 0))
        with pytest.raises(SemlinkError, match="Cannot listen"):
            receive(Receiver(backend=int8), f"udp://127.0.0.1:{holder.getsockname()[1]}")


@pytest.mark.parametrize("link", ["udp://127.0.0.1", "udp://:9", "udp://127.0.0.1:99999", "tcp://127.0.0.1:9", "a.mp4"])
def test_a_malformed_link_shows_the_right_form(int8, link):
    with pytest.raises(SemlinkError, match="udp://HOST:PORT"):
        transmit(Transmitter(backend=int8), [], link)


@pytest.fixture
def key_file(tmp_path):
    write_key(tmp_path / "key")
    return tmp_path / "key"


@contextmanager
def relayed(address, one_way=False, **impairments):
    addresses, stop = queue.SimpleQueue(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        options = {"one_way": one_way, "stop": stop, "on_listening": addresses.put}
        relaying = pool.submit(relay_udp, "udp://127.0.0.1:0", address, Impairments(**impairments), **options)
        try:
            yield addresses.get(timeout=60)
        finally:
            stop.set()
        relaying.result()


def captured(backend, **options):
    """The datagrams of a two-frame stream that nobody answers."""
    with socket.socket(type=socket.SOCK_DGRAM) as tap:
        tap.bind(("127.0.0.1", 0))
        transmitter, datagrams = Transmitter(backend=backend), []
        transmit(transmitter, stereo_pairs(2), f"udp://127.0.0.1:{tap.getsockname()[1]}", **options)
        while select.select([tap], [], [], 0.1)[0]:
            datagrams.append(tap.recv(2000))
    return datagrams


@pytest.mark.parametrize("one_way", [False, True])
def test_a_sealed_stream_crosses_the_relay_within_its_budget(int8, key_file, one_way):
    transmitter, receiver = Transmitter(ratio=10, backend=int8), Receiver(backend=int8)
    with ExitStack() as relays, listening(receiver, key_file=key_file, one_way=one_way) as (address, frames):
        near = relays.enter_context(relayed(address, one_way, duplicate=0.2))
        transmit(transmitter, stereo_pairs(6), near, key_file=key_file)
    sent, received = transmitter.report(), receiver.report()
    assert [frame.lost_fraction for frame in frames] == [0] * 6
    assert sent["ratio"] >= 10
    assert received["packets"]["late"] > received["packets"]["rejected"] == 0
    assert (received["encrypted"], received["receive_buffer_bytes"] > 0) == (True, True)
    assert (sent["feedback"]["reports"] == 0) == (received["latency_ms"]["p50"] is None) == one_way
    if not one_way:
        assert abs(received["clock_offset_ms"]) <= received["clock_uncertainty_ms"] + 1
        assert received["latency_ms"]["p50"] > 0


def test_replayed_forged_and_plain_datagrams_show_nothing(int8, key_file, caplog):
    sealed, plain, receiver = captured(int8, key_file=key_file), captured(int8), Receiver(backend=int8)
    assert "No receiver has reported" in caplog.text
    caplog.clear()
    forged = [datagram[:-1] + bytes([datagram[-1] ^ 1]) for datagram in sealed]
    opener = Opener(read_key(key_file), Direction.FORWARD)
    pictures = [each for each in sealed if (data := opener.open(each)[1]).startswith(b"SL") and not is_end(data)]
    with listening(receiver, key_file=key_file, one_way=True) as (address, frames):
        send(address, [*plain, *forged, *pictures, *pictures, sealed[-1]])
    assert [frame.number for frame in frames] == [0, 1]
    counts = receiver.report()["packets"]
    assert (counts["rejected"], counts["late"]) == (len(plain) + len(forged), len(pictures))
    assert ["not encrypted" in caplog.messages[0], "does not open" in caplog.messages[1]] == [True, True]


@pytest.mark.parametrize(
    ("sealed", "has_key", "cause"),
    [(True, False, "Encrypted packets came"), (False, True, "not encrypted"), (True, True, "answers no report")],
)
def test_a_link_that_is_set_up_wrongly_says_how(int8, key_file, sealed, has_key, cause):
    datagrams = captured(int8, key_file=key_file if sealed else None)
    options = {"key_file": key_file} if has_key else {}
    with pytest.raises(SemlinkError, match=f"No frame came.*{cause}"):
        receive(
            Receiver(backend=int8),
            "udp://127.0.0.1:0",
            idle_timeout_s=0.2,
            on_listening=lambda address: send(address, datagrams),
            **options,
        )


def test_a_receiver_that_got_only_another_keys_packets_fails_when_it_is_stopped(int8, key_file, tmp_path, caplog):
    write_key(tmp_path / "other.key")
    listener = Listener(Receiver(backend=int8), "udp://127.0.0.1:0", key_file=key_file)
    send(listener.address, captured(int8, key_file=tmp_path / "other.key"))
    wait_until(lambda: "does not open" in caplog.text)
    with pytest.raises(SemlinkError, match=r"No frame came.*sealed with another key"):
        listener.close()


@pytest.mark.parametrize("one_way", [False, True])
def test_a_restarted_receiver_neither_shows_a_replay_nor_stops_at_its_end(int8, key_file, one_way):
    recorded, options = captured(int8, key_file=key_file), {"key_file": key_file, "one_way": one_way}
    with listening(Receiver(backend=int8), key_file=key_file, one_way=True) as (address, frames):
        send(address, recorded)
    assert len(frames) == 2
    with listening(Receiver(backend=int8), **options) as (address, frames):
        send(address, recorded)
        transmit(Transmitter(backend=int8), stereo_pairs(5)[2:], address, key_file=key_file)
    assert [frame.time_s for frame in frames] == [0.2, 0.3, 0.4]


def test_nothing_crosses_to_other_machines_without_a_key_unless_it_is_told_to(int8, key_file, monkeypatch):
    monkeypatch.setattr(links, "is_loopback", lambda address: False)
    for refused in (
        lambda: receive(Receiver(backend=int8), "udp://127.0.0.1:0"),
        lambda: transmit(Transmitter(backend=int8), stereo_pairs(1), "udp://127.0.0.1:9"),
        lambda: relay_udp("udp://127.0.0.1:0", "udp://127.0.0.1:9", Impairments(), stop=threading.Event()),
    ):
        with pytest.raises(SemlinkError, match="--insecure"):
            refused()
    for allowed in ({"insecure": True}, {"key_file": key_file}):
        with listening(Receiver(backend=int8), **allowed) as (address, frames):
            transmit(Transmitter(backend=int8), stereo_pairs(1), address, **allowed)
        assert len(frames) == 1


@pytest.mark.parametrize("link", ["udp://me:hunter2@127.0.0.1:9", "rtsp://me:hunter2@camera/hunter2?key=hunter2"])
def test_a_link_that_is_refused_keeps_its_password(int8, link):
    with pytest.raises(SemlinkError) as refusal:
        transmit(Transmitter(backend=int8), [], link)
    assert "hunter2" not in str(refusal.value)


def test_a_second_live_run_leaves_the_first_ones_files_alone(int8, tmp_path):
    kept = {}
    for _ in range(2):
        with listening(Receiver(backend=int8), out=tmp_path / "live.mkv", record=tmp_path / "live.sem") as (address, _):
            transmit(Transmitter(backend=int8), stereo_pairs(2), address)
        files = {path: path.read_bytes() for path in tmp_path.glob("live*")}
        assert kept.items() < files.items()
        kept = files
    assert len(kept) == 4


def test_a_record_replays_the_very_pictures_that_were_shown(int8, tmp_path, caplog):
    transmitter, replayed = Transmitter(ratio=8, expected_loss=0.1, backend=int8), []
    datagrams = [packet for pair in stereo_pairs(3) for packet in transmitter.encode(pair.left, pair.right)]
    receiver = Receiver(backend=int8)
    with listening(receiver, record=tmp_path / "a.sem") as (address, frames):
        send(address, [packet for place, packet in enumerate(datagrams[:-4]) if place != 1] + [transmitter.finish()])
    receive(Receiver(backend=int8), tmp_path / "a.sem", on_frame=replayed.append)
    np.testing.assert_array_equal([frame.left for frame in replayed], [frame.left for frame in frames])
    assert (len(frames), frames[-1].lost_fraction > 0, caplog.records) == (3, True, [])
    assert receiver.report()["packets"]["recovered"] > 0


def test_a_network_that_goes_down_costs_frames_and_not_the_stream(int8, caplog, monkeypatch):
    class Unplugged(socket.socket):
        def sendto(self, data, *rest):
            if data[:2] == b"SL" and packet_place(data)[0].number == 1:
                raise OSError(101, "Network is unreachable")
            return super().sendto(data, *rest)

    monkeypatch.setattr(socket, "socket", Unplugged)
    receiver = Receiver(backend=int8)
    with listening(receiver) as (address, frames):
        transmit(Transmitter(backend=int8), stereo_pairs(3), address)
    assert ([frame.number for frame in frames], receiver.report()["lost_frames"]) == ([0, 2], 1)
    assert ["unreachable" in message for message in caplog.messages] == [True]


def frame_bytes(transmitter, allowance):
    pair = stereo_pairs(1, 320, 192)[0]
    transmitter.budget.follow(allowance)
    packets = transmitter.encode(pair.left, pair.right)
    parity = sum(packet[3] == 8 for packet in packets)
    return sum(map(len, packets)) + allowance.seal_bytes * len(packets), parity


def test_frames_follow_the_path_but_never_pass_the_budget(int8):
    transmitter = Transmitter(bitrate=2e6, backend=int8)
    for rate_bps, expected_bytes in ((math.inf, 25_000), (1e6, 12_500), (9e6, 25_000)):
        size_bytes, _ = frame_bytes(transmitter, Allowance(rate_bps, seal_bytes=36))
        assert 0.92 * expected_bytes < size_bytes <= expected_bytes
    assert frame_bytes(transmitter, Allowance(spent_bytes=50_000))[0] < 21_000


def test_parity_follows_the_reported_loss_unless_it_is_fixed(int8):
    following, fixed = (Transmitter(bitrate=2e6, expected_loss=loss, backend=int8) for loss in (None, 0.1))
    counts = [[frame_bytes(end, Allowance(loss=loss))[1] for loss in (0, 0.1, 0.3)] for end in (following, fixed)]
    assert counts[0][0] < counts[0][1] < counts[0][2]
    assert counts[1] == [counts[0][1]] * 3


class Camera(Source):
    live = True


def test_a_live_source_is_neither_paced_nor_read_ahead_and_is_closed(int8):
    transmitter, coded_before = Transmitter(backend=int8), []

    def play():
        for number, pair in enumerate(itertools.cycle(stereo_pairs(1))):
            coded_before.append(transmitter.report()["frames"])
            yield StereoPair(pair.left, pair.right, 3600.0 * number)

    camera = Camera(play, 10, None)
    with listening(Receiver(backend=int8)) as (address, frames):
        transmit(transmitter, camera, address, frames=4)
    assert (coded_before, len(frames), camera._closed.is_set()) == ([0, 1, 2, 3], 4, True)


def test_stopping_wakes_a_transmitter_that_waits_for_its_camera(int8, tmp_path):
    stop, woken = threading.Event(), []

    def play():
        yield from stereo_pairs(1)
        stop.set()
        woken.append(camera._closed.wait(60))

    camera = Camera(play, 10, None)
    transmit(Transmitter(backend=int8), camera, tmp_path / "a.sem", stop=stop)
    assert woken == [True]


def test_a_predicted_stream_is_repaired_over_a_lossy_relay_and_its_record_replays_it(int8, key_file, tmp_path):
    transmitter, receiver = (
        Transmitter(bitrate=4e5, coding="predicted", backend=int8),
        Receiver(backend=int8, finish_ms=math.inf),
    )
    options, replayed = {"key_file": key_file, "record": tmp_path / "a.sem"}, []
    with ExitStack() as relays, listening(receiver, **options) as (address, frames):
        near = relays.enter_context(relayed(address, loss=0.15, delay_s=0.005))
        transmit(transmitter, stereo_pairs(20, 320, 192), near, key_file=key_file)
    assert transmitter.report()["feedback"]["resent_packets"] >= receiver.report()["resent_packets"] > 0
    assert receiver.report()["packets"]["recovered"] >= receiver.report()["resent_packets"]
    assert frames[-1].lost_fraction == 0
    receive(Receiver(backend=int8), tmp_path / "a.sem", on_frame=replayed.append)
    assert {frame.number for frame in frames} <= {frame.number for frame in replayed}
    if not receiver.report()["hurried_frames"]:
        np.testing.assert_array_equal([frame.left for frame in replayed], [frame.left for frame in frames])


def test_a_receiver_outlasts_one_transmitter_while_another_is_live(int8):
    first, second = Transmitter(backend=int8), Transmitter(backend=int8)
    with listening(Receiver(backend=int8)) as (address, frames):
        earlier = [first.encode(pair.left, pair.right) for pair in stereo_pairs(8)]
        other = [*second.encode(*[stereo_pairs(1)[0].left] * 2), second.finish()]
        send(address, [*earlier[0], *other, *itertools.chain(*earlier[1:]), first.finish()])
    assert frames[-1].number == 7

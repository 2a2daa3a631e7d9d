"""A server in this process, over real sockets on loopback."""

import json
import socket
import threading
from contextlib import contextmanager
from dataclasses import replace
from http.client import HTTPConnection

import pytest
from full_disk import disk_with_room
from semlink.common.files import staged
from semlink.runtime import Receiver, SemlinkError, Transmitter, open_source, receive, transmit
from semlink.runtime.outputs import files, sinks
from semlink.runtime.serving.settings import ServerOptions, StreamSettings
from semlink.runtime.transport.keys import read_key, write_key
from semlink.runtime.transport.recording import RecordingReader
from semlink.runtime.transport.sockets import calling_socket
from semlink.runtime.transport.udp import UdpSender
from semlink.runtime.wire.packets import packet_bytes, parse_packet
from support import stereo_pair, wait_until

pytest.importorskip("prometheus_client")
from semlink.runtime.serving.server import Server

OPTIONS = ServerOptions(http="127.0.0.1:0", workers=1)


@pytest.fixture(scope="module")
def frame(int8):
    pair = stereo_pair(96, 64)
    return list(map(parse_packet, Transmitter(ratio=5, expected_loss=0, backend=int8).encode(pair.left, pair.right)))


def packets(frame, number, **changes):
    header = replace(frame[0].header, number=number, time_ns=10**8 * number, **changes)
    return [packet_bytes(header, packet.index, packet.count, packet.row) for packet in frame]


def send(to, datagrams):
    opened, address = calling_socket(to.listener.name)
    with opened:
        for datagram in datagrams:
            opened.sendto(datagram, address)


def play(to, frame, count):
    """Each frame must come out before the next is sent."""
    for number in range(to.frames, to.frames + count):
        send(to, packets(frame, number))
        wait_until(lambda: to.frames > number)  # noqa: B023


def get(server, route):
    connection = HTTPConnection(server.url.removeprefix("http://"))
    connection.request("GET", route)
    with connection.getresponse() as response:
        return response.status, response.read().decode()


@pytest.fixture
def serving(int8, tmp_path):
    """A server with a stream that behaves, and one with these settings. The first must never suffer."""

    @contextmanager
    def start(options=OPTIONS, **settings):
        listed = [
            StreamSettings(name="good", port=0, out=tmp_path / "good"),
            StreamSettings(**{"name": "other", "port": 0, "out": tmp_path / "other", **settings}),
        ]
        with Server(listed, int8, options) as server:
            yield server, *server.streams
            assert get(server, "/health")[0] == 200
        good = server.streams[0]
        assert len(list(tmp_path.glob("good/image_3/*.png"))) == good.frames
        assert not any(good.dropped.values())
        assert server.unfinished == []

    return start


def test_noise_and_foreign_packets_are_counted_and_stop_nothing(serving, frame, caplog):
    with serving(max_size=(96, 64), max_packets_per_s=1000) as (_, good, other):
        send(other, [*packets(frame, 0, weights_id=1), *packets(frame, 0, width=1920, height=1200), b"", b"SL" * 700])
        wait_until(lambda: other.counts.rejected == 2 * len(frame) + 2)
        assert other.refused == {"foreign": len(frame), "too_large": len(frame), "server_full": 0}
        assert other.state == "idle"
        play(other, frame, 1)
        wait_until(lambda: send(other, [b"SE" * 50] * 50) or other.listener.paused_s)
        play(good, frame, 2)
    events = [record.facts["event"] for record in caplog.records if hasattr(record, "facts")]
    assert events.count("foreign") == events.count("too_large") == events.count("flooded") == 1


def test_a_stream_that_is_too_fast_loses_its_own_frames_but_its_recording_has_all(serving, frame, tmp_path, int8):
    with serving(max_fps=0.01, record=tmp_path / "other.sem") as (_, good, other):
        send(other, [packet for number in range(8) for packet in packets(frame, number)])
        play(good, frame, 2)
        wait_until(lambda: (other.frames, other.dropped["too_fast"]) == (2, 6))
    numbers = []
    receive(Receiver(backend=int8), tmp_path / "other.sem", on_frame=lambda frame: numbers.append(frame.number))
    assert numbers == list(range(8))


def test_a_stream_that_stalls_in_a_frame_holds_up_no_other(serving, frame):
    with serving() as (_, good, other):
        send(other, packets(frame, 0)[:-1])
        play(good, frame, 2)
        wait_until(lambda: other.frames == 1)
        assert other.counts.lost == 1


def test_an_output_that_hangs_holds_up_no_other_and_its_backlog_is_bounded(serving, frame, monkeypatch):
    freed = threading.Event()

    def hanging(path):
        if "other" in path.parts:
            freed.wait()
        return staged(path)

    monkeypatch.setattr(files, "staged", hanging)
    with serving() as (_, good, other):
        send(other, [packet for number in range(20) for packet in packets(frame, number)])
        wait_until(lambda: other.dropped["behind"] >= 4)
        play(good, frame, 2)
        assert other.frames == 0
        freed.set()
    assert other.frames + other.dropped["behind"] == 20


def test_an_output_that_fails_is_tried_again(serving, frame, tmp_path, monkeypatch):
    monkeypatch.setattr(sinks, "RETRY_S", 0)
    with serving(out=tmp_path / "disk" / "other.mkv") as (server, good, other):
        (tmp_path / "disk").touch()
        send(other, packets(frame, 0))
        wait_until(lambda: other.dropped["unwritten"])
        assert json.loads(get(server, "/health")[1])["streams"]["other"] == "failing"
        play(good, frame, 1)
        (tmp_path / "disk").unlink()
        send(other, packets(frame, 1))
        wait_until(lambda: other.frames)
    assert (tmp_path / "disk" / "other.mkv").stat().st_size


def test_one_stream_past_the_limit_is_refused(serving, frame, monkeypatch):
    monkeypatch.setattr("semlink.runtime.serving.limits.LIVE_S", 600)
    with serving(replace(OPTIONS, max_streams=1)) as (server, good, other):
        play(good, frame, 1)
        send(other, packets(frame, 0))
        wait_until(lambda: other.refused["server_full"] == len(frame))
        assert f'reason="server_full",stream="other"}} {len(frame)}.0' in get(server, "/metrics")[1]
        play(good, frame, 1)
        assert other.frames == 0
        monkeypatch.setattr("semlink.runtime.serving.limits.LIVE_S", 0)
        play(other, frame, 1)


def test_only_its_own_key_opens_a_stream(serving, frame, tmp_path):
    for name in ("own", "foreign"):
        write_key(tmp_path / name)
    with serving(key_file=tmp_path / "own", two_way=True) as (_, _, other):
        send(other, packets(frame, 0))
        for number, name in enumerate(("foreign", "own")):
            with UdpSender(other.listener.name, 0.01, read_key(tmp_path / name)) as sender:
                sender.send(packets(frame, number))
                wait_until(lambda: other.frames == number and other.counts.rejected >= 2 * len(frame))  # noqa: B023
    assert [path.name for path in tmp_path.glob("other/image_2/*")] == ["000001.png"]


@pytest.mark.parametrize(("setting", "name"), [("out", "a.b.mkv"), ("out", "a.b"), ("record", "a.sem")])
def test_an_earlier_run_is_never_overwritten(int8, frame, tmp_path, setting, name):
    kept = {}
    for _ in range(2):
        with Server([StreamSettings(name="a", port=0, **{setting: tmp_path / name})], int8, OPTIONS) as server:
            play(server.streams[0], frame, 1 if kept else 2)
        files = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
        assert kept.items() < files.items()
        kept = files
    assert len(list(tmp_path.iterdir())) == 2


def test_what_is_unsafe_or_cannot_work_is_refused_before_it_starts(int8, tmp_path):
    write_key(tmp_path / "key")
    one = StreamSettings(name="a", port=0, out=tmp_path / "a")
    keyed = [one.model_copy(update={"name": name, "key_file": tmp_path / "key"}) for name in "ab"]
    for listed, options, message in (
        (keyed, OPTIONS, "'a' and 'b' have the same key"),
        ([one], replace(OPTIONS, host="0.0.0.0"), "Give it a key_file"),
        ([one], replace(OPTIONS, host="127.0.0.1:5600"), "--host must be"),
        ([one], replace(OPTIONS, http="0.0.0.0:0"), "no password"),
        ([one], replace(OPTIONS, http="9600"), "--http must be"),
        ([one.model_copy(update={"out": tmp_path / "a.avi"})], OPTIONS, "Give a file that ends in"),
        ([one.model_copy(update={"record": tmp_path / "key" / "a.sem"})], OPTIONS, "not a writable folder"),
    ):
        with pytest.raises(SemlinkError, match=message):
            Server(listed, int8, options)


def test_several_outputs_get_boxes_and_one_that_fails_spares_the_rest(serving, frame, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(30)
        feed = f"jsonl+tcp://127.0.0.1:{listener.getsockname()[1]}"
        with serving(out=[tmp_path / "disk" / "a.mp4", tmp_path / "a.mkv", feed], boxes=True) as (_, _, other):
            (tmp_path / "disk").touch()
            play(other, frame, 2)
            with listener.accept()[0] as connection, connection.makefile() as lines:
                first = lines.readline()
            assert other.state == "failing"
    assert "objects" in json.loads(first)
    assert (tmp_path / "a.objects.jsonl").read_text().startswith(first)
    assert len(list(open_source(tmp_path / "a.mkv"))) == 2


def test_a_full_disk_shows_in_the_counts_and_the_recording_goes_on(serving, frame, tmp_path, int8):
    with serving(out=(), record=tmp_path / "other.sem") as (server, _, other):
        play(other, frame, 1)
        with disk_with_room(0):
            send(other, packets(frame, 1))
            wait_until(lambda: other.dropped["unwritten"] == 1)
        assert json.loads(get(server, "/health")[1])["streams"]["other"] == "failing"
        send(other, packets(frame, 2))
        wait_until(lambda: other.frames == 2)
    numbers = []
    receive(Receiver(backend=int8), tmp_path / "other.sem", on_frame=lambda frame: numbers.append(frame.number))
    assert numbers == [0, 2]


def test_a_stream_that_is_only_recorded_asks_for_no_refresh_and_exports_its_link(serving, tmp_path, int8):
    transmitter = Transmitter(bitrate="200k", coding="predicted", size="80x64", fps=20, backend=int8)
    pair = stereo_pair(160, 128)
    with serving(out=(), record=tmp_path / "other.sem") as (server, _, other):
        transmit(transmitter, [replace(pair, time_s=None)] * 16, other.listener.name)
        samples = dict(line.rsplit(" ", 1) for line in get(server, "/metrics")[1].splitlines())
    assert transmitter.report()["feedback"]["refreshes"] == 0
    assert 0 <= float(samples['semlink_round_trip_seconds{stream="other"}']) < 60
    assert 0 < float(samples['semlink_rate_limit_bits_per_second{stream="other"}']) <= 200e3
    size = [float(samples[f'semlink_coded_{side}_pixels{{camera="",stream="other"}}']) for side in ("width", "height")]
    assert size == transmitter.report()["coded_size"]


def test_a_rig_gets_a_folder_and_a_recording_for_each_camera_and_a_finder(serving, frame, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from semlink.runtime import Object3D\ndef find(*_):\n    return [Object3D('Gate', 1, (1, 2, 30, 40))]"
    )
    with serving(record=tmp_path / "{camera}.sem", finder=f"{tmp_path}/mine.py:find", max_fps=0.01) as (_, _, other):
        for number in range(2):
            for stream_id, camera in enumerate(("front", "rear")):
                send(other, packets(frame, number, camera=camera, stream_id=stream_id))
        wait_until(lambda: other.frames == 4)
    for camera in ("front", "rear"):
        assert (tmp_path / "other" / camera / "label_2" / "000001.txt").read_text().startswith("Gate ")
        with RecordingReader(tmp_path / f"{camera}.sem") as reader:
            assert {parse_packet(packet).header.camera for packet in reader.packets()} == {camera}


def test_a_reload_touches_only_the_streams_that_differ(serving, frame, tmp_path):
    with serving(out=tmp_path / "other.mkv") as (server, good, other):
        play(good, frame, 1)
        play(other, frame, 1)
        port = int(good.listener.name.rpartition(":")[2])
        new = StreamSettings(name="new", port=0, out=tmp_path / "new")
        for wrong in ({"port": port}, {"out": ("a.avi",)}, {"finder": "nowhere.py:find"}):
            with pytest.raises(SemlinkError):
                server.reload([good.settings, new.model_copy(update=wrong)])
            assert server.streams == [good, other]
        play(other, frame, 1)
        server.reload([new, good.settings])
        assert (server.streams[1], other.is_running) == (good, False)
        assert len(list(open_source(tmp_path / "other.mkv"))) == 2
        assert 'stream="other"' not in get(server, "/metrics")[1]
        for stream in server.streams:
            play(stream, frame, 1)

        # The port stays while its stream changes.
        port = int(server.streams[0].listener.name.rpartition(":")[2])
        server.reload([good.settings])
        for name in ("first", "second"):
            server.reload([good.settings, StreamSettings(name="new", port=port, out=tmp_path / name)])
            play(server.streams[1], frame, 1)
    assert len(list(tmp_path.glob("*/image_2/000000.png"))) == 4

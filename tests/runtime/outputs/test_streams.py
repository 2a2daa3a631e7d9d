"""Against real consumers on loopback: sockets, pipes, MediaMTX and FFmpeg."""

import io
import itertools
import json
import os
import shutil
import socket
import threading
import time
from contextlib import ExitStack, contextmanager

import av
import numpy as np
import pytest
from media_server import LOGIN, free_port, media_server, needs_server
from semlink.common.output_rule import OutputRule
from semlink.runtime import Object3D, ReceivedFrame, SemlinkError
from semlink.runtime.outputs.sink import side_by_side
from semlink.runtime.outputs.sinks import open_sink
from semlink.runtime.outputs.streams import sinks
from semlink.runtime.support.psnr import psnr_db
from support import stereo_pair, wait_until

PAIR = stereo_pair()


def frame_of(number):
    car = Object3D("Car", 0.9, (10, 20, 60, 50))
    return ReceivedFrame(PAIR.left, PAIR.right, number, number / 25, ((), ()), 0.0, objects=[car])


def shows_the_frame(picture):
    return psnr_db(side_by_side(frame_of(0)), picture.to_ndarray(format="rgb24")) > 25


@contextmanager
def playing(out):
    """A live run that goes on until it is left."""
    stop = threading.Event()
    with open_sink(out, objects=True, rule=OutputRule(live=True)) as sink:

        def play():
            for number in itertools.takewhile(lambda _: not stop.wait(0.04), itertools.count()):
                sink.frame(frame_of(number))

        thread = threading.Thread(target=play)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(sinks, "RETRY_S", 0.2)


@pytest.mark.parametrize("name", ["-", "jsonl:-"])
def test_the_standard_output_gets_every_frame_of_a_file(capfdbinary, name):
    with open_sink(name, objects=True) as sink:
        for number in range(30):
            sink.frame(frame_of(number))
    written = capfdbinary.readouterr().out
    if name == "-":
        with av.open(io.BytesIO(written)) as container:
            assert container.format.name == "mpegts"
            assert list(map(shows_the_frame, container.decode())) == [True] * 30
    else:
        assert [json.loads(line)["frame"] for line in written.splitlines()] == list(range(30))


def test_udp_carries_mpeg_ts_that_a_late_viewer_can_join():
    with socket.socket(type=socket.SOCK_DGRAM) as viewer:
        viewer.bind(("127.0.0.1", 0))
        viewer.settimeout(30)
        with playing(f"udp://127.0.0.1:{viewer.getsockname()[1]}"):
            datagrams = [viewer.recv(2**16) for _ in range(120)][5:]
    assert all(len(each) % 188 == 0 and len(each) <= 1316 for each in datagrams)
    with av.open(io.BytesIO(b"".join(datagrams)), "r", "mpegts") as container:
        packet = next(each for each in container.demux(video=0) if each.is_keyframe)
        assert shows_the_frame((packet.decode() or container.streams.video[0].decode(None))[0])


def test_objects_reach_a_listener_that_comes_late_and_comes_back(caplog):
    port = free_port()
    with playing(f"jsonl+tcp://127.0.0.1:{port}"):
        wait_until(lambda: "Connection refused" in caplog.text)
        with socket.create_server(("127.0.0.1", port)) as server:
            server.settimeout(30)
            for _ in range(2):
                with server.accept()[0] as connection, connection.makefile() as lines:
                    assert json.loads(lines.readline())["objects"][0]["kind"] == "Car"


def test_a_consumer_that_reads_nothing_costs_the_other_outputs_nothing(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(sinks, "_CLOSING_S", 0.1)
    os.mkfifo(pipe := tmp_path / "stalled.ts")
    noise, reader = np.random.default_rng(0), os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    with open_sink([pipe, tmp_path / "a.jsonl"], objects=True, rule=OutputRule(live=True)) as sink:
        for number in range(100):
            view = noise.integers(0, 256, (256, 256, 3), np.uint8)
            sink.frame(ReceivedFrame(view, view, number, number / 25, ((), ()), 0.0))
    os.close(reader)
    assert len((tmp_path / "a.jsonl").read_text().splitlines()) == 100
    assert "slow or absent" in caplog.text


def first_picture(url):
    deadline_s = time.monotonic() + 30
    while True:
        try:
            with av.open(url, options={"rtsp_transport": "tcp", "analyzeduration": "1"}, timeout=10) as container:
                return next(container.decode(video=0))
        except av.FFmpegError:
            if time.monotonic() > deadline_s:
                raise
            time.sleep(0.2)


@needs_server
@pytest.mark.parametrize("scheme", ["rtsp", "srt"])
def test_a_server_that_comes_late_or_starts_again_gets_the_video(tmp_path, caplog, scheme):
    if scheme == "srt" and not shutil.which("ffmpeg"):
        pytest.skip("needs the program ffmpeg")
    port, srt_port = free_port(), free_port()
    rtsp = f"rtsp://{LOGIN}@127.0.0.1:{port}/cars"
    srt = f"srt://127.0.0.1:{srt_port}?streamid=publish:cars:{LOGIN}&connect_timeout=300"
    with playing(rtsp if scheme == "rtsp" else srt):
        wait_until(lambda: "tried again" in caplog.text)
        for _ in range(2 if scheme == "rtsp" else 1):
            with media_server(tmp_path, port, srt=True, srtAddress=f"127.0.0.1:{srt_port}"):
                assert shows_the_frame(first_picture(rtsp))
    assert not any(secret in caplog.text for secret in ("sesame", "cars"))


@needs_server
def test_a_file_that_reached_no_server_is_an_error_that_says_why(tmp_path):
    port = free_port()
    with media_server(tmp_path, port), ExitStack() as run:
        run.enter_context(open_sink(f"rtsp://user:wrong@127.0.0.1:{port}/cars")).frame(frame_of(0))
        with pytest.raises(SemlinkError, match="401") as raised:
            run.close()
    assert "wrong" not in str(raised.value)


@pytest.mark.parametrize(
    ("out", "cause"),
    [
        ("udp://127.0.0.1", "udp://HOST:PORT"),
        ("udp://127.0.0.1:99999", "malformed"),
        ("rtsp://user:sesame@127.0.0.1:8554", "without a path"),
        ("jsonl+tcp://127.0.0.1:9", "Give --boxes"),
        (["-", "jsonl:-"], "same place"),
    ],
)
def test_a_bad_address_is_named_before_any_frame(out, cause):
    with pytest.raises(SemlinkError, match=cause) as raised, open_sink(out):
        pass
    assert "sesame" not in str(raised.value)

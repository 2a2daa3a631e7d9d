import json
import signal
from urllib.request import Request, urlopen

import pytest
from semlink.runtime import Transmitter, open_source, transmit
from semlink.runtime.serving.settings import file_name
from semlink.runtime.transport.keys import write_key
from support import semlink_here, stereo_pairs, wait_until

pytest.importorskip("prometheus_client")
from semlink.bench.serving.cameras import cameras
from semlink.bench.serving.soak import ChildServer, _Checker, total

NAME = '../gate "1" \\ {x} é'


def test_it_serves_under_any_name_reloads_on_sighup_and_closes_its_video_on_sigterm(tmp_path, int8):
    listed = {"name": NAME, "port": 0, "key_file": "key", "out": "out/{name}.mp4"}
    (tmp_path / "streams.yaml").write_text(json.dumps({"streams": [listed]}))
    added = {"name": "added", "port": 0, "record": "{name}-{camera}.sem"}
    write_key(tmp_path / "key")
    with ChildServer(tmp_path / "streams.yaml") as server:
        assert server.links[NAME].startswith("udp://127.0.0.1:")
        transmit(Transmitter(ratio=10, backend=int8), stereo_pairs(3), server.links[NAME], key_file=tmp_path / "key")
        wait_until(lambda: total(server.samples(), "semlink_frame_seconds_count", stream=NAME) >= 3)
        samples = server.samples()
        assert total(samples, "semlink_frames_total", stream=NAME) == total(samples, "semlink_batch_pairs_sum") == 3
        status, health = server.get("/health")
        assert (status, list(json.loads(health)["streams"]), server.get("/api/state")[0]) == (200, [NAME], 401)
        for text, event in (("streams: [", "not_reloaded"), (json.dumps({"streams": [listed, added]}), "reloaded")):
            (tmp_path / "streams.yaml").write_text(text)
            server.process.send_signal(signal.SIGHUP)
            wait_until(lambda: f'"{event}"' in "".join(server.log))  # noqa: B023
        assert list(json.loads(server.get("/health")[1])["streams"]) == [NAME, "added"]
        report = server.stop()
    assert report["streams"][NAME]["frames"] == 3
    assert len(list(open_source(tmp_path / "out" / f"{file_name(NAME)}.mp4"))) == 3
    events = [(line["event"], line["stream"]) for line in map(json.loads, server.log) if line["event"] != "idle"]
    assert events[:3] == [("ready", None), ("live", NAME), ("writing", NAME)]
    assert events[3:] == [(event, None) for event in ("not_reloaded", "reloaded", "stopping", "stopped")]


@pytest.mark.parametrize("own_token", ["", "my-own-token"])
def test_no_token_is_logged_and_a_random_one_is_printed_once(tmp_path, monkeypatch, own_token):
    monkeypatch.setenv("SEMLINK_HTTP_TOKEN", own_token)
    (tmp_path / "streams.yaml").write_text("streams: [{name: gate, port: 0, record: gate.sem}]")
    with ChildServer(tmp_path / "streams.yaml") as server:
        first_line = server.process.stdout.readline()
        page, _, random_token = json.loads(first_line + '"more": 0}')["page"].partition("#token=")
        token = own_token or random_token
        with urlopen(Request(f"{page}api/state", headers={"Authorization": f"Bearer {token}"})) as answer:
            assert answer.status == 200
        server.process.terminate()
        printed = first_line + server.process.stdout.read()
    assert (json.loads(printed)["frames"], printed.count(token)) == (0, 0 if own_token else 1)
    assert json.loads(server.log[0])["page"] == page
    assert token not in "".join(server.log)


def test_a_short_run_of_many_streams_mixes_nothing_up(source):
    options = ("--streams", 6, "--size", "96x64", "--seconds", 1, "--fps", 3, "--max-delay-ms", 300)
    found = semlink_here("eval", "serving", source, *options)
    assert (found["sent"], found["frames"]) == (18, {"right": 18, "mixed_up": 0, "damaged": 0})
    assert found["mean_batch"] > 1


def test_that_run_would_notice_a_frame_of_another_stream_or_time(int8, tmp_path):
    first, second = cameras(stereo_pairs(1), 2, (96, 64), int8)
    judge, expected = _Checker(tmp_path, {"first": first, "second": second}).judge, first.rebuilt[0]
    pictures = expected, expected ^ 4, first.rebuilt[1], second.rebuilt[0]
    assert [judge(picture, expected) for picture in pictures] == ["right", "damaged", "mixed_up", "mixed_up"]


def test_batch_sizes_are_compared(source):
    options = ("--streams", 2, "--size", "64x64", "--rounds", 1, "--seconds", 0, "--max-delay-ms", 1000)
    rows = semlink_here("eval", "batching", source, *options, "--batch", 1, "--batch", 2)["rows"]
    assert [(row["batch"], row["mean_batch"]) for row in rows] == [(1, 1), (2, 2)]

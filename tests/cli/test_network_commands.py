import socket

import pytest
from full_disk import disk_with_room
from semlink.cli.channel import parse_capacities
from semlink.cli.main import app
from semlink.runtime import SemlinkError, open_source
from semlink.runtime.support.psnr import psnr_db
from support import semlink_here, stereo_pair


def test_a_keyed_mono_stream_is_sent_and_recorded(source, tmp_path):
    key, sealed, kept = tmp_path / "link.key", tmp_path / "a.sem", tmp_path / "b.sem"
    app(["keygen", str(key)], standalone_mode=False)
    sent = semlink_here(
        "transmit", source, "--to", sealed, "--key-file", key, "--mono", "--ratio", 5, "--expected-loss", 0.2
    )
    received = semlink_here("receive", sealed, "--key-file", key, "--record", kept)
    assert (received["frames"], received["bytes"], received["encrypted"]) == (4, sent["bytes"], True)
    assert 0.8 < sent["bytes"] / (4 * 160 * 96 * 3 / 5) <= 1
    assert semlink_here("receive", kept, "--out", tmp_path / "out")["frames"] == 4


def test_a_recording_goes_through_the_channel_alike_for_a_seed(recording, tmp_path):
    def through(name, seed):
        counts = semlink_here(
            "channel", recording, "--to", tmp_path / name, "--loss", 0.2, "--reorder", 0.3, "--seed", seed
        )
        return counts, (tmp_path / name).read_bytes()

    first = through("a.sem", 1)
    assert first == through("b.sem", 1) != through("c.sem", 2)
    report = semlink_here("receive", tmp_path / "a.sem", "--out", tmp_path / "out")
    assert (report["frames"], report["packets"]["lost"]) == (4, first[0]["lost"])
    assert first[0]["lost"] > 0


def test_a_clean_channel_copies_a_recording(recording, tmp_path):
    semlink_here("channel", recording, "--to", tmp_path / "copy.sem")
    assert (tmp_path / "copy.sem").read_bytes() == recording.read_bytes()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["receive", "udp://0.0.0.0:0", "--out", "out"], "--key-file.*--insecure"),
        (["receive", "udp://[::]:0", "--out", "out"], "--key-file.*--insecure"),
        (["channel", "udp://0.0.0.0:0", "--to", "udp://127.0.0.1:1"], "--insecure"),
        (["receive", "udp://127.0.0.1:0", "--out", "out", "--two-way"], "Add --key-file"),
        (["receive", "udp://127.0.0.1:0"], "Give --out"),
        (["channel", "a.sem", "--to", "udp://127.0.0.1:1"], "two UDP links, or two recordings"),
        (["channel", "udp://127.0.0.1:0", "--to", "udp://0.0.0.0:1"], "--insecure"),
    ],
)
def test_an_unsafe_or_senseless_link_is_refused_before_any_socket_opens(arguments, cause, monkeypatch):
    monkeypatch.setattr(socket, "socket", lambda *_: pytest.fail("A socket was opened."))
    with pytest.raises(SemlinkError, match=cause):
        semlink_here(*arguments)


@pytest.mark.parametrize("name", ["out.mp4", "out.mkv", "folder"])
def test_a_full_disk_is_named_whatever_the_output(recording, tmp_path, name):
    with pytest.raises(SemlinkError, match=f"Cannot write .*{name}: File too large"), disk_with_room(40_000):
        semlink_here("receive", recording, "--out", tmp_path / name)
    if name != "folder":
        assert psnr_db(stereo_pair().left, next(iter(open_source(tmp_path / name))).left) > 25


@pytest.mark.parametrize("name", ["out.mp4", "out.mkv"])
@pytest.mark.parametrize("room_bytes", [100, 10_000, 25_000])
def test_a_full_disk_is_named_wherever_in_a_video_it_fills(recording, tmp_path, name, room_bytes):
    with pytest.raises(SemlinkError, match=f"Cannot write .*{name}: File too large"), disk_with_room(room_bytes):
        semlink_here("receive", recording, "--out", tmp_path / name)


def test_capacities_read_as_people_type_them():
    assert parse_capacities(["2M@10s", "4M"]) == [(0, 4e6), (10, 2e6)]
    for text in ("2M@soon", "0", "2M@-1"):
        with pytest.raises(SemlinkError, match="got"):
            parse_capacities([text])

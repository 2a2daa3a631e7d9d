import json
import signal
import subprocess
from importlib import metadata

import pytest
from semlink.cli.options import parse_regions, parse_size
from semlink.engines.bundle.bundle import Bundle
from semlink.runtime import Box, Receiver, SemlinkError, Transmitter, open_source, receive, transmit
from semlink.runtime.stream.budget import parse_bitrate
from semlink.runtime.support.psnr import psnr_db
from support import SEMLINK, refusal, semlink, semlink_json, stereo_pair, stereo_pairs, wait_until, write_folder


@pytest.fixture
def start():
    """Starts a command in the background, and kills it if the test does not see it end."""
    started = []

    def run(*arguments):
        command = [SEMLINK, *map(str, arguments)]
        started.append(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True))
        return started[-1]

    yield run
    for process in started:
        process.kill()
        process.communicate()


def address_of(receiver):
    return receiver.stderr.readline().removeprefix("Listening on ").strip()


def wait_for_bytes(path, size_bytes):
    wait_until(lambda: path.exists() and path.stat().st_size >= size_bytes)


def test_a_folder_goes_through_a_recording_to_a_folder(source, tmp_path):
    sent = semlink_json("transmit", source, "--to", tmp_path / "a.sem", "--ratio", 10, "--region", "8,8,60,60")
    received = semlink_json("receive", tmp_path / "a.sem", "--out", tmp_path / "out", "--precision", "fp32")
    assert (sent["frames"], sent["backend"], sent["precision"]) == (4, "onnxruntime", "int8")
    assert (received["frames"], received["bytes"], received["precision"]) == (4, sent["bytes"], "fp32")
    assert 0.9 <= (tmp_path / "a.sem").stat().st_size / (4 * 160 * 96 * 6 / 10) <= 1.02
    for report in (sent, received):
        assert 0 < report["engine_ms"]["p50"] < report["frame_ms"]["p50"] <= report["frame_ms"]["p99"]
    for original, rebuilt in zip(open_source(source), open_source(tmp_path / "out"), strict=True):
        assert psnr_db(original.right, rebuilt.right) > 29


@pytest.mark.parametrize(("frames", "said"), [(1, "1 frame"), (2, "2 frames")])
def test_the_summary_counts_the_frames(source, tmp_path, frames, said):
    done = semlink("transmit", source, "--to", tmp_path / "a.sem", "--frames", frames)
    assert done.stdout.startswith(f"Sent {said}, ")


def test_two_processes_talk_over_udp(source, tmp_path, start):
    receiver = start("receive", "udp://127.0.0.1:0", "--out", tmp_path / "a.mp4", "--json")
    semlink_json("transmit", source, "--to", address_of(receiver), "--loop", "--frames", 7, "--bitrate", "500k")
    report = json.loads(receiver.communicate(timeout=120)[0])
    assert (receiver.returncode, report["frames"], report["packets"]["lost"]) == (0, 7, 0)
    assert len(list(open_source(tmp_path / "a.mp4"))) == 7


@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_transmitter_leaves_a_whole_recording(source, tmp_path, start, int8, caplog, interruption):
    transmitter = start("transmit", source, "--to", tmp_path / "a.sem", "--loop", "--json")
    wait_for_bytes(tmp_path / "a.sem", 10_000)
    transmitter.send_signal(interruption)
    report, frames = json.loads(transmitter.communicate(timeout=120)[0]), []
    receive(Receiver(backend=int8), tmp_path / "a.sem", on_frame=frames.append)
    assert (transmitter.returncode, len(frames), caplog.records) == (130, report["frames"], [])


def test_an_interrupted_receiver_leaves_a_playable_video(source, tmp_path, start):
    receiver = start("receive", "udp://127.0.0.1:0", "--out", tmp_path / "a.mp4", "--json")
    start("transmit", source, "--to", address_of(receiver), "--loop")
    wait_for_bytes(tmp_path / "a.mp4", 0)
    receiver.send_signal(signal.SIGINT)
    report = json.loads(receiver.communicate(timeout=120)[0])
    assert receiver.returncode == 130
    assert len(list(open_source(tmp_path / "a.mp4"))) == report["frames"] > 0


def test_a_cut_off_recording_succeeds_with_a_warning(recording, tmp_path):
    recording.write_bytes(recording.read_bytes()[:-500])
    done = semlink("receive", recording, "--out", tmp_path / "out")
    assert (done.returncode, done.stderr) == (0, f"Warning: {recording} is cut off. Its 3 whole frames were read.\n")
    assert len(list(open_source(tmp_path / "out"))) == 3


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda folder: (folder / "right/000002.png").unlink(), "000002.png has no right view"),
        (lambda folder: write_folder(folder, [stereo_pair(99, 96)], ("x", "right")), "left is 160x96, right is 99x96"),
        (lambda folder: (folder / "left/000003.png").write_bytes(b"\x89PNG\r\n\x1a\n"), "000003.png is not a readable"),
        (lambda folder: folder.rename(folder.with_name("moved")), "There is no folder"),
    ],
)
def test_a_bad_source_gets_one_message_which_names_anything_that_was_written(source, tmp_path, spoil, cause):
    spoil(source)
    assert cause in (message := refusal("transmit", source, "--to", tmp_path / "a.sem"))
    assert (tmp_path / "a.sem").exists() == ("can be read from" in message) == ("000003" in cause)


def test_a_stream_from_other_weights_gets_one_message_which_names_anything_that_was_written(bundle_copy, tmp_path):
    bundle, recording = Bundle.open(bundle_copy), tmp_path / "theirs.sem"
    bundle.manifest.weights_id = "0badcafe"
    bundle.write({})
    transmit(Transmitter(ratio=15, bundle=bundle_copy), stereo_pairs(2), recording)
    assert "other weights" in refusal("receive", recording, "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_name_is_printed_as_text(tmp_path):
    foreign = tmp_path / "[red]\x1b[2J.sem"
    foreign.write_text("hello")
    assert r"[red]\x1b[2J.sem is not a semlink recording" in refusal("receive", foreign, "--out", tmp_path / "out")


def test_option_values_read_as_people_type_them():
    assert [parse_bitrate(text) for text in ("2M", "2m", "2000 kbps", "2e6", "2 Mbit/s", "2000000")] == [2e6] * 6
    assert parse_regions(["1, 2,30.5 ,40"]) == [Box(1, 2, 30.5, 40)]
    assert parse_size("640 X 480") == (640, 480)


@pytest.mark.parametrize(
    ("parse", "text"),
    [
        (parse_bitrate, "2MB"),
        (parse_bitrate, "1,5M"),
        (parse_regions, ["1,2,3"]),
        (parse_regions, ["0.1,0.1,0.5,0.5"]),
        (parse_regions, ["50,50,20,20"]),
        (parse_size, "4000x3000"),
    ],
)
def test_an_ambiguous_value_is_refused(parse, text):
    with pytest.raises(SemlinkError, match="got"):
        parse(text)


def test_the_version_is_the_installed_one():
    assert semlink("--version").stdout == f"semlink {metadata.version('semlink')}\n"

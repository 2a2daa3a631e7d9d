import numpy as np
import pytest
from full_disk import disk_with_room
from semlink.runtime import Receiver, SemlinkError, StereoPair, Transmitter, receive, transmit
from semlink.runtime.transport.keys import write_key
from semlink.runtime.transport.recording import RecordingReader, RecordingWriter
from semlink.runtime.wire.packets import parse_packet
from support import stereo_pair, stereo_pairs


def frames_of(path, backend, **options):
    frames = []
    receive(Receiver(backend=backend), path, on_frame=frames.append, **options)
    return frames


def frame_ends(path):
    """The offset just past each frame's last packet."""
    ends, offset = {}, 11
    with RecordingReader(path) as reader:
        for packet in reader.packets():
            ends[parse_packet(packet).header.number] = offset = offset + 2 + len(packet)
    return ends


def test_a_recording_gives_every_frame_with_its_time(recording, int8, caplog):
    assert [(frame.number, frame.time_s) for frame in frames_of(recording, int8)] == [(n, n / 10) for n in range(4)]
    assert len(frames_of(recording, int8, frames=2)) == 2
    assert caplog.records == []


@pytest.mark.parametrize(("past_frame_1", "whole"), [(-1, 1), (0, 2), (1, 2), (2, 2), (40, 2), (1500, 2)])
def test_a_cut_off_recording_gives_its_whole_frames_and_one_warning(recording, int8, caplog, past_frame_1, whole):
    before = frames_of(recording, int8)
    recording.write_bytes(recording.read_bytes()[: frame_ends(recording)[1] + past_frame_1])
    after = frames_of(recording, int8)
    np.testing.assert_array_equal([frame.left for frame in after], [frame.left for frame in before[:whole]])
    read = {1: "1 whole frame was", 2: "2 whole frames were"}[whole]
    assert caplog.messages == [f"{recording} is cut off. Its {read} read."]


def test_damage_in_the_middle_costs_only_its_packets(recording, int8, caplog):
    data, start = bytearray(recording.read_bytes()), frame_ends(recording)[1] + 1000
    data[start : start + 400] = b"\xff" * 400
    recording.write_bytes(data)
    assert [frame.lost_fraction > 0 for frame in frames_of(recording, int8)] == [False, False, True, False]
    assert ["is damaged" in message for message in caplog.messages] == [True]


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda data: b"", "not a semlink recording"),
        (lambda data: b"GIF89a" * 99, "not a semlink recording"),
        (lambda data: data.decode(errors="replace").encode(), "not a semlink recording"),
        (lambda data: data[:10] + b"\x02" + data[11:], "Upgrade"),
        (lambda data: data[:11], "No frame came"),
        (lambda data: data[:900], "No frame came"),
    ],
)
def test_a_file_with_no_frames_says_why(recording, int8, edit, cause):
    recording.write_bytes(edit(recording.read_bytes()))
    with pytest.raises(SemlinkError, match=cause):
        frames_of(recording, int8)


def test_bad_input_leaves_the_earlier_recording(recording, int8):
    before, pair = recording.read_bytes(), stereo_pair()
    with pytest.raises(SemlinkError, match=r"differ in size.*read from .*clip\..+\.sem"):
        transmit(Transmitter(backend=int8), [*stereo_pairs(2), StereoPair(pair.left, pair.right[1:])], recording)
    assert recording.read_bytes() == before
    (kept,) = set(recording.parent.iterdir()) - {recording}
    assert len(frames_of(kept, int8)) == 2


def test_pairs_without_times_follow_the_frame_rate(tmp_path, int8):
    pairs = [StereoPair(pair.left, pair.right) for pair in stereo_pairs(3)]
    transmit(Transmitter(fps=20, backend=int8), pairs, tmp_path / "a.sem")
    assert [frame.time_s for frame in frames_of(tmp_path / "a.sem", int8)] == [0, 0.05, 0.1]


@pytest.mark.parametrize("end", ["transmitter", "receiver"])
def test_a_full_disk_is_named_and_leaves_the_whole_frames(recording, int8, tmp_path, end):
    pairs, path = stereo_pairs(4), tmp_path / "full.sem"
    write = {
        "transmitter": lambda: transmit(Transmitter(ratio=15, backend=int8), pairs, path),
        "receiver": lambda: receive(Receiver(backend=int8), recording, record=path),
    }[end]
    with pytest.raises(SemlinkError, match=r"Cannot write .*full.sem.*so far can be read"), disk_with_room(15_000):
        write()
    assert [frame.lost_fraction for frame in frames_of(path, int8)] == [0, 0]


def test_a_disk_with_no_room_for_a_frame_keeps_the_earlier_recording(recording, int8):
    before, pairs = recording.read_bytes(), stereo_pairs(1)
    with pytest.raises(SemlinkError, match="Cannot write"), disk_with_room(100):
        transmit(Transmitter(backend=int8), pairs, recording)
    assert [path.read_bytes() for path in recording.parent.iterdir()] == [before]


@pytest.mark.parametrize(("name", "cause"), [("clip.sem", "is being read"), ("clip.mp4", "ends in .sem")])
def test_a_record_needs_a_name_of_its_own(recording, int8, name, cause):
    with pytest.raises(SemlinkError, match=cause):
        frames_of(recording, int8, record=recording.with_name(name))


def test_a_sealed_recording_opens_only_with_its_key_and_survives_damage(recording, int8, tmp_path, caplog):
    sealed, key, other = tmp_path / "sealed.sem", tmp_path / "key", tmp_path / "other"
    write_key(key)
    write_key(other)
    transmit(Transmitter(ratio=15, backend=int8), stereo_pairs(4), sealed, key_file=key)
    data = sealed.read_bytes()
    assert b"SL\2" not in data
    for path, key_file, cause in (
        (sealed, None, "is encrypted"),
        (sealed, other, "opens nothing"),
        (recording, key, "not enc"),
    ):
        with pytest.raises(SemlinkError, match=cause):
            frames_of(path, int8, key_file=key_file)
    assert caplog.records == []
    sealed.write_bytes(data[:8000] + bytes(1500) + data[9500:])
    assert [frame.lost_fraction > 0 for frame in frames_of(sealed, int8, key_file=key)] == [False, True, False, False]


def packets_of(path, key=None):
    with RecordingReader(path, key) as reader:
        return list(reader.packets())


@pytest.mark.parametrize("key", [None, bytes(32)])
def test_damage_to_the_signature_costs_only_the_packets_that_it_touches(recording, tmp_path, caplog, key):
    packets, path = packets_of(recording), tmp_path / "damaged.sem"
    with RecordingWriter(path, key) as writer:
        writer.send(packets)
    whole = path.read_bytes()
    for bit in range(8 * 11):
        path.write_bytes((int.from_bytes(whole, "little") ^ 1 << bit).to_bytes(len(whole), "little"))
        assert packets_of(path, key) == packets
    assert caplog.text.count("is damaged at byte 0") == 8 * 11
    path.write_bytes(bytes(4096) + whole[4096:])
    assert packets_of(path, key)[6 - len(packets) :] == packets[6:]


def test_packets_are_found_across_the_blocks_that_are_read(recording, monkeypatch):
    packets = packets_of(recording)
    monkeypatch.setattr("semlink.runtime.transport.recording._READ_BYTES", 777)
    assert packets_of(recording) == packets


@pytest.mark.parametrize(("filling", "most_checks"), [(b"SL", 1), (b"\4\4SL", 10_000)])
def test_a_file_of_false_starts_is_refused_after_few_checks(recording, int8, monkeypatch, filling, most_checks):
    recording.write_bytes(recording.read_bytes()[:11] + filling * 2**19)
    checked = []
    monkeypatch.setattr("semlink.runtime.transport.recording.is_intact", checked.append)
    with pytest.raises(SemlinkError, match="No frame came"):
        frames_of(recording, int8)
    assert len(checked) == most_checks

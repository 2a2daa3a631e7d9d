import json
import tarfile
from dataclasses import replace

import numpy as np
import pytest
from full_disk import disk_with_room
from semlink.engines.bundle.bundle import Bundle
from semlink.engines.parts.radio import LEVELS_TABLE, RADIO
from semlink.runtime import Box, SemlinkError
from semlink.runtime.radio import (
    Channel,
    RadioReceiver,
    RadioTransmitter,
    pass_symbols,
    receive_symbols,
    transmit_symbols,
)
from semlink.runtime.radio.allocation import Allocation, Description
from semlink.runtime.radio.modem import Heading, Message, modulate
from semlink.runtime.support.psnr import psnr_db
from support import ROOT, stereo_pair, stereo_pairs

NO_BOXES = ((), ())


@pytest.fixture(scope="module")
def transmitter(int8):
    return RadioTransmitter(ratio=15, backend=int8)


@pytest.fixture(scope="module")
def receiver(int8):
    return RadioReceiver(backend=int8)


@pytest.fixture
def symbols_file(transmitter, tmp_path):
    transmit_symbols(transmitter, stereo_pairs(2), tmp_path / "sent.sigmf-data")
    return tmp_path / "sent.sigmf-data"


def received(receiver, path):
    frames = []
    receive_symbols(receiver, path, on_frame=frames.append)
    return frames


def quality_db(pair, frame):
    return psnr_db(np.stack([pair.left, pair.right]), np.stack([frame.left, frame.right]))


def test_quality_follows_the_snr_and_fading_costs_a_little(transmitter, receiver):
    pair = stereo_pair(203, 101)
    symbols = transmitter.encode(pair.left, pair.right)
    assert 0.99 < len(symbols) / (2 * pair.left.size * 8 / 15 / 4) <= 1
    awgn, rayleigh = (
        np.array([quality_db(pair, *receiver.push(*Channel(snr_db, model)(symbols))) for snr_db in (0, 6, 12, 18)])
        for model in ("awgn", "rayleigh")
    )
    assert awgn[1] > 24
    for steps in (np.diff(awgn), np.diff(rayleigh), awgn - rayleigh):
        assert 0 < steps.min() <= steps.max() < 4


def test_a_key_area_arrives_exactly_and_gets_the_better_picture(transmitter, receiver):
    pair, box, scores = stereo_pair(), Box(48, 24, 96, 72, "cyclist"), []
    for boxes in (NO_BOXES, ((box,), (box,))):
        (frame,) = receiver.push(*Channel(6)(transmitter.encode(pair.left, pair.right, boxes=boxes, time_s=2.5)))
        assert (frame.boxes, frame.time_s) == (boxes, 2.5)
        scores.append(psnr_db(pair.left[24:72, 48:96], frame.left[24:72, 48:96]))
    assert scores[1] > scores[0] + 0.5


@pytest.mark.parametrize("level", [0, 128, 255])
def test_a_plain_picture_of_the_smallest_size_comes_back(transmitter, receiver, level):
    view = np.full((64, 64, 3), level, np.uint8)
    (frame,) = receiver.push(transmitter.encode(view, view))
    assert psnr_db(view, frame.right) > 40


@pytest.mark.parametrize("count", [1, 999, 2 * 8 * 9 * 192])
def test_exactly_the_asked_count_of_latents_is_sent(count):
    spectrum = np.random.default_rng(0).laplace(0, 20, (2, 8, 9, 192)).astype(np.float32)
    table = Bundle.open(None, RADIO).arrays(LEVELS_TABLE)["levels"]
    allocation = Allocation(Description.of(spectrum, table, 2), table, np.zeros((2, 8, 9), bool), count)
    assert len(set(allocation.sent)) == len(allocation.powers) == count


def test_symbols_of_other_weights_are_named_and_malformed_ones_counted(int8):
    receiver, values = RadioReceiver(backend=int8), np.ones(600, np.float32)
    heading = Heading(Bundle.open(None, RADIO).weights_id, 0, 0, 64, 64)
    for message in (b"", Message(NO_BOXES).to_bytes(), Message(NO_BOXES, None, b"\x02short").to_bytes()):
        assert receiver.push(modulate(heading, message, values)) == []
    assert receiver.report()["lost_frames"] == 3
    with pytest.raises(SemlinkError, match="weights 00000001"):
        receiver.push(modulate(Heading(1, 0, 0, 64, 64), b"", values))


def test_a_bundle_without_a_channel_codec_says_how_to_add_one(bundle_copy):
    with pytest.raises(SemlinkError, match="export --part radio"):
        RadioTransmitter(bundle=bundle_copy)


def test_the_stored_symbols_still_decode(receiver):
    (frame,) = received(receiver, ROOT / "tests" / "stored" / "symbols-1.sigmf-data")
    assert frame.boxes == ((Box(48, 24, 96, 72),),) * 2
    assert quality_db(stereo_pair(), frame) > 26


@pytest.mark.parametrize("name", ["faded.sigmf", "faded.sigmf-meta", "FADED.SIGMF-DATA"])
def test_a_recording_goes_through_fading_under_any_of_its_names(receiver, symbols_file, tmp_path, name):
    pass_symbols(Channel(12, "rayleigh"), symbols_file, tmp_path / "new" / name)
    frames = received(receiver, tmp_path / "new" / name)
    assert [frame.time_s for frame in frames] == [0, 0.1]
    assert quality_db(stereo_pair(), frames[0]) > 24
    with pytest.raises(SemlinkError, match="faded already"):
        pass_symbols(Channel(12, "rayleigh"), tmp_path / "new" / name, tmp_path / "twice.sigmf")


def test_the_sigmf_library_reads_ours_and_we_read_its_archive(receiver, symbols_file, tmp_path):
    sigmf = pytest.importorskip("sigmf")
    sent = sigmf.fromfile(str(symbols_file))
    sent.validate()
    assert 0.5 < np.abs(sent.read_samples().view(np.float32)).max() < 1
    counts = [each["core:sample_count"] for each in sent.get_annotations()]
    assert sent.get_global_field("core:sample_rate") == 10 * np.mean(counts)
    pass_symbols(Channel(12, "rayleigh"), symbols_file, tmp_path / "faded.sigmf")
    faded = sigmf.fromarchive(str(tmp_path / "faded.sigmf"))
    faded.validate()
    assert faded.read_samples().shape == (sent.sample_count, 2)
    sent.archive(str(tmp_path / "theirs.sigmf"))
    assert len(received(receiver, tmp_path / "theirs.sigmf")) == 2


@pytest.mark.parametrize(
    ("datatype", "stored"),
    [
        ("ci16_le", lambda values: (values * 32767).astype("<i2")),
        ("ci16", lambda values: (values * 32767).astype("<i2")),
        ("cf64_be", lambda values: values.astype(">f8")),
        ("cu8", lambda values: np.rint(values * 127.5 + 127.5).astype("u1")),
    ],
)
def test_a_radios_own_sample_types_are_read(receiver, symbols_file, datatype, stored):
    clean_db = quality_db(stereo_pair(), received(receiver, symbols_file)[0])
    stored(np.fromfile(symbols_file, "<f4")).tofile(symbols_file)
    about = json.dumps({"global": {"core:datatype": datatype}}, indent=2).replace("\n", "\r\n")
    symbols_file.with_suffix(".sigmf-meta").write_text(about, "utf-8-sig")
    assert quality_db(stereo_pair(), received(receiver, symbols_file)[0]) > clean_db - 0.5


def test_the_metadata_may_name_the_file_of_samples(receiver, symbols_file, tmp_path):
    symbols_file.rename(tmp_path / "capture.cfile")
    meta = symbols_file.with_suffix(".sigmf-meta")
    meta.write_text(json.dumps({"global": {"core:datatype": "cf32_le", "core:dataset": "capture.cfile"}}))
    assert len(received(receiver, meta)) == 2
    pass_symbols(Channel(20), meta, tmp_path / "noisy.sigmf-meta")
    assert "core:dataset" not in (tmp_path / "noisy.sigmf-meta").read_text()
    meta.write_text(meta.read_text().replace("capture", "../capture"))
    with pytest.raises(SemlinkError, match="in the same folder"):
        received(receiver, meta)


def test_a_cut_off_recording_gives_its_whole_frames(receiver, symbols_file, caplog):
    symbols_file.write_bytes(symbols_file.read_bytes()[:-1003])
    assert [len(received(receiver, symbols_file)) for _ in range(2)] == [1, 1]
    assert "cut off" in caplog.text


@pytest.mark.parametrize(
    ("suffix", "content", "cause"),
    [
        (".sigmf-meta", None, "is missing"),
        (".sigmf-meta", b"\xff{", "not SigMF's JSON"),
        (".sigmf-meta", b'{"global": {"core:datatype": "rf32_le"}}', "complex"),
        (".sigmf-meta", b'{"global": {"core:datatype": "cf32_le", "core:num_channels": 4}}', "4 channels"),
        (".sigmf-data", b"", "no symbols"),
        (".sigmf-data", b"\xff" * 800, "not finite"),
    ],
)
def test_a_bad_recording_is_named(receiver, symbols_file, suffix, content, cause):
    symbols_file.with_suffix(suffix).unlink()
    if content is not None:
        symbols_file.with_suffix(suffix).write_bytes(content)
    with pytest.raises(SemlinkError, match=cause):
        received(receiver, symbols_file)


def test_a_bad_archive_is_named(receiver, tmp_path):
    (tmp_path / "text.sigmf").write_text("hello")
    tarfile.open(tmp_path / "empty.sigmf", "w").close()
    for name, cause in (("text", "tar file"), ("empty", "exactly one recording")):
        with pytest.raises(SemlinkError, match=cause):
            received(receiver, tmp_path / f"{name}.sigmf")


def test_a_pairs_own_boxes_are_sent(transmitter, receiver, tmp_path):
    boxes = (Box(8, 8, 40, 40, "crate"),), (Box(4, 8, 36, 40, "crate"),)
    transmit_symbols(transmitter, [replace(stereo_pair(), boxes=boxes)], tmp_path / "a.sigmf")
    assert received(receiver, tmp_path / "a.sigmf")[0].boxes == boxes


@pytest.mark.parametrize("suffix", [".sigmf", ".sigmf-data"])
def test_a_live_recording_keeps_its_whole_frames_when_the_disk_fills(transmitter, receiver, symbols_file, suffix):
    path = symbols_file.with_name("live" + suffix)
    with pytest.raises(SemlinkError, match="File too large"), disk_with_room(symbols_file.stat().st_size * 5 // 4):
        transmit_symbols(transmitter, (pair for pair in stereo_pairs(4)), path)
    assert [frame.lost_fraction for frame in received(receiver, path)] == [0, 0]


def test_a_failure_leaves_the_earlier_recording(transmitter, symbols_file, tmp_path):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(SemlinkError, match="outside the supported sizes"):
        transmit_symbols(transmitter, [stereo_pair(), stereo_pair(32, 32)], symbols_file)
    with pytest.raises(SemlinkError, match="is being read"):
        pass_symbols(Channel(0), symbols_file, symbols_file.with_suffix(".sigmf-meta"))
    assert {path: path.read_bytes() for path in before} == before

"""What earlier releases stored. These files are never made again, and these figures never change."""

import numpy as np
import pytest
from semlink.calibration.verify import verify
from semlink.engines.backend import backend_for
from semlink.engines.bundle.bundle import open_parts
from semlink.engines.parts.radio import RADIO
from semlink.runtime import Box, Receiver, receive
from semlink.runtime.codec.protocol import HURRIED
from semlink.runtime.support.psnr import psnr_db
from semlink.runtime.transport.recording import RecordingReader
from support import ROOT, stereo_pairs


@pytest.mark.parametrize(("precision", "tolerance_db"), [("fp32", 0.005), ("int8", 0.15)])
def test_a_recording_of_format_1_opens_whole(precision, tolerance_db):
    frames = []
    receive(Receiver(precision=precision), ROOT / "tests/stored/format-1.sem", on_frame=frames.append)
    assert [(frame.number, frame.time_s, frame.lost_fraction) for frame in frames] == [(0, 0, 0), (1, 0.1, 0)]
    for frame, pair, expected_db in zip(frames, stereo_pairs(2, 157, 91), (33.993, 33.741), strict=True):
        assert frame.boxes == (
            (Box(30, 20, 90, 60, "vehicle", 0.8),),
            (Box(24, 20, 84, 60, "cyclist", 0.4), Box(120, 0, 157, 30)),
        )
        quality_db = psnr_db(np.stack([pair.left, pair.right]), np.stack([frame.left, frame.right]))
        assert quality_db == pytest.approx(expected_db, abs=tolerance_db)


def test_a_stream_of_format_2_is_repaired_from_its_parity_and_keeps_its_calibration():
    frames, receiver = [], Receiver(precision="fp32")
    receive(receiver, ROOT / "tests/stored/format-2-lossy.sem", on_frame=frames.append)
    assert receiver.report()["packets"] == {"lost": 0, "recovered": 3, "late": 0, "rejected": 0}
    for frame, pair, expected_db in zip(frames, stereo_pairs(2, 157, 91), (33.445, 33.045), strict=True):
        assert (frame.calibration.focal_px, frame.calibration.baseline_m) == (700, 0.5)
        assert frame.boxes[1][0] == Box(30, 20, 90, 60)
        assert psnr_db(pair.right, frame.right) == pytest.approx(expected_db, abs=0.005)


def test_a_sealed_stream_of_format_2_from_one_camera_opens_with_its_key(tmp_path):
    frames, key = [], tmp_path / "key"
    key.write_text(bytes(range(32)).hex())
    stored = ROOT / "tests/stored/format-2-mono-sealed.sem"
    receive(Receiver(precision="fp32"), stored, key_file=key, on_frame=frames.append)
    for frame, pair, expected_db in zip(frames, stereo_pairs(2, 157, 91), (35.682, 36.041), strict=True):
        assert frame.right is frame.left
        assert psnr_db(pair.left, frame.left) == pytest.approx(expected_db, abs=0.005)


def test_a_predicted_stream_of_format_3_is_repaired_across_frames_and_changes_its_size():
    """Hurried frames are pinned, since they use no network, and the restorer may be retrained."""
    receiver, pairs = Receiver(precision="fp32"), stereo_pairs(4, 317, 191) + stereo_pairs(2, 480, 300)
    with RecordingReader(ROOT / "tests/stored/format-3-predicted-lossy.sem") as reader:
        coded = [frame for packet in reader.packets() for frame in receiver.assembler.push(packet)]
    frames = [receiver.rebuilder.decode(frame)(HURRIED) for frame in coded]
    assert receiver.report()["packets"] == {"lost": 0, "recovered": 2, "late": 0, "rejected": 0}
    qualities_db = [psnr_db(pair.right, frame.right) for pair, frame in zip(pairs, frames, strict=True)]
    assert qualities_db == pytest.approx([20.7, 21.13, 21.97, 22.26, 23.68, 23.76], abs=0.02)
    assert (frames[-1].boxes[0][0].label, frames[2].calibration.baseline_m) == ("forklift", 0.5)


def test_a_shrunk_independent_stream_of_format_3_comes_back_at_its_own_size():
    frames = []
    receive(Receiver(precision="fp32"), ROOT / "tests/stored/format-3-shrunk.sem", on_frame=frames.append)
    assert psnr_db(stereo_pairs(1, 480, 300)[0].right, frames[0].right) == pytest.approx(26.14, abs=0.02)


def test_a_rig_of_format_4_keeps_its_names_numbers_and_stamps_through_a_repair():
    receiver, pairs = Receiver(precision="fp32"), {"front": stereo_pairs(5, 157, 91), "rear": stereo_pairs(5, 128, 96)}
    with RecordingReader(ROOT / "tests/stored/format-4-rig-lossy.sem") as reader:
        coded = [frame for packet in reader.packets() for frame in receiver.assembler.push(packet)]
    frames = [receiver.rebuilder.decode(frame)(HURRIED) for frame in coded]
    assert (receiver.report()["packets"]["recovered"], receiver.assembler.ended) == (1, True)
    assert [(frame.camera, frame.number, frame.time_ns, frame.frame_ids) for frame in frames] == [
        (name, 100 + n * n, 1_767_225_600_123_456_789 + 100_000_001 * n, (f"{name}_left", f"{name}_right"))
        for n in range(5)
        for name in pairs
    ]
    qualities_db = [psnr_db(pairs[frame.camera][frame.link.sequence].left, frame.left) for frame in frames]
    assert qualities_db == pytest.approx(
        [24.23, 28.11, 25.32, 28.07, 25.85, 28.87, 26.57, 29.44, 27.12, 30.17], abs=0.02
    )


def test_an_independent_stream_of_format_4_opens_whole():
    frames = []
    receive(Receiver(precision="fp32"), ROOT / "tests/stored/format-4-independent.sem", on_frame=frames.append)
    assert [(frame.number, frame.time_ns, frame.camera) for frame in frames] == [(2**33, -5, "")]
    assert psnr_db(stereo_pairs(1, 157, 91)[0].right, frames[0].right) == pytest.approx(32.117, abs=0.005)


def test_a_recording_of_format_1_keeps_its_sound():
    """The networks after the video encoder may be retrained, so the samples themselves are not pinned."""
    frames, sounds, receiver = [], [], Receiver(sound=True)
    receive(receiver, ROOT / "tests/stored/format-1-sound.sem", on_frame=frames.append, on_sound=sounds.append)
    samples = np.concatenate([sound.samples for sound in sounds])
    assert (len(frames), len(samples), receiver.report()["sound"]["prompt"]) == (15, 24_000, "a siren wails")
    assert samples.std() > 0.003


def test_a_receiver_finds_the_shipped_weights_that_a_stream_names(bundle_copy):
    manifest = bundle_copy / "manifest.json"
    manifest.write_text(manifest.read_text().replace("c96318be", "0123abcd"))
    pictures = [[], []]
    for bundle, frames in zip((None, bundle_copy), pictures, strict=True):
        receive(Receiver(bundle=bundle), ROOT / "tests/stored/format-1.sem", on_frame=frames.append)
    np.testing.assert_array_equal(*([frame.left for frame in frames] for frames in pictures))


def test_a_bundle_of_format_1_opens_and_runs():
    """It was cut for a board. To stay small, only its channel codec has kept the files that its manifest lists."""
    parts = open_parts(ROOT / "tests/stored/bundle-1")
    assert {name: (bundle.weights_id, bundle.stream_weights_id) for name, bundle in parts.items()} == {
        "link": (0xC96318BE, 0xC96318BE),
        "detector": (0xFDF5DD65, None),
        "radio": (0x23EE63EB, 0x23EE63EB),
        "sound": (0xC37828E5, 0xA2E07819),
        "objects": (0x34FBBAE8, None),
    }
    assert [*parts["detector"].stages(), *parts["link"].stages()] == [
        "detector",
        "analysis",
        "global_encoder",
        "key_encoder",
    ]
    assert parts["link"].sibling(RADIO).arrays("levels.npz")["levels"].size
    for case in ("onnxruntime fp32", "onnxruntime int8", "tensorrt-on-cpu fp16", "tensorrt-on-cpu int8"):
        (check,) = verify(backend_for(parts["radio"], *case.split()))
        assert (check.passed, check.precision) == (True, case.split()[1])


def test_a_checkpoint_of_format_1_fills_its_network():
    pytest.importorskip("torch")
    from semlink.models.checkpoint import read_checkpoints
    from semlink.models.link.spynet import SpyNet
    from semlink.models.loading import load_weights

    checkpoint, spynet = read_checkpoints([ROOT / "tests/stored/flow-1.safetensors"]), SpyNet()
    load_weights(spynet, checkpoint.tensors, "spynet.")
    assert checkpoint.recipes == {"flow": {"data": ["pairs"], "steps": 3, "seed": 0}}
    assert sum(weight.abs().sum().item() for weight in spynet.state_dict().values()) == pytest.approx(1479.342)

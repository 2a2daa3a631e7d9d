"""The `paper` preset through every step, with untrained or barely trained weights."""

import numpy as np
import PIL.Image
import pytest
from semlink.engines.bundle.bundle import Bundle
from semlink.export.bundling import export_parts
from semlink.runtime import Box, Receiver, SemlinkError, Transmitter
from semlink.runtime.radio import Channel, RadioReceiver, RadioTransmitter
from semlink.runtime.support.psnr import psnr_db
from semlink.training.link import paper
from support import built_with_rtx, pushed, semlink, semlink_here, semlink_json, stereo_pair, stereo_pairs, write_folder

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("data"), stereo_pairs(1, 96, 64))


@pytest.fixture(scope="module")
def bundle(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("paper")
    with pytest.MonkeyPatch.context() as patch:
        # Every phase still takes its step, on an eighth of the pixels.
        for name, value in (("_PAIRS", 1), ("_WIDTH_PX", 96), ("_HEIGHT_PX", 48)):
            patch.setattr(paper, name, value)
        semlink_here("train", "codec", "--preset", "paper", "--data", data, "--out", folder / "codec", "--steps", 1)
        channel = ("--init", folder / "codec", "--out", folder / "weights", "--steps", 1)
        semlink_here("train", "channel", "--preset", "paper", "--data", data, *channel)
    semlink_here("export", "--preset", "paper", "--weights", folder / "weights", "--out", folder / "bundle")
    semlink_here("calibrate", folder / "bundle", "--data", data)
    return folder / "bundle"


def test_a_trained_bundle_verifies_and_streams_in_int8(bundle, data, tmp_path):
    assert semlink_json("verify", bundle)["passed"]
    sent = semlink_json("transmit", data, "--to", tmp_path / "a.sem", "--bundle", bundle, "--region", "10,10,50,40")
    received = semlink_json("receive", tmp_path / "a.sem", "--out", tmp_path / "out", "--bundle", bundle)
    assert (sent["preset"], sent["untrained"], received["precision"], received["frames"]) == ("paper", False, "int8", 1)
    # The networks add to a plain resize, so untrained ones give 21.0 dB.
    assert psnr_db(stereo_pair(96, 64).left, np.asarray(PIL.Image.open(tmp_path / "out/image_2/000000.png"))) > 21.5
    other_ratio = semlink("transmit", data, "--to", tmp_path / "b.sem", "--bundle", bundle, "--ratio", 77)
    assert "no rate control" in other_ratio.stderr


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_every_stage_builds_with_the_real_builder(bundle, precision):
    assert built_with_rtx(bundle, precision) == list(Bundle.open(bundle).stages())


def test_the_channel_codec_sends_nine_values_for_each_cell(bundle):
    pair, box = stereo_pair(95, 65), Box(12, 12, 60, 36)
    symbols = RadioTransmitter(bundle=bundle).encode(pair.left, pair.right, boxes=([box], []))
    preamble, header, message, tail = 256, 816, 816, 128
    assert len(symbols) == preamble + header + message + 9 * (2 * 16 * 11 + 24 * 12) / 2 + tail
    receiver, scores = RadioReceiver(bundle=bundle), []
    for snr_db in (0, 20):
        (frame,) = receiver.push(*Channel(snr_db, "rayleigh")(symbols))
        assert frame.boxes == ((box,), ())
        scores.append(psnr_db(pair.left, frame.left))
    # Untrained networks give 20.8 dB.
    assert scores[1] > max(21.3, scores[0] + 1)


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_the_channel_codec_builds_with_the_real_builder(bundle, precision):
    assert built_with_rtx(bundle, precision, part="radio") == ["channel_encoder", "channel_decoder"]


@pytest.mark.parametrize(("ratio", "global_factor", "key_factor"), [(10, 6, 1), (50, 8, 4)])
def test_the_other_ratios_send_raw_latents_and_say_that_they_are_untrained(tmp_path, ratio, global_factor, key_factor):
    bundle, pair = tmp_path / "bundle", stereo_pair(191, 95)
    export_parts(bundle, preset="paper", ratio=ratio, untrained=True, part="link")
    transmitter = Transmitter(bundle=bundle)
    packets = transmitter.encode(pair.left, pair.right, boxes=([Box(48, 24, 144, 72)],) * 2)
    latent_bytes = 2 * 3 * (192 * 96 / global_factor**2 + 96 * 48 / key_factor**2)
    assert latent_bytes < sum(map(len, packets)) < 1.1 * latent_bytes
    (frame,) = pushed(Receiver(bundle=bundle), packets)
    # Each network adds to a plain resize, so even random ones leave a picture.
    assert psnr_db(np.stack([pair.left, pair.right]), np.stack([frame.left, frame.right])) > 12
    assert transmitter.report()["untrained"]
    assert "untrained" in semlink("verify", bundle).stdout


def test_random_weights_are_only_given_when_asked_for(tmp_path):
    with pytest.raises(SemlinkError, match="--untrained"):
        export_parts(tmp_path, preset="paper", part="link")

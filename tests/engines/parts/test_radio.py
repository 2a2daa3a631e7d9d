"""The channel codec of `edge` through training, export, calibrate, build and verify."""

import shutil

import pytest
from semlink.engines.bundle.bundle import CHECKPOINT, RADIO_FOLDER, SHIPPED_BUNDLE, Bundle
from semlink.engines.bundle.radio_bundle import SHIPPED_RADIO, RadioBundle
from semlink.engines.parts.link import EDGE_RADIO_STAGES
from semlink.engines.parts.table import open_parts
from semlink.export.bundling import export_parts
from semlink.models.checkpoint import Checkpoint, read_checkpoints
from semlink.runtime import SemlinkError, radio
from semlink.runtime.radio import RadioReceiver, RadioTransmitter
from support import ROOT, built_with_rtx, semlink_here, stereo_pair, stereo_pairs, write_folder


@pytest.fixture
def with_radio(bundle_copy):
    shutil.copytree(SHIPPED_RADIO, bundle_copy / RADIO_FOLDER)
    return bundle_copy


def test_a_users_own_channel_codec_goes_from_training_to_symbols(bundle_copy, tmp_path):
    data, weights, pair = write_folder(tmp_path / "data", stereo_pairs(1)), tmp_path / "weights", stereo_pair()
    semlink_here("train", "channel", "--data", data, "--out", weights, "--steps", 3)
    semlink_here("export", "--part", "radio", "--weights", weights, "--out", bundle_copy)
    assert Bundle.open(bundle_copy).manifest == Bundle.open().manifest
    semlink_here("calibrate", bundle_copy, "--part", "radio", "--data", data)
    built = semlink_here("build", bundle_copy, "--part", "radio", "--target", "cpu", "--size", "64x64")
    assert list(built["radio"]["stages"]) == list(EDGE_RADIO_STAGES)
    checks = semlink_here("verify", bundle_copy, "--part", "radio", "--data", data)["radio"]["checks"]
    assert checks[-1]["name"] == "radio: dB lost"
    symbols = RadioTransmitter(bundle=bundle_copy).encode(pair.left, pair.right)
    assert len(RadioReceiver(bundle=bundle_copy, backend="torch").push(symbols)) == 1
    with pytest.raises(SemlinkError, match="made with the weights"):
        RadioReceiver().push(symbols)
    with pytest.raises(SemlinkError, match="holds another channel codec"):
        export_parts(bundle_copy, part="radio")


def test_export_gives_a_bundle_from_before_it_the_shipped_channel_codec(bundle_copy):
    assert list(open_parts(bundle_copy)) == ["link"]
    export_parts(bundle_copy, part="radio")
    assert open_parts(bundle_copy)["radio"].weights_id == RadioBundle.open().weights_id
    with pytest.raises(SemlinkError, match="Give the folder that holds it"):
        Bundle.open(bundle_copy / RADIO_FOLDER)


def test_a_channel_codec_is_refused_for_other_latents(with_radio):
    link, weights = Bundle.open(with_radio), read_checkpoints([SHIPPED_BUNDLE / CHECKPOINT]).tensors
    link.manifest.weights_id = "00000001"
    link.write({CHECKPOINT: Checkpoint(weights | {"transform.basis": -weights["transform.basis"]}).to_bytes()})
    with pytest.raises(SemlinkError, match="another link's weights"):
        RadioReceiver(bundle=with_radio)
    with pytest.raises(SemlinkError, match="trained for another codec"):
        export_parts(with_radio, part="radio")


def test_a_jetsons_bundle_sends_symbols(with_radio, tmp_path):
    semlink_here("build", with_radio, "--target", "orin-nano", "--size", "64x64", "--out", tmp_path / "packed")
    assert list(RadioBundle.open(tmp_path / "packed").stages()) == ["channel_encoder"]
    pair = stereo_pair()
    assert RadioReceiver().push(RadioTransmitter(bundle=tmp_path / "packed").encode(pair.left, pair.right))


@pytest.mark.parametrize("precision", [*(pytest.param(p, marks=pytest.mark.slow) for p in ("fp32", "fp16")), "int8"])
def test_every_stage_builds_with_the_real_builder(with_radio, precision):
    assert built_with_rtx(with_radio, precision, part="radio") == list(EDGE_RADIO_STAGES)


def test_the_manual_names_the_whole_api_and_its_example_runs(capsys):
    manual = (ROOT / "docs" / "radio.md").read_text()
    assert [name for name in radio.__all__ if f"`{name}" not in manual] == []
    exec(manual.split("```python\n")[1].split("```")[0], {})
    assert capsys.readouterr().out == "0 (500, 741, 3)\n"

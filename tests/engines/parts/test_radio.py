"""The channel codec of `edge` and the link that it is made for."""

import shutil

import pytest
from semlink.engines.bundle.bundle import CHECKPOINT, SHIPPED_BUNDLE, Bundle
from semlink.engines.parts.radio import RADIO
from semlink.export.bundling import export_parts
from semlink.models.checkpoint import Checkpoint, read_checkpoints
from semlink.runtime import SemlinkError, radio
from semlink.runtime.radio import RadioReceiver, RadioTransmitter
from support import ROOT, semlink_here, stereo_pair, stereo_pairs, write_folder


@pytest.fixture
def with_radio(bundle_copy):
    shutil.copytree(SHIPPED_BUNDLE.joinpath(RADIO.folder), bundle_copy / "radio")
    return bundle_copy


@pytest.mark.long
def test_a_users_own_channel_codec_makes_symbols_that_only_it_reads(bundle_copy, tmp_path):
    data, weights, pair = write_folder(tmp_path / "data", stereo_pairs(1)), tmp_path / "weights", stereo_pair()
    semlink_here("train", "channel", "--data", data, "--out", weights, "--steps", 3)
    semlink_here("export", "--part", "radio", "--weights", weights, "--out", bundle_copy)
    symbols = RadioTransmitter(bundle=bundle_copy).encode(pair.left, pair.right)
    assert len(RadioReceiver(bundle=bundle_copy, backend="torch").push(symbols)) == 1
    with pytest.raises(SemlinkError, match="made with the weights"):
        RadioReceiver().push(symbols)
    with pytest.raises(SemlinkError, match="holds another channel codec"):
        export_parts(bundle_copy, part="radio")


def test_a_channel_codec_is_refused_for_other_latents(with_radio):
    link, weights = Bundle.open(with_radio), read_checkpoints([SHIPPED_BUNDLE / CHECKPOINT]).tensors
    link.manifest.weights_id = "00000001"
    Checkpoint(weights | {"transform.basis": -weights["transform.basis"]}).save(turned := link.folder / "turned")
    link.write({CHECKPOINT: turned})
    with pytest.raises(SemlinkError, match="another link's weights"):
        RadioReceiver(bundle=with_radio)
    with pytest.raises(SemlinkError, match="trained for another codec"):
        export_parts(with_radio, part="radio")


@pytest.mark.long
def test_a_jetsons_bundle_sends_symbols(with_radio, tmp_path):
    semlink_here("build", with_radio, "--target", "orin-nano", "--size", "64x64", "--out", tmp_path / "packed")
    assert list(Bundle.open(tmp_path / "packed", RADIO).stages()) == ["channel_encoder"]
    pair = stereo_pair()
    assert RadioReceiver().push(RadioTransmitter(bundle=tmp_path / "packed").encode(pair.left, pair.right))


def test_the_manual_names_the_whole_api_and_its_example_runs(capsys):
    manual = (ROOT / "docs" / "radio.md").read_text()
    assert [name for name in radio.__all__ if f"`{name}" not in manual] == []
    exec(manual.split("```python\n")[1].split("```")[0], {})
    assert capsys.readouterr().out == "0 (500, 741, 3)\n"

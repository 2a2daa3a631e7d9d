"""The shipped sound: opening, cutting, building and checking it."""

import json
import shutil

import numpy as np
import pytest
from semlink.common.errors import SemlinkError
from semlink.engines.backend import open_backend
from semlink.engines.build.building import build
from semlink.engines.bundle.bundle import CHECKPOINT, MANIFEST, SHIPPED_BUNDLE, Bundle
from semlink.engines.parts.sound import EDGE_SOUND, MAX_BRANCHES, SOUND, SoundPreset
from semlink.runtime import Foley, SoundSettings, Transmitter
from sound_support import moving_pictures, rms
from support import semlink_here


@pytest.fixture
def with_sound(bundle_copy):
    shutil.copytree(SHIPPED_BUNDLE.joinpath(SOUND.folder), bundle_copy / "sound")
    return bundle_copy


def ones(stage, steps, batch=1):
    return {
        spec.name: np.ones(spec.shape_at(EDGE_SOUND.window_lengths(steps, batch)), spec.dtype) for spec in stage.inputs
    }


def test_it_is_small_enough_to_track():
    assert sum(path.stat().st_size for path in SHIPPED_BUNDLE.joinpath(SOUND.folder).rglob("*.*")) < 22e6


def test_one_part_is_never_taken_for_the_other(int8):
    with pytest.raises(SemlinkError, match="opened for its stereo link"):
        int8.bundle.layout_as(SoundPreset)
    assert Transmitter(backend=open_backend(part=SOUND)).report()["stage_precisions"].keys() >= {"analysis"}


def test_the_graphs_depend_on_the_checkpoint_that_holds_their_weights(with_sound):
    bundle = Bundle.open(with_sound, SOUND)
    before, changed = bundle.graph_hash("unet", "fp16"), bundle.read(CHECKPOINT)[:-2] + b"\1\1"
    (bundle.folder / CHECKPOINT).write_bytes(changed)
    with pytest.raises(SemlinkError, match="safetensors is missing, or differs"):
        bundle.graph("unet", "fp32")
    bundle.write({CHECKPOINT: changed})
    assert bundle.graph_hash("unet", "fp16") != before


def test_a_bundle_from_before_the_mel_inverter_sounds_through_griffin_lim(with_sound):
    manifest = json.loads((with_sound / "sound" / MANIFEST).read_text())
    del manifest["has_mel_inverter"]
    (with_sound / "sound" / MANIFEST).write_text(json.dumps(manifest))
    foley = Foley(SoundSettings(steps=4), bundle=with_sound)
    assert rms(foley.generate(moving_pictures(25), 25, "rain")) > 0.001
    assert foley.report()["settings"]["vocoder"] == "griffin-lim"
    with pytest.raises(SemlinkError, match="no vocoder network for mel-inverter"):
        Foley(SoundSettings(vocoder="mel-inverter"), bundle=with_sound)


@pytest.mark.long
def test_verify_reports_both_parts_and_generates_sound_when_given_frames(source):
    both, sound = semlink_here("verify"), semlink_here("verify", "--part", "sound", "--data", source)["sound"]
    assert (both["passed"], both["sound"]["passed"], sound["passed"]) == (True, True, True)
    assert len(both["sound"]["checks"]) == len(EDGE_SOUND.stages)
    assert all(check in both["checks"] for check in both["sound"]["checks"])
    assert sound["checks"][-1]["name"] == "sound: dB of log-mel changed"
    assert sound["checks"][-1]["error"] > 0


@pytest.mark.long
def test_a_jetsons_bundle_keeps_the_video_encoder_alone(tmp_path):
    built = semlink_here("build", "--target", "orin-nano", "--size", "64x64", "--out", tmp_path / "board")
    assert list(built["sound"]["stages"]) == ["video_encoder"]
    assert built["sound"]["sides"]["transmitter"]["gmacs"] > 0
    assert "objects" not in built
    assert list(Bundle.open(tmp_path / "board").manifest.sides) == ["transmitter"]


def test_cpu_engines_are_timed_in_the_precision_that_they_have(with_sound):
    stages = build(Bundle.open(with_sound, SOUND), "cpu").stages
    assert (stages["mixer"].precision, list(stages["mixer"].run_ms)) == ("fp32", ["fp32"])
    assert stages["video_encoder"].precision == "int8"
    assert "int8" in stages["video_encoder"].run_ms
    assert stages["mixer"].engine.is_relative_to(with_sound / "sound")


def test_an_engine_takes_every_window_and_branch_and_no_more(gpu):
    backend, (shortest, longest) = open_backend("tensorrt", precision="fp16", part=SOUND), EDGE_SOUND.window_steps
    unet, text_encoder = (backend.runner(backend.bundle.stages()[name]) for name in ("unet", "text_encoder"))
    for steps, batch in ((shortest, 1), (longest, MAX_BRANCHES)):
        assert unet(ones(unet.stage, steps, batch))["noise"].shape == (batch, steps, EDGE_SOUND.latent_channels)
    with pytest.raises(SemlinkError, match="Use a window that the preset allows"):
        unet(ones(unet.stage, longest + 8))
    assert (unet.precision, text_encoder.precision) == ("fp16", "fp32")

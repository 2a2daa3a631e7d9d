import numpy as np
import pytest
import torch
from semlink.bench.sound.vocoders import UNTRAINED
from semlink.engines.backend import open_backend
from semlink.engines.parts.sound import EDGE_SOUND, SOUND, Schedule
from semlink.models.sound.edge.diffusion import cosine_levels
from semlink.models.sound.edge.mel import GROUP_BANDS, GROUP_BINS
from semlink.models.sound.edge.presets import edge_networks
from semlink.models.sound.mixers import Mixer
from semlink.runtime.sound.spectra import MelScale


@pytest.mark.parametrize("steps", [16, 128])
def test_the_shipped_gradient_graph_matches_autograd(steps):
    onnx, eager = open_backend(precision="fp32", part=SOUND), open_backend("torch", part=SOUND)
    random = torch.Generator().manual_seed(0)
    latents, time = torch.randn(2, steps, 128, generator=random, requires_grad=True), torch.tensor([40.5, 700.0])
    video = torch.nn.functional.normalize(torch.randn(2, steps, 64, generator=random), dim=2)
    (expected,) = torch.autograd.grad(eager._modules["alignment"](latents, time, video).log().sum(), latents)
    inputs = {"latents": latents.detach().numpy(), "time": time.numpy(), "video_features": video.numpy()}
    found = onnx.runner(onnx.bundle.stages()["alignment_gradient"])(inputs)["gradient"]
    assert (torch.from_numpy(found) - expected).abs().max() < 1e-4 * expected.abs().max()


@pytest.mark.parametrize("time", [0.0, 123.4, 999.0])
def test_the_unet_and_the_sampler_have_one_schedule(time):
    levels = [level.item() for level in cosine_levels(torch.tensor([time]))]
    assert levels == pytest.approx(Schedule("cosine").levels(time), abs=1e-5)


def test_the_average_mixer_is_equation_6():
    mixer = Mixer("average", 4, 8)
    mixer.projection = torch.nn.Identity()
    video, text = torch.eye(4)[None, :2], torch.eye(4)[3:]
    expected = 2 * (text + 1.25 * video) / 2.25
    torch.testing.assert_close(mixer(video, text), expected)


def test_each_of_the_inverters_groups_gives_the_bins_nearest_to_its_bands():
    nearest_bands = MelScale(EDGE_SOUND.mel_range_hz)._spread.argmax(0)
    assert tuple(np.bincount(nearest_bands // GROUP_BANDS)) == GROUP_BINS


@pytest.mark.parametrize("name", UNTRAINED)
def test_what_is_scored_as_untrained_is_what_a_new_network_gives(name):
    stage, random = EDGE_SOUND.stages[name], np.random.default_rng(0)
    inputs = {
        spec.name: random.random(spec.shape_at(EDGE_SOUND.window_lengths(16)), np.float32) for spec in stage.inputs
    }
    (scored,) = UNTRAINED[name](stage, "fp32")(inputs).values()
    with torch.no_grad():
        np.testing.assert_allclose(scored, edge_networks()[name](*map(torch.from_numpy, inputs.values())), atol=1e-5)

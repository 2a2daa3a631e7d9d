"""The full-size sound networks, as PyTorch modules."""

import pytest
import torch
from diffusers.models.attention_processor import Attention
from semlink.engines.parts.sound import SOUND_PRESETS
from semlink.models.sound.large.classifier import HalfUNet
from semlink.models.sound.large.encoders import Cnn14, SlowOnly
from semlink.models.sound.large.presets import diff_foley_networks, paper_networks
from semlink.models.sound.large.stable_diffusion import AgentProcessor

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def paper():
    with torch.device("meta"):
        return paper_networks(agent_attention=True)


def test_each_gives_what_its_stage_declares(paper):
    preset, modules = SOUND_PRESETS["paper"], paper.stages()
    lengths = preset.window_lengths(64, batch=2)
    assert modules.keys() == preset.stages.keys()
    for name, stage in preset.stages.items():
        inputs = [torch.empty(s.shape_at(lengths), dtype=getattr(torch, s.dtype), device="meta") for s in stage.inputs]
        with torch.no_grad():
            assert modules[name](*inputs).shape == stage.outputs[0].shape_at(lengths), name


def test_the_state_dict_holds_every_tensor_once(paper):
    held = [*paper.named_parameters(remove_duplicate=False), *paper.named_buffers(remove_duplicate=False)]
    assert {name for name, _ in held} == paper.state_dict().keys()
    assert len({id(tensor) for _, tensor in held}) == len(held)


def test_only_the_vae_and_t5_are_frozen(paper):
    for name, weight in paper.named_parameters():
        assert weight.requires_grad != name.startswith(("mel_encoder.", "mel_decoder.", "text_encoder.t5.")), name


@pytest.mark.parametrize(
    ("encoder", "shape", "steps"), [(SlowOnly, (2, 3, 64, 64, 3), 3), (Cnn14, (2, 48, 128), 3)], ids=["video", "audio"]
)
def test_training_reaches_every_weight_of_an_encoder(encoder, shape, steps):
    with torch.device("meta"):
        network = encoder(512).train()
        features = network(torch.empty(shape, dtype=torch.uint8 if encoder is SlowOnly else torch.float32))
    features.sum().backward()
    assert features.shape == (2, steps, 512)
    assert all(weight.grad is not None for weight in network.parameters())


def test_the_classifiers_gradient_is_that_of_autograd():
    torch.manual_seed(0)
    classifier = HalfUNet(512, embedded=True).double()
    for name, weight in classifier.named_parameters():
        if "norm" in name:
            weight.data += 0.3 * torch.randn_like(weight)
    latents, features = torch.randn(2, 8, 64).double().requires_grad_(), torch.randn(2, 5, 512).double()
    inputs = latents, torch.tensor([999, 39.96]).double(), features
    (expected,) = torch.autograd.grad(classifier(*inputs).log().sum(), latents)
    with torch.no_grad():
        assert (classifier.gradient(*inputs) - expected).abs().max() < 1e-10 * expected.abs().max()


def test_agents_take_over_only_the_self_attention_at_full_resolution(paper):
    def by_agents(networks):
        layers = networks["unet"].model.attn_processors.items()
        return {name.partition(".transformer_blocks.0.attn1")[0] for name, how in layers if type(how) is AgentProcessor}

    with torch.device("meta"):
        plain = diff_foley_networks()
    assert by_agents(plain) == set()
    assert by_agents(paper) == {
        *(f"down_blocks.0.attentions.{index}" for index in range(2)),
        *(f"up_blocks.3.attentions.{index}" for index in range(3)),
    }
    assert plain["unet"].state_dict().keys() == paper["unet"].state_dict().keys()


def test_the_64_agents_are_the_means_of_squares_of_queries():
    torch.manual_seed(0)
    layer, tokens = Attention(8, heads=2, dim_head=4, processor=AgentProcessor()), 3 * torch.randn(1, 16 * 64, 8)
    heads = []
    for queries, keys, values in zip(
        *(projection(tokens[0]).split(4, 1) for projection in (layer.to_q, layer.to_k, layer.to_v)), strict=True
    ):
        agents = queries.reshape(4, 4, 16, 4, 4).mean((1, 3)).reshape(64, 4)
        gathered = (agents @ keys.T * 4**-0.5).softmax(1) @ values
        heads.append((queries @ agents.T * 4**-0.15).softmax(1) @ gathered + 0.075 * values)
    torch.testing.assert_close(layer(tokens)[0], layer.to_out[0](torch.cat(heads, 1)))

"""Flan-T5 and Stable Diffusion's VAE, read from folders that their own libraries lay out."""

import json
import shutil

import pytest
import torch
from diffusers import AutoencoderKL
from large_graphs import engine_bytes, exported, in_fp16, relative_error, runner, stage_for
from onnx.reference import ReferenceEvaluator
from safetensors.torch import save, save_file
from semlink.models.checkpoint import CheckpointError
from semlink.models.sound.large.encoders import T5TextEncoder
from semlink.models.sound.large.presets import load_text_model, load_vae, text_config, tokenizer_json
from semlink.models.sound.large.stable_diffusion import PictureDecoder, PictureEncoder
from semlink.models.sound.networks import SoundNetworks
from semlink.runtime.sound.text.prompts import t5_tokeniser, token_tensors
from transformers import T5Config, T5EncoderModel, T5ForConditionalGeneration

TINY = {"vocab_size": 50, "d_model": 16, "d_kv": 4, "d_ff": 24, "num_layers": 2, "num_heads": 2}
VAE_FILE = "diffusion_pytorch_model.safetensors"
pytestmark = pytest.mark.long


@pytest.fixture
def networks():
    torch.manual_seed(0)
    with torch.device("meta"):
        halves = {"mel_encoder": PictureEncoder(), "mel_decoder": PictureDecoder()}
    return SoundNetworks({"text_encoder": T5TextEncoder(TINY | {"d_model": 8}, 512), **halves}).eval()


def write_t5(folder, **options):
    T5ForConditionalGeneration(T5Config(**TINY, feed_forward_proj="gated-gelu")).save_pretrained(folder, **options)
    return str(folder)


@torch.no_grad()
def by_transformers(source, projection, prompts):
    """Each prompt alone, so with no padding and no mask."""
    t5 = T5EncoderModel.from_pretrained(source)
    means = torch.cat([t5(torch.tensor([prompt])).last_hidden_state.mean(1) for prompt in prompts])
    return torch.nn.functional.normalize(projection(means)).numpy()


def text_graph(encoder):
    stage = stage_for("text_encoder", "paper")
    return stage, exported(stage, encoder, *token_tensors([[1] * 64]).values())


def test_a_t5_in_shards_gives_through_onnx_what_transformers_does(networks, tmp_path):
    source, prompts = write_t5(tmp_path, max_shard_size="10KB"), [[5, 9, 1], [*range(49), *range(15)]]
    config = load_text_model(networks, source)
    assert json.loads(json.dumps(config)) == text_config(source)
    encoder = T5TextEncoder(config, 512).eval()
    encoder.load_state_dict(networks["text_encoder"].state_dict())
    assert save(encoder.state_dict())
    features = runner(*text_graph(encoder))(*token_tensors([*prompts, []]).values())
    assert relative_error(features[:2], by_transformers(source, encoder.projection, prompts)) < 1e-4
    assert not features[2].any()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # T5 takes the logarithm of a distance of 0, and drops it.
def test_feed_forward_layers_that_pass_fp16s_range_do_not_overflow(networks):
    encoder, inputs, largest = networks["text_encoder"], token_tensors([[5, 9, 1]]), []
    layer = encoder.t5.get_submodule("block.0.layer.1.DenseReluDense.wo")
    layer.weight.data = 60_000 * layer.weight.sign()
    layer.register_forward_hook(lambda _, inputs, outputs: largest.append(outputs.abs().max()))
    expected = encoder(*map(torch.from_numpy, inputs.values())).detach().numpy()
    assert largest[0] > 100_000
    # ONNX Runtime widens FP16 on a CPU, and NumPy does not.
    (features,) = ReferenceEvaluator(in_fp16(text_graph(encoder)[1])).run(None, inputs)
    assert relative_error(features, expected) < 0.01


def test_a_trained_projection_survives_loading_the_t5_under_it(networks, tmp_path):
    load_text_model(networks, source := write_t5(tmp_path))
    projection = networks["text_encoder"].projection
    load_text_model(networks, source)
    assert networks["text_encoder"].projection is projection
    assert not any(weight.requires_grad for weight in networks["text_encoder"].t5.parameters())


@pytest.mark.parametrize(
    ("file", "content", "complaint"),
    [
        ("config.json", None, "has no config.json"),
        ("config.json", "{", "not a JSON object"),
        ("config.json", '{"model_type": "bert"}', "not a T5 model"),
        ("config.json", T5Config(**TINY | {"d_ff": 8}).to_json_string(), "does not hold the T5 that it describes"),
        ("model.safetensors", None, "has no model.safetensors"),
        ("model.safetensors", "cut", "not a whole safetensors file"),
    ],
    ids=["no config", "broken config", "other model", "other size", "no weights", "broken weights"],
)
def test_a_bad_text_model_is_refused(networks, tmp_path, file, content, complaint):
    write_t5(tmp_path)
    (tmp_path / file).unlink()
    if content:
        (tmp_path / file).write_text(content)
    with pytest.raises(CheckpointError, match=complaint):
        load_text_model(networks, str(tmp_path))


def test_a_source_that_is_neither_folder_nor_hub_name_is_refused(networks, tmp_path):
    for read in (text_config, tokenizer_json, lambda source: load_vae(networks, source)):
        with pytest.raises(CheckpointError, match="is not a folder, and the Hugging Face hub gave no"):
            read(str(tmp_path / "absent"))


def test_the_vae_of_a_pipeline_loads_under_the_names_of_stable_diffusion_1(networks, tmp_path):
    with torch.device("meta"):
        vae = AutoencoderKL(3, 3, ("DownEncoderBlock2D",) * 4, ("UpDecoderBlock2D",) * 4, (128, 256, 512, 512), 2)
    marks = {name: index % 251 for index, name in enumerate(vae.state_dict())}
    tensors = {}
    for name, like in vae.state_dict().items():
        early = name.replace("to_q", "query").replace("to_k", "key").replace("to_v", "value")
        tensors[early.replace("to_out.0", "proj_attn")] = torch.full(like.shape, marks[name], dtype=torch.float16)
    (tmp_path / "vae").mkdir()
    save_file(tensors, tmp_path / "vae" / VAE_FILE)
    load_vae(networks, str(tmp_path))
    shutil.rmtree(tmp_path / "vae")
    loaded = {
        name: weight for half in ("mel_encoder", "mel_decoder") for name, weight in networks[half].named_parameters()
    }
    assert {name: int(weight.flatten()[0]) for name, weight in loaded.items()} == marks
    assert {(weight.dtype, weight.requires_grad) for weight in loaded.values()} == {(torch.float32, False)}


def test_another_network_in_the_vaes_place_is_refused(networks, tmp_path):
    save_file({"encoder.conv_in.weight": torch.zeros(8, 3, 3, 3)}, tmp_path / VAE_FILE)
    with pytest.raises(CheckpointError, match=r"does not hold Stable Diffusion's VAE.*\[128, 3, 3, 3\]"):
        load_vae(networks, str(tmp_path))


@pytest.mark.slow
def test_flan_t5_gives_through_onnx_what_transformers_does(networks, tmp_path, record_property):
    source = "google/flan-t5-small"
    load_text_model(networks, source)
    texts = ["A car's engine idles, then a dog barks twice.", "rain", "Regen auf einem Blechdach " * 40]
    prompts = list(map(t5_tokeniser(tokenizer_json(source)), texts))
    expected = by_transformers(source, networks["text_encoder"].projection, prompts)
    stage, graph = text_graph(networks["text_encoder"])
    half = in_fp16(graph)
    for precision, each, tolerance in (("fp32", graph, 1e-4), ("fp16", half, stage.fp16_tolerance)):
        features = runner(stage, each)(*token_tensors([*prompts, []]).values())
        record_property(precision, error := relative_error(features[:3], expected))
        assert error < tolerance
        assert not features[3].any()
    record_property("engine bytes", size := engine_bytes(stage, half, tmp_path, largest_batch=2))
    assert size > len(half) / 2

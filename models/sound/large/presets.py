"""The sound networks of `paper` and `diff-foley`, and reading the published Flan-T5 and VAE into them.

A source is a folder or a name on the Hugging Face hub.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from ...checkpoint import CheckpointError
from ..mixers import POSITIONS, Embedder, Mixer, MixerName
from ..networks import SoundNetworks
from ..wavegrad import FULL_SIZE, WaveGrad
from .classifier import HalfUNet
from .encoders import Cnn14, SlowOnly, T5TextEncoder
from .stable_diffusion import PictureDecoder, PictureEncoder, StableDiffusionUNet

_FEATURE_WIDTH, _CONTEXT_WIDTH = 512, 768
FLAN_T5_BASE: Mapping[str, Any] = {
    "vocab_size": 32_128,
    "d_model": 768,
    "d_kv": 64,
    "d_ff": 2048,
    "num_layers": 12,
    "num_heads": 12,
    "relative_attention_num_buckets": 32,
    "relative_attention_max_distance": 128,
    "layer_norm_epsilon": 1e-6,
    "feed_forward_proj": "gated-gelu",
}
"""All the settings that T5's encoder depends on."""
_EARLY_T5 = {"relative_attention_max_distance": 128, "feed_forward_proj": "relu"}
"""The first models' files leave these out."""
_VAE_FILE = "diffusion_pytorch_model.safetensors"
_EARLY_VAE_NAMES = {".query.": ".to_q.", ".key.": ".to_k.", ".value.": ".to_v.", ".proj_attn.": ".to_out.0."}


def paper_networks(
    mixer: MixerName = "concat", t5_config: Mapping[str, Any] | None = None, *, agent_attention: bool = False
) -> SoundNetworks:
    """`t5_config` holds the settings of a T5Config, by default those of flan-t5-base."""
    networks = _common(agent_attention=agent_attention, embedded_classifier=True)
    networks["text_encoder"] = T5TextEncoder(t5_config or FLAN_T5_BASE, _FEATURE_WIDTH)
    networks["mixer"] = Mixer(mixer, _FEATURE_WIDTH, _CONTEXT_WIDTH, positions=POSITIONS)
    networks["vocoder"] = WaveGrad(FULL_SIZE)
    return SoundNetworks(networks).eval()


def diff_foley_networks(*, agent_attention: bool = False, embedded_classifier: bool = False) -> SoundNetworks:
    """With `embedded_classifier`, the classifier sees the video as it did in training, not as in Diff-Foley's demo."""
    common = _common(agent_attention=agent_attention, embedded_classifier=embedded_classifier)
    return SoundNetworks({**common, "mixer": Embedder(_FEATURE_WIDTH, _CONTEXT_WIDTH)}).eval()


def _common(*, agent_attention: bool, embedded_classifier: bool) -> dict[str, nn.Module]:
    return {
        "video_encoder": SlowOnly(_FEATURE_WIDTH),
        "audio_encoder": Cnn14(_FEATURE_WIDTH),
        "unet": StableDiffusionUNet(_CONTEXT_WIDTH, by_agents=agent_attention),
        "alignment": HalfUNet(_FEATURE_WIDTH, embedded=embedded_classifier),
        "mel_encoder": PictureEncoder(),
        "mel_decoder": PictureDecoder(),
    }


def text_config(source: str) -> dict[str, Any]:
    settings = {**_EARLY_T5, **_json(_file(source, "config.json"))}
    if settings.get("model_type") != "t5" or not settings.keys() >= FLAN_T5_BASE.keys():
        raise CheckpointError(f"{source} is not a T5 model. Name one such as google/flan-t5-base.")
    return {name: settings[name] for name in FLAN_T5_BASE}


def tokenizer_json(source: str) -> bytes:
    return _file(source, "tokenizer.json").read_bytes()


def load_text_model(networks: SoundNetworks, source: str) -> dict[str, Any]:
    """The text encoder takes the source's size. Its projection is kept if it fits, and starts afresh otherwise."""
    config, encoder = text_config(source), networks["text_encoder"]
    assert isinstance(encoder, T5TextEncoder)
    with torch.device("meta"):
        t5 = T5TextEncoder(config, encoder.projection.out_features).t5
    found = _file(source, "model.safetensors", "model.safetensors.index.json")
    shards = sorted(set(_json(found).get("weight_map", {}).values())) if found.suffix == ".json" else [found.name]
    tensors: dict[str, Tensor] = {}
    for shard in shards:
        for name, tensor in _tensors(_file(source, shard), ("encoder.", "shared.")).items():
            tensors[name.removeprefix("encoder.").replace("shared.", "embed_tokens.")] = tensor
    t5.load_state_dict(_fitting(t5, tensors, f"{source} does not hold the T5 that it describes"), assign=True)
    encoder.t5 = t5.train(encoder.training)
    if encoder.projection.in_features != config["d_model"]:
        encoder.projection = nn.Linear(config["d_model"], encoder.projection.out_features)
    return config


def load_vae(networks: SoundNetworks, source: str) -> None:
    """The source is a VAE in diffusers' layout, or a whole pipeline with one under `vae`."""
    tensors = {}
    for name, tensor in _tensors(_file(source, f"vae/{_VAE_FILE}", _VAE_FILE)).items():
        for early, present in _EARLY_VAE_NAMES.items():
            name = name.replace(early, present)
        tensors[name] = tensor
    halves = networks["mel_encoder"], networks["mel_decoder"]
    states = [_fitting(half, tensors, f"{source} does not hold Stable Diffusion's VAE") for half in halves]
    for half, state in zip(halves, states, strict=True):
        half.load_state_dict(state, assign=True)


def _file(source: str, *names: str) -> Path:
    """The first of these that the source has."""
    if Path(source).is_dir():
        for name in names:
            if (Path(source) / name).is_file():
                return Path(source) / name
        raise CheckpointError(f"The folder {source} has no {' or '.join(names)}.")
    for name in names:
        try:
            return Path(huggingface_hub.hf_hub_download(source, name))
        except Exception as error:  # The errors of the hub and of its HTTP client share no narrower base.
            failure = error
    raise CheckpointError(
        f"{source} is not a folder, and the Hugging Face hub gave no {' or '.join(names)} under that name "
        f"({type(failure).__name__}). Check the name and the connection, or give a folder with the model's files."
    ) from failure


def _json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (TypeError, ValueError) as error:
        raise CheckpointError(f"{path} is not a JSON object. Download it again.") from error


def _tensors(path: Path, prefixes: tuple[str, ...] = ("",)) -> dict[str, Tensor]:
    try:
        with safe_open(path, "pt") as file:
            return {name: file.get_tensor(name).float() for name in file.keys() if name.startswith(prefixes)}  # noqa: SIM118
    except SafetensorError as error:
        raise CheckpointError(f"{path} is not a whole safetensors file. Download it again.") from error


def _fitting(module: nn.Module, tensors: Mapping[str, Tensor], complaint: str) -> dict[str, Tensor]:
    wanted = module.state_dict()
    for name, tensor in wanted.items():
        if name not in tensors or tensors[name].shape != tensor.shape:
            raise CheckpointError(f"{complaint}: it has no {name} of shape {list(tensor.shape)}.")
    return {name: tensors[name] for name in wanted}

"""Diff-Foley's published checkpoints, made into the networks of the `diff-foley` preset.

The files are pickles. They are read with `weights_only`, so nothing that they name is ever run.
"""

import pickle
import re
import warnings
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
from torch import Tensor

from ...common.errors import SemlinkError
from ...common.files import file_hash
from ...common.progress import progress
from ...models.sound.large.presets import diff_foley_networks
from ...models.sound.networks import SoundNetworks

HUB_NAME, HUB_REVISION = "SimianLuo/Diff-Foley", "b17ddbe76e6d42f4b4135eeb443b1c1644267e3e"
_SUBFOLDER = "diff_foley_ckpt"

_Rules = tuple[tuple[str, str | Callable[[re.Match[str]], str]], ...]
"""Substitutions that turn one of our tensors' names into Diff-Foley's, applied in order."""


@dataclass(frozen=True)
class _File:
    name: str
    sha256: str | None
    networks: Mapping[str, _Rules]


def _unet_block(found: re.Match[str]) -> str:
    """Diff-Foley numbers the blocks of each way in one row, three to a level, and then the layers within each."""
    way, level, kind, index = found[1], int(found[2]), found[3], int(found[4])
    if kind == "downsamplers":
        return f"input_blocks.{3 * level + 3}.0.op."
    if kind == "upsamplers":
        # It follows a transformer at every level but the coarsest.
        return f"output_blocks.{3 * level + 2}.{2 if level else 1}.conv."
    block = f"input_blocks.{3 * level + index + 1}" if way == "down" else f"output_blocks.{3 * level + index}"
    return f"{block}.{int(kind == 'attentions')}."


_CLASSIFIER_BLOCKS = (
    *(f"input_blocks.{place}" for place in ("0.0", "1.0", "2.0.op", "3.0", "3.1", "4.0.op", "5.0", "5.1")),
    *(f"middle_block.{place}" for place in range(3)),
)
_RESIDUAL_LAYERS = {
    "norm1": "in_layers.0",
    "conv1": "in_layers.2",
    "time_emb_proj": "emb_layers.1",
    "norm2": "out_layers.0",
    "conv2": "out_layers.3",
    "conv_shortcut": "skip_connection",
}
_RESIDUAL: _Rules = (
    (rf"(?<!transformer_blocks\.0)\.({'|'.join(_RESIDUAL_LAYERS)})\.", lambda found: f".{_RESIDUAL_LAYERS[found[1]]}."),
)
_EMBEDDER: _Rules = ((r"projection\.", "embedder.0."), (r"positions$", "pos_emb.weight"))
_VIDEO: _Rules = (
    (r"^stem\.", "video_encoder.conv1."),
    (r"^stages\.(\d)", lambda found: f"video_encoder.layer{int(found[1]) + 1}"),
    (r"^projection\.", "video_project_head."),
)
_AUDIO: _Rules = (
    (r"^band_norm\.", "bn."),
    (r"^blocks\.(\d)", lambda found: f"conv_block{int(found[1]) + 1}"),
    (r"^hidden\.", "fc1."),
    (r"^projection\.", "final_project."),
    (r"^", "spec_encoder."),
)
_UNET: _Rules = (
    (r"(down|up)_blocks\.(\d)\.(\w+)\.(\d)\.(?:conv\.)?", _unet_block),
    (r"mid_block\.resnets\.(\d)", lambda found: f"middle_block.{2 * int(found[1])}"),
    (r"mid_block\.attentions\.0", "middle_block.1"),
    (r"time_embedding\.linear_(\d)", lambda found: f"time_embed.{2 * int(found[1]) - 2}"),
    (r"conv_in\.", "input_blocks.0.0."),
    (r"conv_norm_out\.", "out.0."),
    (r"conv_out\.", "out.2."),
    *_RESIDUAL,
    (r"^model\.", "model.diffusion_model."),
)
_VAE: _Rules = (
    (r"down_blocks\.", "down."),
    (r"up_blocks\.(\d)", lambda found: f"up.{3 - int(found[1])}"),
    (r"mid_block\.resnets\.(\d)", lambda found: f"mid.block_{int(found[1]) + 1}"),
    (r"mid_block\.attentions\.0", "mid.attn_1"),
    (r"resnets\.", "block."),
    (r"samplers\.0", "sample"),
    (r"conv_shortcut\.", "nin_shortcut."),
    (r"conv_norm_out\.", "norm_out."),
    (r"group_norm\.", "norm."),
    (r"to_out\.0", "proj_out"),
    (r"to_([qkv])\.", r"\1."),
    (r"^", "first_stage_model."),
)
_CLASSIFIER: _Rules = (
    (r"^(blocks\.[479])\.(?=attn\d|norm\d|widen|narrow)", r"\1.transformer_blocks.0."),
    (r"^blocks\.(\d+)", lambda found: f"model.{_CLASSIFIER_BLOCKS[int(found[1])]}"),
    (r"to_out\.", "to_out.0."),
    (r"widen\.", "ff.net.0.proj."),
    (r"narrow\.", "ff.net.2."),
    (r"^time\.", "model.time_embed."),
    (r"^norm_out\.", "model.out.0."),
    (r"^conv_out\.", "model.out.2."),
    (r"^head\.", "model.classifier."),
    (r"^embedder\.", "cond_model."),
    *_RESIDUAL,
    *_EMBEDDER,
)
_FILES = (
    _File(
        "cavp_epoch66.ckpt",
        "3472c2217a9481f530a96e32611c9e4611766f10b7f0d185a1ce35be7b7f9c80",
        {"video_encoder": _VIDEO, "audio_encoder": _AUDIO},
    ),
    _File(
        "ldm_epoch240.ckpt",
        "d4dd0b32468f36359d9a60667d9ff9d3cebb96ca278efad6eeb310e3ef91d386",
        {"unet": _UNET, "mel_encoder": _VAE, "mel_decoder": _VAE, "mixer": (*_EMBEDDER, (r"^", "cond_stage_model."))},
    ),
    _File("double_guidance_classifier.ckpt", None, {"alignment": _CLASSIFIER}),
)


class _Ignored:
    """Stands for the objects beside the weights, such as a best score, so that no real class is given their bytes."""

    def __init__(self, *arguments: object) -> None:
        self.__setstate__(arguments)

    def __setstate__(self, state: object) -> None:
        self.state = state


_IGNORED_NAMES = (
    "numpy.core.multiarray.scalar",
    "numpy._core.multiarray.scalar",
    "numpy.dtype",
    "pytorch_lightning.callbacks.model_checkpoint.ModelCheckpoint",
)


def import_diff_foley(
    source: str | None, *, agent_attention: bool = False, embedded_classifier: bool = False
) -> SoundNetworks:
    """From a folder, or with None from the hub. The weights stay mapped to the files, which must outlive them.

    A folder's hashes are not checked, so that it may hold a fine-tuned model.
    """
    paths = [_from_hub(file) if source is None else _from_folder(file, Path(source)) for file in _FILES]
    states = []
    for path in paths:
        progress(f"Reading {path.name}")
        states.append(_state_dict(path))
    with torch.device("meta"):
        networks = diff_foley_networks(agent_attention=agent_attention, embedded_classifier=embedded_classifier)
    for file, path, theirs in zip(_FILES, paths, states, strict=True):
        for stage, rules in file.networks.items():
            wanted = networks[stage].state_dict()
            ours = {name: _shaped_like(like, _renamed(name, rules), theirs, path) for name, like in wanted.items()}
            networks[stage].load_state_dict(ours, assign=True)
    return networks


def _from_folder(file: _File, folder: Path) -> Path:
    if not folder.is_dir():
        raise SemlinkError(f"There is no folder at {folder}. Give the one that holds Diff-Foley's .ckpt files.")
    for path in (folder / file.name, folder / _SUBFOLDER / file.name):
        if path.is_file():
            return path
    raise SemlinkError(f"{folder} has no {file.name}. It is in {_SUBFOLDER} at huggingface.co/{HUB_NAME}.")


def _from_hub(file: _File) -> Path:
    progress(f"Fetching {file.name}")
    try:
        path = Path(huggingface_hub.hf_hub_download(HUB_NAME, f"{_SUBFOLDER}/{file.name}", revision=HUB_REVISION))
    except Exception as error:  # The errors of the hub and of its HTTP client share no narrower base.
        raise SemlinkError(
            f"Could not fetch {file.name} from huggingface.co/{HUB_NAME} ({type(error).__name__}). Check the "
            f"connection, or give a folder that holds {', '.join(each.name for each in _FILES)}."
        ) from error
    if file.sha256 is not None and file_hash(path) != file.sha256:
        raise SemlinkError(f"{file.name} does not have its published SHA-256. Delete {path.resolve()} and try again.")
    return path


def _state_dict(path: Path) -> dict[str, Any]:
    try:
        with torch.serialization.safe_globals([(_Ignored, name) for name in _IGNORED_NAMES]), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            # Only PyTorch's zip format can be mapped.
            content = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except PermissionError:
        raise
    except Exception as error:  # A broken pickle can raise nearly anything.
        if isinstance(error, pickle.UnpicklingError) and (named := re.search(r"GLOBAL ([\w.]+)", str(error))):
            raise SemlinkError(
                f"{path} asks to run {named[1]}, which Diff-Foley's checkpoints do not. It was not run. "
                f"Get the file from huggingface.co/{HUB_NAME}."
            ) from error
        raise SemlinkError(f"{path} is cut short, or is not a PyTorch checkpoint. Download it again.") from error
    state = content.get("state_dict", content) if isinstance(content, dict) else None
    if not isinstance(state, dict):
        raise SemlinkError(f"{path} is not Diff-Foley's: it holds no state_dict.")
    return {str(name).removeprefix("module."): tensor for name, tensor in state.items()}


def _renamed(name: str, rules: _Rules) -> str:
    for pattern, replacement in rules:
        name = re.sub(pattern, replacement, name)
    return name


def _shaped_like(like: Tensor, name: str, state: Mapping[str, Any], path: Path) -> Tensor:
    """Axes of length 1 may differ: our video kernels have two axes where theirs have three, for one."""
    tensor = state.get(name)
    if not isinstance(tensor, Tensor):
        raise SemlinkError(f"{path} is not Diff-Foley's file of that name: it has no tensor {name}.")
    if tensor.squeeze().shape != like.squeeze().shape:
        raise SemlinkError(
            f"{path} is not Diff-Foley's file of that name: its {name} has shape {list(tensor.shape)}, "
            f"where {list(like.shape)} is needed."
        )
    return tensor.reshape(like.shape).to(like.dtype)

"""Checkpoints: safetensors files that each hold some of the networks, and how each was trained."""

import json
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import load, load_file, save_file
from torch import Tensor

from ..common.errors import SemlinkError
from ..common.files import file_hash
from .paper.networks import weights_from_basicsr
from .state_dicts import TORCH_SUFFIXES, read_state_dict

CHECKPOINT_VERSION = 1
PAPER = "paper"
"""The prefix of that preset's tensors, and the name of its recipe."""
DIFF_FOLEY = "diff-foley"
SOUND_PREFIXES = {"edge": "sound", "paper": "paper_sound", DIFF_FOLEY: "diff_foley"}
"""By preset, the prefix of its sound's tensors and recipes."""
RADIO_PREFIXES = {"edge": "radio", "paper": "paper_radio"}
"""Likewise for its channel codec."""
OBJECTS_PREFIX = "objects"
"""Likewise for the 3D detector, which every preset shares."""
RESNET_PREFIX = "resnet"
"""Given to the tensors of a published ResNet, from which the describer may start."""
_SMALLEST_MAPPED_BYTES = 2**28
"""A mapped file costs no memory, but must not be overwritten while in use, so small ones are read."""


class CheckpointError(SemlinkError):
    """A checkpoint cannot be used; the message says why."""


@dataclass
class Checkpoint:
    tensors: dict[str, Tensor] = field(default_factory=dict)
    recipes: dict[str, Any] = field(default_factory=dict)
    """The settings of each run of `semlink train` behind it, by network."""

    def part(self, prefix: str) -> dict[str, Tensor]:
        """The tensors under `prefix.`, without it."""
        start = f"{prefix}."
        return {name.removeprefix(start): tensor for name, tensor in self.tensors.items() if name.startswith(start)}

    def split(self, prefixes: Collection[str]) -> tuple["Checkpoint", "Checkpoint"]:
        """All that is under none of these prefixes, and all that is under one."""
        rest, chosen = Checkpoint(), Checkpoint()
        for name, tensor in self.tensors.items():
            (chosen if name.partition(".")[0] in prefixes else rest).tensors[name] = tensor
        for name, recipe in self.recipes.items():
            (chosen if name.partition(".")[0] in prefixes else rest).recipes[name] = recipe
        return rest, chosen

    def save(self, path: Path) -> None:
        tensors, seen = {}, set()
        for name, tensor in self.tensors.items():
            tensor = tensor.detach().cpu().contiguous()
            # The format has no tied weights, so each gets its own copy.
            tensors[name] = tensor.clone() if tensor.untyped_storage().data_ptr() in seen else tensor
            seen.add(tensor.untyped_storage().data_ptr())
        # One key, because safetensors writes several in no fixed order.
        header = {"semlink": json.dumps({"version": CHECKPOINT_VERSION, "recipes": self.recipes}, sort_keys=True)}
        path.touch()
        mode = path.stat().st_mode
        save_file(tensors, path, header)
        # The library may leave the file readable by its owner alone.
        path.chmod(mode)


def _from_file(path: Path) -> Checkpoint:
    try:
        tensors = load(path.read_bytes()) if path.stat().st_size < _SMALLEST_MAPPED_BYTES else load_file(path)
        if {"conv1.weight", "layer4.1.bn2.weight"} <= tensors.keys():
            resnet = {f"{RESNET_PREFIX}.{name}": tensor for name, tensor in tensors.items()}
            return Checkpoint(resnet, {RESNET_PREFIX: {"sha256": file_hash(path)}})
        with safe_open(path, "pt") as file:
            header = json.loads(file.metadata()["semlink"])
        if (version := header["version"]) > CHECKPOINT_VERSION:
            raise CheckpointError(f"{path} has checkpoint format {version}, newer than this release. Upgrade.")
        return Checkpoint(tensors, dict(header.get("recipes", {})))
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise CheckpointError(f"{path} is not a semlink checkpoint. `semlink train` writes one.") from error


def read_checkpoints(paths: Iterable[Path], preset: str = "edge") -> Checkpoint:
    """Merge checkpoint files, all for this preset. A later file replaces the networks of an earlier one."""
    merged = Checkpoint()
    for path in paths:
        if not path.is_file():
            raise CheckpointError(f"There is no checkpoint file at {path}. `semlink train` writes one.")
        is_torch_file = path.suffix.lower() in TORCH_SUFFIXES
        tensors = read_state_dict(path) if is_torch_file or preset == PAPER else None
        if path.suffix.lower() in (".pth", ".pt") and not tensors:
            raise CheckpointError(f"{path} is not a file of plain tensors. Save the module's state_dict(), not itself.")
        checkpoint = _from_state_dict(tensors, path, preset) if tensors else _from_file(path)
        shared = ("detector.", f"{OBJECTS_PREFIX}.")
        if any(_preset_of(name) != preset for name in checkpoint.tensors if not name.startswith(shared)):
            raise CheckpointError(f"{path} holds networks of another preset than {preset}. Check --preset.")
        merged.tensors |= checkpoint.tensors
        merged.recipes |= checkpoint.recipes
    return merged


def _preset_of(name: str) -> str:
    presets = {prefix: preset for preset, prefix in (*SOUND_PREFIXES.items(), *RADIO_PREFIXES.items(), (PAPER, PAPER))}
    return presets.get(name.partition(".")[0], "edge")


def _from_state_dict(tensors: dict[str, Tensor], path: Path, preset: str) -> Checkpoint:
    """A SpyNet from another library, or the paper's networks under the names of our modules."""
    if any(name.startswith("basic_module.") for name in tensors):
        try:
            tensors = {f"spynet.{name}": weight for name, weight in weights_from_basicsr(tensors).items()}
        except ValueError as error:
            raise CheckpointError(f"{path} is not a whole SpyNet in BasicSR's or MMagic's layout: {error}.") from error
    elif preset != PAPER:
        raise CheckpointError(
            f"{path} is not a semlink checkpoint. A plain state dict is for --preset paper, or for a --stage module."
        )
    return Checkpoint({f"{PAPER}.{name.removeprefix(f'{PAPER}.')}": weight for name, weight in tensors.items()})

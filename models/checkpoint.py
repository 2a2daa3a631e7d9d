"""Checkpoints: safetensors files that each hold some of the networks, and how each was trained."""

import hashlib
import json
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import load, save, save_file
from torch import Tensor

from .paper.spynet import weights_from_basicsr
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
_HEADER_LENGTH_BYTES = 8
_SMALLEST_MAPPED_BYTES = 2**28
"""A mapped file costs no memory, but must not be overwritten while in use, so small ones are read."""


class CheckpointError(ValueError):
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

    def to_bytes(self) -> bytes:
        return save(self._storable(), self._metadata())

    def save(self, path: Path) -> None:
        """The same as `to_bytes`, with no second copy in memory."""
        path.touch()
        mode = path.stat().st_mode
        save_file(self._storable(), path, self._metadata())
        # The library may leave the file readable by its owner alone.
        path.chmod(mode)

    def _storable(self) -> dict[str, Tensor]:
        """The format has no tied weights, so each gets its own copy."""
        tensors, seen = {}, set()
        for name, tensor in self.tensors.items():
            tensor = tensor.detach().cpu().contiguous()
            tensors[name] = tensor.clone() if tensor.untyped_storage().data_ptr() in seen else tensor
            seen.add(tensor.untyped_storage().data_ptr())
        return tensors

    def _metadata(self) -> dict[str, str]:
        # One key, because safetensors writes several in no fixed order.
        return {"semlink": json.dumps({"version": CHECKPOINT_VERSION, "recipes": self.recipes}, sort_keys=True)}


def checkpoint_from_bytes(data: bytes, origin: str) -> Checkpoint:
    with _reading(origin):
        tensors = load(data)
        if {"conv1.weight", "layer4.1.bn2.weight"} <= tensors.keys():
            resnet = {f"{RESNET_PREFIX}.{name}": tensor for name, tensor in tensors.items()}
            return Checkpoint(resnet, {RESNET_PREFIX: {"sha256": hashlib.sha256(data).hexdigest()}})
        # The library gives metadata only for a path, and these bytes have just had their hash checked.
        header_end = _HEADER_LENGTH_BYTES + int.from_bytes(data[:_HEADER_LENGTH_BYTES], "little")
        return Checkpoint(tensors, _recipes(json.loads(data[_HEADER_LENGTH_BYTES:header_end])["__metadata__"], origin))


def _from_file(path: Path) -> Checkpoint:
    if path.stat().st_size < _SMALLEST_MAPPED_BYTES:
        return checkpoint_from_bytes(path.read_bytes(), str(path))
    with _reading(str(path)), safe_open(path, "pt") as file:
        names = file.keys()
        return Checkpoint({name: file.get_tensor(name) for name in names}, _recipes(file.metadata(), str(path)))


@contextmanager
def _reading(origin: str) -> Iterator[None]:
    try:
        yield
    except CheckpointError:
        raise
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise CheckpointError(f"{origin} is not a semlink checkpoint. `semlink train` writes one.") from error


def _recipes(metadata: dict[str, str], origin: str) -> dict[str, Any]:
    header = json.loads(metadata["semlink"])
    if header["version"] > CHECKPOINT_VERSION:
        raise CheckpointError(f"{origin} has checkpoint format {header['version']}, newer than this release. Upgrade.")
    return dict(header.get("recipes", {}))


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

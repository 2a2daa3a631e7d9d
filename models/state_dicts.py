"""Plain state dicts, as other people's training code saves them."""

import pickle
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from torch import Tensor

TORCH_SUFFIXES = (".pth", ".pt", ".ckpt", ".bin")
_WRAPPERS = ("params_ema", "params", "state_dict", "model_state_dict", "model")
"""Keys under which training frameworks keep the weights, beside an optimiser's state and the like."""
_WRAPPING_MODULES = ("module.", "_orig_mod.")
"""What DataParallel and torch.compile put before every name."""
_LISTED_NAMES = 6


def read_state_dict(path: Path) -> dict[str, Tensor] | None:
    """None for a semlink checkpoint, or a file that is not plain tensors. No code from the file is run."""
    try:
        if path.suffix.lower() in TORCH_SUFFIXES:
            stored = torch.load(path, map_location="cpu", weights_only=True)
        else:
            with safe_open(path, "pt") as file:
                stored = None if "semlink" in (file.metadata() or {}) else load_file(path)
    except (pickle.UnpicklingError, SafetensorError, RuntimeError, EOFError, KeyError, IndexError, OSError):
        return None
    if not isinstance(stored, dict):
        return None
    stored = next((stored[key] for key in _WRAPPERS if isinstance(stored.get(key), dict)), stored)
    tensors = {str(name): each for name, each in stored.items() if isinstance(each, Tensor)}
    for prefix in _WRAPPING_MODULES:
        if all(name.startswith(prefix) for name in tensors):
            tensors = {name.removeprefix(prefix): each for name, each in tensors.items()}
    return {name: each.float() if each.is_floating_point() else each for name, each in tensors.items()} or None


def mismatch(expected: Mapping[str, Tensor], given: Mapping[str, Tensor]) -> str:
    """Sentences on what is missing, unexpected, of another shape or not finite. Empty if all fits."""
    shared = [name for name in expected if name in given]
    faults = {
        "Missing": [name for name in expected if name not in given],
        "Unexpected": [name for name in given if name not in expected],
        "Of another shape": [
            f"{name} is {list(given[name].shape)}, not {list(expected[name].shape)}"
            for name in shared
            if given[name].shape != expected[name].shape
        ],
        "Not finite": [name for name in shared if not given[name].isfinite().all()],
    }
    return " ".join(f"{fault}: {_listed(names)}." for fault, names in faults.items() if names)


def _listed(names: list[str]) -> str:
    more = len(names) - _LISTED_NAMES
    return ", ".join(names[:_LISTED_NAMES]) + (f" and {more} more" if more > 0 else "")

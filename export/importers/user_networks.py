"""Opening a network that the user brings for a stage: an ONNX file, or a PyTorch module with its weights."""

import copy
import importlib.util
import os
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx
from torch import nn

from ...common.errors import SemlinkError, blaming
from ...models.state_dicts import mismatch, read_state_dict

UserNetwork = str | os.PathLike[str] | nn.Module | onnx.ModelProto
"""A module or a graph, or else `FILE.onnx` or `FILE.py:NAME`."""


def open_networks(
    given: Mapping[str, UserNetwork], weights: Sequence[Path]
) -> tuple[dict[str, nn.Module | onnx.ModelProto], list[Path]]:
    """Return the networks by stage, and the `weights` that were not for them.

    A plain state dict goes to the module from a file that shares most names with it.
    """
    networks: dict[str, nn.Module | onnx.ModelProto] = {}
    unfilled: dict[str, nn.Module] = {}
    from_classes, others = [], []
    for stage, network in given.items():
        if isinstance(network, nn.Module | onnx.ModelProto):
            networks[stage] = copy.deepcopy(network)
        elif found := re.fullmatch(r"(.+\.py)(?::(\w*))?", os.fspath(network), re.IGNORECASE):
            module, is_class = _module(Path(found[1]).expanduser(), found[2])
            networks[stage] = unfilled[stage] = module
            from_classes += [stage] if is_class and any(True for _ in module.parameters()) else []
        else:
            networks[stage] = _graph(Path(network).expanduser())
    for path in weights:
        tensors = (read_state_dict(path) if unfilled else None) or {}
        shared = {stage: len(module.state_dict().keys() & tensors.keys()) for stage, module in unfilled.items()}
        takers = [stage for stage, count in shared.items() if count or (tensors and stage in from_classes)]
        if not takers:
            others.append(path)
            continue
        module = unfilled.pop(stage := max(takers, key=shared.__getitem__))
        if faults := mismatch(module.state_dict(), tensors):
            raise SemlinkError(f"{path} does not fit your {stage}. {faults}")
        module.load_state_dict(tensors)
    for stage in unfilled.keys() & from_classes:
        raise SemlinkError(
            f"Your {stage} would have random weights. Give its state dict with --weights, or name a function that "
            "returns it loaded."
        )
    return networks, others


def _module(path: Path, name: str | None) -> tuple[nn.Module, bool]:
    """Run the file, which may import others beside it. Return the module, and whether `name` is a class."""
    if not name:
        raise SemlinkError(f"Say which class, function or module in {path} is the network: {path}:NAME.")
    spec = importlib.util.spec_from_file_location(f"semlink_user_{path.stem}", path) if path.is_file() else None
    if not (spec and spec.loader):
        raise SemlinkError(f"There is no file {path}.")
    code = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, folder := str(path.resolve().parent))
    try:
        with blaming(f"{path}:{name} could not be made"):
            spec.loader.exec_module(code)
            found = getattr(code, name)
            module = found if isinstance(found, nn.Module) else found()
    finally:
        sys.path.remove(folder)
    if not isinstance(module, nn.Module):
        raise SemlinkError(f"{path}:{name} gives a {type(module).__name__}, and no torch.nn.Module.")
    return module, isinstance(found, type)


def _graph(path: Path) -> onnx.ModelProto:
    if not path.is_file():
        raise SemlinkError(f"There is no file {path}.")
    with blaming(f"{path} is not an ONNX file. For PyTorch, give FILE.py:NAME and --weights. The cause"):
        # PyTorch's newer exporter puts the weights beside the graph. ONNX refuses any outside that folder.
        model = onnx.load(path, "protobuf")
        onnx.checker.check_model(model)
    return model
